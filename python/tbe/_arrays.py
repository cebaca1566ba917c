"""These functions tell which library an array or a device belongs to, and bring arrays to the host.

They recognise the types of PyTorch, CuPy and JAX only if the program has imported those.
"""

from __future__ import annotations

import re
import sys
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tbe._libraries import Array, CuPy, Jax, Library, NumPy, PyTorch
from tbe._table import HOST

if TYPE_CHECKING:
    from tbe._native import DLPack

_ARRAY_TYPES: dict[tuple[str, str], type[Library]] = {
    ("torch", "Tensor"): PyTorch,
    ("cupy", "ndarray"): CuPy,
    ("jax", "Array"): Jax,
}
_by_type: dict[type, Library] = {}


@cache
def _the(kind: type[Library]) -> Library:
    return kind()


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def library_of(array: Array) -> Library:
    """Returns the library of an array. All that no other library claims goes to NumPy."""
    library = _by_type.get(type(array))
    if library is None:
        kinds = (kind for where, kind in _ARRAY_TYPES.items() if _is_instance(array, *where))
        library = _by_type[type(array)] = _the(next(kinds, NumPy))
    return library


def find_device(device: Any, of_request: Library, model_gpu: int) -> tuple[Library, int]:  # noqa: ANN401
    """Returns the library that is to allocate an output on `device`, and the GPU's number or HOST.

    A device object belongs to a library. A name stands for a device of the request's own library if
    that has such a device, and otherwise for one of PyTorch's.
    """
    library, name = of_request, device
    if _is_instance(device, "torch", "device"):
        library, name = _the(PyTorch), str(device)
    elif _is_instance(device, "cupy.cuda", "Device"):
        library, name = _the(CuPy), f"cuda:{device.id}"
    elif _is_instance(device, "jax", "Device"):
        name = f"cuda:{device.local_hardware_id}" if device.platform == "gpu" else device.platform
        library = _the(Jax)
    if name == "cpu":
        return library, HOST
    if not isinstance(name, str) or not re.fullmatch("cuda(:[0-9]+)?", name):
        raise ValueError(f"unknown device {device!r}: use cpu, cuda or cuda:N")
    if model_gpu == HOST or name not in ("cuda", f"cuda:{model_gpu}"):
        raise ValueError(f"the output is to be on {name}, but the tables are not")
    if isinstance(library, NumPy):
        if "torch" not in sys.modules and find_spec("torch") is None:
            raise TypeError("without PyTorch, `device` must be a device of CuPy or JAX")
        library = _the(PyTorch)
    return library, model_gpu


def address_of(value: object) -> int | None:
    """Returns the address of an array whose values can change, and None for anything else."""
    array: Array = value
    library = library_of(value)
    if isinstance(library, PyTorch):
        return int(array.data_ptr())
    if isinstance(library, CuPy):
        return int(array.data.ptr)
    is_numpy = _is_instance(value, "numpy", "ndarray")
    return int(array.__array_interface__["data"][0]) if is_numpy else None


def copy_of(array: Array) -> Array:
    return array.clone() if isinstance(library_of(array), PyTorch) else array.copy()


def _on_host(array: Array) -> tuple[NumPy | PyTorch, Array]:
    array = library_of(array).to_host(array)
    library = library_of(array)
    assert isinstance(library, NumPy | PyTorch)
    return library, array


# These three export an array that the library reads on the host, and first move it there if it is
# on a GPU. With `copy`, the result does not share the memory of `array`.


def export_bytes_from_host(array: Array, name: str, *, copy: bool = False) -> DLPack:
    library, given = _on_host(array)
    dense = library.dense(given, name)
    if str(dense.dtype).removeprefix("torch.") != "uint8":
        raise TypeError(f"`{name}` must be uint8, not {dense.dtype}")
    return library.export(copy_of(dense) if copy else dense)


def export_ids_from_host(array: Array, name: str, *, copy: bool = False) -> DLPack:
    library, given = _on_host(array)
    ids = library.ints(given, name)
    return library.export(copy_of(ids) if copy else ids)


def export_floats_from_host(
    array: Array, name: str, *, copy: bool = False, is_table: bool = False
) -> DLPack:
    library, given = _on_host(array)
    floats = library.floats(given, name, narrow=True)
    is_narrowed = getattr(given, "itemsize", 0) > floats.itemsize
    if is_table and is_narrowed and not floats.any() and given.any():
        raise ValueError(f"the values of `{name}` are too small for fp32, and so for every format")
    return library.export(copy_of(floats) if copy else floats)


def is_capturing() -> bool:
    """Tells whether PyTorch is capturing a CUDA graph on this thread's current stream."""
    cuda = sys.modules.get("torch.cuda")
    return cuda is not None and cuda.is_initialized() and cuda.is_current_stream_capturing()
