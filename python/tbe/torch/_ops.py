"""The operators `tbe::pooled` and `tbe::sequence`.

They read the tables from a tensor, so moving, saving and exporting a module need nothing of ours.
"""

import weakref

import torch
from torch import Tensor

from tbe import _native
from tbe._contexts import Contexts
from tbe._engine import Engine
from tbe._plan import Plan
from tbe._settings import Settings
from tbe._table import HOST, format_code
from tbe.torch._layout import parse

# By all that a plan depends on, the rows' address first. An entry goes when the rows are freed.
_plans: dict[tuple[int, int, int, str, bool, int], Plan] = {}


def needs_dispatcher(*tensors: Tensor | None) -> bool:
    """Whether a tracer, mode, transform, subclass or autograd must see a call on these.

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
    return Plan(Contexts(engine, tuple(layout.features)), layout.dims, pooled)


def plans_of(rows: Tensor) -> list[Plan]:
    place = (rows.data_ptr(), rows.get_device())
    return [plan for key, plan in _plans.copy().items() if key[:2] == place]


def all_plans() -> list[Plan]:
    return list(_plans.copy().values())


def count_bags(offsets: Tensor | None, lengths: Tensor | None) -> int:
    if offsets is not None:
        return offsets.shape[0] - 1
    if lengths is None:
        raise TypeError("a lookup takes either `offsets` or `lengths`")
    return lengths.shape[0]


@torch.library.custom_op("tbe::pooled", mutates_args=(), device_types=("cpu", "cuda"))
def pooled(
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
    """[B, sum of the dims]. `rows` and `layout` are those of a `TableBatchedEmbedding`."""
    out: Tensor = plan_for(rows, layout, True, indices).lookup(
        indices, offsets, lengths, weights, dtype, None, indices_are_capacity, wait
    )
    return out


@torch.library.custom_op("tbe::sequence", mutates_args=(), device_types=("cpu", "cuda"))
def sequence(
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
    """[ids, dim]. Weights are refused."""
    out: Tensor = plan_for(rows, layout, False, indices).lookup(
        indices, offsets, lengths, weights, dtype, None, indices_are_capacity, wait
    )
    return out


def _fake_pooled(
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
    dims = parse(layout).dims
    return indices.new_empty((count_bags(offsets, lengths) // len(dims), sum(dims)), dtype=dtype)


def _fake_sequence(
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
    return indices.new_empty((indices.shape[0], parse(layout).dims[0]), dtype=dtype)


pooled.register_fake(_fake_pooled)
sequence.register_fake(_fake_sequence)
