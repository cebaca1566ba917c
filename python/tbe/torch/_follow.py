"""The operator `tbe::follow` looks up in a live `tbe.Model`, and so sees its swaps and updates."""

import traceback
import uuid
import weakref
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.fx import _symbolic_trace

from tbe._plan import Plan
from tbe.torch._ops import fake_output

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


def _fake_follow(name: str, *arguments: Any) -> Tensor:  # noqa: ANN401
    *request, _, dtype, _, _ = arguments
    return fake_output(plan_named(name).dims, plan_named(name).pooled, request, dtype)


def _refuse_backward(*_: object) -> NoReturn:
    raise RuntimeError("tbe::follow has no autograd formula: a lookup has no backward pass")


# Equal arguments may give another result, so no compiler may fold a lookup of constant ids into its
# rows. The tag `nondeterministic_seeded` tells that to Inductor and torch.export. TorchScript heeds
# only the conservative alias analysis, which `torch.library.custom_op` cannot ask for.
#
# The tag `cudagraph_unsafe` keeps the operator out of the CUDA graphs of torch.compile, because a
# lookup in host or remote tables cannot be captured.
_library = torch.library.Library("tbe", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define(  # type: ignore[no-untyped-call]
    torch.library.infer_schema(_follow, mutates_args=(), op_name="follow"),
    alias_analysis="CONSERVATIVE",
    tags=(
        torch.Tag.nondeterministic_seeded,
        torch.Tag.cudagraph_unsafe,
        torch.Tag.pt2_compliant_tag,
    ),
)
torch.library.register_kernel("tbe::follow", ("cpu", "cuda"), _follow, lib=_library)
torch.library.register_fake("tbe::follow", _fake_follow, lib=_library)
torch.library.register_autograd("tbe::follow", _refuse_backward, lib=_library)
