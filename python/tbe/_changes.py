"""What `Model.update` takes. Arrays and tensors, on any device, are read during that call."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from tbe import _native
from tbe._arrays import Array, export_floats_from_host, export_from_host, export_ids_from_host
from tbe._errors import choice
from tbe._table import METHODS, Shapes

_WRITE_FLOATS, _WRITE_PACKED, _ERASE = range(3)


@dataclass(frozen=True, eq=False)
class Rows:
    """Floats, [ids, dim], to quantize and write. A keyed table inserts the ids that it lacks."""

    table: str
    ids: Array
    floats: Array
    _: KW_ONLY
    method: str = "minmax"


@dataclass(frozen=True, eq=False)
class PackedRows:
    """The same with rows in the table's format: uint8 [ids, bytes a row], without padding."""

    table: str
    ids: Array
    data: Array


@dataclass(frozen=True, eq=False)
class Erase:
    """Ids that a keyed table is to treat as pruned. Those that it lacks are passed over."""

    table: str
    ids: Array


Change: TypeAlias = Rows | PackedRows | Erase


def export_batch(
    batch: Iterable[Change | Iterable[Change]], shapes: Shapes
) -> tuple[_native.Change, ...]:
    groups = (each if isinstance(each, Iterable) else [each] for each in batch)
    return tuple(_export(change, shapes) for group in groups for change in group)


def _export(change: Change, shapes: Shapes) -> _native.Change:
    rows, method = None, 0
    if isinstance(change, Rows):
        kind, rows = _WRITE_FLOATS, export_floats_from_host(change.floats, "floats")
        method = choice("method", change.method, METHODS)
    elif isinstance(change, PackedRows):
        kind, rows = _WRITE_PACKED, export_from_host(change.data, "data")
    elif isinstance(change, Erase):
        kind = _ERASE
    else:
        raise TypeError(f"a change is Rows, PackedRows or Erase, not {type(change).__name__}")
    ids = export_ids_from_host(change.ids, "ids")
    return (change.table, kind, ids, rows, method, *shapes[change.table])
