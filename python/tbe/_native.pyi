from collections.abc import Callable
from typing import Any, NewType, TypeAlias, TypeVar

Result = TypeVar("Result")

DLPack = NewType("DLPack", object)
Table = NewType("Table", object)
Model = NewType("Model", object)
ThreadPool = NewType("ThreadPool", object)
Engine = NewType("Engine", object)
Replay = NewType("Replay", object)
Ticket = NewType("Ticket", object)

# A change has the table, kind, ids, rows and method, and the table's dim and format.
Change: TypeAlias = tuple[str, int, DLPack, DLPack | None, int, int, int]

# A feature has the table, the code of the pooling, max_length or 0, padding_id, modulo and
# position_weights.
Feature: TypeAlias = tuple[str, int, int, int | None, bool, str | None]

# A part is one feature's matrix in an output. It has the offset in elements, rows and columns.
Part: TypeAlias = tuple[int, int, int]

# A listed tensor has its key, type, shape and count of parts. A part has its begin, shape, path and
# offset in that file. Each shape and begin has the bytes of one int64 for each dimension.
ListedTensor: TypeAlias = tuple[str, str, bytes, int]
TensorPart: TypeAlias = tuple[bytes, bytes, bytes, int]

# A converted table has the fields of tbe_converted_table.
ConvertedTable: TypeAlias = tuple[str, str, int, int, int, int, tuple[float, int, float], float]

# Returns the bytes of a row without padding, and the stride that suits a GPU.
def row_sizes(format: int, dim: int, /) -> tuple[int, int]: ...
def format_name(format: int, /) -> str | None: ...
def format_named(name: str, /) -> int: ...

# Also returns the relative error, the worst row or -1, and that row's relative error.
def quantize(
    name: str, floats: DLPack, format: int, method: int, threads: int, /
) -> tuple[Table, tuple[float, int, float]]: ...
def borrow(
    name: str, address: int, rows: int, dim: int, stride: int, format: int, gpu: int, /
) -> Table: ...
def set_keys(table: Table, keys: DLPack, /) -> None: ...
def set_default_row(table: Table, row: int, /) -> None: ...
def share_table(model: Model, name: str, /) -> Table: ...
def new_model(*tables: Table) -> Model: ...
def model_with_tables(model: Model, tables: tuple[Table, ...], /) -> Model: ...
def model_with_metadata(model: Model, entries: tuple[tuple[str, str], ...], /) -> Model: ...
def model_with_features(model: Model, features: tuple[Feature, ...], /) -> Model: ...

# The result streams its rows, unless they are mapped.
def load(
    path: bytes, skip_verify: bool, map: bool, threads: int, deadline_ms: int, cache_bytes: int, /
) -> Model: ...

# Returns each table's name, address in host memory or 0, rows, dim, stride, format, remap kind and
# default row, and then its remap's address in host memory or 0, and its count of entries.
def describe_tables(
    model: Model, /
) -> list[tuple[str, int, int, int, int, int, int, int | None, int, int]]: ...
def stored_features(model: Model, /) -> list[Feature]: ...
def stored_metadata(model: Model, /) -> list[tuple[str, str]]: ...

# Returns the bytes of an int32 for each name, which is the index of its table or -1.
def match_names(model: Model, names: tuple[str, ...], /) -> bytes: ...
def check_default_order(model: Model, /) -> None: ...

# `select` returns None for a key that is to be left out. `parts` has the parts of all the `tensors`
# in their order. This returns the tables, the keys that were left out with the reasons, the notes,
# the count of shards and the size of the file.
def convert(
    input: bytes,
    output: bytes,
    producer: int,
    format: int,
    dim: int,
    method: int,
    threads: int,
    force: bool,
    short_names: bool,
    managed_collisions: bool,
    shards: int,
    budget: int,
    requests: bytes | None,
    remaps: bytes | None,
    select: Callable[[str], object] | None,
    settings: tuple[tuple[str, int, int], ...],
    features: tuple[Feature, ...],
    default_rows: tuple[tuple[str, int], ...],
    renames: tuple[tuple[str, str], ...],
    metadata: tuple[tuple[str, str], ...],
    tensors: tuple[ListedTensor, ...],
    parts: tuple[TensorPart, ...],
) -> tuple[list[ConvertedTable], list[tuple[str, str]], list[str], int, int]: ...
def new_thread_pool(threads: int, /) -> ThreadPool: ...

# Also returns the engine's GPU, and the line that says what "auto" picked.
def new_engine(
    source: Model | Engine,
    device: str,
    pool: ThreadPool | None,
    capacities: tuple[tuple[str, int], ...],
    host_tables: tuple[str, ...],
    gpu_budget_bytes: int | None,
    gpu_cache_bytes: int,
    disk_tables: tuple[str, ...],
    host_budget_bytes: int | None,
    host_cache_bytes: int | None,
    disk_deadline_ms: int,
    /,
) -> tuple[Engine, int, bytes]: ...
def with_features(engine: Engine, features: tuple[Feature, ...], /) -> Engine: ...

