"""Hands each lookup a context that is large enough, and that no other lookup is using."""

from __future__ import annotations

import os
import threading
import weakref
from dataclasses import dataclass, field
from functools import cache

from tbe import _native
from tbe._arrays import is_capturing
from tbe._errors import Error
from tbe._table import HOST

MAX_IDS = 2**31 - 2**16
MAX_BAGS = 2**30
_SMALLEST = 2**14


@cache
def thread_pool(threads: int) -> _native.ThreadPool:
    """One for the process, or a model of many modules would start a pool for each."""
    return _native.new_thread_pool(threads)


@dataclass(slots=True)
class Context:
    handle: _native.Context
    max_ids: int
    max_bags: int
    lock: threading.Lock = field(default_factory=threading.Lock)


class Contexts:
    """The contexts of one engine. Any thread may use it: each step on a list or dict is atomic.

    None is freed before this is, since a queued lookup or a graph may still use it. One that is
    outgrown gives way to one at least twice its size.
    """

    def __init__(
        self,
        model: _native.Model,
        gpu: int,
        features: tuple[tuple[str, int], ...],
        threads: int,
        skip_bad_ids: bool,
    ) -> None:
        self._model = model
        self._gpu = gpu
        self._features = features
        self._threads = threads
        self._skip_bad_ids = skip_bad_ids
        self.reset()
        if gpu == HOST:
            _on_cpu.add(self)

    def __del__(self) -> None:
        # Freeing waits for the GPU, which spoils a capture, and garbage is collected at any time.
        if self._gpu != HOST:
            _unfreed.append(vars(self))
            if not is_capturing():
                _unfreed.clear()

    def reset(self) -> None:
        self._engine: _native.Engine | None = None
        self._all: list[Context] = []
        self._idle: list[Context] = []
        self._by_stream: dict[int, Context] = {}
        self._unwaited: list[Context] = []

    def take(self, ids: int, bags: int) -> Context:
        """For a lookup that has finished, and given its own verdict, by `give_back`."""
        try:
            context = self._idle.pop()
        except IndexError:
            return self._new(ids, bags)
        if ids <= context.max_ids and bags <= context.max_bags:
            return context
        return self._new(max(ids, context.max_ids), max(bags, context.max_bags))

    def give_back(self, context: Context) -> None:
        self._idle.append(context)

    def for_stream(self, stream: int, ids: int, bags: int) -> Context:
        """For a queued lookup. A context that streams shared would make them take turns."""
        context = self._by_stream.get(stream)
        if context is not None:
            if ids <= context.max_ids and bags <= context.max_bags:
                return context
            ids, bags = max(ids, context.max_ids), max(bags, context.max_bags)
        context = self._by_stream[stream] = self.for_graph(ids, bags)
        return context

    def for_graph(self, ids: int, bags: int) -> Context:
        """A new one, as a graph may be replayed beside any other lookup."""
        context = self._new(ids, bags)
        self._unwaited.append(context)
        return context

    def collect_faults(self) -> list[Error]:
        faults = []
        for context in self._unwaited.copy():
            try:
                with context.lock:
                    _native.wait(context.handle)
            except Error as fault:
                faults.append(fault.with_traceback(None))
        return faults

    def bad_id_count(self) -> int:
        count = 0
        for context in self._all.copy():
            with context.lock:
                count += _native.bad_id_count(context.handle)
        return count

    def _new(self, ids: int, bags: int) -> Context:
        if self._engine is None:
            on_cpu = self._gpu == HOST
            self._engine = _native.new_engine(
                self._model,
                "cpu" if on_cpu else f"cuda:{self._gpu}",
                self._features,
                thread_pool(self._threads) if on_cpu else None,
            )
        ids, bags = _capacity(ids, MAX_IDS), _capacity(bags, MAX_BAGS)
        handle = _native.new_context(self._engine, ids, bags, self._skip_bad_ids)
        context = Context(handle, ids, bags)
        self._all.append(context)
        return context


def _capacity(needed: int, limit: int) -> int:
    return min(1 << (max(needed, _SMALLEST) - 1).bit_length(), limit)


_unfreed: list[object] = []
_on_cpu: weakref.WeakSet[Contexts] = weakref.WeakSet()


def _forget_the_parents_threads() -> None:
    thread_pool.cache_clear()
    for contexts in _on_cpu:
        contexts.reset()


os.register_at_fork(after_in_child=_forget_the_parents_threads)
