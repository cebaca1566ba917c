"""These functions help to find out why a score is wrong.

Each takes a `Model`, or the path or address of a model. They do not count as lookups. A model's
updates wait until the call returns, while its lookups and swaps go on.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tbe import _native
from tbe._dtypes import as_int64
from tbe._feature import Feature, as_integer, to_native
from tbe._files import Path, encode_path
from tbe._interrupts import Result, interruptibly
from tbe._model import Model
from tbe._settings import as_names
from tbe._table import FORMATS, HASH_REMAP, NO_REMAP, Table

Source: TypeAlias = Model | Path


@dataclass(frozen=True, eq=False)
class IdTrace:
    """This says what a lookup does with one id."""

    route: str
    """This says how the id reaches its row, or why it has none.

    With "row_number", "array_remap", "key" and "default_row", a lookup reads a row. With
    "missing_key", "pruned", "padding" and "bad_id", it gives zeros.
    """
    table_id: int
    """This is the id that the table is asked for, after the feature's options."""
    row: int | None
    """This is the number of the row that is read, or None if none is."""
    values: NDArray[np.float32]
    """These are the floats that a sequence lookup gives for the id."""
    scale: float | None
    """In a row of an integer format, the code q stands for `scale * q + bias`."""
    bias: float | None
    packed: bytes = field(repr=False)
    """This is the row as it is stored, without padding. It is empty if no row is read."""


@dataclass(frozen=True, eq=False)
class TableDiff:
    """This compares the old and the new version of one table, by what each id reads."""

    new_name: str
    """This differs from the old name only if the models name one TorchRec table in two ways."""
    before: Table | None
    """This describes the old table without its rows, and is None if the old model lacks it."""
    after: Table | None
    same: bool
    """This is true if both tables exist and give the same values for every id."""
    common: int
    """This many ids or keys have a row in both tables."""
    changed: int
    """This many of the common ids read other values."""
    added: int
    removed: int
    not_finite: int
    """This many of the changed and added ids read a NaN or an infinity in the new table."""
    relative_change: float
    """This is the norm of the common ids' differences, divided by the norm of their old values."""
    max_change: float
    """This is the greatest difference in any one value."""
    default_row_changed: bool
    changed_ids: dict[int, float]
    """This maps the ids that changed most to their greatest difference, with the greatest first."""
    added_ids: list[int]
    """These are the lowest of the added ids, in ascending order."""
    removed_ids: list[int]


@dataclass(frozen=True, eq=False)
class Diff:
    """This is the result of `diff`."""

    same: bool
    """This is true if the stored features and all the compared tables are the same."""
    features_changed: bool
    tables: dict[str, TableDiff]


def inspect(source: Source, table: str | Feature, id: int) -> IdTrace:
    """Returns the row that an id reads, and how the id reaches it.

    Args:
        table: The name of a table. Pass a `Feature`, such as one of `model.features`, to follow the
            id through its `padding_id` and `modulo` first.
        id: Any id. One that is outside the table raises nothing, and gets the route "bad_id".
    """
    (feature,) = to_native([table if isinstance(table, Feature) else Feature(table)])
    signed = as_int64(as_integer(id, "id"), "id")
    route, table_id, row, values, packed, has_scale, scale, bias = _reading(
        [source], partial(_native.trace, _to_native(source), feature, signed)
    )
    floats = np.frombuffer(values, np.float32)
    if not has_scale:
        return IdTrace(route, table_id, row, floats, None, None, bytes(packed))
    return IdTrace(route, table_id, row, floats, scale, bias, bytes(packed))


def list_keys(source: Source, table: str) -> NDArray[np.int64]:
    """Returns the keys of a keyed table, as signed numbers in ascending order."""
    keys = _reading([source], partial(_native.keys, _to_native(source), table))
    return np.frombuffer(keys, np.int64)


def diff(
    before: Source,
    after: Source,
    *,
    tables: str | Sequence[str] | None = None,
    max_ids: int | None = 10,
    threads: int | None = None,
) -> Diff:
    """Tells what has changed from one model to another.

    It compares what each id reads. So a key that has only moved to another row counts as unchanged,
    and the tables may differ in format.

    Args:
        tables: The names of the tables to compare. By default it compares them all.
        max_ids: The most ids in each list of a `TableDiff`, or None for all. The counts are exact
            all the same.
        threads: The most threads to use. By default there is one for each usable core.
    """
    names = () if tables is None else as_names(tables)
    if tables is not None and not names:
        raise ValueError("`tables` names no table")
    limit = 2**63 - 1 if max_ids is None else as_integer(max_ids, "max_ids")
    if limit < 0:
        raise ValueError(f"`max_ids` is {limit}, but must be a count or None")
    arguments = (_to_native(before), _to_native(after), names, limit, threads or 0)
    same, features_changed, compared = _reading([before, after], partial(_native.diff, *arguments))
    by_name = {
        name: TableDiff(
            new_name,
            _table(old),
            _table(new),
            *totals,
            dict(struct.iter_unpack("qd", changed)),
            memoryview(added).cast("q").tolist(),
            memoryview(removed).cast("q").tolist(),
        )
        for name, new_name, old, new, totals, changed, added, removed in compared
    }
    return Diff(same, features_changed, by_name)


def _to_native(source: Source) -> _native.Engine | bytes:
    return source._engine.handle if isinstance(source, Model) else encode_path(source)


def _reading(sources: Sequence[Source], call: Callable[[], Result]) -> Result:
    """Makes a long call, and keeps the rows that the sources have borrowed alive for it."""
    for source in sources:
        if isinstance(source, Model):
            call = partial(source._engine.reading_rows, call)
    return interruptibly(call)


def _table(layout: _native.Layout | None) -> Table | None:
    if layout is None:
        return None
    rows, dim, code, remap, default_row = layout
    has_remap, keyed = remap != NO_REMAP, remap == HASH_REMAP
    return Table(rows, dim, FORMATS[code - 1], has_remap, keyed, default_row, None)
