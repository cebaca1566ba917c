"""What `convert` makes of TorchRec's collections, in floats or already quantized."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torchrec.modules import embedding_modules as floats
from torchrec.modules.embedding_configs import BaseEmbeddingConfig
from torchrec.quant import embedding_modules as quantized

from tbe import Model, from_packed
from tbe.torch._convert import Converter, Quantizer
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


def _float_bags(
    module: floats.EmbeddingBagCollection, quantizer: Quantizer, options: dict[str, Any]
) -> nn.Module:
    model = quantizer(_weights(module.embedding_bags))
    return EmbeddingBagCollection(
        model, module.embedding_bag_configs(), module.is_weighted(), **options
    ).to(_device(module.embedding_bags))


def _float_sequences(
    module: floats.EmbeddingCollection, quantizer: Quantizer, options: dict[str, Any]
) -> nn.Module:
    model = quantizer(_weights(module.embeddings))
    return EmbeddingCollection(
        model, module.embedding_configs(), module.need_indices(), **options
    ).to(_device(module.embeddings))


def _quantized_bags(
    module: quantized.EmbeddingBagCollection, _: Quantizer, options: dict[str, Any]
) -> nn.Module:
    configs = module.embedding_bag_configs()
    poolings = [config.pooling for config in configs]
    stand_in = EmbeddingBagCollection(
        _packed(module.embedding_bags, configs),
        sorted(configs, key=lambda config: poolings.index(config.pooling)),  # as its output is
        module.is_weighted(),
        **{"dtype": module.output_dtype(), **options},
    )
    stand_in.configs = configs
    return stand_in.to(_device(module.embedding_bags))


def _quantized_sequences(
    module: quantized.EmbeddingCollection, _: Quantizer, options: dict[str, Any]
) -> nn.Module:
    configs = module.embedding_configs()
    return EmbeddingCollection(
        _packed(module.embeddings, configs),
        configs,
        module.need_indices(),
        **{"dtype": module.output_dtype(), **options},
    ).to(_device(module.embeddings))


CONVERTERS: dict[type, Converter] = {
    floats.EmbeddingBagCollection: _float_bags,
    floats.EmbeddingCollection: _float_sequences,
    quantized.EmbeddingBagCollection: _quantized_bags,
    quantized.EmbeddingCollection: _quantized_sequences,
}
