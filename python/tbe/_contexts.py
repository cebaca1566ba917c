"""Hands each lookup a context that is large enough, and that no other lookup is using."""

from __future__ import annotations

import threading
import weakref
from contextlib import AbstractContextManager
from dataclasses import dataclass

from tbe import _native
from tbe._engine import Engine, free_outside_capture
from tbe._errors import Error
from tbe._fork import LOOKUPS
from tbe._table import HOST

MAX_IDS = 2**31 - 2**16
MAX_BAGS = 2**30
_SMALLEST = 2**14


@dataclass(slots=True, eq=False)
class Context:
    handle: _native.Context
    max_ids: int
    max_bags: int
    lock: AbstractContextManager[object]


class Contexts:
    """The contexts of one plan. Any thread may use it: each step on a list or dict is atomic.

    None is freed before this is, since a queued lookup or a graph may still use it, unless that
    graph is known and gone. One that is outgrown gives way to one at least twice its size.
    """

    def __init__(self, engine: Engine, features: tuple[tuple[str, int], ...]) -> None:
        self._engine = engine
        self._sibling = _native.with_features(engine.handle, features)
        self._all: list[Context] = []
        self._idle: list[Context] = []
        self._by_stream: dict[int, Context] = {}
        self._unwaited: list[Context] = []
        self._in_unnamed_graphs: list[Context] = []  # guarded by the lock of their group
        self._past_bad_ids: list[int] = []  # of contexts that are gone

    def __del__(self) -> None:
        if self._engine.gpu != HOST:
            free_outside_capture(vars(self))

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
        context = self._by_stream[stream] = self._new(ids, bags)
        self._unwaited.append(context)
        return context

    def for_graph(self, ids: int, bags: int) -> Context:
        """One that nothing else uses, as a graph may be replayed beside any other lookup."""
        graph, group = self._engine.graphs.being_captured()
        if graph is None:
            # Nothing can be freed during a capture, so the contexts of ended graphs are used again.
            with group.lock:
                for context in self._in_unnamed_graphs:
                    fits = ids <= context.max_ids and bags <= context.max_bags
                    if fits and not _native.in_graph(context.handle):
                        self._in_unnamed_graphs.remove(context)
                        return context
        context = self._new(ids, bags)
        context.lock = group.lock
        self._unwaited.append(context)
        with group.lock:
            group.contexts += (context.handle,)
        if graph is not None:  # which keeps this, and so the tables, alive for the graph
            weakref.finalize(graph, self._free, context).atexit = False  # type: ignore[misc]
        return context

    def end_capture(self, context: Context) -> None:
        """Follows the lookup that `for_graph` was for, whether or not it was refused."""
        graph, group = self._engine.graphs.being_captured()
        if graph is None:
            with group.lock:
                self._in_unnamed_graphs.append(context)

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
        count = sum(self._past_bad_ids)
        for context in self._all.copy():
            with context.lock:
                count += _native.bad_id_count(context.handle)
        return count

    def _free(self, context: Context) -> None:
        self._all.remove(context)
        self._unwaited.remove(context)
        if count := _native.bad_id_count(context.handle):
            self._past_bad_ids.append(count)
        free_outside_capture(context)

    def _new(self, ids: int, bags: int) -> Context:
        ids, bags = _capacity(ids, MAX_IDS), _capacity(bags, MAX_BAGS)
        handle = _native.new_context(self._sibling, ids, bags, self._engine.skip_bad_ids)
        lock = threading.Lock()
        if self._engine.gpu == HOST:
            LOOKUPS.add(lock)
        context = Context(handle, ids, bags, lock)
        self._all.append(context)
        return context


def _capacity(needed: int, limit: int) -> int:
    return min(1 << (max(needed, _SMALLEST) - 1).bit_length(), limit)
