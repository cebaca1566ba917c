"""Lookups in quantized embedding tables, with the same bits on CPU and GPU.

model = tbe.load("model.tbe", device="cuda")
sums = model.lookup(indices, offsets)
"""

from tbe._changes import Erase, PackedRows, Rows
from tbe._create import from_packed, load, quantize, save
from tbe._errors import (
    BadIdError,
    DamagedFileError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from tbe._model import Model
from tbe._settings import Options
from tbe._stats import Stats, TableStats
from tbe._table import FORMATS, QuantizationReport, Table

__all__ = [
    "FORMATS",
    "BadIdError",
    "DamagedFileError",
    "DeadlineExceededError",
    "Erase",
    "Error",
    "FailedPreconditionError",
    "InvalidArgumentError",
    "Model",
    "Options",
    "PackedRows",
    "QuantizationReport",
    "ResourceExhaustedError",
    "Rows",
    "Stats",
    "Table",
    "TableStats",
    "UnavailableError",
    "from_packed",
    "load",
    "quantize",
    "save",
]
