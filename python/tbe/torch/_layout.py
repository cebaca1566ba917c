"""This file stores a module's tables as one tensor of rows and one string that describes them.

An exported program can hold those two kinds of value.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from tbe import _native
from tbe._engine import Engine
from tbe._feature import POOLINGS, Feature
from tbe._table import format_code

_TABLE_ALIGNMENT = 256


@dataclass(frozen=True)
class Placement:
    format: str
    rows: int
    dim: int
    stride: int
    start: int  # The table begins at this byte of the tensor.

    @property
    def end(self) -> int:
        return self.start + self.rows * self.stride


@dataclass(frozen=True)
class Layout:
    tables: dict[str, Placement]
    features: list[Feature]
    skip_bad_ids: bool

    @property
    def dims(self) -> list[int]:
        return [self.tables[each.table].dim for each in self.features]

    def dumps(self) -> str:
        fields = {**asdict(self), "features": [_dump_feature(each) for each in self.features]}
        return json.dumps(fields, separators=(",", ":"))


def _dump_feature(feature: Feature) -> list[object]:
    """Returns the table's name, the code of the pooling, and then the options if there are any."""
    plain = asdict(Feature(feature.table, feature.pooling))
    options = {name: value for name, value in asdict(feature).items() if value != plain[name]}
    return [feature.table, POOLINGS.index(feature.pooling), *([options] if options else [])]


def _parse_feature(table: str, pooling: int, options: dict[str, Any] | None = None) -> Feature:
    return Feature(table, POOLINGS[pooling], **(options or {}))


@cache
def parse(text: str) -> Layout:
    fields = json.loads(text)
    return Layout(
        {name: Placement(**table) for name, table in fields["tables"].items()},
        [_parse_feature(*each) for each in fields["features"]],
        fields["skip_bad_ids"],
    )


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def pack(engine: Engine, names: Iterable[str]) -> tuple[torch.Tensor, dict[str, Placement]]:
    """Copies the rows of the tables named into one tensor. The caller pauses updates."""
    placements, sources, size = {}, [], 0
    for name, table in engine.tables(sorted(set(names))).items():
        if table.data is None or table.has_remap:
            raise ValueError(
                f"table {name!r} has a remap or is not in host memory, so a module cannot copy it:"
                " pass follow=True"
            )
        start = _round_up(size, _TABLE_ALIGNMENT)
        _, stride = _native.row_sizes(format_code(table.format), table.dim)
        placements[name] = Placement(table.format, table.rows, table.dim, stride, start)
        sources.append(table.data)
        size = placements[name].end
    packed = np.zeros(size, np.uint8)  # Unlike PyTorch, NumPy asks for huge pages.
    for place, source in zip(placements.values(), sources, strict=True):
        rows = packed[place.start : place.end].reshape(place.rows, place.stride)
        rows[:, : source.shape[1]] = source
    return torch.from_numpy(packed), placements
