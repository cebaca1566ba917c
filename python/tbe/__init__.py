"""Lookups in quantized embedding tables, with the same bits on CPU and GPU.

model = tbe.load("model.tbe", device="cuda")
sums = model.lookup(indices, offsets)
"""

from tbe._errors import (
    BadIdError,
    DamagedFileError,
    Error,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from tbe._model import Model, from_packed, load, quantize, save
from tbe._table import FORMATS, Table

__all__ = [
    "FORMATS",
    "BadIdError",
    "DamagedFileError",
    "Error",
    "InvalidArgumentError",
    "Model",
    "ResourceExhaustedError",
    "Table",
    "UnavailableError",
    "from_packed",
    "load",
    "quantize",
    "save",
]
