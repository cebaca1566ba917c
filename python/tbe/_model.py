"""`Model` is the package's main class. It serves lookups, and can be changed while it does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NoReturn, Self, TypeAlias, Unpack
from weakref import WeakValueDictionary

from tbe import _native
from tbe._changes import Change, export_batch
from tbe._engine import Engine, Tables
from tbe._feature import Feature, Features, Poolings, in_order, resolve, to_native
from tbe._files import Path, encode_path, open_model
from tbe._interrupts import Result, interruptibly
from tbe._libraries import Array
from tbe._plan import Plan
from tbe._settings import Options, as_names
from tbe._stats import Stats, read_stats
from tbe._stored import metadata_entries, with_stored
from tbe._table import HOST, QuantizationReport, Table
from tbe._ticket import Ticket

MAX_PLANS = 256  # A model keeps the plans of this many choices of `features` and `pooling`.

Names: TypeAlias = str | Sequence[str]


class Model:
    """A model is a set of named tables on one device, from `load`, `quantize` or `from_packed`.

    Any number of threads may use it at once, even while `swap` or `update` changes its tables. Each
    lookup sees one whole version of them. A change to one model never affects another.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._recent_plan = lru_cache(MAX_PLANS)(partial(_plan_for, engine, WeakValueDictionary()))

    @property
    def tables(self) -> Mapping[str, Table]:
        """Maps each name to its table as it is served now, in byte order of the names."""
        return Tables(self._engine)

    @property
    def features(self) -> tuple[Feature, ...]:
        """Gives the stored features, if any, which a lookup uses by default. A swap keeps them."""
        return self._engine.features

    @property
    def quantization_errors(self) -> dict[str, QuantizationReport]:
        """Maps each table's name to the accuracy that it lost in `quantize`.

        A copy of the model keeps these. A table that has been replaced has no entry.
        """
        return self._engine.served_errors()

    @property
    def metadata(self) -> dict[str, str]:
        """Gives the text that is stored with the version being served, such as its training run."""
        return dict(_native.stored_metadata(_native.served_model(self._engine.handle)))

    @property
    def device(self) -> str:
        """Says where the model runs, which is "cpu" or "cuda:N"."""
        return "cpu" if self._engine.gpu == HOST else f"cuda:{self._engine.gpu}"

    @property
    def version(self) -> int:
        """Gives the version of the tables. It starts at 1, and each change to them adds 1."""
        return _native.version(self._engine.handle)

    @property
    def bad_id_count(self) -> int:
        """Counts the ids outside their tables that finished lookups have skipped or reported."""
        return _native.bad_id_count(self._engine.handle)

    def lookup(
        self,
        indices: Array | None = None,
        offsets: Array | None = None,
        pooling: Poolings | None = None,
        weights: Array | None = None,
        dtype: object = None,
        *,
        lengths: Array | None = None,
        features: Features | None = None,
        batch_sizes: Sequence[int] | Array | None = None,
        inverse_indices: Array | None = None,
        expand: bool = True,
        out: Array | None = None,
        device: object = None,
        indices_are_capacity: bool = False,
        wait: bool = True,
        return_version: bool = False,
        prefetched: Ticket | None = None,
    ) -> Any:  # noqa: ANN401
        """Looks up a batch of B samples with T features, and returns an array or a list of arrays.

        The request may be in arrays of NumPy, PyTorch, CuPy or JAX. The result is of the same kind
        as `indices`, and on the same device, unless `out` or `device` says otherwise.

        Args:
            indices: The ids of all the bags, one bag after another, of any integer type. Bag
                `t * B + b` holds the ids of feature t for sample b. The id -1 gives zeros.
            offsets: Where each bag starts in `indices`, and then the count of ids. That makes
                T * B + 1 values.
            pooling: The pooling of the features that are given by name, or a list with one for each
                feature. It is "sum" by default, and must not contradict that of a `Feature`. The
                output has a row for each sample, with the features side by side. But "none" for the
                whole call makes a sequence lookup, which has a row for each id. If the features
                then differ in dim, its output is a list with an array for each feature.
            weights: A float for each id, by which a sum or a mean multiplies that id's row.
            dtype: The type of the output, which is float32 (the default), float16, bfloat16 or
                float8_e4m3fn.
            lengths: The T * B sizes of the bags, in place of `offsets`.
            features: A `Feature`, or the name of a table, for each feature. The default is
                `self.features`. If that is empty, each table has one feature, in byte order of the
                names. That order is refused if the tables were given in a different one, or if
                sorting the numbers in their names by value gives a different one, as it does for
                "cat_2" and "cat_10". A table that a swap has added is never among the defaults.
            batch_sizes: Each feature's own count of bags, on the host. Their sum takes the place of
                T * B. A feature with one bag is pooled once and written to every sample.
            inverse_indices: For each feature and each sample, the number of the bag that the sample
                takes among that feature's own. Its shape is [T, samples], and it is checked as ids
                are.
            expand: If this is false, the bags are not spread out over samples. The result is a list
                with a matrix for each feature, which has a row for each of its bags, or for each of
                its ids if its pooling is "none". The matrices are views of one buffer.
            out: An array to write into, which may be on the GPU even if the request is on the host.
                A pooled output may be some columns of a wider matrix. With `expand=False`, it is a
                1-D buffer with room for all the matrices.
            device: Where to allocate the output, for a request on the host. It is "cuda" for the
                model's GPU, or a device of PyTorch, CuPy or JAX for an array of that library.
            indices_are_capacity: Ignore the ids past the last bag, so that one CUDA graph serves
                requests of any size. Their rows in a sequence are zeros, also in `out`.
            wait: If this is false, a lookup whose output is on the GPU returns without waiting for
                it, and `check` then raises for its bad ids and offsets. The same holds while a CUDA
                graph is captured. With an output on the host or in JAX, a lookup always waits.
            return_version: Return a pair: the output, and the version that this lookup saw.
            prefetched: A ticket from `prefetch`, in place of the request. The call then finishes
                that lookup, and takes only `out`, `device`, `wait` and `return_version`. It waits
                for the rows and raises by itself even without `wait`, unless it is captured.

        Raises:
            BadIdError: An id or an inverse index other than -1 is out of range.
            ValueError: The offsets, lengths or shapes are wrong.
        """
        if prefetched is not None:
            request = (
                indices,
                offsets,
                pooling,
                weights,
                lengths,
                features,
                batch_sizes,
                inverse_indices,
            )
            if any(each is not None for each in request) or not expand or indices_are_capacity:
                raise TypeError("a ticket has its request already: pass that to `prefetch`")
            if not isinstance(prefetched, Ticket) or prefetched._plan.engine is not self._engine:
                raise ValueError("`prefetched` must be a ticket from this model's `prefetch`")
            return prefetched._finish(dtype, out, device, wait, return_version)
        if indices is None:
            raise TypeError("a lookup takes `indices`, or a ticket as `prefetched`")
        return self._plan(features, pooling).lookup(
            indices,
            offsets,
            lengths,
            weights,
            dtype,
            out,
            indices_are_capacity,
            wait,
            return_version,
            batch_sizes,
            inverse_indices,
            expand,
            device,
        )

    def prefetch(
        self,
        indices: Array,
        offsets: Array | None = None,
        pooling: Poolings | None = None,
        weights: Array | None = None,
        dtype: object = None,
        *,
        lengths: Array | None = None,
        features: Features | None = None,
        batch_sizes: Sequence[int] | Array | None = None,
        inverse_indices: Array | None = None,
        expand: bool = True,
        indices_are_capacity: bool = False,
    ) -> Ticket:
        """Starts a lookup and returns at once. Pass the ticket to `lookup` to get the output.

        The rows of tables in host memory, on disk or in a cluster are then fetched while you do
        other work. The arguments are those of `lookup`, but the arrays must be on the host. They
        are copied, so you may refill them at once.

        Raises:
            ValueError: The offsets, lengths or shapes are wrong.
        """
        ticket = Ticket(self._plan(features, pooling), dtype, expand, indices_are_capacity)
        ticket.restart(
            indices,
            offsets,
            weights,
            lengths=lengths,
            batch_sizes=batch_sizes,
            inverse_indices=inverse_indices,
        )
        return ticket

    def _plan(self, features: Features | None, pooling: Poolings | None) -> Plan:
        if features is not None and not isinstance(features, str):
            features = in_order(features)
        if pooling is not None and not isinstance(pooling, str):
            pooling = tuple(pooling)
        return self._recent_plan(features, pooling)

    def check(self) -> None:
        """Waits for the GPU lookups that did not wait, and raises if one had bad ids or offsets."""
        _native.wait(self._engine.handle)

    def swap(
        self, source: Model | Path, *, tables: Names | None = None, verify: bool = True
    ) -> int:
        """Replaces the tables that `source` has, keeps the rest, and returns the new version.

        Lookups and updates go on meanwhile, and those updates are applied to the new tables too.
        A table's format and count of rows may change, but not its dim or whether it is keyed. After
        an error, the old version goes on serving.

        A table with a new name is added, and you look it up by passing that name in `features`. If
        `source` has a new name and also lacks a served table, one may be misnamed. The swap is then
        refused, unless `tables` says what to take.

        Args:
            source: A model, whose rows are copied, or the path or address of one. A file is mapped
                if this model was loaded with `map=True`.
            tables: The names of the tables to take from `source`. By default it takes them all.
            verify: Check a file's rows against its checksums.

        Raises:
            AbortedError: A new table cannot take an update that arrived while it loaded.
        """
        return self._engine.switch(lambda: self._load(_native.swap, source, tables, verify))

    def stage(
        self, source: Model | Path, *, tables: Names | None = None, verify: bool = True
    ) -> StagedModel:
        """Loads and checks a version as `swap` does, but holds it beside the served one.

        Try the result, and then call its `commit`. A model has one staged version at a time, so
        this ends any earlier one.
        """
        handle = interruptibly(lambda: self._load(_native.stage, source, tables, verify))
        return StagedModel(self._engine.staged_as(handle), self._engine)

    def rollback(self, *, force: bool = False) -> int:
        """Switches back to what the latest commit has kept, and returns the new version.

        It loads nothing. The kept tables have taken each update since the commit, so it undoes no
        update. Tables that the commit added stay.

        Args:
            force: Go back even if the kept tables could not take some of those updates.

        Raises:
            AbortedError: They have missed an update, and `force` is false.
            FailedPreconditionError: No tables are kept. See `keep_previous` of `commit`.
        """
        return self._engine.switch(lambda: _native.rollback(self._engine.handle, force))

    def drop_previous(self) -> None:
        """Frees the tables that are kept for `rollback`, if there are any."""
        self._engine.switch(lambda: _native.drop_previous(self._engine.handle))

    def _load(
        self,
        call: Callable[
            [_native.Engine, Callable[[], _native.Model], tuple[str, ...] | None], Result
        ],
        source: Model | Path,
        tables: Names | None,
        verify: bool,
    ) -> Result:
        """Has the library open `source` inside `call`, so that no update is lost meanwhile."""

        def open_source() -> _native.Model:
            if not isinstance(source, Model):
                return open_model(source, self._engine.settings, verify)
            held.enter_context(source._engine.held_still())
            return _native.stream_model(source._engine.handle)

        with ExitStack() as held:
            return call(
                self._engine.handle, open_source, None if tables is None else as_names(tables)
            )

    def update(self, *batch: Change | Iterable[Change]) -> int:
        """Applies `Rows`, `PackedRows` and `Erase` in place, and returns the new version.

        The whole batch is checked first, and a lookup sees all of it or none. If two changes write
        one row, the later wins.

        Each argument is a change, a list of changes, or a generator of them. A generator may refill
        one buffer for each change, because its changes are copied as they are yielded. Other
        changes are read only during this call, so each of them needs a buffer of its own.

        Raises:
            FailedPreconditionError: A table is read-only. That is so if it is on disk or in a
                cluster, or if it was mapped or made by `from_packed` and has no entry in
                `capacities`.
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
            stream: The stream of PyTorch or CuPy to replay on, which is current inside the
                statement. The default is PyTorch's current stream, or CuPy's if PyTorch has not
                used the GPU. Do not replay on another.
            graph: The one graph to cover, which must have been given to `capturing`. By default the
                statement covers all the graphs that have lookups of this model.
        """
        return self._engine.graphs.replaying(stream, graph)

    def stats(self) -> Stats:
        """Returns the model's counters. On a GPU, they may lack lookups that are still queued."""
        return read_stats(self._engine.handle)

    def save(
        self,
        path: Path,
        *,
        force: bool = False,
        features: Features | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> int:
        """Writes one whole version to a file, and returns which version that was.

        It replaces any old file atomically. Updates wait meanwhile, and a swap of that version does
        not return until the save has ended.

        Args:
            force: Replace the file even if it is not a model.
            features: The file stores these features in place of the model's own. With an empty
                list it stores none.
            metadata: The file stores this in place of the model's own.

        Raises:
            FailedPreconditionError: The file there is neither a model nor empty, and `force` is
                false.
        """
        engine = self._engine
        stored = None if features is None else to_native(resolve(features, None, engine.shapes))
        entries = None if metadata is None else metadata_entries(metadata)
        arguments = (engine.handle, encode_path(path), force, stored, entries)
        return interruptibly(lambda: _native.save(*arguments))

    def publish(
        self,
        address: str,
        *,
        grace: float = 2.0,
        deadline: float = 5.0,
        force: bool = False,
        skip_room_check: bool = False,
        skip_replica_wait: bool = False,
    ) -> None:
        """Uploads one whole version to a Valkey or Redis cluster, and switches the address to it.

        Models that were loaded from that address move to the new version by themselves. This
        model's updates wait until the switch.

        Args:
            address: It has the form redis://HOST:PORT/NAME, or begins with rediss:// for TLS.
            grace: The seconds to wait after the switch, before the old version is deleted.
            deadline: The seconds that each exchange with the cluster may take.
            force: Publish even if that drops a table of the old version, or changes its dim or
                whether it is keyed. Running models that use such a table then fail.
            skip_room_check: Do not check that the servers have room, for a service that hides INFO.
            skip_replica_wait: Do not wait for the replicas, for a service that hides INFO or WAIT.
        """
        if not (0 <= grace <= 86400 and 0 < deadline <= 86400):
            raise ValueError("`grace` and `deadline` are seconds, up to a day")
        grace_ms, deadline_ms = (max(round(seconds * 1000), 1) for seconds in (grace, deadline))
        arguments = (self._engine.handle, encode_path(address), grace_ms, deadline_ms, force)
        skipped = (skip_room_check, skip_replica_wait)
        self._engine.reading_rows(lambda: _native.publish(*arguments, *skipped))

    def to(
        self,
        device: object = None,
        threads: int | None = None,
        *,
        features: Features | None = None,
        default_rows: Mapping[str, int] | None = None,
        **options: Unpack[Options],
    ) -> Model:
        """Returns an independent copy of the model on `device`, which by default is its own.

        The copy starts at version 1, and inherits each setting that is not given here. The
        arguments are those of `load`.
        """
        name = self.device if device is None else str(device)
        settings = replace(self._engine.settings, map=False, **options)
        if threads is not None:
            settings = replace(settings, threads=threads)

        def make_copy() -> Engine:
            if features is None and default_rows is None:
                return Engine(self._engine.handle, name, settings)
            with self._engine.held_still():
                streamed = _native.stream_model(self._engine.handle)
                return Engine(with_stored(streamed, features, default_rows), name, settings)

        copy = self._engine.reading_rows(make_copy)
        copy.quantization_errors = self.quantization_errors
        return Model(copy)

    def __deepcopy__(self, memo: object = None) -> Model:
        return self.to()

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tbe.Model cannot be pickled: `save` it, and `load` it again")

    def __repr__(self) -> str:
        return f"<tbe.{type(self).__name__} of {len(self._engine.shapes)} tables on {self.device}>"


class StagedModel(Model):
    """This is the version that a model would serve after a swap. `Model.stage` makes one.

    It takes lookups and updates, and has a version number and counters of its own. Each update of
    the serving model reaches the staged tables too, but an update of this one reaches only them.

    It ends when it is committed, discarded or no longer referenced, or when a `with` statement on
    it ends. It also ends when the model stages another version, or replaces one of the staged
    tables. Its calls then raise FailedPreconditionError. It never takes `swap`, `stage` or
    `rollback`, and its lookups cannot be captured in a CUDA graph.
    """

    def __init__(self, engine: Engine, serving: Engine) -> None:
        super().__init__(engine)
        self._serving = serving

    def catch_up(self, *batch: Change | Iterable[Change]) -> int:
        """Does what `update` does, for changes that were made before `stage` was called.

        It leaves out the ids that the serving model has updated since that call, because their
        staged rows are newer. `update` would overwrite those.
        """
        return _native.update(self._engine.handle, export_batch(batch, self._engine.shapes), True)

    def commit(self, *, keep_previous: bool = False, force: bool = False) -> int:
        """Makes the model serve the staged tables, and returns the model's new version.

        Args:
            keep_previous: Keep the replaced tables in memory, for `Model.rollback`.
            force: Commit even if the staged tables could not take some of the model's updates.

        Raises:
            AbortedError: They have missed an update, and `force` is false. They stay staged.
        """
        handle = self._engine.handle
        return self._serving.switch(lambda: _native.commit(handle, keep_previous, force))

    def discard(self) -> None:
        """Frees the staged tables. If this version has ended already, it does nothing."""
        _native.discard(self._engine.handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.discard()


def _plan_for(
    engine: Engine,
    alive: WeakValueDictionary[object, Plan],
    features: Features | None,
    pooling: Poolings | None,
) -> Plan:
    """Returns one plan for all the arguments that come to the same features, while it is alive."""
    key = (tuple(engine.features_for(features, pooling)), pooling != "none")
    return alive.get(key) or alive.setdefault(key, Plan(engine, *key))
