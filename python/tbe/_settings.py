"""These are the settings that say how a model is opened and served."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from operator import index
from typing import SupportsIndex, TypedDict

from tbe._errors import choice

_LONGEST_DEADLINE = 24 * 3600
_SIZES = (
    "gpu_budget_bytes",
    "gpu_cache_bytes",
    "host_budget_bytes",
    "host_cache_bytes",
    "remote_cache_bytes",
)


class Options(TypedDict, total=False):
    """These are the keywords that `load`, `quantize`, `from_packed` and `Model.to` all take."""

    bad_ids: str
    """With "error", an id outside its table raises. With "skip", it is counted and acts as -1."""
    capacities: Mapping[str, int]
    """This maps a keyed table's name to the most keys that it may hold, and makes room for them."""
    host_tables: str | Sequence[str]
    """A model on a GPU leaves the tables of these names in host memory."""
    gpu_budget_bytes: int | None
    """It also leaves its largest tables there, until the rest and the cache fit in this size."""
    gpu_cache_bytes: int
    """This much GPU memory caches the most used rows of the tables that are not on the GPU."""
    disk_tables: str | Sequence[str]
    """A model from `load` leaves the tables of these names in its file."""
    host_budget_bytes: int | None
    """It also leaves its largest tables there, until the rest and the cache fit in this size."""
    host_cache_bytes: int | None
    """This much host memory caches the most used rows of the tables on disk."""
    disk_deadline: float
    """A lookup may wait this many seconds for rows from the disk."""
    remote_deadline: float
    """A lookup may wait this many seconds for rows from a cluster."""
    remote_cache_bytes: int
    """This much host memory caches the rows that have been fetched from a cluster."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    threads: int = 0
    map: bool = False
    bad_ids: str = "error"
    capacities: Mapping[str, int] = field(default_factory=dict)
    host_tables: str | Sequence[str] = ()
    gpu_budget_bytes: int | None = None
    gpu_cache_bytes: int = 0
    disk_tables: str | Sequence[str] = ()
    host_budget_bytes: int | None = None
    host_cache_bytes: int | None = None
    disk_deadline: float = 3.0
    remote_deadline: float = 3.0
    remote_cache_bytes: int = 256 << 20

    def __post_init__(self) -> None:
        skips_bad_ids(self.bad_ids)
        for name in ("disk_deadline", "remote_deadline"):
            seconds = getattr(self, name)
            if not isinstance(seconds, Real):
                raise TypeError(f"`{name}` must be a number of seconds, not {seconds!r}")
            if not 0 < float(seconds) <= _LONGEST_DEADLINE:
                raise ValueError(
                    f"`{name}` must be above 0 and at most {_LONGEST_DEADLINE} seconds"
                )
        for name in _SIZES:
            size = getattr(self, name)
            if size is not None and not isinstance(size, SupportsIndex):
                raise TypeError(f"`{name}` must be an integer count of bytes, not {size!r}")
            if size is not None and not 0 <= index(size) < 1 << 63:
                raise ValueError(f"`{name}` is negative or too large: {size}")
        # These are copied, because the caller may change them before `Model.to` inherits them.
        object.__setattr__(self, "capacities", dict(self.capacities))
        for name in ("host_tables", "disk_tables"):
            given = getattr(self, name)
            tables = as_names(given) if isinstance(given, Iterable) else (given,)
            if not all(isinstance(table, str) for table in tables):
                raise TypeError(f"`{name}` must be a str or a list of them, not {given!r}")
            object.__setattr__(self, name, tables)


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def skips_bad_ids(bad_ids: str) -> bool:
    return bool(choice("bad_ids", bad_ids, ("error", "skip")))
