"""The operator `tbe::follow`, which looks up in a live `tbe.Model` and so sees its refreshes."""

import uuid
import weakref

import torch
from torch import Tensor

from tbe._plan import Plan
from tbe.torch._ops import count_bags

# An operator takes no object, so it gets a name. One that another process made finds nothing here.
_plans: weakref.WeakValueDictionary[str, Plan] = weakref.WeakValueDictionary()


def register(plan: Plan) -> str:
    name = uuid.uuid4().hex
    _plans[name] = plan
    return name


def plan_named(name: str) -> Plan:
    try:
        return _plans[name]
    except KeyError:
        raise ValueError("the model that this lookup follows is not in this process") from None


def all_plans() -> list[Plan]:
    return [plan for reference in _plans.valuerefs() if (plan := reference()) is not None]


# The tag keeps it out of the CUDA graphs of torch.compile, whose replays nobody would bracket.
@torch.library.custom_op(
    "tbe::follow", mutates_args=(), device_types=("cpu", "cuda"), tags=[torch.Tag.cudagraph_unsafe]
)
def follow(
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


@follow.register_fake
def _(
    name: str,
    indices: Tensor,
    offsets: Tensor | None,
    lengths: Tensor | None,
    weights: Tensor | None,
    dtype: torch.dtype,
    indices_are_capacity: bool,
    wait: bool,
) -> Tensor:
    shape = plan_named(name).output_shape(indices.shape[0], count_bags(offsets, lengths))
    return indices.new_empty(shape, dtype=dtype)
