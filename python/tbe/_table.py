"""Tables of packed rows."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tbe import _native
from tbe._errors import choice

FORMATS = ("int2", "int4", "int8", "int8_f32", "fp8", "fp16", "bf16", "fp32")
HOST = -1  # where a GPU's number is expected


@dataclass(frozen=True, eq=False)
class Table:
    """One table of a model."""

    rows: int
    dim: int
    format: str
    has_remap: bool
    """Whether ids go through a remap, as those of a pruned table do."""
    data: NDArray[np.uint8] | None = field(repr=False)
    """A read-only view of the packed rows, [rows, bytes a row], or None if they are on a GPU."""


def format_code(format: str) -> int:
    return choice("format", format, FORMATS) + 1


def row_bytes(format: str, dim: int) -> int:
    return _native.row_bytes(format_code(format), dim)


@dataclass
class _Memory:
    """Presents the library's memory to NumPy, whose array then keeps the owner alive."""

    __array_interface__: dict[str, object]
    owner: object


def describe(model: _native.Model, gpu: int, lender: object) -> dict[str, Table]:
    tables = {}
    for name, address, rows, dim, stride, code, has_remap in _native.describe_tables(model):
        format = FORMATS[code - 1]
        shape = (rows, row_bytes(format, dim))
        data: NDArray[np.uint8] | None = None
        if gpu == HOST and rows == 0:
            data = np.empty(shape, np.uint8)
        elif gpu == HOST:
            view = {"data": (address, True), "shape": shape, "strides": (stride, 1)}
            data = np.asarray(_Memory({"version": 3, "typestr": "|u1", **view}, (model, lender)))
        tables[name] = Table(rows, dim, format, has_remap, data)
    return tables
