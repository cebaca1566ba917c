"""Makes a fork wait for the calls under way, which would never end in the child.

Short calls on a CPU model need nothing of this. They keep the GIL, which a fork needs too.
"""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401 (its hook stops `submit`, so must run after ours)
import os
import threading
import weakref


class Locks:
    """The locks of one kind of call. Whoever holds several takes them in the order of `id`."""

    def __init__(self) -> None:
        self._adding = threading.Lock()
        self._locks: weakref.WeakSet[threading.Lock] = weakref.WeakSet()

    def add(self, lock: threading.Lock) -> None:
        """It waits for a fork, so the caller holds no lock of this kind or a later one."""
        with self._adding:
            self._locks.add(lock)

    def acquire_all(self, held: list[threading.Lock]) -> None:
        self._adding.acquire()
        held.append(self._adding)
        for lock in sorted(self._locks, key=id):
            lock.acquire()
            held.append(lock)


# In the order of their locking, the longest first: while a fork waits for one, the later go on.
# Each swap has a lock of its own in WHOLE_SWAPS, which also covers its wait inside the library.
WHOLE_SWAPS, SWAPS, UPDATES, LOOKUPS = Locks(), Locks(), Locks(), Locks()
_held: list[threading.Lock] = []


def _acquire_all() -> None:
    for locks in (WHOLE_SWAPS, SWAPS, UPDATES, LOOKUPS):
        locks.acquire_all(_held)


def _release_all() -> None:
    for lock in [_held.pop() for _ in range(len(_held))]:
        lock.release()


os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
