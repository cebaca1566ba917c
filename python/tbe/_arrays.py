"""This file gives lookups one interface to NumPy arrays and PyTorch tensors.

It never imports PyTorch, and only recognises its tensors if the program has imported it.
"""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast

import numpy as np

from tbe import _native
from tbe._errors import choice

if TYPE_CHECKING:
    from torch import Tensor

    from tbe._native import DLPack

Array: TypeAlias = Any
"""This is a NumPy array or a PyTorch tensor."""

_FLOAT_TYPES = ("float32", "float16", "bfloat16")

# The extension reads the types in _WIDE_INTS as they are. Those in _WIDENED are converted first.
_WIDE_INTS = ("int32", "int64", "uint64")
_WIDENED = {
    "int8": "int32",
    "int16": "int32",
    "uint8": "int32",
    "uint16": "int32",
    "uint32": "int64",
}


@cache
def float_name(dtype: Any) -> str:  # noqa: ANN401
    """Returns the name that NumPy and PyTorch have for an output type, given in any spelling."""
    name = "float32" if dtype is None else getattr(dtype, "__name__", str(dtype)).lower()
    name = name.removeprefix("torch.")
    code = _native.format_named(name) if name != "float" else 0  # Python's float has 64 bits.
    same = [each for each in _FLOAT_TYPES if _native.format_named(each) == code]
    return _FLOAT_TYPES[choice("dtype", same[0] if same else name, _FLOAT_TYPES)]


def _check_output_type(out: Array, dtype: object) -> None:
    if float_name(dtype) != float_name(out.dtype):
        raise TypeError(f"`out` is {out.dtype}, but `dtype` is {dtype}")


def _refuse_ints(name: str, dtype: object) -> NoReturn:
    raise TypeError(f"`{name}` must hold integers in this machine's byte order, not {dtype}")


def _tensor_under(array: object) -> object:
    """Returns the tensor that a NumPy array is a view of, or None if the array knows of none."""
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    while array is not None and not isinstance(array, torch.Tensor):
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array


def as_int64(number: int, name: str) -> int:
    """Returns the signed id that has the same 64 bits as `number`."""
    if not -(2**63) <= number < 2**64:
        raise ValueError(f"an id of `{name}` does not fit in 64 bits")
    return number - 2**64 if number >= 2**63 else number


class _NumPy:
    """This has the operations that a lookup needs of NumPy arrays, and of lists."""

    _wide_ints = frozenset(map(np.dtype, _WIDE_INTS))

    def dense(self, array: Array, name: str) -> Array:
        """Returns the array itself, or a copy if its elements are not contiguous."""
        array = np.asarray(array, order="C")
        return array if array.flags.aligned else array.copy()

    def ints(self, array: Array, name: str) -> Array:
        """Returns a dense array of int32, int64 or uint64. Python's ints keep their 64 bits."""
        ints = np.asarray(array, order="C")  # Each lookup comes here, so this repeats `dense`.
        if ints.dtype in self._wide_ints:
            return ints if ints.flags.aligned else ints.copy()
        if ints.dtype.isnative and ints.dtype.name in _WIDENED:
            return ints.astype(_WIDENED[ints.dtype.name])
        if ints.size == 0 and ints.dtype.kind == "f":  # NumPy makes floats of an empty list.
            return ints.astype(np.int64)
        # It also makes floats or objects of a list whose ints fit neither int64 nor uint64.
        maybe_ints = not isinstance(array, np.ndarray) and ints.dtype.kind in "fO"
        if maybe_ints and ints.ndim == 1 and all(isinstance(x, int | np.integer) for x in array):
            return np.array([as_int64(int(each), name) for each in array], np.int64)
        _refuse_ints(name, ints.dtype)

    def floats(self, array: Array, name: str, *, narrow: bool) -> Array:
        """Returns a dense array of float32. With `narrow`, 16-bit floats stay as they are."""
        array = np.asarray(array)
        if array.dtype.kind != "f":
            raise TypeError(f"`{name}` must hold floats, not {array.dtype}")
        keep = narrow and array.dtype == np.float16
        return self.dense(np.asarray(array, np.float16 if keep else np.float32), name)

    def to_host(self, array: Array) -> Array:
        return array

    def copy(self, array: Array) -> Array:
        return array.copy()

    def empty(self, like: Array, rows: int, columns: int, dtype: object) -> Array:
        if dtype is None:
            return np.empty((rows, columns), np.float32)
        name = float_name(dtype)
        if name == "bfloat16":
            raise TypeError("NumPy has no bfloat16: pass PyTorch tensors")
        return np.empty((rows, columns), name)

    def claim_output(self, out: Array, dtype: object) -> None:
        """Makes the checks of `out` that the extension cannot, and tells autograd of the write."""
        if not isinstance(out, np.ndarray) or not out.flags.writeable:
            raise TypeError("`out` must be a writable NumPy array, as `indices` is no tensor")
        if out.dtype.kind != "f" or out.itemsize > 4 or not out.dtype.isnative:
            raise TypeError(f"`out` must be float32 or float16, not {out.dtype}")
        if dtype is not None:
            _check_output_type(out, dtype)
        if out.base is not None and (tensor := _tensor_under(out)) is not None:
            sys.modules["torch"].autograd.graph.increment_version(tensor)

    def clear(self, out: Array) -> None:
        """Writes zeros, on the stream of the lookup."""
        out.fill(0)

    def address(self, array: Array) -> int:
        return int(array.__array_interface__["data"][0])

    def export(self, array: Array) -> DLPack:
        return cast("DLPack", array.__dlpack__(max_version=(1, 0)))

    def stream(self, array: Array) -> int | None:
        """Returns the CUDA stream for work on the array, or None if it is on the host."""
        return None


