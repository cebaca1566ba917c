"""These functions name and convert the types of elements, which all array libraries name alike."""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn

from tbe import _native
from tbe._errors import choice

if TYPE_CHECKING:
    from torch import Tensor

# The quantizer reads the first three of the output types.
OUTPUT_TYPES = ("float32", "float16", "bfloat16", "float8_e4m3fn")
QUANTIZABLE_TYPES = OUTPUT_TYPES[:3]
_BY_FORMAT = {
    _native.format_named(format): name
    for format, name in zip(("fp32", "fp16", "bf16", "fp8"), OUTPUT_TYPES, strict=True)
}

# The extension reads the types in WIDE_INTS as they are. Those in WIDENED are converted first.
WIDE_INTS = ("int32", "int64", "uint64")
WIDENED = {
    "int8": "int32",
    "int16": "int32",
    "uint8": "int32",
    "uint16": "int32",
    "uint32": "int64",
}


@cache
def float_name(dtype: Any) -> str:  # noqa: ANN401
    """Returns the name that array libraries have for an output type, given in any spelling."""
    name = "float32" if dtype is None else getattr(dtype, "__name__", str(dtype)).lower()
    name = name.removeprefix("torch.")
    code = _native.format_named(name) if name != "float" else 0  # Python's float has 64 bits.
    return OUTPUT_TYPES[choice("dtype", _BY_FORMAT.get(code, name), OUTPUT_TYPES)]


def refuse_ints(name: str, dtype: object) -> NoReturn:
    raise TypeError(f"`{name}` must hold integers in this machine's byte order, not {dtype}")


def refuse_floats(name: str, dtype: object) -> NoReturn:
    raise TypeError(f"`{name}` must hold floats, not {dtype}")


def as_int64(number: int, name: str) -> int:
    """Returns the signed id that has the same 64 bits as `number`."""
    if not -(2**63) <= number < 2**64:
        raise ValueError(f"an id of `{name}` does not fit in 64 bits")
    return number - 2**64 if number >= 2**63 else number


def widen_tensor(tensor: Tensor, name: str) -> Tensor:
    """Returns a tensor of integers as int32 or int64, which all of PyTorch's operators take.

    uint64 keeps its bits. `torch.compile` can trace this function.
    """
    torch = sys.modules["torch"]
    if tensor.dtype in (torch.int64, torch.int32):
        return tensor
    kind = str(tensor.dtype).removeprefix("torch.")
    if kind == "uint64":
        return tensor.view(torch.int64)
    if kind not in WIDENED and tensor.numel() != 0:
        refuse_ints(name, tensor.dtype)
    return tensor.to(getattr(torch, WIDENED.get(kind, "int64")))
