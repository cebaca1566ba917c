"""Binds the part of tbe/capi/tbe.h that the comparisons need, for PyTorch tensors.

It uses ctypes, so that several builds of the library can be compared in one process.
"""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path

import torch
from workloads import FORMATS, Scenario

DEFAULT_PATH = Path(__file__).parents[2] / "bazel-bin/capi/libtbe.so"

_FORMAT_CODES = {name: code for code, name in enumerate(FORMATS, start=1)}
_FLOAT_TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}


class _Indices(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_int64), ("is_int64", c_int32))


class _Layout(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("data", c_void_p),
        ("rows", c_int64),
        ("dim", c_int32),
        ("stride", c_int32),
        ("format", c_int32),
        ("on_gpu", c_int32),
        ("gpu", c_int32),
        ("remap_kind", c_int32),
        ("remap_size", c_int64),
        ("remap_data", c_void_p),
    )


class _EngineOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("features", c_void_p),
        ("feature_count", c_int32),
        ("threads", c_int32),
        ("target", c_char_p),
        ("callbacks", c_void_p * 11),
        ("capacities", c_void_p),
        ("capacity_count", c_int64),
        ("host_tables", c_void_p),
        ("host_table_count", c_int64),
        ("has_gpu_budget", c_int64),
        ("gpu_budget_bytes", c_int64),
        ("gpu_cache_bytes", c_int64),
    )


class _ContextOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("max_ids", c_int64),
        ("max_bags", c_int64),
        ("skip_bad_ids", c_int64),
    )


class _Request(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("indices", _Indices),
        ("offsets", _Indices),
        ("lengths", _Indices),
        ("weights", c_void_p),
        ("indices_are_capacity", c_int64),
        ("batch_sizes", _Indices),
        ("inverse_indices", _Indices),
        ("no_expand", c_int64),
    )


class _Output(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("data", c_void_p),
        ("size", c_int64),
        ("type", c_int32),
        ("row_stride", c_int64),
    )


def _indices(tensor: torch.Tensor) -> _Indices:
    return _Indices(tensor.data_ptr(), tensor.numel(), tensor.dtype == torch.int64)


class Library:
    """One build of libtbe.so. Several can be loaded side by side."""

    def __init__(self, path: Path = DEFAULT_PATH) -> None:
        self.c = ctypes.CDLL(str(path.resolve()))
        self.c.tbe_last_error.restype = c_char_p
        self.c.tbe_engine_description.restype = c_char_p
        self.c.tbe_context_scratch_bytes.restype = c_int64

    def call(self, function: str, *arguments: object) -> None:
        if getattr(self.c, function)(*arguments) != 0:
            raise RuntimeError(f"{function}: {self.c.tbe_last_error().decode(errors='replace')}")


class Server:
    """An engine and a context that serve a scenario's tables in place. Use it in a `with` block.

    `threads` and `target` concern the CPU. On a GPU, lookups go to the stream that is current when
    the server is made.
    """

    def __init__(
        self, library: Library, scenario: Scenario, threads: int = 1, target: str = ""
    ) -> None:
        self._library = library
        self._scenario = scenario
        self._on_gpu = scenario.device.type == "cuda"
        self._stream = c_void_p(torch.cuda.current_stream().cuda_stream if self._on_gpu else None)
        with ExitStack() as self._handles:
            self._engine = self._create_engine(threads, target)
            limits = _ContextOptions(
                ctypes.sizeof(_ContextOptions),
                max_ids=max((len(request.indices) for request in scenario.requests), default=0),
                max_bags=len(scenario.tables) * scenario.workload.batch,
            )
            self._context = self._create("context", "create", self._engine, byref(limits))
            self._handles = self._handles.pop_all()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self._handles.close()

    @property
    def description(self) -> str:
        return str(self._library.c.tbe_engine_description(self._engine).decode())

    @property
    def scratch_bytes(self) -> int:
        return int(self._library.c.tbe_context_scratch_bytes(self._context))

    def prepare(self, i: int, out: torch.Tensor, expand: bool = True) -> Callable[[], None]:
        """Returns a call that looks up request `i`, with its arguments converted beforehand."""
        scenario = self._scenario
        output = _Output(
            ctypes.sizeof(_Output), out.data_ptr(), out.numel(), _FLOAT_TYPES[out.dtype]
        )
        inputs: tuple[object, ...]
        if scenario.workload.op == "dequantize":
            group = scenario.tables[0].group
            packed = c_void_p(scenario.packed_rows(i).data_ptr())
            inputs = (packed, c_int64(group.rows), group.dim, _FORMAT_CODES[group.format])
        else:
            inputs = (byref(self._request(i, expand)),)
        function = "pooled" if scenario.workload.op == "sum" else scenario.workload.op
        arguments = (self._context, *inputs, byref(output), self._stream)
        return partial(self._library.call, f"tbe_{function}", *arguments)

    def prepare_gather(self, i: int, out: torch.Tensor) -> Callable[[], None]:
        """Returns a call that gathers the packed rows of request `i` into a tensor of bytes."""
        room = (c_void_p(out.data_ptr()), c_int64(out.numel()))
        arguments = (self._context, byref(self._request(i)), *room, self._stream)
        return partial(self._library.call, "tbe_gather_packed", *arguments)

    def wait(self) -> None:
        """Raises the fault, if any, of the lookups queued so far."""
        self._library.call("tbe_wait_on", self._context, self._stream)

    def _request(self, i: int, expand: bool = True) -> _Request:
        given = self._scenario.requests[i]
        return _Request(
            ctypes.sizeof(_Request),
            indices=_indices(given.indices),
            offsets=_indices(given.offsets),
            weights=None if given.weights is None else given.weights.data_ptr(),
            batch_sizes=_Indices() if given.batch_sizes is None else _indices(given.batch_sizes),
            no_expand=not expand,
        )

    def _create(self, kind: str, verb: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self._library.call(f"tbe_{kind}_{verb}", *arguments, byref(handle))
        self._handles.callback(getattr(self._library.c, f"tbe_{kind}_free"), handle)
        return handle

    def _create_engine(self, threads: int, target: str) -> c_void_p:
        scenario = self._scenario
        gpu = scenario.slabs[0].device.index or 0
        tables = (c_void_p * len(scenario.tables))()
        for number, table in enumerate(scenario.tables):
            layout = _Layout(
                ctypes.sizeof(_Layout),
                data=scenario.rows_of(table).data_ptr(),
                rows=table.group.rows,
                dim=table.group.dim,
                format=_FORMAT_CODES[table.group.format],
                on_gpu=self._on_gpu,
                gpu=gpu,
            )
            tables[number] = self._create("table", "borrow", b"%05d" % number, byref(layout))
        model = self._create("model", "create", tables, len(tables))
        options = _EngineOptions(
            ctypes.sizeof(_EngineOptions), threads=threads, target=target.encode()
        )
        device = b"cuda:%d" % gpu if self._on_gpu else b"cpu"
        return self._create("engine", "create", model, device, byref(options))
