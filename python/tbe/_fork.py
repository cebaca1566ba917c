"""Makes a fork wait for the calls under way, which would never end in the child."""

import os
import threading
import weakref

_forking = threading.Lock()
_locks: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()
_held: list[threading.Lock] = []


def lock_across_fork(serves_in_child: bool) -> threading.Lock:
    """Whoever holds several takes them in the order of `id`, and asks for no new one meanwhile."""
    lock = threading.Lock()
    if serves_in_child:
        with _forking:
            _locks.add(lock)
    return lock


def _acquire_all() -> None:
    _forking.acquire()
    _held.append(_forking)
    for lock in sorted(_locks, key=id):
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    for lock in [_held.pop() for _ in range(len(_held))]:
        lock.release()


os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
