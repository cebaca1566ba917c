"""These classes describe a model's tables, and these functions name their formats."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tbe import _native
from tbe._errors import choice

FORMATS = tuple(map(str, takewhile(bool, map(_native.format_name, count(1)))))
HOST = -1  # This stands for the host where a GPU's number is expected.
_METHODS = ("minmax", "search")
NO_REMAP, ARRAY_REMAP, HASH_REMAP = range(3)
REMAP_ENTRY_BYTES = (0, 4, 16)  # Each is at the index of its kind of remap.


@dataclass(frozen=True, eq=False)
class Table:
    """This describes one table of a model, as it was when `Model.tables` was asked for it."""

    rows: int
    dim: int
    format: str
    has_remap: bool
    """This is true if ids are translated into row numbers, as in a pruned or keyed table."""
    keyed: bool
    """This is true if any id but -1 may be a key, and updates can insert and erase keys."""
    default_row: int | None
    """The keys that a keyed table lacks read the row of this number. With None they give zeros."""
    data: NDArray[np.uint8] | None = field(repr=False)
    """This is a read-only view of the packed rows, or None if they are not in host memory.

    Its shape is [rows, bytes in a row]. It shows later updates but not swaps, and keeps its memory
    alive.
    """
    # This is a view of the remap's entries, with one in each row, if they are in host memory.
    _remap: NDArray[np.uint8] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class QuantizationReport:
    """This says how much accuracy a table has lost by being quantized.

    A relative error is the norm of the difference from the floats, divided by their own norm.
    """

    relative: float
    """This is the relative error of the whole table."""
    worst_row: int | None
    """This is the first row that has the greatest relative error, or None if all are exact."""
    worst_row_relative: float
    """This is that row's relative error."""


class Shape(NamedTuple):
    """These are a table's dim, which no swap changes, and the format that it first had."""

    dim: int
    format_code: int


class Shapes(Mapping[str, Shape]):
    """This maps the name of each of an engine's tables to its shape, in byte order of the names.

    Tables are added but never removed, so it asks the engine only about a name that it lacks.
    """

    def __init__(self, engine: _native.Engine, known: Mapping[str, Shape]) -> None:
        self._engine = engine
        self._known = dict(known)
        self.refresh()

    def refresh(self) -> dict[str, Shape]:
        tables = _native.describe_tables(_native.served_model(self._engine))
        self._known = known = {
            name: self._known.get(name, Shape(dim, code)) for name, _, _, dim, _, code, *_ in tables
        }
        return known

    def __contains__(self, name: object) -> bool:
        return name in self._known or name in self.refresh()

    def __getitem__(self, name: str) -> Shape:
        if shape := self._known.get(name) or self.refresh().get(name):
            return shape
        raise ValueError(f"the model has no table {name!r}")

    def __iter__(self) -> Iterator[str]:
        return iter(self.refresh())

    def __len__(self) -> int:
        return len(self.refresh())


def format_code(format: str) -> int:
    return _native.format_named(str(format)) or choice("format", str(format).lower(), FORMATS)


def method_code(method: str) -> int:
    return choice("method", str(method).lower(), _METHODS)


def row_bytes(format: str, dim: int) -> int:
    return _native.row_sizes(format_code(format), dim)[0]


@dataclass
class Memory:
    """Presents memory to NumPy, whose array then keeps the owner alive."""

    __array_interface__: dict[str, object]
    owner: object


def describe(model: _native.Model, name: str, lender: object) -> Table:
    """Describes one table, in a way that keeps no other table of the model alive."""
    alone = _native.new_model(_native.share_table(model, name))
    (described,) = _native.describe_tables(alone)
    _, address, rows, dim, stride, code, kind, default_row, remap_address, remap_size = described

    def matrix(address: int, rows: int, columns: int, stride: int) -> NDArray[np.uint8] | None:
        if rows == 0:
            return np.empty((0, columns), np.uint8)
        if address == 0:
            return None
        view = {"data": (address, True), "shape": (rows, columns), "strides": (stride, 1)}
        return np.asarray(Memory({"version": 3, "typestr": "|u1", **view}, (alone, lender)))

    format = FORMATS[code - 1]
    data = matrix(address, rows, row_bytes(format, dim), stride)
    remap = matrix(remap_address, remap_size, REMAP_ENTRY_BYTES[kind], REMAP_ENTRY_BYTES[kind])
    return Table(rows, dim, format, kind != NO_REMAP, kind == HASH_REMAP, default_row, data, remap)
