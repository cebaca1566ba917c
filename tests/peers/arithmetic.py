"""Tables, bags, and how far the sums of tbe and of a peer may be from float64's."""

import math
from dataclasses import dataclass

import torch

UNIT_ROUNDOFF = 2.0**-24
BITS = {"int2": 2, "int4": 4, "int8": 8, "int8_f32": 8, "fp8": 8, "fp16": 16, "fp32": 32}
HEADER_BYTES = {"int2": 4, "int4": 4, "int8": 4, "int8_f32": 8, "fp8": 0, "fp16": 0, "fp32": 0}
ROWS = 200
LENGTHS = (0, 1, 2, 7, 32, 33, 100, 513, 0)  # up to two levels of the summation tree


def float_table(dim: int) -> torch.Tensor:
    """Rows of many magnitudes, with the kinds that give zero, negative and subnormal scales."""
    table = torch.randn(ROWS, dim) * torch.logspace(-6, 1, ROWS)[:, None]
    table[0], table[1], table[2] = 0, 0.3, -1
    table[3], table[4] = table[-1].abs() + 5, -table[-1].abs() - 5
    return table


def row_bytes(row_format: str, dim: int) -> int:
    return HEADER_BYTES[row_format] + dim * BITS[row_format] // 8


def terms(rows: torch.Tensor, row_format: str) -> tuple[torch.Tensor, torch.Tensor]:
    """`scale * q` and `bias` in float64, of unpadded rows whose header is first."""
    header, bits = HEADER_BYTES[row_format], BITS[row_format]
    if header == 0:
        dtype = {8: torch.float8_e4m3fn, 16: torch.float16, 32: torch.float32}[bits]
        return rows.contiguous().view(dtype).double(), torch.zeros(len(rows), 1).double()
    pairs = rows[:, :header].contiguous().view(torch.float16 if header == 4 else torch.float32)
    codes = (rows[:, header:, None] >> torch.arange(0, 8, bits)) & (2**bits - 1)
    return pairs[:, :1].double() * codes.flatten(1), pairs[:, 1:].double()


def check_quantized(
    ours: torch.Tensor, theirs: torch.Tensor, table: torch.Tensor, row_format: str
) -> None:
    """Rows are the peer's, but for those whose scale rounds to 0, which must be no further off."""
    changed = torch.zeros(len(table), dtype=torch.bool)
    if HEADER_BYTES[row_format] == 4:
        span = table.amax(1) - table.amin(1).half().float()
        changed = ((span / (2 ** BITS[row_format] - 1)).half() == 0) & (span != 0)
        scales = ours[changed, :2].contiguous().view(torch.float16).flatten()
        assert torch.equal(scales.float(), span[changed].sign() * 2.0**-24)
        our_error, their_error = (
            (sum(terms(rows, row_format)) - table).abs()[changed] for rows in (ours, theirs)
        )
        assert (our_error <= their_error).all()
    assert torch.equal(ours[~changed], theirs[~changed])


@dataclass
class Bags:
    """One feature's bags, of LENGTHS."""

    ids: torch.Tensor
    weights: torch.Tensor | None

    @staticmethod
    def draw(weighted: bool = False, id_limit: int = ROWS) -> "Bags":
        count = sum(LENGTHS)
        return Bags(torch.randint(id_limit, (count,)), torch.randn(count) if weighted else None)


def request_of(*features: Bags) -> dict[str, torch.Tensor]:
    request = {
        "indices": torch.cat([bags.ids for bags in features]),
        "offsets": torch.tensor((0, *LENGTHS * len(features))).cumsum(0),
    }
    if features[0].weights is not None:
        request["weights"] = torch.cat([bags.weights for bags in features])
    return request


def our_roundings(length: int, mean: bool) -> int:
    """As docs/numerics.md states."""
    levels, nodes = 0, math.ceil(length / 32)
    while nodes > 1:
        levels, nodes = levels + 1, math.ceil(nodes / 16)
    return min(length, 32) + 2 + 15 * levels + 3 * mean


def peer_roundings(length: int, mean: bool) -> int:
    """They add each row's bias and then its product in order, after weighting both."""
    return 2 * length + 2 + 3 * mean


def check_sums(
    ours: torch.Tensor,
    theirs: torch.Tensor,
    rows: torch.Tensor,
    row_format: str,
    bags: Bags,
    mean: bool = False,
) -> None:
    """`bags.ids` are numbers of `rows`, or -1."""
    products, biases = terms(rows, row_format)
    weights = (bags.ids >= 0).double() * (1 if bags.weights is None else bags.weights)
    assert ours.shape == theirs.shape == (len(LENGTHS), products.shape[1])
    for our_sum, their_sum, ids, factors in zip(
        ours.double(), theirs.double(), bags.ids.split(LENGTHS), weights.split(LENGTHS), strict=True
    ):
        length = len(ids)
        factors = factors / length if mean else factors
        exact = factors @ (products + biases)[ids]
        unit = UNIT_ROUNDOFF * factors.abs() @ (products.abs() + biases.abs())[ids]
        our_bound = our_roundings(length, mean) * unit
        their_bound = peer_roundings(length, mean) * unit
        assert ((our_sum - exact).abs() <= our_bound).all(), f"a bag of {length}"
        assert ((our_sum - their_sum).abs() <= our_bound + their_bound).all(), f"a bag of {length}"
