"""A model that is being served."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias, Unpack

from tbe import _native
from tbe._arrays import Array
from tbe._changes import Change, export_batch
from tbe._contexts import Contexts
from tbe._engine import Engine, Tables, excluding, holding
from tbe._errors import raise_first
from tbe._files import Path, encode_path, open_model
from tbe._fork import SWAPS, UPDATES
from tbe._interrupts import interruptibly
from tbe._plan import Plan, assign_pooling, in_order
from tbe._plan_cache import PlanCache
from tbe._settings import Options, as_names, device_name
from tbe._stats import Stats, read_stats
from tbe._table import HOST, QuantizationReport, Table

Names: TypeAlias = str | Sequence[str]


class Model:
    """Named tables on one device, from `load`, `quantize` or `from_packed`.

    Any number of threads may use it at once, and each lookup sees one whole version. No swap or
    update of one model changes another.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._plans = PlanCache()

    @property
    def tables(self) -> Mapping[str, Table]:
        """The tables as they are served now, in byte order of their names."""
        return Tables(self._engine)

    @property
    def quantization_errors(self) -> dict[str, QuantizationReport]:
        """What `quantize` cost each table. Copies keep these, and a swap drops its tables'."""
        return self._engine.quantization_errors.copy()

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return "cpu" if self._engine.gpu == HOST else f"cuda:{self._engine.gpu}"

    @property
    def version(self) -> int:
        """It starts at 1, and each swap and each update adds 1."""
        return _native.version(self._engine.handle)

    @property
    def bad_id_count(self) -> int:
        """The bad ids that finished lookups have met, whether skipped or reported."""
        return self._plans.bad_id_count()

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
        """Looks up T features of B samples, and returns the kind of array that `indices` is.

        Args:
            indices: The ids, of any integer type. Bag `t * B + b` is feature t of sample b.
            offsets: T * B + 1 values that rise from 0 to the count of ids.
            pooling: "sum", "mean", or one of those for each feature, gives [B, sum of the dims].
                "none" gives [ids, dim], or a list with such an array for each feature if their
                dims differ.
            weights: A float for each id.
            dtype: Of the output: float32 (the default), float16 or bfloat16.
            lengths: The T * B sizes of the bags, in place of `offsets`.
            features: The table of each feature. By default each table has one, in byte order of
                the names. That default is refused if the tables were given in another order, or
                have another order by number.
            out: Where to write. A pooled output may be columns of a wider matrix.
            indices_are_capacity: Ignore the ids past the last bag, so that one CUDA graph serves
                requests of any size. Their rows in a sequence are zeros.
            wait: For CUDA tensors only. If it is false, or while a CUDA graph is captured, bad ids
                and offsets raise at `check`. A lookup of host arrays always raises them itself.
            return_version: Return a pair: the output, and the version that this lookup saw.

        Raises:
            BadIdError: An id other than -1 is outside its table.
            ValueError: The offsets, lengths or shapes are wrong.
        """
        key = (
            features if features is None or isinstance(features, str) else in_order(features),
            pooling if isinstance(pooling, str) else tuple(pooling),
        )
        plan = self._plans.by_key.get(key) or self._plan(*key)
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
        """Waits for the lookups that did not wait, and raises a fault if one of them had any."""
        raise_first(self._plans.collect_faults())

    def swap(
        self, source: Model | Path, *, tables: Names | None = None, verify: bool = True
    ) -> int:
        """Replaces the tables that `source` has, keeps the rest, and returns the new version.

        Lookups and updates go on meanwhile, and those updates are applied to the new tables too.
        Row counts may change, but not names, dims, formats or which tables are keyed. After an
        error, the old version goes on serving.

        Args:
            source: A file or an address, which is opened as `load` opened the first, or a model,
                whose rows are copied.
            tables: Take only these.
            verify: Check a file's rows against its checksums.
        """

        def open_source(held: ExitStack) -> _native.Model:
            if isinstance(source, Model):
                held.enter_context(excluding(SWAPS, self._engine, source._engine))
                held.enter_context(excluding(UPDATES, source._engine))
                return _only(tables, _native.stream_model(source._engine.handle))
            # The lock comes first, so that no swap replaces a newer file than the one it opened.
            held.enter_context(excluding(SWAPS, self._engine))
            return _only(tables, open_model(source, self._engine.settings, verify))

        return self._engine.swap(open_source)

    def update(self, *batch: Change | Iterable[Change]) -> int:
        """Applies `Rows`, `PackedRows` and `Erase` in place, and returns the new version.

        The batch is checked whole, and lookups see all of it or none. Of two changes to one row the
        later wins. A change that a generator yields has the values that its arrays have just then.
        Arguments and lists are read when this is called, so their changes cannot take turns with
        one buffer.

        Raises:
            FailedPreconditionError: A table is remote, or borrowed or mapped without a capacity.
        """
        return self._engine.update(export_batch(batch, self._engine.shapes))

    def capturing(self, graph: object) -> AbstractContextManager[None]:
        """Says that the lookups which this thread captures inside it are those of `graph`.

            with torch.cuda.graph(graph), model.capturing(graph):
                out = model.lookup(ids, offsets)

        `replaying` can then take that graph alone, and the scratch of its lookups is freed with it.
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

        Without it, each lookup of a replay sees the version that is newest as it starts. Updates
        wait for the end of the block, and so do other blocks that cover the same graphs. It does
        not wait for the GPU.

        Args:
            stream: The `torch.cuda.Stream` to replay on, which is current inside the block. By
                default, the current one. Do not replay on another.
            graph: The only one that the block covers, from `capturing`. By default it covers all.
        """
        return self._engine.graphs.replaying(stream, graph)

    def stats(self) -> Stats:
        """Counts, versions and memory. On a GPU, lookups that are still queued may be missing."""
        return read_stats(self._engine.handle)

    def save(self, path: Path, *, force: bool = False) -> int:
        """Replaces the file atomically with one whole version, and returns which.

        Raises:
            FailedPreconditionError: The file there is neither a model nor empty, and `force` is
                false.
        """

        def write() -> int:
            with excluding(UPDATES, self._engine):
                return _native.save(self._engine.handle, encode_path(path), force)

        return interruptibly(write)

    def publish(
        self, address: str, *, grace: float = 2.0, deadline: float = 5.0, force: bool = False
    ) -> None:
        """Uploads one whole version to redis://HOST:PORT/NAME, and switches the name to it.

        Swaps and updates wait until the switch. The call then waits `grace` seconds, and deletes
        the old version. Each step may take `deadline` seconds. It takes `force` to drop a served
        table, or change its dim or format: running models that use it then fail.
        """
        if not (0 <= grace <= 86400 and 0 < deadline <= 86400):
            raise ValueError("`grace` and `deadline` are seconds, up to a day")
        grace_ms, deadline_ms = (max(round(seconds * 1000), 1) for seconds in (grace, deadline))
        encoded = encode_path(address)

        def upload() -> None:
            with ExitStack() as held:
                held.enter_context(holding(self._engine))
                streamed = _native.stream_model(self._engine.handle)
                _native.publish(streamed, encoded, grace_ms, deadline_ms, force, held.close)

        interruptibly(upload)

    def to(
        self, device: object = None, threads: int | None = None, **options: Unpack[Options]
    ) -> Model:
        """A copy at version 1, on `device`, with this model's settings but for those given."""
        name = self.device if device is None else device_name(device)
        settings = replace(self._engine.settings, map=False, **options)
        if threads is not None:
            settings = replace(settings, threads=threads)

        def copy() -> Model:
            with holding(self._engine):
                engine = Engine(_native.stream_model(self._engine.handle), name, settings)
                engine.quantization_errors = self.quantization_errors
            return Model(engine)

        return interruptibly(copy)

    def __copy__(self) -> Model:
        return self.to()

    def __deepcopy__(self, memo: object) -> Model:
        return self.to()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tbe.Model cannot be pickled: `save` it, and `load` it again")

    def __repr__(self) -> str:
        return f"<tbe.Model of {len(self._engine.shapes)} tables on {self.device}>"

    def _plan(self, features: Names | None, pooling: Names) -> Plan:
        key = (features, pooling)
        if (plan := self._plans.by_key.get(key)) is not None:
            return plan
        names = self._feature_names(features)
        dims = [self._engine.shapes[name].dim for name in names]
        contexts = Contexts(self._engine, tuple(assign_pooling(names, pooling)))
        return self._plans.add(key, Plan(contexts, dims, pooling != "none"))

    def _feature_names(self, features: Names | None) -> tuple[str, ...]:
        if features is not None:
            return (features,) if isinstance(features, str) else in_order(features)
        _native.check_default_order(_native.served_model(self._engine.handle))
        return tuple(self._engine.shapes)


def _only(tables: Names | None, model: _native.Model) -> _native.Model:
    if tables is None:
        return model
    return _native.new_model(*(_native.share_table(model, name) for name in as_names(tables)))
