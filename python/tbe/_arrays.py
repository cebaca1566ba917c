"""What a lookup needs of an array library. PyTorch is never imported here, only recognised."""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

import numpy as np

from tbe._errors import choice

if TYPE_CHECKING:
    from tbe._native import DLPack

Array: TypeAlias = Any
"""A NumPy array or a PyTorch tensor."""

_FLOAT_TYPES = ("float32", "float16", "bfloat16")
_SHORT_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


class Library(Protocol):
    def dense(self, array: Array, name: str) -> Array:
        """The array itself, or a copy if it is strided."""

    def ids(self, array: Array, name: str) -> Array:
        """Likewise. Python's ints become the same 64 bits, with or without a sign."""

    def floats(self, array: Array, name: str, *, narrow: bool) -> Array:
        """Likewise, as float32. With `narrow`, 16-bit floats stay as they are."""

    def to_host(self, array: Array) -> Array: ...

    def empty(self, like: Array, rows: int, columns: int, dtype: object) -> Array: ...

    def check_output(self, out: Array, dtype: object) -> None:
        """Refuses what the extension cannot see to be wrong."""

    def export(self, array: Array) -> DLPack: ...

    def stream(self, array: Array) -> int | None:
        """The CUDA stream that work on the array belongs on, or None on the host."""


@cache
def _float_name(dtype: Any) -> str:  # noqa: ANN401
    name = "float32" if dtype is None else getattr(dtype, "__name__", str(dtype))
    name = _SHORT_NAMES.get(name, name.removeprefix("torch."))
    choice("dtype", name, _FLOAT_TYPES)
    return name


def _check_output_type(out: Array, dtype: object) -> None:
    if dtype is not None and _float_name(dtype) != _float_name(out.dtype):
        raise TypeError(f"`out` is {out.dtype}, but `dtype` is {dtype}")


def as_int64(number: int, name: str) -> int:
    """The id that has the same 64 bits."""
    if not -(2**63) <= number < 2**64:
        raise ValueError(f"an id of `{name}` does not fit in 64 bits")
    return number - 2**64 if number >= 2**63 else number


class _NumPy:
    def dense(self, array: Array, name: str) -> Array:
        array = np.asarray(array, order="C")
        return array if array.flags.aligned else array.copy()

    def ids(self, array: Array, name: str) -> Array:
        ids = self.dense(array, name)
        # NumPy makes floats or objects of ints that neither int64 nor uint64 holds all of.
        maybe_ints = ids is not array and ids.dtype.kind in "fO" and ids.ndim == 1
        if maybe_ints and all(isinstance(each, int | np.integer) for each in array):
            return np.array([as_int64(int(each), name) for each in array], np.int64)
        return ids

    def floats(self, array: Array, name: str, *, narrow: bool) -> Array:
        array = np.asarray(array)
        if array.dtype.kind != "f":
            raise TypeError(f"`{name}` must hold floats, not {array.dtype}")
        keep = narrow and array.dtype == np.float16
        return self.dense(np.asarray(array, np.float16 if keep else np.float32), name)

    def to_host(self, array: Array) -> Array:
        return array

    def empty(self, like: Array, rows: int, columns: int, dtype: object) -> Array:
        name = _float_name(dtype)
        if name == "bfloat16":
            raise TypeError("NumPy has no bfloat16: pass PyTorch tensors")
        return np.empty((rows, columns), name)

    def check_output(self, out: Array, dtype: object) -> None:
        if not isinstance(out, np.ndarray) or not out.flags.writeable:
            raise TypeError("`out` must be a writable NumPy array, as `indices` is no tensor")
        _check_output_type(out, dtype)

    def export(self, array: Array) -> DLPack:
        return cast("DLPack", array.__dlpack__(max_version=(1, 0)))

    def stream(self, array: Array) -> int | None:
        return None


class _PyTorch:
    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._dtypes = {name: getattr(self._torch, name) for name in _FLOAT_TYPES}
        # Tensor.__dlpack__ takes several times as long, to order streams that are one here.
        self.export = self._torch.utils.dlpack.to_dlpack

    def dense(self, array: Array, name: str) -> Array:
        if not isinstance(array, self._torch.Tensor):
            raise TypeError(f"`{name}` must be a tensor, as `indices` is")
        array = array.contiguous()
        return array.resolve_neg() if array.is_neg() else array  # DLPack would drop the sign

    ids = dense

    def floats(self, array: Array, name: str, *, narrow: bool) -> Array:
        array = self.dense(array, name)
        if array.dtype is self._torch.float32:
            return array
        if not array.is_floating_point():
            raise TypeError(f"`{name}` must hold floats, not {array.dtype}")
        return array if narrow and array.dtype in self._dtypes.values() else array.float()

    def to_host(self, array: Array) -> Array:
        return array.detach().cpu()

    def empty(self, like: Array, rows: int, columns: int, dtype: object) -> Array:
        return like.new_empty(rows, columns, dtype=self._dtypes[_float_name(dtype)])

    def check_output(self, out: Array, dtype: object) -> None:
        if not isinstance(out, self._torch.Tensor) or out.requires_grad or out.is_neg():
            raise TypeError("`out` must be a plain tensor that needs no gradient")
        _check_output_type(out, dtype)

    def stream(self, array: Array) -> int | None:
        if not array.is_cuda:
            return None
        # As PyTorch's compiled code does: a Stream object costs more than the rest of the call.
        stream: int = self._torch._C._cuda_getCurrentRawStream(array.get_device())
        return stream


_by_type: dict[type, Library] = {}


def library_of(array: Array) -> Library:
    library = _by_type.get(type(array))
    if library is None:
        torch = sys.modules.get("torch")
        is_tensor = torch is not None and isinstance(array, torch.Tensor)
        library = _by_type[type(array)] = _PyTorch() if is_tensor else _NumPy()
    return library


def export_from_host(array: Array, name: str) -> DLPack:
    """For what the host reads, wherever the array is."""
    library = library_of(array)
    return library.export(library.dense(library.to_host(array), name))


def export_ids_from_host(array: Array, name: str) -> DLPack:
    library = library_of(array)
    return library.export(library.ids(library.to_host(array), name))


def export_floats_from_host(array: Array, name: str) -> DLPack:
    library = library_of(array)
    return library.export(library.floats(library.to_host(array), name, narrow=True))


def is_capturing() -> bool:
    """Whether PyTorch is capturing a CUDA graph on this thread's current stream."""
    cuda = sys.modules.get("torch.cuda")
    return cuda is not None and cuda.is_initialized() and cuda.is_current_stream_capturing()
