"""`Model` is the package's main class. It serves lookups, and can be changed while it does."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NoReturn, TypeAlias, Unpack

from tbe import _native
from tbe._arrays import Array
from tbe._changes import Change, export_batch
from tbe._engine import Engine, Tables
from tbe._files import Path, encode_path, open_model
from tbe._interrupts import interruptibly
from tbe._plan import Plan, assign_pooling, in_order
from tbe._settings import Options, as_names
from tbe._stats import Stats, read_stats
from tbe._table import HOST, QuantizationReport, Table

MAX_PLANS = 256  # A model keeps the plans of this many choices of `features` and `pooling`.

Names: TypeAlias = str | Sequence[str]


class Model:
    """A model is a set of named tables on one device, from `load`, `quantize` or `from_packed`.

    Any number of threads may use it at once, even while `swap` or `update` changes its tables. Each
    lookup sees one whole version of them. A change to one model never affects another.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._recent_plan = lru_cache(MAX_PLANS)(partial(_new_plan, engine))
        self._followed_plans: dict[tuple[Names | None, Names], Plan] = {}  # Modules use these.

    @property
    def tables(self) -> Mapping[str, Table]:
        """Maps each name to its table as it is served now, in byte order of the names."""
        return Tables(self._engine)

    @property
    def quantization_errors(self) -> dict[str, QuantizationReport]:
        """Maps each table's name to the accuracy that it lost in `quantize`.

        A copy of the model keeps these. A swap drops the entries of the tables that it replaces.
        """
        return self._engine.quantization_errors.copy()

    @property
    def device(self) -> str:
        """Says where the model runs, which is "cpu" or "cuda:N"."""
        return "cpu" if self._engine.gpu == HOST else f"cuda:{self._engine.gpu}"

    @property
    def version(self) -> int:
        """Gives the version of the tables. It starts at 1, and each swap and each update adds 1."""
        return _native.version(self._engine.handle)

    @property
    def bad_id_count(self) -> int:
        """Counts the ids outside their tables that finished lookups have skipped or reported."""
        return _native.bad_id_count(self._engine.handle)

    def lookup(
        self,
        indices: Array,
        offsets: Array | None = None,
        pooling: Names = "sum",
        weights: Array | None = None,
        dtype: object = None,
        *,
        lengths: Array | None = None,
        features: Names | None = None,
        out: Array | None = None,
        indices_are_capacity: bool = False,
        wait: bool = True,
        return_version: bool = False,
    ) -> Any:  # noqa: ANN401
        """Looks up a batch of B samples with T features, and returns an array or a tensor.

        The result is of the same kind, and on the same device, as `indices`.

        Args:
            indices: The ids of all the bags, one bag after another, of any integer type. Bag
                `t * B + b` holds the ids of feature t for sample b. The id -1 gives zeros.
            offsets: Where each bag starts in `indices`, and then the count of ids. That makes
                T * B + 1 values.
            pooling: With "sum" or "mean", or a list with one of those for each feature, the output
                has the shape [B, sum of the dims]. With "none" it has a row for each id. If the
                features then differ in dim, it is a list with an array for each feature.
            weights: A float for each id, by which a pooled lookup multiplies that id's row.
            dtype: The type of the output, which is float32 (the default), float16 or bfloat16.
            lengths: The T * B sizes of the bags, in place of `offsets`.
            features: The table of each feature. By default each table has one, in byte order of
                the names. That default is refused if the tables were given in a different order,
                or if sorting the numbers in their names by value gives a different order, as it
                does for "cat_2" and "cat_10".
            out: An array to write into. A pooled output may be some columns of a wider matrix.
            indices_are_capacity: Ignore the ids past the last bag, so that one CUDA graph serves
                requests of any size. Their rows in a sequence are zeros, also in `out`.
            wait: If this is false, a lookup of CUDA tensors returns without waiting for the GPU,
                and `check` then raises for its bad ids and offsets. The same holds while a CUDA
                graph is captured. A lookup of arrays on the host always waits, and raises itself.
            return_version: Return a pair: the output, and the version that this lookup saw.

        Raises:
            BadIdError: An id other than -1 is outside its table.
            ValueError: The offsets, lengths or shapes are wrong.
        """
        key = (
            features if features is None or isinstance(features, str) else in_order(features),
            pooling if isinstance(pooling, str) else tuple(pooling),
        )
        plan = self._followed_plans.get(key) or self._recent_plan(*key)
        return plan.lookup(
            indices,
            offsets,
            lengths,
            weights,
            dtype,
            out,
            indices_are_capacity,
            wait,
            return_version,
        )

    def check(self) -> None:
        """Waits for the GPU lookups that did not wait, and raises if one had bad ids or offsets."""
        _native.wait(self._engine.handle)

    def swap(
        self, source: Model | Path, *, tables: Names | None = None, verify: bool = True
    ) -> int:
        """Replaces the tables that `source` has, keeps the rest, and returns the new version.

        Lookups and updates go on meanwhile, and those updates are applied to the new tables too.
        Row counts may change, but not names, dims, formats or which tables are keyed. After an
        error, the old version goes on serving.

        Args:
            source: A model, whose rows are copied, or the path or address of one. A file is mapped
                if this model was loaded with `map=True`.
            tables: The names of the tables to take from `source`. By default it takes them all.
            verify: Check a file's rows against its checksums.
        """

        def open_source(held: ExitStack) -> _native.Model:
            if not isinstance(source, Model):
                return _only(tables, open_model(source, self._engine.settings, verify))
            held.enter_context(source._engine.held_still())
            return _only(tables, _native.stream_model(source._engine.handle))

        return interruptibly(lambda: self._engine.swap(open_source))

    def update(self, *batch: Change | Iterable[Change]) -> int:
        """Applies `Rows`, `PackedRows` and `Erase` in place, and returns the new version.

        The whole batch is checked first, and a lookup sees all of it or none. If two changes write
        one row, the later wins.

        Each argument is a change, a list of changes, or a generator of them. A generator may refill
        one buffer for each change, because its changes are copied as they are yielded. Other
        changes are read only during this call, so each of them needs a buffer of its own.

        Raises:
            FailedPreconditionError: A table is read-only. That is so if it is in a cluster, or if
                it was mapped or made by `from_packed` and has no entry in `capacities`.
        """
        return _native.update(self._engine.handle, export_batch(batch, self._engine.shapes))

    def capturing(self, graph: object) -> AbstractContextManager[None]:
        """Says that the lookups which this thread captures inside it are those of `graph`.

            with torch.cuda.graph(graph), model.capturing(graph):
                out = model.lookup(ids, offsets)

        You can then pass `graph` to `replaying`. When a graph is destroyed, whether or not it was
        named here, the model keeps its scratch memory for the next capture, within the bound on
        idle scratch.
        """
        return self._engine.graphs.capturing(graph)

    def replaying(
        self,
        stream: Any = None,  # noqa: ANN401
        *,
        graph: object = None,
    ) -> AbstractContextManager[int]:
        """Gives one version to all the lookups of the CUDA graphs that are replayed inside it.

            with model.replaying() as version:
                graph.replay()

        Outside such a `with` statement, each lookup in a graph sees the version that is newest as
        it starts. Updates wait for the end of the statement, and so does any other `replaying` that
        covers the same graphs. The statement does not wait for the GPU.

        Args:
            stream: The `torch.cuda.Stream` to replay on, which is current inside the statement. By
                default, the current one. Do not replay on another.
            graph: The one graph to cover, which must have been given to `capturing`. By default the
                statement covers all the graphs that have lookups of this model.
        """
        return self._engine.graphs.replaying(stream, graph)

    def stats(self) -> Stats:
        """Returns the model's counters. On a GPU, they may lack lookups that are still queued."""
        return read_stats(self._engine.handle)

    def save(self, path: Path, *, force: bool = False) -> int:
        """Writes one whole version to a file, and returns which version that was.

        It replaces any old file atomically. Updates wait meanwhile, and a swap of that version does
        not return until the save has ended.

        Raises:
            FailedPreconditionError: The file there is neither a model nor empty, and `force` is
                false.
        """
        return interruptibly(lambda: _native.save(self._engine.handle, encode_path(path), force))

    def publish(
        self, address: str, *, grace: float = 2.0, deadline: float = 5.0, force: bool = False
    ) -> None:
        """Uploads one whole version to a Valkey or Redis cluster, and switches the address to it.

        Models that were loaded from that address move to the new version by themselves. This
        model's updates wait until the switch.

        Args:
            address: It has the form redis://HOST:PORT/NAME.
            grace: The seconds to wait after the switch, before the old version is deleted.
            deadline: The seconds that each exchange with the cluster may take.
            force: Publish even if that drops a table of the old version, or changes its dim, its
                format or whether it is keyed. Running models that use such a table then fail.
        """
        if not (0 <= grace <= 86400 and 0 < deadline <= 86400):
            raise ValueError("`grace` and `deadline` are seconds, up to a day")
        grace_ms, deadline_ms = (max(round(seconds * 1000), 1) for seconds in (grace, deadline))
        arguments = (self._engine.handle, encode_path(address), grace_ms, deadline_ms, force)
        self._engine.reading_rows(lambda: _native.publish(*arguments))

    def to(
        self, device: object = None, threads: int | None = None, **options: Unpack[Options]
    ) -> Model:
        """Returns an independent copy of the model on `device`, which by default is its own.

        The copy starts at version 1, and inherits each setting that is not given here.
        """
        name = self.device if device is None else str(device)
        settings = replace(self._engine.settings, map=False, **options)
        if threads is not None:
            settings = replace(settings, threads=threads)
        copy = self._engine.reading_rows(lambda: Engine(self._engine.handle, name, settings))
        copy.quantization_errors = self.quantization_errors
        return Model(copy)

    def __deepcopy__(self, memo: object = None) -> Model:
        return self.to()

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tbe.Model cannot be pickled: `save` it, and `load` it again")

    def __repr__(self) -> str:
        return f"<tbe.Model of {len(self._engine.shapes)} tables on {self.device}>"

    def _followed_plan(self, features: Names, pooling: Names) -> Plan:
        """Returns a plan that lives as long as the model, because a module refers to it by name."""
        return self._followed_plans.setdefault(
            (features, pooling), self._recent_plan(features, pooling)
        )


def feature_names(engine: Engine, features: Names | None) -> tuple[str, ...]:
    if features is not None:
        return (features,) if isinstance(features, str) else in_order(features)
    _native.check_default_order(_native.served_model(engine.handle))
    return tuple(engine.shapes)


def _new_plan(engine: Engine, features: Names | None, pooling: Names) -> Plan:
    return Plan(engine, assign_pooling(feature_names(engine, features), pooling), pooling != "none")


def _only(tables: Names | None, model: _native.Model) -> _native.Model:
    if tables is None:
        return model
    return _native.new_model(*(_native.share_table(model, name) for name in as_names(tables)))
