"""Makes a fork wait for the calls under way, which would never end in the child.

Short calls on a CPU model need nothing of this. They keep the GIL, which a fork needs too.
"""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401 (its hook stops `submit`, so must run after ours)
import os
import threading
import time
import weakref


class Locks:
    """The locks of one kind of call. Whoever holds several takes them in the order of `id`."""

    def __init__(self) -> None:
        self._forking = threading.Lock()
        self._locks: set[weakref.ref[threading.Lock]] = set()

    def add(self, lock: threading.Lock) -> None:
        """It waits for a fork, so the caller holds no lock of this kind or a later one.

        It takes no lock itself, since a signal handler may run here and call it again. Either a
        fork finds the new lock, or this call finds the fork.
        """
        self._locks.add(weakref.ref(lock, self._locks.discard))
        while self._forking.locked():
            time.sleep(0.001)

    def acquire_all(self, held: list[threading.Lock]) -> None:
        self._forking.acquire()
        held.append(self._forking)
        alive = [lock for reference in self._locks.copy() if (lock := reference()) is not None]
        for lock in sorted(alive, key=id):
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
