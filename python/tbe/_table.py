"""Tables of packed rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from tbe import _native
from tbe._errors import choice

FORMATS = ("int2", "int4", "int8", "int8_f32", "fp8", "fp16", "bf16", "fp32")
HOST = -1  # where a GPU's number is expected
_OTHER_FORMAT_NAMES = {
    "f16": "fp16",
    "float16": "fp16",
    "half": "fp16",
    "bfloat16": "bf16",
    "f32": "fp32",
    "float32": "fp32",
    "float": "fp32",
}
_METHODS = ("minmax", "search")
_NO_REMAP, _HASH_REMAP = 0, 2


@dataclass(frozen=True, eq=False)
class Table:
    """One table of a model, as it was when asked for."""

    rows: int
    dim: int
    format: str
    has_remap: bool
    """Whether ids go through a remap, as those of a pruned table do."""
    keyed: bool
    """Whether any id from 0 up is valid, and updates insert and erase them."""
    data: NDArray[np.uint8] | None = field(repr=False)
    """A read-only view of the packed rows, [rows, bytes a row], or None off the host.

    It shows updates, but not swaps, and keeps its memory alive.
    """


@dataclass(frozen=True)
class QuantizationReport:
    """What quantizing a table has cost."""

    relative: float
    """The norm of the difference between the rows and their floats, over the norm of the floats."""
    worst_row: int | None
    """The first row of the greatest relative error, or None if all rows are exact."""
    worst_row_relative: float
    """That row's relative error."""


class Shape(NamedTuple):
    """What no swap changes."""

    dim: int
    format_code: int


class Shapes(dict[str, Shape]):
    def __init__(self, model: _native.Model) -> None:
        tables = _native.describe_tables(model)
        super().__init__({name: Shape(dim, code) for name, _, _, dim, _, code, _ in tables})

    def __missing__(self, name: str) -> NoReturn:
        raise ValueError(f"the model has no table {name!r}")


def format_code(format: str) -> int:
    name = str(format).lower()
    return choice("format", _OTHER_FORMAT_NAMES.get(name, name), FORMATS) + 1


def method_code(method: str) -> int:
    return choice("method", str(method).lower(), _METHODS)


def row_bytes(format: str, dim: int) -> int:
    return _native.row_bytes(format_code(format), dim)


@dataclass
class _Memory:
    """Presents the library's memory to NumPy, whose array then keeps the owner alive."""

    __array_interface__: dict[str, object]
    owner: object


def describe(model: _native.Model, name: str, lender: object) -> Table:
    """The result keeps no other table of the model alive."""
    alone = _native.new_model(_native.share_table(model, name))
    ((_, address, rows, dim, stride, code, remap),) = _native.describe_tables(alone)
    format = FORMATS[code - 1]
    shape = (rows, row_bytes(format, dim))
    data: NDArray[np.uint8] | None = None
    if rows == 0:
        data = np.empty(shape, np.uint8)
    elif address != 0:
        view = {"data": (address, True), "shape": shape, "strides": (stride, 1)}
        data = np.asarray(_Memory({"version": 3, "typestr": "|u1", **view}, (alone, lender)))
    return Table(rows, dim, format, remap != _NO_REMAP, remap == _HASH_REMAP, data)
