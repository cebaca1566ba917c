"""Keeps an update from overtaking a swap that was called before it.

From the moment that a swap reaches the library, the library applies each update to the new tables
too. Before that moment the swap may have to wait for a worker thread or for a fork, and updates of
its model then wait with it.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Swaps:
    """The swaps of one engine that have been called and have not returned."""

    def __init__(self) -> None:
        self._callers: dict[threading.Event, tuple[int, int]] = {}  # process and thread

    @contextmanager
    def announced(self) -> Iterator[threading.Event]:
        """Surrounds a swap, which sets the event once it has reached the library."""
        begun = threading.Event()
        try:
            self._callers[begun] = (os.getpid(), threading.get_ident())
            yield begun
        finally:
            begun.set()
            self._callers.pop(begun, None)

    def wait_until_begun(self) -> None:
        for begun, (process, thread) in self._callers.copy().items():
            # A parent's swap never begins in a forked child, and a signal handler must not wait for
            # the thread that it runs on.
            if process == os.getpid() and thread != threading.get_ident():
                begun.wait()
