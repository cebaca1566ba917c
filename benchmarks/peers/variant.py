"""Defines a Variant, which is one way for a peer to serve a scenario, and checks its output."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

TOLERANCE = 1e-2  # FBGEMM's own, absolute and relative

Call = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Variant:
    name: str
    # This does the untimed work for a request, and returns the call to time.
    prepare: Callable[[int], Call]
    # This rearranges the peer's output into tbe's layout.
    as_ours: Callable[[torch.Tensor], torch.Tensor] = lambda out: out
    adds_in_output_type: bool = False


def check_agreement(
    theirs: torch.Tensor, ours: torch.Tensor, adds_in_output_type: bool = False
) -> None:
    if theirs.shape != ours.shape:
        raise ValueError(f"its output is {tuple(theirs.shape)}, ours {tuple(ours.shape)}")
    size = ours.float().abs()
    if adds_in_output_type:  # The error then depends on the partial sums, not on the total.
        size = size.amax(dim=1, keepdim=True)
    close = (theirs.float() - ours).abs() <= TOLERANCE + TOLERANCE * size
    if not close.all():
        raise ValueError(f"{int((~close).sum())} of {close.numel()} elements disagree")
