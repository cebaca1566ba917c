"""Sets up FBGEMM and PyTorch to serve a scenario on the CPU, for cpu.py to time.

Each runs at its best: FBGEMM skips its bounds check, and PyTorch's outputs are not concatenated.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import fbgemm
import torch
from cpu_host import Arena
from workloads import FORMATS, Scenario, TableGroup

Call = Callable[[], list[torch.Tensor]]  # the output, in one part or one for each table

_FLOAT_ROWS = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
_FBGEMM_PACKED_OUTPUT = {"int8": 2, "int4": 3}


@dataclass(frozen=True)
class Peer:
    name: str
    # This does the untimed work for a request, and returns the call to time.
    prepare: Callable[[int], Call]


def peers(scenario: Scenario, gather: bool, arena: Arena) -> Iterator[Peer]:
    """Yields the peers that can serve the scenario, each with a copy of the tables in `arena`.

    With `gather`, a sequence lookup returns its rows still packed.
    """
    groups = scenario.slab_groups
    if fbgemm.can_serve(scenario) and (not gather or groups[0].format in _FBGEMM_PACKED_OUTPUT):
        yield _fbgemm(scenario, gather, arena)
    if all(group.format != "fp8" for group in groups):
        yield _pytorch(scenario, gather, arena)


def _fbgemm(scenario: Scenario, gather: bool, arena: Arena) -> Peer:
    sizes = [slab.numel() for slab in scenario.slabs]
    weights = arena.allocate(sum(sizes))
    for slab, copy in zip(scenario.slabs, weights.split(sizes), strict=True):
        copy.copy_(slab.flatten())
    starts = [0, *itertools.accumulate(sizes)]
    offsets = [starts[t.slab] + t.first_row * t.group.row_bytes for t in scenario.tables]
    operator = fbgemm.lookup_operator(scenario, weights, offsets, row_alignment=1)
    if gather:
        output_type = _FBGEMM_PACKED_OUTPUT[scenario.slab_groups[0].format]
        operator = partial(operator, output_dtype=output_type)

    def prepare(i: int) -> Call:
        given = scenario.requests[i]
        call = partial(
            operator, indices=given.indices, offsets=given.offsets, indice_weights=given.weights
        )
        if not gather:
            return lambda: [call()]
        # FBGEMM's INT4 output has a dtype that counts nibbles, so it is viewed as bytes here.
        as_bytes = partial(torch.Tensor.set_, torch.empty(0, dtype=torch.uint8))
        shape = (len(given.indices), scenario.slab_groups[0].row_bytes)
        return lambda: [as_bytes(call().untyped_storage(), 0, shape)]

    return Peer("FBGEMM", prepare)


def _pytorch(scenario: Scenario, gather: bool, arena: Arena) -> Peer:
    slabs = [
        arena.allocate(slab.numel()).view_as(slab).copy_(slab)
        if gather
        else _as_pytorch_rows(slab, group, arena)
        for slab, group in zip(scenario.slabs, scenario.slab_groups, strict=True)
    ]
    batch = scenario.workload.batch
    output_type = scenario.workload.output_type

    def prepare(i: int) -> Call:
        given = scenario.requests[i]
        calls: list[Callable[[], torch.Tensor]] = []
        for feature, table in enumerate(scenario.tables):
            begin, end = given.starts[feature : feature + 2]
            rows = slabs[table.slab][table.first_row : table.first_row + table.group.rows]
            ids = given.indices[begin:end]
            if gather:
                calls.append(partial(torch.index_select, rows, 0, ids))
                continue
            if scenario.workload.op == "sum":
                offsets = given.offsets[feature * batch : (feature + 1) * batch + 1] - begin
            else:  # Each id is a bag, as in PyTorch's own quantized Embedding.
                offsets = torch.arange(end - begin + 1, dtype=ids.dtype)
            weights = None if given.weights is None else given.weights[begin:end]
            calls.append(_embedding_bag(table.group.format, rows, ids, offsets, weights))
        if gather or output_type == torch.float32:
            return lambda: [call() for call in calls]
        return lambda: [call().to(output_type) for call in calls]

    return Peer("PyTorch", prepare)


def _as_pytorch_rows(slab: torch.Tensor, group: TableGroup, arena: Arena) -> torch.Tensor:
    """Converts rows to PyTorch's layout, where the header comes last, and is FP32 for INT8."""
    header_bytes = FORMATS[group.format][1]
    header, codes = slab[:, :header_bytes], slab[:, header_bytes:]
    if group.format == "int8":
        header = header.contiguous().view(torch.float16).float().view(torch.uint8)
    rows = arena.allocate(codes.numel() + header.numel()).view(len(slab), -1)
    rows[:, : codes.shape[1]] = codes
    rows[:, codes.shape[1] :] = header
    return rows.view(_FLOAT_ROWS.get(group.format, torch.uint8))


def _embedding_bag(
    row_format: str,
    rows: torch.Tensor,
    ids: torch.Tensor,
    offsets: torch.Tensor,
    weights: torch.Tensor | None,
) -> Callable[[], torch.Tensor]:
    """Returns a call of PyTorch's operator. Float rows give an output of their own type."""
    options = {"per_sample_weights": weights, "include_last_offset": True}
    if row_format in _FLOAT_ROWS:
        call = partial(torch.embedding_bag, rows, ids, offsets, **options)
        return lambda: call()[0]
    width = {2: "2bit", 4: "4bit", 8: "byte"}[FORMATS[row_format][0]]
    operator = getattr(torch.ops.quantized, f"embedding_bag_{width}_rowwise_offsets")
    return partial(operator, rows, ids, offsets, **options)
