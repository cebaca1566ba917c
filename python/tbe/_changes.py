"""These are the changes that `Model.update` takes.

A change only refers to its arrays or tensors, and `update` reads them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from tbe import _native
from tbe._arrays import export_bytes_from_host, export_floats_from_host, export_ids_from_host
from tbe._libraries import Array
from tbe._refills import Watched, refuse_refills
from tbe._table import Shapes, format_code, method_code

_WRITE_FLOATS, _WRITE_PACKED, _ERASE = range(3)


@dataclass(frozen=True, eq=False)
class Rows(Watched):
    """This change quantizes `floats`, of shape [ids, dim], and writes them as the rows of `ids`.

    A keyed table inserts the ids that it lacks. `method` is as in `quantize`.
    """

    table: str
    ids: Array
    floats: Array
    _: KW_ONLY
    method: str = "minmax"


@dataclass(frozen=True, eq=False)
class PackedRows(Watched):
    """This change is like `Rows`, but for rows that are already in the table's format.

    `data` is a uint8 array of shape [ids, bytes in a row], without padding. Bytes do not show
    their format, so `format` says it. By default that is the format which the table had when the
    model got it. If a swap has changed the format, such rows are refused and not misread.
    """

    table: str
    ids: Array
    data: Array
    _: KW_ONLY
    format: str | None = None


@dataclass(frozen=True, eq=False)
class Erase(Watched):
    """This change removes ids from a keyed table. It ignores those that the table lacks."""

    table: str
    ids: Array


Change: TypeAlias = Rows | PackedRows | Erase


def export_batch(
    batch: Sequence[Change | Iterable[Change]], shapes: Shapes
) -> tuple[_native.Change, ...]:
    groups = [each if isinstance(each, Iterable) else [each] for each in batch]
    # A generator, or any iterable that runs code, may refill the buffer of an earlier change.
    copy = any(type(group) not in (list, tuple) for group in groups)
    exported = tuple(_export(change, shapes, copy) for group in groups for change in group)
    refuse_refills([change for group in groups if type(group) in (list, tuple) for change in group])
    return exported


def _export(change: Change, shapes: Shapes, copy: bool) -> _native.Change:
    rows, method = None, 0
    if isinstance(change, Rows):
        kind, rows = _WRITE_FLOATS, export_floats_from_host(change.floats, "floats", copy=copy)
        method = method_code(change.method)
    elif isinstance(change, PackedRows):
        kind, rows = _WRITE_PACKED, export_bytes_from_host(change.data, "data", copy=copy)
    elif isinstance(change, Erase):
        kind = _ERASE
    else:
        raise TypeError(f"a change is Rows, PackedRows or Erase, not {type(change).__name__}")
    ids = export_ids_from_host(change.ids, "ids", copy=copy)
    dim, format = shapes[change.table]
    if isinstance(change, PackedRows) and change.format is not None:
        format = format_code(change.format)
    return (change.table, kind, ids, rows, method, dim, format)
