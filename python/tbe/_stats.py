"""These are the counters that `Model.stats` returns. A swap does not reset them."""

from __future__ import annotations

from dataclasses import dataclass, field

from tbe import _native

_RESIDENCES = ("host", "gpu", "remote", "disk")


@dataclass(frozen=True)
class TableStats:
    """These are the counters and the present state of one table."""

    residence: str
    """This says where the rows are: "host", "gpu", "disk", or "remote" for a cluster."""
    version: int
    """This is the version that last changed the table."""
    rows: int
    host_bytes: int
    gpu_bytes: int
    keys: int
    """A keyed table has this many keys, and room for `capacity`. Both are 0 for other tables."""
    capacity: int
    ids: int
    bad_ids: int
    cache_hits: int
    """This many rows came from the cache on the GPU. An id counts once in each lookup."""
    fetched_rows: int
    """This many rows were fetched from host memory, a disk or a cluster, counted the same way."""
    source_cache_hits: int
    """This many of the fetched rows of this version came from the cache in host memory."""
    missing_keys: int
    """A keyed table had no row for this many ids, whether or not it has a default row."""
    generation: int
    """The model numbers the tables that it loads, from 1 up. This one has this number."""
    previous_generation: int
    """A rollback would put the table of this number in its place. It is 0 if there is none."""
    uses_io_uring: bool
    """A table on disk is read with io_uring if this is true, and otherwise by a pool of threads."""
    uses_direct_io: bool
    """It is read with O_DIRECT if this is true, and otherwise through the page cache."""


@dataclass(frozen=True)
class Stats:
    """These are the counters of a whole model, since it was made."""

    version: int
    swaps: int
    """This counts commits and rollbacks too."""
    updates: int
    old_versions: int
    """This many versions are swapped out, but still used by a lookup, `replaying` or a save."""
    requests: int
    ids: int
    bad_ids: int
    gpu_cache_bytes: int
    source_cache_bytes: int
    previous_version: int
    """If tables are kept for a rollback, this version last served them. Otherwise it is 0."""
    missed_updates: int
    """Those tables, or those of a `StagedModel`, could not take this many updates."""
    tables: dict[str, TableStats] = field(kw_only=True)
    metadata: dict[str, str] = field(kw_only=True)
    """This is the metadata of the version that is served."""


def read_stats(engine: _native.Engine) -> Stats:
    totals, tables, metadata = _native.stats(engine)
    by_name = {name: TableStats(_RESIDENCES[where], *counts) for name, where, counts in tables}
    return Stats(*totals, tables=by_name, metadata=dict(metadata))
