"""The one engine that holds all of a model's tables. Lookups go through its siblings."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache

from tbe import _native
from tbe._arrays import is_capturing
from tbe._errors import ResourceExhaustedError, UnavailableError, log
from tbe._fork import SWAPS, UPDATES, WHOLE_SWAPS, Locks
from tbe._graphs import Graphs
from tbe._interrupts import interruptibly, locked
from tbe._settings import Settings, as_names, skips_bad_ids
from tbe._swaps import Swaps
from tbe._table import HOST, QuantizationReport, Shapes, Table, describe


@cache
def _thread_pool(threads: int) -> _native.ThreadPool:
    """One for the process, or a model of many modules would start a pool for each."""
    return _native.new_thread_pool(threads)


os.register_at_fork(after_in_child=_thread_pool.cache_clear)  # it may have other cores


def _start(model: _native.Model, device: str, settings: Settings) -> tuple[_native.Engine, int]:
    """An engine of all the tables, and its GPU."""
    if device == "auto":
        try:
            started = _start(model, "cuda", settings)
        except (UnavailableError, ResourceExhaustedError) as why:
            log.warning("device auto picked cpu: %s", str(why))
            return _start(model, "cpu", settings)
        log.info("device auto picked cuda:0: it is usable and holds the model")
        return started
    gpu = HOST if device == "cpu" else int(device.partition(":")[2] or 0)
    gathers = settings.host_tables or settings.gpu_budget_bytes is not None
    engine = _native.new_engine(
        model,
        device,
        _thread_pool(settings.threads) if gpu == HOST or gathers or settings.threads else None,
        tuple(settings.capacities.items()),
        as_names(settings.host_tables),
        settings.gpu_budget_bytes,
        settings.gpu_cache_bytes,
    )
    return engine, gpu


class Engine:
    """It holds no version's memory itself, except for the arrays that lend their rows."""

    gpu = HOST  # for `__del__`, if it fails to start

    def __init__(
        self,
        model: _native.Model,
        device: str,
        settings: Settings,
        lenders: Mapping[str, object] | None = None,
    ) -> None:
        self.handle, self.gpu = _start(model, device, settings)
        self.settings = settings
        self.skip_bad_ids = skips_bad_ids(settings.bad_ids)
        self.shapes = Shapes(_native.served_model(self.handle))
        self.graphs = Graphs(self.handle, self.gpu)
        self.locks = {SWAPS: threading.Lock(), UPDATES: threading.Lock()}
        self.quantization_errors: dict[str, QuantizationReport] = {}
        self._swaps = Swaps()
        self._lenders = dict(lenders or {})
        for copied in settings.capacities:
            self._lenders.pop(copied, None)

    def __del__(self) -> None:
        if self.gpu != HOST:
            free_outside_capture(vars(self))

    def swap(self, open: Callable[[ExitStack], _native.Model]) -> int:
        """Swaps in the model that `open` gives, and keeps the updates that arrive meanwhile.

        `open` takes this engine's `SWAPS` lock on the stack, which lasts until the swap has ended.
        """
        with self._swaps.announced() as begun:
            return interruptibly(lambda: self._swap(open, begun))

    def _swap(self, open: Callable[[ExitStack], _native.Model], begun: threading.Event) -> int:
        names: list[str] = []

        def begin() -> _native.Model:
            begun.set()
            model = open(held)
            names.extend(name for name, *_ in _native.describe_tables(model))
            return model

        under_way = threading.Lock()
        with under_way, ExitStack() as held:
            if self.gpu == HOST:
                WHOLE_SWAPS.add(under_way)
            version = _native.swap(self.handle, begin)
            for name in names:
                self._lenders.pop(name, None)
                self.quantization_errors.pop(name, None)
            return version

    def update(self, batch: tuple[_native.Change, ...]) -> int:
        self._swaps.wait_until_begun()
        if self.gpu == HOST:
            UPDATES.add(self.locks[UPDATES])
        return _native.update(self.handle, batch, self.locks[UPDATES])

    def table(self, name: str) -> Table:
        lender = self._lenders.get(name)  # first, as it goes once its rows are swapped out
        return describe(_native.served_model(self.handle), name, lender)


class Tables(Mapping[str, Table]):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __getitem__(self, name: str) -> Table:
        if name not in self._engine.shapes:
            raise KeyError(name)
        return self._engine.table(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._engine.shapes)

    def __len__(self) -> int:
        return len(self._engine.shapes)

    def __repr__(self) -> str:
        return repr(dict(self))


@contextmanager
def excluding(calls: Locks, *engines: Engine) -> Iterator[None]:
    """Keeps other threads from such calls: `SWAPS`, or inside that, `UPDATES`. Lookups go on."""
    for engine in engines:
        if engine.gpu == HOST:  # not when it is made, which a module's first lookup would wait for
            calls.add(engine.locks[calls])
    with ExitStack() as held:
        for lock in sorted({engine.locks[calls] for engine in engines}, key=id):
            held.enter_context(locked(lock))
        yield


@contextmanager
def holding(engine: Engine) -> Iterator[None]:
    """Keeps it on one version, so that it can be copied."""
    with excluding(SWAPS, engine), excluding(UPDATES, engine):
        yield


_unfreed: list[object] = []


def free_outside_capture(handles: object) -> None:
    """Freeing waits for the GPU, which spoils a capture, and garbage is collected at any time."""
    _unfreed.append(handles)
    if not is_capturing():
        _unfreed.clear()
