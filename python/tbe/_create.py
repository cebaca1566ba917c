"""These functions make a `Model` from a file, from floats or from packed rows."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Unpack

import numpy as np

from tbe import _native
from tbe._arrays import export_floats_from_host, export_ids_from_host
from tbe._engine import Engine
from tbe._feature import Features, resolve
from tbe._files import Path, open_model
from tbe._interrupts import interruptibly
from tbe._libraries import Array
from tbe._model import Model
from tbe._settings import Options, Settings
from tbe._stored import metadata_entries, with_stored
from tbe._table import HOST, QuantizationReport, format_code, method_code, row_bytes


def load(
    path: Path,
    device: object = "cpu",
    threads: int | None = None,
    *,
    map: bool = False,
    verify: bool = True,
    features: Features | None = None,
    default_rows: Mapping[str, int] | None = None,
    **options: Unpack[Options],
) -> Model:
    """Returns the model in a file, or at the address of a cluster, redis://HOST:PORT/NAME.

    A file's rows go to the device piece by piece, so a GPU needs no copy of them on the host.

    Args:
        device: "cpu", "cuda", "cuda:N", a `torch.device`, or "auto" for a GPU if one is usable.
        threads: The most threads that a lookup uses. By default there is one for each usable core.
        map: Map the file read-only, so that processes share one copy.
        verify: Check the rows against the file's checksums.
        features: The model stores these features, in place of those in the file.
        default_rows: As for `quantize`. The tables that it does not name keep those in the file.
        options: See `Options`.
    """
    settings = Settings(threads=threads or 0, map=map, **options)

    def open_and_serve() -> Model:
        opened = with_stored(open_model(path, settings, verify), features, default_rows)
        return Model(Engine(opened, str(device), settings))

    return interruptibly(open_and_serve)


def quantize(
    tables: Mapping[str, Array],
    format: str | Mapping[str, str] = "int4",
    *,
    method: str = "minmax",
    keys: Mapping[str, Array] | None = None,
    features: Features | None = None,
    default_rows: Mapping[str, int] | None = None,
    metadata: Mapping[str, str] | None = None,
    threads: int | None = None,
    **options: Unpack[Options],
) -> Model:
    """Makes a model on the CPU from `tables`, which maps names to 2-D float arrays or tensors.

    A table is refused if it has a NaN or an infinity, or if its values are too large or too small
    for the format. The model's `quantization_errors` say how much accuracy each table has lost.

    Args:
        format: One of `FORMATS`, or a dict that has one for each table's name.
        method: "minmax" covers each row's range from its least value to its greatest. "search"
            takes longer, and looks for the range that gives the least error.
        keys: Maps a table's name to the ids of its rows, in their order. That makes it a keyed
            table, whose ids may be any 64-bit numbers but -1.
        features: The model stores these features, which a lookup uses if it is given none.
        default_rows: Maps a keyed table's name to the number of the row that its unknown keys read,
            in place of zeros.
        metadata: Text of your choice that the model stores, such as the name of its training run.
        options: See `Options`.
    """
    if not isinstance(tables, Mapping):
        raise TypeError("`tables` must map names to arrays, as in {'items': array}")
    formats = dict.fromkeys(tables, format) if isinstance(format, str) else format
    if unmatched := formats.keys() ^ tables.keys():
        raise ValueError(f"`format` and `tables` differ in the names {sorted(unmatched)}")
    codes = {name: format_code(each) for name, each in formats.items()}
    how = method_code(method)
    if features is not None:  # A mistake in them should not have to wait for the quantizer.
        features = resolve(features, None, tables)
    entries = metadata_entries(metadata or {})
    settings = Settings(threads=threads or 0, **options)
    handles, errors = {}, {}
    for name, array in tables.items():
        # The export is made here, so that it follows this thread's CUDA stream.
        floats = export_floats_from_host(array, name, is_table=True)
        handles[name], (relative, row, of_row) = interruptibly(
            partial(_native.quantize, name, floats, codes[name], how, settings.threads)
        )
        errors[name] = QuantizationReport(relative, row if row >= 0 else None, of_row)
        del floats  # It may be a copy, which should go before the next one is made.
    model = _serve(handles, keys or {}, features, default_rows, entries, settings, {})
    model._engine.quantization_errors = errors
    return model


def from_packed(
    tables: Mapping[str, tuple[Array, int, str]],
    *,
    keys: Mapping[str, Array] | None = None,
    features: Features | None = None,
    default_rows: Mapping[str, int] | None = None,
    metadata: Mapping[str, str] | None = None,
    threads: int | None = None,
    **options: Unpack[Options],
) -> Model:
    """Makes a model on the CPU from rows that are already packed, such as FBGEMM's.

    `tables` maps each name to (data, dim, format), where `data` is a uint8 array with one packed
    row in each of its rows, padded or not. The model serves `data` without a copy. It keeps it
    alive and never writes to it, and you must not change it during a lookup. A table that has an
    entry in `capacities` is copied instead.

    Rows are refused if their bytes show that they have another layout than `format`, for example
    because they end in their scale and bias. The other arguments are those of `quantize`.
    """
    settings = Settings(threads=threads or 0, **options)
    handles, lenders = {}, {}
    for name, (given, dim, format) in tables.items():
        data = lenders[name] = np.asarray(given, order="C")
        needed = row_bytes(format, dim)
        if data.dtype != np.uint8 or data.ndim != 2 or data.shape[1] < needed:
            raise ValueError(
                f"table {name!r} must be uint8 [rows, {needed} or more],"
                f" not {data.dtype} {list(data.shape)}"
            )
        rows, stride = data.shape
        code = format_code(format)
        handles[name] = _native.borrow(name, data.ctypes.data, rows, dim, stride, code, HOST)
    entries = metadata_entries(metadata or {})
    return _serve(handles, keys or {}, features, default_rows, entries, settings, lenders)


def save(
    model: Model,
    path: Path,
    *,
    force: bool = False,
    features: Features | None = None,
    metadata: Mapping[str, str] | None = None,
) -> int:
    """Does the same as `model.save`."""
    return model.save(path, force=force, features=features, metadata=metadata)


def _serve(
    tables: Mapping[str, _native.Table],
    keys: Mapping[str, Array],
    features: Features | None,
    default_rows: Mapping[str, int] | None,
    metadata: tuple[tuple[str, str], ...],
    settings: Settings,
    lenders: Mapping[str, object],
) -> Model:
    for name, ids in keys.items():
        if name not in tables:
            raise ValueError(f"`keys` names {name!r}, which is no table")
        interruptibly(partial(_native.set_keys, tables[name], export_ids_from_host(ids, "keys")))

    def check_and_serve() -> Model:
        model = with_stored(_native.new_model(*tables.values()), features, default_rows)
        if metadata:
            model = _native.model_with_metadata(model, metadata)
        return Model(Engine(model, "cpu", settings, lenders))

    return interruptibly(check_and_serve)
