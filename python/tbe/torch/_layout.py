"""Tables as one tensor and one string, the kinds of value that an exported program can hold."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cache

import numpy as np
import torch

from tbe import Model
from tbe._table import row_bytes

_TABLE_ALIGNMENT = 256


@dataclass(frozen=True)
class Placement:
    format: str
    rows: int
    dim: int
    stride: int
    start: int  # in the tensor

    @property
    def end(self) -> int:
        return self.start + self.rows * self.stride


@dataclass(frozen=True)
class Layout:
    tables: dict[str, Placement]
    features: list[tuple[str, int]]  # table and pooling
    skip_bad_ids: bool

    @property
    def dims(self) -> list[int]:
        return [self.tables[table].dim for table, _ in self.features]

    def dumps(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))


@cache
def parse(text: str) -> Layout:
    fields = json.loads(text)
    return Layout(
        {name: Placement(**table) for name, table in fields["tables"].items()},
        [(table, pooling) for table, pooling in fields["features"]],
        fields["skip_bad_ids"],
    )


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _stride(format: str, dim: int) -> int:
    """A GPU reads aligned groups of eight elements faster, which is worth a third more memory."""
    tight = row_bytes(format, dim)
    padded = _round_up(row_bytes(format, _round_up(dim, 8)), 4)
    return padded if 3 * padded <= 4 * tight else tight


def pack(model: Model, names: Iterable[str]) -> tuple[torch.Tensor, dict[str, Placement]]:
    """Copies the rows of the tables named into one tensor. The caller keeps them from changing."""
    placements, sources, size = {}, [], 0
    for name in sorted(set(names)):
        table = model.tables[name]
        if table.data is None or table.has_remap:
            raise ValueError(
                f"table {name!r} has a remap or is not in host memory, so a module cannot copy it:"
                " pass follow=True"
            )
        start = _round_up(size, _TABLE_ALIGNMENT)
        stride = _stride(table.format, table.dim)
        placements[name] = Placement(table.format, table.rows, table.dim, stride, start)
        sources.append(table.data)
        size = placements[name].end
    packed = np.zeros(size, np.uint8)  # unlike PyTorch, NumPy asks for huge pages
    for place, source in zip(placements.values(), sources, strict=True):
        rows = packed[place.start : place.end].reshape(place.rows, place.stride)
        rows[:, : source.shape[1]] = source
    return torch.from_numpy(packed), placements
