"""These functions convert TorchRec's collections, whether in floats or already quantized."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torchrec.modules import embedding_modules as floats
from torchrec.modules.embedding_configs import BaseEmbeddingConfig
from torchrec.quant import embedding_modules as quantized

from tbe import Model, from_packed
from tbe.torch._convert import Converter, Quantizer, build
from tbe.torch.collections import EmbeddingBagCollection, EmbeddingCollection


def _weights(tables: nn.ModuleDict) -> dict[str, Any]:
    return {name: table.weight for name, table in tables.items()}


def _device(tables: nn.ModuleDict) -> torch.device:
    device: torch.device = next(iter(_weights(tables).values())).device
    return device


def _packed(tables: nn.ModuleDict, configs: Sequence[BaseEmbeddingConfig]) -> Model:
    packed = {}
    for config in configs:
        state = tables[config.name].state_dict()
        # Scale and bias are either in `weight` or beside it.
        parts = [state.get(name) for name in ("weight_qscale", "weight_qbias", "weight")]
        rows = torch.cat([part.view(torch.uint8) for part in parts if part is not None], dim=1)
        packed[config.name] = (rows.cpu(), config.embedding_dim, config.data_type.name.lower())
    return from_packed(packed)


def _used(configs: Sequence[BaseEmbeddingConfig]) -> list[BaseEmbeddingConfig]:
    """Returns the tables that have features. TorchRec's quantized collections skip the others."""
    return [config for config in configs if config.feature_names]


def _float_bags(
    module: floats.EmbeddingBagCollection, quantizer: Quantizer, options: dict[str, Any]
) -> nn.Module:
    configs, tables = module.embedding_bag_configs(), module.embedding_bags
    kind = partial(EmbeddingBagCollection, tables=configs, is_weighted=module.is_weighted())
    return build(kind, quantizer(_weights(tables)), _device(tables), options)


def _float_sequences(
    module: floats.EmbeddingCollection, quantizer: Quantizer, options: dict[str, Any]
) -> nn.Module:
    configs, tables = module.embedding_configs(), module.embeddings
    kind = partial(EmbeddingCollection, tables=configs, need_indices=module.need_indices())
    return build(kind, quantizer(_weights(tables)), _device(tables), options)


def _quantized_bags(
    module: quantized.EmbeddingBagCollection, _: Quantizer, options: dict[str, Any]
) -> nn.Module:
    configs, tables = module.embedding_bag_configs(), module.embedding_bags
    poolings = [config.pooling for config in configs]
    as_output = sorted(_used(configs), key=lambda config: poolings.index(config.pooling))
    kind = partial(EmbeddingBagCollection, tables=as_output, is_weighted=module.is_weighted())
    options = {"dtype": module.output_dtype(), **options}
    stand_in = build(kind, _packed(tables, configs), _device(tables), options)
    stand_in.configs = configs
    return stand_in


def _quantized_sequences(
    module: quantized.EmbeddingCollection, _: Quantizer, options: dict[str, Any]
) -> nn.Module:
    configs, tables = module.embedding_configs(), module.embeddings
    kind = partial(EmbeddingCollection, tables=_used(configs), need_indices=module.need_indices())
    options = {"dtype": module.output_dtype(), **options}
    return build(kind, _packed(tables, configs), _device(tables), options)


CONVERTERS: dict[type, Converter] = {
    floats.EmbeddingBagCollection: _float_bags,
    floats.EmbeddingCollection: _float_sequences,
    quantized.EmbeddingBagCollection: _quantized_bags,
    quantized.EmbeddingCollection: _quantized_sequences,
}
