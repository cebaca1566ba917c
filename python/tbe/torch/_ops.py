"""This file defines the PyTorch operators `tbe::pooled`, `tbe::sequence` and `tbe::lookup`.

They read the tables from a tensor, so PyTorch can move, save and export a module by itself.
"""

import inspect
import weakref
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tbe import _native
from tbe._engine import Engine
from tbe._plan import Plan
from tbe._settings import Settings
from tbe._table import HOST, format_code
from tbe.torch._layout import parse
from tbe.torch._shapes import fake_output, outline

if TYPE_CHECKING:
    from torch._library.custom_ops import CustomOpDef

# The key of a plan has all that the plan depends on, beginning with the address of the rows. An
# entry is removed when its rows are freed.
_plans: dict[tuple[int, int, int, str, bool, int], Plan] = {}


def needs_dispatcher(*tensors: Tensor | None) -> bool:
    """Tells whether a tracer, mode, transform, subclass or autograd must see a call on `tensors`.

    If none does, a module skips the dispatcher, which costs several times the rest of a call.
    """
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) is not Tensor or tensor.requires_grad or tensor.is_meta
        ):
            return True
    return (
        torch._C._is_tracing()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._len_torch_dispatch_stack() != 0
        or torch._C._are_functorch_transforms_active()
    )


def plan_for(rows: Tensor, layout: str, pooled: bool, indices: Tensor) -> Plan:
    if rows.dtype != torch.uint8 or not rows.is_contiguous():
        raise TypeError("`rows` must be a contiguous uint8 tensor")
    if rows.device != indices.device:
        raise ValueError(f"the tables are on {rows.device}, but the ids on {indices.device}")
    threads = 0 if rows.is_cuda else torch.get_num_threads()
    key = (rows.data_ptr(), rows.get_device(), rows.numel(), layout, pooled, threads)
    plan = _plans.get(key)
    if plan is None:
        plan = _plans.setdefault(key, _new_plan(*key))
        weakref.finalize(rows.untyped_storage(), _plans.pop, key, None)
    return plan


def _new_plan(address: int, gpu: int, size: int, text: str, pooled: bool, threads: int) -> Plan:
    layout = parse(text)
    if not pooled and len(set(layout.dims)) != 1:
        raise ValueError("the features of a sequence lookup must have one dim")
    tables = []
    for name, at in layout.tables.items():
        if at.stride < 1 or not 0 <= at.start <= at.end <= size:
            raise ValueError(f"table {name!r} lies outside the {size} bytes of `rows`")
        code = format_code(at.format)
        tables.append(
            _native.borrow(name, address + at.start, at.rows, at.dim, at.stride, code, gpu)
        )
    settings = Settings(threads=threads, bad_ids="skip" if layout.skip_bad_ids else "error")
    engine = Engine(_native.new_model(*tables), "cpu" if gpu == HOST else f"cuda:{gpu}", settings)
    return Plan(engine, layout.features, pooled)


def plans_of(rows: Tensor) -> list[Plan]:
    place = (rows.data_ptr(), rows.get_device())
    return [plan for key, plan in _plans.copy().items() if key[:2] == place]


def all_plans() -> list[Plan]:
    return list(_plans.copy().values())


def _fake(layout: str, pooled: bool, *request: Any) -> Tensor:  # noqa: ANN401
    parsed = parse(layout)
    return fake_output(outline(parsed.features, parsed.dims, pooled), pooled, *request)


def _define(name: str, pooled: bool) -> "CustomOpDef":
    """Registers an operator. Its `rows` and `layout` are those of a `TableBatchedEmbedding`."""

    def look_up(
        rows: Tensor,
        layout: str,
        indices: Tensor,
        offsets: Tensor | None,
        lengths: Tensor | None = None,
        weights: Tensor | None = None,
        dtype: torch.dtype = torch.float32,
        indices_are_capacity: bool = False,
        wait: bool = True,
    ) -> Tensor:
        out: Tensor = plan_for(rows, layout, pooled, indices).lookup(
            indices, offsets, lengths, weights, dtype, None, indices_are_capacity, wait
        )
        return out

    def fake(*given: Any) -> Tensor:  # noqa: ANN401
        # PyTorch leaves out the last arguments where they have their defaults.
        bound = inspect.signature(look_up).bind(*given)
        bound.apply_defaults()
        _, layout, *request, _, dtype, _, _ = bound.args
        return _fake(layout, pooled, *request, None, None, True, dtype)

    operator = torch.library.custom_op(name, look_up, mutates_args=(), device_types=("cpu", "cuda"))
    operator.register_fake(fake)
    return operator


pooled = _define("tbe::pooled", pooled=True)
sequence = _define("tbe::sequence", pooled=False)


@torch.library.custom_op("tbe::lookup", mutates_args=(), device_types=("cpu", "cuda"))
def lookup(
    rows: Tensor,
    layout: str,
    pooled: bool,
    indices: Tensor,
    offsets: Tensor | None,
    lengths: Tensor | None,
    weights: Tensor | None,
    batch_sizes: list[int] | None,
    inverse_indices: Tensor | None,
    expand: bool,
    dtype: torch.dtype,
    indices_are_capacity: bool,
    wait: bool,
) -> Tensor:
    """This operator does what the other two do, for features that have their own batch sizes.

    The outputs of an operator must not share memory. So without `expand`, it returns the 1-D buffer
    that has the features' matrices.
    """
    request = (indices, offsets, lengths, weights, dtype, None, indices_are_capacity, wait)
    out: Tensor = plan_for(rows, layout, pooled, indices).lookup(
        *request,
        batch_sizes=batch_sizes,
        inverse_indices=inverse_indices,
        expand=expand,
        split=False,
    )
    return out


@lookup.register_fake
def _(_: Tensor, layout: str, pooled: bool, *arguments: Any) -> Tensor:  # noqa: ANN401
    indices, offsets, lengths, _weights, *rest, _capacity, _wait = arguments
    return _fake(layout, pooled, indices, offsets, lengths, *rest)
