"""These operators look up in a live `tbe.Model`, and so see its swaps and updates.

`tbe::follow` takes the requests of `tbe::pooled` and `tbe::sequence`, and `tbe::follow_lookup`
takes those of `tbe::lookup`.
"""

import traceback
import uuid
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.fx import _symbolic_trace

from tbe._plan import Plan
from tbe.torch._shapes import fake_output, outline

# An operator cannot take a Python object, so it takes the name of a plan. The names are random, so
# that a program which another process has exported finds no plan here.
_plans: weakref.WeakValueDictionary[str, Plan] = weakref.WeakValueDictionary()
_names: weakref.WeakKeyDictionary[Plan, str] = weakref.WeakKeyDictionary()


def register(plan: Plan) -> str:
    name = _names.setdefault(plan, uuid.uuid4().hex)
    _plans[name] = plan
    return name


def plan_named(name: str) -> Plan:
    try:
        return _plans[name]
    except KeyError:
        raise ValueError("the model that this lookup follows is not in this process") from None


def all_plans() -> list[Plan]:
    return [plan for reference in _plans.valuerefs() if (plan := reference()) is not None]


def symbolic_tracer() -> torch.fx.Tracer | None:
    """Returns the tracer of the `torch.fx.symbolic_trace` that this thread is in, if there is one.

    That tracer records a call only if an argument is a proxy, which a buffer of ids is not. PyTorch
    has no accessor for the tracer, and all threads share its flag, so this searches the stack.
    """
    if _symbolic_trace._is_fx_tracing_flag:
        for frame, _ in traceback.walk_stack(None):
            owner = frame.f_locals.get("self") if frame.f_code.co_name == "trace" else None
            if isinstance(owner, torch.fx.Tracer):
                return owner
    return None


def _follow(
    name: str,
    indices: Tensor,
    offsets: Tensor | None,
    lengths: Tensor | None,
    weights: Tensor | None,
    dtype: torch.dtype,
    indices_are_capacity: bool,
    wait: bool,
) -> Tensor:
    out: Tensor = plan_named(name).lookup(
        indices, offsets, lengths, weights, dtype, None, indices_are_capacity, wait
    )
    return out


def _follow_lookup(
    name: str,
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
    request = (indices, offsets, lengths, weights, dtype, None, indices_are_capacity, wait)
    out: Tensor = plan_named(name).lookup(
        *request,
        batch_sizes=batch_sizes,
        inverse_indices=inverse_indices,
        expand=expand,
        split=False,
    )
    return out


def _fake_follow(name: str, *arguments: Any) -> Tensor:  # noqa: ANN401
    return _fake_follow_lookup(name, *arguments[:4], None, None, True, *arguments[4:])


def _fake_follow_lookup(name: str, *arguments: Any) -> Tensor:  # noqa: ANN401
    indices, offsets, lengths, _weights, *rest, _capacity, _wait = arguments
    plan = plan_named(name)
    features = outline(plan.features, plan.dims, plan.pooled)
    return fake_output(features, plan.pooled, indices, offsets, lengths, *rest)


_library = torch.library.Library("tbe", "FRAGMENT")  # type: ignore[no-untyped-call]


# Equal arguments may give another result, so no compiler may fold a lookup of constant ids into its
# rows. The tag `nondeterministic_seeded` tells that to Inductor and torch.export. TorchScript heeds
# only the conservative alias analysis, which `torch.library.custom_op` cannot ask for.
#
# The tag `cudagraph_unsafe` keeps the operator out of the CUDA graphs of torch.compile, because a
# lookup in host or remote tables cannot be captured.
def _define(name: str, kernel: Callable[..., Tensor], fake: Callable[..., Tensor]) -> None:
    def refuse_backward(*_: object) -> NoReturn:
        raise RuntimeError(f"tbe::{name} has no autograd formula: a lookup has no backward pass")

    _library.define(  # type: ignore[no-untyped-call]
        torch.library.infer_schema(kernel, mutates_args=(), op_name=name),
        alias_analysis="CONSERVATIVE",
        tags=(
            torch.Tag.nondeterministic_seeded,
            torch.Tag.cudagraph_unsafe,
            torch.Tag.pt2_compliant_tag,
        ),
    )
    torch.library.register_kernel(f"tbe::{name}", ("cpu", "cuda"), kernel, lib=_library)
    torch.library.register_fake(f"tbe::{name}", fake, lib=_library)
    torch.library.register_autograd(f"tbe::{name}", refuse_backward, lib=_library)


_define("follow", _follow, _fake_follow)
_define("follow_lookup", _follow_lookup, _fake_follow_lookup)
