"""`Engine` wraps the library's engine that holds all of a model's tables.

Each list of features gets a further engine over the same tables, in a `Plan`.
"""

from __future__ import annotations

import copy
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from tbe import _native
from tbe._errors import InvalidArgumentError, log
from tbe._feature import Feature, Features, Poolings, resolve, stored_features
from tbe._graphs import Graphs
from tbe._interrupts import Result, interruptibly
from tbe._settings import Settings, as_names, skips_bad_ids
from tbe._stats import read_stats
from tbe._table import HOST, QuantizationReport, Shapes, Table, describe


@cache
def _thread_pool(threads: int) -> _native.ThreadPool:
    """Returns a pool that models share, or else each module of a network would start its own."""
    return _native.new_thread_pool(threads)


os.register_at_fork(after_in_child=_thread_pool.cache_clear)  # The child may have other cores.


class Engine:
    """An Engine is the library's engine, with the Python objects that belong to its tables.

    `source` is a model, or another engine whose tables are copied. `lenders` has the arrays whose
    rows the engine borrows, which are kept alive until their tables have been replaced for good.
    """

    def __init__(
        self,
        source: _native.Model | _native.Engine,
        device: str,
        settings: Settings,
        lenders: Mapping[str, object] | None = None,
    ) -> None:
        gathers = (
            settings.host_tables or settings.disk_tables or settings.gpu_budget_bytes is not None
        )
        needs_threads = not device.startswith("cuda") or gathers or settings.threads
        self.handle, self.gpu, picked = _native.new_engine(
            source,
            device,
            _thread_pool(settings.threads) if needs_threads else None,
            tuple(settings.capacities.items()),
            as_names(settings.host_tables),
            settings.gpu_budget_bytes,
            settings.gpu_cache_bytes,
            as_names(settings.disk_tables),
            settings.host_budget_bytes,
            settings.host_cache_bytes,
            math.ceil(settings.disk_deadline * 1000),
        )
        if picked:
            level = logging.WARNING if self.gpu == HOST else logging.INFO
            log.log(level, "%s", picked.decode(errors="backslashreplace"))
        self.settings = settings
        self.skip_bad_ids = skips_bad_ids(settings.bad_ids)
        served = _native.served_model(self.handle)
        self.shapes = Shapes(self.handle, {})
        self.features = stored_features(served)
        self.graphs = Graphs(self.handle, self.gpu)

        # The first tables settle the default features, whichever tables are added later.
        self._first_tables = tuple(name for name, *_ in _native.describe_tables(served))
        self._order_error = _order_error(served)

        # These two describe the first tables, and not any that have replaced them.
        self.quantization_errors: dict[str, QuantizationReport] = {}
        self._lenders = dict(lenders or {})
        for copied in settings.capacities:
            self._lenders.pop(copied, None)

    @property
    def borrows_rows(self) -> bool:
        return bool(self._lenders)

    def staged_as(self, handle: _native.Engine) -> Engine:
        """Wraps a version that this engine has staged. The two share their lenders."""
        staged = copy.copy(self)
        staged.handle = handle
        staged.shapes = Shapes(handle, self.shapes.refresh())
        staged.graphs = Graphs(handle, self.gpu)
        return staged

    def features_for(self, features: Features | None, pooling: Poolings | None) -> list[Feature]:
        """Returns the features of a lookup with these arguments."""
        if features is None:
            if self._order_error is not None:
                raise InvalidArgumentError(self._order_error)
            features = self.features or self._first_tables
        if resolved := resolve(features, pooling, self.shapes):
            return resolved
        raise ValueError("a lookup needs at least one feature")

    def served_names(self, names: Iterable[str]) -> dict[str, str]:
        """Maps each name to that of the table which it stands for, or to itself if none."""
        distinct = tuple(dict.fromkeys(names))
        served = _native.served_model(self.handle)
        tables = _native.describe_tables(served)
        indices = memoryview(_native.match_names(served, distinct)).cast("i")
        return {
            name: name if index < 0 else tables[index][0]
            for name, index in zip(distinct, indices, strict=True)
        }

    def reading_rows(self, call: Callable[[], Result]) -> Result:
        """Makes a long call, and keeps borrowed rows alive for it even if a swap replaces them."""
        _lenders = self._lenders.copy()
        return interruptibly(call)

    @contextmanager
    def held_still(self) -> Iterator[None]:
        """Lets the rows be copied. Updates wait, and borrowed rows outlive any swap meanwhile.

        Use it under `interruptibly`, because a signal handler's update would wait for ever.
        """
        held = [self._lenders.copy(), _native.pause_updates(self.handle)]
        try:
            yield
        finally:
            held.clear()  # A traceback would otherwise keep the pause alive.

    def switch(self, call: Callable[[], Result]) -> Result:
        """Makes a call that may add or replace tables, and lets go of the rows that are gone."""

        def call_and_release() -> Result:
            result = call()
            self.shapes.refresh()
            self._release_lenders()
            return result

        return interruptibly(call_and_release)

    def _is_first(self, generation: int) -> bool:
        return 0 < generation <= len(self._first_tables)

    def _release_lenders(self) -> None:
        if not self._lenders:
            return
        gone = [
            name
            for name, table in read_stats(self.handle).tables.items()
            if name in self._lenders
            and not (self._is_first(table.generation) or self._is_first(table.previous_generation))
        ]
        if gone:
            # Another thread's switch may have replaced them, and may still be waiting for lookups
            # that read them. Taking a pause waits for that switch.
            _native.pause_updates(self.handle)
        for name in gone:
            self._lenders.pop(name, None)

    def served_errors(self) -> dict[str, QuantizationReport]:
        """Returns the quantization errors of those first tables that are served now."""
        if not self.quantization_errors:
            return {}
        tables = read_stats(self.handle).tables
        return {
            name: report
            for name, report in self.quantization_errors.items()
            if self._is_first(tables[name].generation)
        }

    def tables(self, names: Iterable[str]) -> dict[str, Table]:
        """Describes the named tables, which all come from one version."""
        # The lenders are read first, because a swap drops each one once its rows are swapped out.
        lenders = {name: self._lenders.get(name) for name in names}
        served = _native.served_model(self.handle)
        return {name: describe(served, name, lender) for name, lender in lenders.items()}


def _order_error(model: _native.Model) -> str | None:
    try:
        _native.check_default_order(model)
    except InvalidArgumentError as error:
        return str(error)
    return None


class Tables(Mapping[str, Table]):
    """This is the mapping that `Model.tables` returns. It describes a table when asked for it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __getitem__(self, name: str) -> Table:
        if name not in self._engine.shapes:
            raise KeyError(name)
        return self._engine.tables([name])[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._engine.shapes)

    def __len__(self) -> int:
        return len(self._engine.shapes)

    def __repr__(self) -> str:
        return repr(dict(self))
