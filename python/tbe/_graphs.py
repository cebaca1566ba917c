"""The lookups of one model that are in CUDA graphs."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tbe import _native
from tbe._table import HOST


class Group:
    """Contexts that are bracketed together."""

    def __init__(self) -> None:
        self.contexts: tuple[_native.Context, ...] = ()
        # That of all the contexts. A call that is wrong inside a bracket must reach the library, to
        # be refused there, and not wait for its own thread.
        self.lock = threading.RLock()


class _Capture(threading.local):
    graph: object = None


class Graphs:
    """A group for each graph that the user has named, and one for all the others."""

    def __init__(self, engine: _native.Engine, gpu: int) -> None:
        self._engine = engine
        self._gpu = gpu
        self._unnamed = Group()
        self._named: weakref.WeakKeyDictionary[object, Group] = weakref.WeakKeyDictionary()
        self._capture = _Capture()

    @contextmanager
    def capturing(self, graph: object) -> Iterator[None]:
        self._named.setdefault(graph, Group())
        outer, self._capture.graph = self._capture.graph, graph
        try:
            yield
        finally:
            self._capture.graph = outer

    def being_captured(self) -> tuple[object, Group]:
        """The graph that this thread has named, or None, and its group."""
        graph = self._capture.graph
        return graph, self._unnamed if graph is None else self._named[graph]

    @contextmanager
    def replaying(self, stream: Any, graph: object) -> Iterator[int]:  # noqa: ANN401
        torch: Any = sys.modules.get("torch")
        with ExitStack() as stack:
            if stream is not None:
                if torch is None or not isinstance(stream, torch.cuda.Stream):
                    raise TypeError("`stream` must be a torch.cuda.Stream")
                if stream.device.index != self._gpu:
                    raise ValueError(f"the stream is on {stream.device}, but the tables are not")
                stack.enter_context(torch.cuda.stream(stream))
            contexts: tuple[_native.Context, ...] = ()
            for group in self._groups(graph):
                if group.contexts:  # so a CPU model holds no lock that a forked child would need
                    stack.enter_context(group.lock)
                    contexts += group.contexts
            if not contexts:
                yield _native.version(self._engine)
                return
            current = 0 if self._gpu == HOST else torch._C._cuda_getCurrentRawStream(self._gpu)
            version = _native.begin_replay(contexts, current)
            try:
                yield version
            finally:
                _native.end_replay(contexts, current)

    def _groups(self, graph: object) -> list[Group]:
        """In the order of their locking."""
        if graph is None:
            alive = [reference() for reference in self._named.keyrefs()]
            return [self._unnamed, *(self._named[each] for each in alive if each is not None)]
        if graph not in self._named:
            raise ValueError("`graph` was not captured inside this model's `capturing(graph)`")
        return [self._named[graph]]
