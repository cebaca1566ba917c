"""Models, and the ways to get one."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from tbe import _native
from tbe._arrays import Array, library_of
from tbe._contexts import Contexts, thread_pool
from tbe._errors import ResourceExhaustedError, UnavailableError, choice, log, raise_first
from tbe._plan import Plan, assign_pooling, skips_bad_ids
from tbe._table import HOST, Table, describe, format_code, row_bytes

Path: TypeAlias = str | bytes | os.PathLike[str]
Names: TypeAlias = str | Sequence[str]


class Model:
    """Named tables on one device, from `load`, `quantize` or `from_packed`.

    Any number of threads may use it at once.
    """

    def __init__(
        self,
        handle: _native.Model,
        gpu: int = HOST,
        threads: int | None = None,
        bad_ids: str = "error",
        lender: object = None,
    ) -> None:
        self._skip_bad_ids = skips_bad_ids(bad_ids)
        if gpu == HOST and threads:
            thread_pool(threads)  # refuses a bad count now, and not at the first lookup
        self._handle = handle
        self._gpu = gpu
        self._threads = threads
        self._bad_ids = bad_ids
        self._lender = lender
        self._tables = describe(handle, gpu, lender)
        self._plans: dict[tuple[Names | None, Names], Plan] = {}

    @property
    def tables(self) -> Mapping[str, Table]:
        """In byte order of their names, which is also the default order of the features."""
        return MappingProxyType(self._tables)

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return "cpu" if self._gpu == HOST else f"cuda:{self._gpu}"

    @property
    def bad_id_count(self) -> int:
        """The bad ids that finished lookups have met, whether skipped or reported."""
        return sum(plan.contexts.bad_id_count() for plan in self._plans.copy().values())

    def lookup(
        self,
        indices: Array,
        offsets: Array | None = None,
        pooling: Names = "sum",
        weights: Array | None = None,
        dtype: object = None,
        *,
        lengths: Array | None = None,
        features: Names | None = None,
        out: Array | None = None,
        indices_are_capacity: bool = False,
        wait: bool = True,
    ) -> Any:  # noqa: ANN401
        """Looks up T features of B samples, and returns the kind of array that `indices` is.

        Args:
            indices: The ids, int32 or int64. Bag `t * B + b` is feature t of sample b.
            offsets: T * B + 1 values that rise from 0 to the count of ids.
            pooling: "sum", "mean", or one of those for each feature, gives [B, sum of the dims].
                "none" gives [ids, dim], or a list with such an array for each feature if their
                dims differ.
            weights: A float for each id.
            dtype: Of the output: float32 (the default), float16 or bfloat16.
            lengths: The T * B sizes of the bags, in place of `offsets`.
            features: The table of each feature. By default, each table has one.
            out: Where to write. A pooled output may be columns of a wider matrix.
            indices_are_capacity: Ignore the ids past the last bag, so that one CUDA graph serves
                requests of any size.
            wait: If false, or while a CUDA graph is captured, bad ids and offsets raise at `check`.

        Raises:
            BadIdError: An id other than -1 is outside its table.
            ValueError: The offsets, lengths or shapes are wrong.
        """
        key = (
            features if features is None or isinstance(features, str) else tuple(features),
            pooling if isinstance(pooling, str) else tuple(pooling),
        )
        plan = self._plans.get(key) or self._plans.setdefault(key, self._new_plan(*key))
        return plan.lookup(
            indices, offsets, lengths, weights, dtype, out, indices_are_capacity, wait
        )

    def check(self) -> None:
        """Waits for the lookups that did not wait, and raises a fault if one of them had any."""
        plans = self._plans.copy().values()
        raise_first([fault for plan in plans for fault in plan.collect_faults()])

    def to(
        self, device: object = None, threads: int | None = None, *, bad_ids: str | None = None
    ) -> Model:
        """The same tables with other settings of `load`. They are copied only to reach a GPU."""
        name = self.device if device is None else _device_name(device)
        handle, gpu = self._handle, self._gpu
        if name == "auto":
            handle, gpu = self._pick_device()
        elif name != "cpu":
            gpu = int(name.partition(":")[2] or 0)
            handle = _native.upload(handle, gpu)
        elif gpu != HOST:
            raise ValueError(f"tables on {self.device} cannot move back: load them again")
        threads = self._threads if threads is None else threads
        lender = self._lender if gpu == self._gpu else None
        return Model(handle, gpu, threads, self._bad_ids if bad_ids is None else bad_ids, lender)

    def save(self, path: Path) -> None:
        """Replaces the file atomically. The model must be on the CPU."""
        _native.save(self._handle, os.fsencode(path))

    def __repr__(self) -> str:
        return f"<tbe.Model of {len(self._tables)} tables on {self.device}>"

    def _pick_device(self) -> tuple[_native.Model, int]:
        gpu = max(self._gpu, 0)
        try:
            uploaded = _native.upload(self._handle, gpu)
        except (UnavailableError, ResourceExhaustedError) as why:
            log.warning("device auto picked cpu: %s", why)
            return self._handle, HOST
        log.info("device auto picked cuda:%d: it is usable and holds the model", gpu)
        return uploaded, gpu

    def _new_plan(self, features: Names | None, pooling: Names) -> Plan:
        if features is None:
            features = list(self._tables)
        elif isinstance(features, str):
            features = [features]
        for name in features:
            if name not in self._tables:
                raise ValueError(f"the model has no table {name!r}")
        contexts = Contexts(
            self._handle,
            self._gpu,
            tuple(assign_pooling(features, pooling)),
            self._threads or 0,
            self._skip_bad_ids,
        )
        return Plan(contexts, [self._tables[name].dim for name in features], pooling != "none")


def _device_name(device: object) -> str:
    name = str(device)
    if not re.fullmatch(r"cpu|auto|cuda(:[0-9]{1,4})?", name):
        raise ValueError(f"unknown device {name!r}: use cpu, cuda, cuda:N or auto")
    return name


def load(
    path: Path,
    device: object = "cpu",
    threads: int | None = None,
    *,
    bad_ids: str = "error",
    map: bool = False,
    verify: bool = True,
) -> Model:
    """Opens a model file.

    Args:
        device: "cpu", "cuda", "cuda:N", a `torch.device`, or "auto" for a GPU if one is usable.
        threads: The most that a CPU lookup uses. By default, one for each usable core.
        bad_ids: "error", or "skip" to treat them as -1 and only count them.
        map: Map the file read-only, so that processes share one copy.
        verify: Check the rows against the file's checksums.
    """
    device = _device_name(device)  # before the file, which may take minutes to read
    skips_bad_ids(bad_ids)
    handle = _native.load(os.fsencode(path), not verify, map, threads or 0)
    return Model(handle).to(device, threads, bad_ids=bad_ids)


def quantize(
    tables: Mapping[str, Array],
    format: str | Mapping[str, str] = "int4",
    *,
    method: str = "minmax",
    threads: int | None = None,
) -> Model:
    """Makes a model, on the CPU, of 2-D float arrays or tensors.

    Args:
        format: One of `FORMATS`, or one for each table by name.
        method: "minmax", or "search" for the range with the least error.
    """
    if not isinstance(tables, Mapping):
        raise TypeError("`tables` must map names to arrays, as in {'items': array}")
    formats = dict.fromkeys(tables, format) if isinstance(format, str) else format
    if unmatched := formats.keys() ^ tables.keys():
        raise ValueError(f"`format` and `tables` differ in the names {sorted(unmatched)}")
    codes = {name: format_code(each) for name, each in formats.items()}
    method_code = choice("method", method, ("minmax", "search"))
    handles = []
    for name, array in tables.items():
        library = library_of(array)
        floats = library.export(library.floats(library.to_host(array), name, narrow=True))
        handles.append(_native.quantize(name, floats, codes[name], method_code, threads or 0))
    return Model(_native.new_model(*handles), threads=threads)


def from_packed(tables: Mapping[str, tuple[Array, int, str]]) -> Model:
    """Serves rows that are already packed, FBGEMM's for one, in place on the CPU.

    Each table is (data, dim, format). `data` is uint8 [rows, bytes a row], padded or not. The model
    keeps it alive, and it must not change during a lookup.
    """
    handles, arrays = [], []
    for name, (given, dim, format) in tables.items():
        data = np.asarray(given)
        needed = row_bytes(format, dim)
        if data.dtype != np.uint8 or data.ndim != 2 or data.shape[1] < needed:
            raise ValueError(
                f"table {name!r} must be uint8 [rows, {needed} or more],"
                f" not {data.dtype} {list(data.shape)}"
            )
        if data.strides[1] != 1 or data.strides[0] < needed:
            data = data.copy()
        stride = max(data.strides[0], needed)
        code = format_code(format)
        handles.append(_native.borrow(name, data.ctypes.data, len(data), dim, stride, code, HOST))
        arrays.append(data)
    return Model(_native.new_model(*handles), lender=arrays)


def save(model: Model, path: Path) -> None:
    """The same as `model.save(path)`."""
    model.save(path)
