"""One way in which a peer can serve a scenario."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

TOLERANCE = 1e-2  # FBGEMM's own, absolute and relative

Call = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Variant:
    name: str
    prepare: Callable[[int], Call]  # does for a request what is left out of the timing
    as_ours: Callable[[torch.Tensor], torch.Tensor] = lambda out: out  # rearranges its output
    adds_in_output_type: bool = False


def check_agreement(
    theirs: torch.Tensor, ours: torch.Tensor, adds_in_output_type: bool = False
) -> None:
    if theirs.shape != ours.shape:
        raise ValueError(f"its output is {tuple(theirs.shape)}, ours {tuple(ours.shape)}")
    size = ours.float().abs()
    if adds_in_output_type:  # its error then follows the partial sums, not the total
        size = size.amax(dim=1, keepdim=True)
    close = (theirs.float() - ours).abs() <= TOLERANCE + TOLERANCE * size
    if not close.all():
        raise ValueError(f"{int((~close).sum())} of {close.numel()} elements disagree")
