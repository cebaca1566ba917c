"""What `Model.stats` returns. Counts run from the model's creation, across swaps."""

from __future__ import annotations

from dataclasses import dataclass, field

from tbe import _native

_RESIDENCES = ("host", "gpu", "remote")


@dataclass(frozen=True)
class TableStats:
    residence: str
    """Where the rows are: "host", "gpu" or "remote"."""
    version: int
    """The one that last changed it."""
    rows: int
    host_bytes: int
    gpu_bytes: int
    keys: int
    """Of a keyed table, as is `capacity`, and 0 for others."""
    capacity: int
    ids: int
    bad_ids: int
    cache_hits: int
    """The distinct ids of each lookup whose rows came from the cache on the GPU."""
    fetched_rows: int
    """Those whose rows came from the host or an address instead."""
    source_cache_hits: int
    """Of the fetched rows, those that this version's client had in its own cache."""


@dataclass(frozen=True)
class Stats:
    version: int
    swaps: int
    updates: int
    old_versions: int
    """Swapped out, but still held for a lookup or a `replaying` block."""
    requests: int
    ids: int
    bad_ids: int
    gpu_cache_bytes: int
    source_cache_bytes: int
    tables: dict[str, TableStats] = field(kw_only=True)


def read_stats(engine: _native.Engine) -> Stats:
    totals, tables = _native.stats(engine)
    by_name = {name: TableStats(_RESIDENCES[where], *counts) for name, where, counts in tables}
    return Stats(*totals, tables=by_name)