# Returns the counts in the order of tbe_totals, each table's name, residence and counts, and the
# metadata.
def stats(
    engine: Engine, /
) -> tuple[tuple[int, ...], list[tuple[str, int, tuple[Any, ...]]], list[tuple[str, str]]]: ...
def version(engine: Engine, /) -> int: ...
def swap(engine: Engine, open: Callable[[], Model], tables: tuple[str, ...] | None, /) -> int: ...
def stage(
    engine: Engine, open: Callable[[], Model], tables: tuple[str, ...] | None, /
) -> Engine: ...
def commit(staged: Engine, keep_previous: bool, force: bool, /) -> int: ...
def discard(staged: Engine, /) -> None: ...
def rollback(engine: Engine, force: bool, /) -> int: ...
def drop_previous(engine: Engine, /) -> None: ...
def update(engine: Engine, batch: tuple[Change, ...], is_older: bool = False, /) -> int: ...

# Updates wait until the result is freed.
def pause_updates(engine: Engine, /) -> object: ...
def publish(
    engine: Engine,
    address: bytes,
    grace_ms: int,
    deadline_ms: int,
    force: bool,
    skip_room_check: bool,
    skip_replica_wait: bool,
    /,
) -> None: ...
def unpublish(address: bytes, deadline_ms: int, skip_replica_wait: bool, /) -> None: ...
def save(
    engine: Engine,
    path: bytes,
    force: bool,
    features: tuple[Feature, ...] | None,
    metadata: tuple[tuple[str, str], ...] | None,
    /,
) -> int: ...

# The long calls that `call` makes fail once the one byte of `cancelled` is not 0.
def with_cancellation(cancelled: bytearray, call: Callable[[], Result], /) -> Result: ...
def served_model(engine: Engine, /) -> Model: ...
def stream_model(engine: Engine, /) -> Model: ...

# Returns the version that the lookup saw if `wants_version` is true, and otherwise 0. The last
# three arguments come together or not at all.
def lookup(
    engine: Engine,
    indices: DLPack,
    offsets: DLPack | None,
    lengths: DLPack | None,
    weights: DLPack | None,
    out: DLPack,
    stream: int,
    graph: int,
    pooled: bool,
    indices_are_capacity: bool,
    skip_bad_ids: bool,
    wait: bool,
    wants_version: bool,
    batch_sizes: DLPack | None = None,
    inverse_indices: DLPack | None = None,
    expand: bool = True,
    /,
) -> int: ...

# This has a request's indices, offsets, lengths, weights, batch sizes and inverse indices, and then
# `expand` and `indices_are_capacity`.
Request: TypeAlias = tuple[
    DLPack, DLPack | None, DLPack | None, DLPack | None, DLPack | None, DLPack | None, bool, bool
]

def prefetch(
    engine: Engine, request: Request, pooled: bool, skip_bad_ids: bool, float_type: int, /
) -> Ticket: ...
def restart(ticket: Ticket, request: Request, /) -> None: ...
def clear_ticket(ticket: Ticket, /) -> None: ...

# `gpu` is the engine's. It returns the version as `lookup` does.
def finish(
    ticket: Ticket, gpu: int, out: DLPack, stream: int, wait: bool, wants_version: bool, /
) -> int: ...
def wait_for_ticket(ticket: Ticket, /) -> int: ...

# These two take the sizes of a request's arrays, where -1 stands for no inverse indices. The second
# returns the size of an output that has a matrix for each feature, and those matrices. If some
# feature is not pooled, it needs `bags`, which has the offsets or lengths on the host.
def output_shape(
    engine: Engine,
    pooled: bool,
    ids: int,
    offsets: int,
    lengths: int,
    are_capacity: bool,
    batch_sizes: DLPack | None = None,
    inverse_indices: int = -1,
    /,
) -> tuple[int, int]: ...
def output_parts(
    engine: Engine,
    pooled: bool,
    ids: int,
    offsets: int,
    lengths: int,
    are_capacity: bool,
    batch_sizes: DLPack | None,
    inverse_indices: int,
    bags: DLPack | None,
    /,
) -> tuple[int, list[Part]]: ...
def wait(engine: Engine, /) -> None: ...
def bad_id_count(engine: Engine, /) -> int: ...
def begin_replay(engine: Engine, graph: int, stream: int, /) -> tuple[Replay, int]: ...
def end_replay(replay: Replay, /) -> None: ...
def library_version() -> str: ...

# A layout has a table's rows, dim, format, remap kind and default row.
Layout: TypeAlias = tuple[int, int, int, int, int | None]

# These are the fields of tbe.TableDiff from `same` to `default_row_changed`.
DiffTotals: TypeAlias = tuple[bool, int, int, int, int, int, float, float, bool]

# This has a table's two names and two layouts, its totals, and the bytes of its three lists of ids.
TableDiff: TypeAlias = tuple[
    str, str, Layout | None, Layout | None, DiffTotals, bytearray, bytearray, bytearray
]

# Returns the route, the table's id, the row's number, the bytes of its floats, its packed bytes,
# and then whether it has a scale and a bias, and those two.
def trace(
    source: Engine | bytes, feature: Feature, id: int, /
) -> tuple[str, int, int | None, bytearray, bytearray, int, float, float]: ...
def keys(source: Engine | bytes, table: str, /) -> bytearray: ...

# Returns whether the models are the same, whether their features differ, and each table's diff.
def diff(
    before: Engine | bytes,
    after: Engine | bytes,
    tables: tuple[str, ...],
    max_ids: int,
    threads: int,
    /,
) -> tuple[bool, bool, list[TableDiff]]: ...

# Each engine comes with the names and values of its labels.
def prometheus_page(*engines: tuple[Engine, tuple[tuple[str, str], ...]]) -> str: ...