class _PyTorch:
    """This has the same operations as `_NumPy`, for tensors."""

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._tensor = self._torch.Tensor
        self._dtypes = {name: getattr(self._torch, name) for name in _FLOAT_TYPES}
        self._floats = set(self._dtypes.values())
        self._wide_ints = {getattr(self._torch, name) for name in _WIDE_INTS}
        # Tensor.__dlpack__ takes several times as long, because it orders the producer's stream
        # before the consumer's. Here those are the same stream.
        self.export = self._torch.utils.dlpack.to_dlpack
        # This is what torch.autograd.graph.increment_version calls.
        self._increment_version = self._torch._C._increment_version

    def dense(self, array: Array, name: str) -> Array:
        if not isinstance(array, self._tensor):
            raise TypeError(f"`{name}` must be a tensor, as `indices` is")
        array = array.contiguous()
        return array.resolve_neg() if array.is_neg() else array  # DLPack would drop the sign.

    def ints(self, array: Array, name: str) -> Array:
        # Each lookup comes here, so the usual tensor is spared the call of `dense`.
        if type(array) is self._tensor and array.dtype in self._wide_ints and not array.is_neg():
            return array.contiguous()
        return widen_tensor(self.dense(array, name), name)

    def floats(self, array: Array, name: str, *, narrow: bool) -> Array:
        array = self.dense(array, name)
        if array.dtype is self._torch.float32:
            return array
        if not array.is_floating_point():
            raise TypeError(f"`{name}` must hold floats, not {array.dtype}")
        return array if narrow and array.dtype in self._floats else array.float()

    def to_host(self, array: Array) -> Array:
        return array.detach().cpu()

    def copy(self, array: Array) -> Array:
        return array.clone()

    def empty(self, like: Array, rows: int, columns: int, dtype: object) -> Array:
        name = "float32" if dtype is None else float_name(dtype)
        return like.new_empty(rows, columns, dtype=self._dtypes[name])

    def claim_output(self, out: Array, dtype: object) -> None:
        if not isinstance(out, self._tensor) or out.requires_grad or out.is_neg():
            raise TypeError("`out` must be a plain tensor that needs no gradient")
        if out.dtype not in self._floats:
            raise TypeError(f"`out` must be float32, float16 or bfloat16, not {out.dtype}")
        if dtype is not None:
            _check_output_type(out, dtype)
        self._increment_version((out,))

    def clear(self, out: Array) -> None:
        with self._torch.inference_mode():  # Only this mode may write to both kinds of tensor.
            out.zero_()

    def address(self, array: Array) -> int:
        return int(array.data_ptr())

    def stream(self, array: Array) -> int | None:
        if not array.is_cuda:
            return None
        # PyTorch's compiled code does this too. A Stream object would cost more than the lookup.
        stream: int = self._torch._C._cuda_getCurrentRawStream(array.get_device())
        return stream


Library: TypeAlias = _NumPy | _PyTorch
_by_type: dict[type, Library] = {}


def library_of(array: Array) -> Library:
    library = _by_type.get(type(array))
    if library is None:
        torch = sys.modules.get("torch")
        is_tensor = torch is not None and isinstance(array, torch.Tensor)
        library = _by_type[type(array)] = _PyTorch() if is_tensor else _NumPy()
    return library


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or isinstance(library_of(value), _PyTorch)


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
    if kind not in _WIDENED and tensor.numel() != 0:
        _refuse_ints(name, tensor.dtype)
    return tensor.to(getattr(torch, _WIDENED.get(kind, "int64")))


# These three export an array that the library reads on the host, and first move it there if it is
# on a GPU. With `copy`, the result does not share the memory of `array`.


def export_bytes_from_host(array: Array, name: str, *, copy: bool = False) -> DLPack:
    library = library_of(array)
    dense = library.dense(library.to_host(array), name)
    if str(dense.dtype).removeprefix("torch.") != "uint8":
        raise TypeError(f"`{name}` must be uint8, not {dense.dtype}")
    return library.export(library.copy(dense) if copy else dense)


def export_ids_from_host(array: Array, name: str, *, copy: bool = False) -> DLPack:
    library = library_of(array)
    ids = library.ints(library.to_host(array), name)
    return library.export(library.copy(ids) if copy else ids)


def export_floats_from_host(
    array: Array, name: str, *, copy: bool = False, is_table: bool = False
) -> DLPack:
    library = library_of(array)
    given = library.to_host(array)
    floats = library.floats(given, name, narrow=True)
    is_narrowed = getattr(given, "itemsize", 0) > floats.itemsize
    if is_table and is_narrowed and not floats.any() and given.any():
        raise ValueError(f"the values of `{name}` are too small for fp32, and so for every format")
    return library.export(library.copy(floats) if copy else floats)


def is_capturing() -> bool:
    """Tells whether PyTorch is capturing a CUDA graph on this thread's current stream."""
    cuda = sys.modules.get("torch.cuda")
    return cuda is not None and cuda.is_initialized() and cuda.is_current_stream_capturing()
