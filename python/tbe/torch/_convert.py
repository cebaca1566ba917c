"""`convert` replaces the embedding modules of a network with tbe's, which are called stand-ins."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tbe import Model, quantize
from tbe.torch._modules import Embedding, EmbeddingBag

Quantizer = Callable[[Mapping[str, Tensor]], Model]
Converter = Callable[[Any, Quantizer, dict[str, Any]], nn.Module]


def convert(
    module: nn.Module,
    format: str = "int4",
    *,
    method: str = "minmax",
    skip: Collection[str] = (),
    **options: Any,  # noqa: ANN401
) -> nn.Module:
    """Replaces the embedding modules inside `module` with quantized ones, and returns `module`.

    It replaces each `nn.Embedding` and `nn.EmbeddingBag`, and each of TorchRec's unsharded
    collections. If `module` is itself one of those, it returns the replacement. A collection that
    TorchRec has quantized keeps its rows as they are. If a replacement would behave differently,
    this raises a ValueError that names the module, and changes nothing.

    Args:
        format: One of `tbe.FORMATS`.
        method: As for `tbe.quantize`.
        skip: Names of submodules, as in `named_modules`, to leave as they are.
        options: Those of `TableBatchedEmbedding`. The output keeps its type by default. With
            `follow=True`, each new module has a `tbe.Model` of its own as `lookup.model`, which you
            can swap and update.
    """
    skip = {skip} if isinstance(skip, str) else set(skip)
    if unknown := skip - dict(module.named_modules(remove_duplicate=False)).keys():
        raise ValueError(f"`skip` names no submodule in {sorted(unknown)}")
    converters = _converters()
    found = list(_find(module, tuple(converters), skip))
    if not found:
        raise ValueError("the module has no embedding tables to convert")
    quantizer = partial(quantize, format=format, method=method)
    stand_ins: dict[nn.Module, nn.Module] = {}  # A module that is shared stays shared.
    for name, original in found:
        if original in stand_ins:
            continue
        try:
            _check_is_plain(original, converters)
            stand_in = converters[type(original)](original, quantizer, options)
        except ValueError as error:
            raise ValueError(f"cannot convert {name or 'the module'}: {error}") from error
        stand_ins[original] = stand_in.train(original.training)
    if module in stand_ins:
        return stand_ins[module]
    for name, original in found:
        module.set_submodule(name, stand_ins[original])
    return module


def _converters() -> dict[type, Converter]:
    converters: dict[type, Converter] = {nn.Embedding: _embedding, nn.EmbeddingBag: _embedding_bag}
    if "torchrec" in sys.modules:  # Otherwise the network can have none of its modules.
        from tbe.torch._convert_torchrec import CONVERTERS

        converters |= CONVERTERS
    return converters


def _find(
    module: nn.Module, kinds: tuple[type, ...], skip: set[str]
) -> Iterator[tuple[str, nn.Module]]:
    closed = None  # This names the latest submodule whose children are not to be visited.
    for name, each in module.named_modules(remove_duplicate=False):
        if closed is not None and (closed == "" or name.startswith(closed + ".")):
            continue
        if name in skip or isinstance(each, kinds):
            closed = name
            if name not in skip:
                yield name, each


def _check_is_plain(module: nn.Module, kinds: Collection[type]) -> None:
    if type(module) not in kinds:
        raise ValueError(f"{type(module).__name__} is a subclass, whose behaviour would be lost")
    for part in module.modules():
        if part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part):
            raise ValueError("its hooks would be lost")
        if getattr(part, "max_norm", None) is not None:
            raise ValueError("max_norm is not supported")
    if any(tensor.is_meta for tensor in (*module.parameters(), *module.buffers())):
        raise ValueError("its weights are on the meta device, so have no values")


def build(
    kind: Callable[..., nn.Module], model: Model, device: torch.device, options: dict[str, Any]
) -> nn.Module:
    """Makes a stand-in on `device`. The model goes there too if it is to be followed."""
    if options.get("follow"):
        model = model.to(device, bad_ids=options.get("bad_ids") or "error")
    return kind(model, **options).to(device)


def _embedding(module: nn.Embedding, quantizer: Quantizer, options: dict[str, Any]) -> nn.Module:
    weight = module.weight
    options = {"dtype": weight.dtype, **options}
    return build(Embedding, quantizer({"weight": weight}), weight.device, options)


def _embedding_bag(
    module: nn.EmbeddingBag, quantizer: Quantizer, options: dict[str, Any]
) -> nn.Module:
    weight = module.weight
    kind = partial(
        EmbeddingBag,
        mode=module.mode,
        include_last_offset=module.include_last_offset,
        padding_idx=module.padding_idx,
    )
    options = {"dtype": weight.dtype, **options}
    return build(kind, quantizer({"weight": weight}), weight.device, options)
