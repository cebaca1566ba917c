"""Reads ../workloads.json, and makes each workload's tables and requests as PyTorch tensors."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

# Each format has the bits of an element, and the bytes of a row's header.
FORMATS = {
    "int2": (2, 4),
    "int4": (4, 4),
    "int8": (8, 4),
    "int8_f32": (8, 8),
    "fp8": (8, 0),
    "fp16": (16, 0),
    "bf16": (16, 0),
    "fp32": (32, 0),
}

# These masks tell which random bits to keep and which to set, so that the floats are finite and of
# moderate size.
_FLOAT_MASKS = {
    "fp8": (0xB7B7B7B7, 0),
    "fp16": (0x87FF87FF, 0x30003000),
    "bf16": (0x80FF80FF, 0x3E003E00),
    "fp32": (0x80FFFFFF, 0x3E000000),
}

_ROW_MULTIPLE = 256  # tables start at a multiple of so many rows, which aligns them


@dataclass(frozen=True)
class TableGroup:
    """`count` tables of one shape, each of them one feature."""

    count: int
    rows: int
    dim: int
    format: str
    ids_per_bag: int = 1
    lengths: str = "fixed"

    @property
    def row_bytes(self) -> int:
        bits, header = FORMATS[self.format]
        return header + (self.dim * bits + 7) // 8


@dataclass(frozen=True)
class Workload:
    name: str
    op: str  # "sequence", "sum" or "dequantize"
    tables: tuple[TableGroup, ...]
    batch: int = 0
    ids: str = "uniform"
    weighted: bool = False
    index_type: torch.dtype = torch.int32
    output_type: torch.dtype = torch.float16

    @property
    def table_bytes(self) -> int:
        return sum(group.count * group.rows * group.row_bytes for group in self.tables)

    def shrunk(self, max_bytes: int) -> "Workload":
        """Cuts the row counts by one factor, if need be, so that the tables fit `max_bytes`."""
        factor = min(1.0, max_bytes / self.table_bytes)
        tables = (replace(group, rows=max(1, int(group.rows * factor))) for group in self.tables)
        return replace(self, tables=tuple(tables))


def load_workloads() -> dict[str, Workload]:
    entries = json.loads((Path(__file__).parents[1] / "workloads.json").read_text())["workloads"]
    workloads: dict[str, Workload] = {}
    for entry in entries:
        listed = entry.pop("tables")
        if isinstance(listed, str):
            tables = workloads[listed].tables
        else:
            tables = tuple(TableGroup(*group) for group in listed)
        workloads[entry["name"]] = Workload(tables=tables, **entry)
    return workloads


@dataclass(frozen=True)
class Table:
    group: TableGroup
    slab: int
    first_row: int  # in the slab


@dataclass(frozen=True)
class Request:
    indices: torch.Tensor
    offsets: torch.Tensor
    weights: torch.Tensor | None
    slab_rows: torch.Tensor  # int32: the row of each id in its table's slab
    starts: list[int]  # the position of each feature's first id, and then the count of ids
    batch_sizes: torch.Tensor | None = None  # each feature's count of bags, if they differ


class Scenario:
    """A Scenario holds a workload's tables, and `count` different requests.

    Neighbouring tables of one shape of row are slices of one slab, a uint8 matrix of unpadded
    rows. `allocate` may supply the slabs' memory, as a flat uint8 tensor of so many bytes.
    """

    def __init__(
        self,
        workload: Workload,
        device: str,
        count: int = 8,
        allocate: Callable[[int], torch.Tensor] | None = None,
    ) -> None:
        self.workload = workload
        self.device = torch.device(device)
        self.count = count
        self._random = torch.Generator(self.device).manual_seed(0)

        # Each request to dequantize has rows of its own, or later ones would find them cached.
        copies = count if workload.op == "dequantize" else 1
        self.tables: list[Table] = []
        self.slab_groups: list[TableGroup] = []
        heights: list[int] = []
        for group in workload.tables:
            last = self.slab_groups[-1] if heights else None
            if last is None or (last.format, last.dim) != (group.format, group.dim):
                self.slab_groups.append(group)
                heights.append(0)
            for _ in range(group.count):
                self.tables.append(Table(group, len(heights) - 1, heights[-1]))
                heights[-1] += math.ceil(group.rows * copies / _ROW_MULTIPLE) * _ROW_MULTIPLE

        allocate = allocate or (lambda size: torch.empty(size, dtype=torch.uint8, device=device))
        self.slabs = [
            self._fill(allocate(height * group.row_bytes), group)
            for group, height in zip(self.slab_groups, heights, strict=True)
        ]
        self.requests = [] if workload.op == "dequantize" else self._make_requests()

    @property
    def width(self) -> int:
        return sum(table.group.dim for table in self.tables)

    def rows_of(self, table: Table) -> torch.Tensor:
        return self.slabs[table.slab][table.first_row : table.first_row + table.group.rows]

    def packed_rows(self, i: int) -> torch.Tensor:
        """Returns the input of request `i` of a workload that dequantizes."""
        rows = self.tables[0].group.rows
        return self.slabs[0][i * rows : (i + 1) * rows]

    def output_shape(self, i: int) -> tuple[int, int]:
        first = self.tables[0].group
        if self.workload.op == "sum":
            return self.workload.batch, self.width
        rows = first.rows if self.workload.op == "dequantize" else self.requests[i].starts[-1]
        return rows, first.dim

    def new_output(self, i: int) -> torch.Tensor:
        """Returns an output full of NaN, so that it agrees with nothing until it is written."""
        dtype = self.workload.output_type
        return torch.full(self.output_shape(i), math.nan, dtype=dtype, device=self.device)

    def _fill(self, memory: torch.Tensor, group: TableGroup) -> torch.Tensor:
        memory.view(torch.int64).random_(-(2**63), None, generator=self._random)
        if group.format in _FLOAT_MASKS:
            keep, put = _FLOAT_MASKS[group.format]
            memory.view(torch.int32).bitwise_and_(keep - 2**32).bitwise_or_(put)
        else:
            headers = _headers(group.format).to(self.device)
            memory.view(-1, _ROW_MULTIPLE, group.row_bytes)[:, :, : headers.shape[1]] = headers
        return memory.view(-1, group.row_bytes)

    def _make_requests(self) -> list[Request]:
        by_feature = [
            (t.group.ids_per_bag, t.group.lengths == "lognormal", t.group.rows, t.first_row)
            for t in self.tables
        ]
        mean, lognormal, rows, first_row = torch.tensor(by_feature, device=self.device).T
        batch, index_type = self.workload.batch, self.workload.index_type
        requests = []
        for _ in range(self.count):
            normal = torch.randn(len(mean), batch, device=self.device, generator=self._random)
            factor = torch.where(lognormal[:, None] == 1, (normal - 0.5).exp().clamp(max=20), 1)
            lengths = (factor * mean[:, None]).round().long()
            offsets = torch.nn.functional.pad(lengths.flatten().cumsum(0), (1, 0))
            starts = offsets[::batch].tolist()
            feature = torch.repeat_interleave(lengths.sum(1), output_size=starts[-1])
            ids = self._draw_ids(rows[feature])
            weights = None
            if self.workload.weighted:
                weights = torch.rand(len(ids), device=self.device, generator=self._random)
            slab_rows = (ids + first_row[feature]).int()
            requests.append(
                Request(ids.to(index_type), offsets.to(index_type), weights, slab_rows, starts)
            )
        return requests

    def _draw_ids(self, rows: torch.Tensor) -> torch.Tensor:
        """Draws an id below each of `rows`, by the method of ../support/synthetic.h."""
        uniform = torch.rand(
            len(rows), dtype=torch.float64, device=self.device, generator=self._random
        )
        if self.workload.ids == "uniform":
            return (uniform * rows).long() % rows
        power = 1 - 1.05
        top = 1.5**power - power
        bottom = (rows.double() + 0.5) ** power
        rank = ((top + uniform * (bottom - top)) ** (1 / power) - 0.5).clamp(min=0).long()
        return rank * 2654435761 % rows


def _headers(row_format: str) -> torch.Tensor:
    """Returns scales and biases, as bytes, that keep the rows' values within 0.25 of zero.

    They are whole multiples of one small unit, which makes each value exact in FP16. FBGEMM's GPU
    kernels round values to FP16, and would otherwise miss their own tolerance on long bags.
    """
    bits, header_bytes = FORMATS[row_format]
    number = torch.arange(_ROW_MULTIPLE)
    scale = 4 + number % 4
    bias = number // 4 % 5 - 2 - scale * (2**bits - 1) // 2
    pairs = torch.stack([scale, bias], dim=1) * 2.0 ** -(bits + 4)
    return pairs.to(torch.float16 if header_bytes == 4 else torch.float32).view(torch.uint8)
