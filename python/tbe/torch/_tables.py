"""`convert` gathers the tables of a network with these classes, and stores each of them once."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from tbe import Model, _native, from_packed, quantize
from tbe._engine import Engine
from tbe._settings import Settings
from tbe._table import FORMATS, HASH_REMAP, format_code
from tbe.torch._layout import Placement
from tbe.torch._packed import PackedTables, Source, unplaced


@dataclass(eq=False)
class Table:
    """This is a table of a module that is being converted."""

    owner: str  # This is the module's path in the network.
    name: str  # This is unique within the module.
    full_name: str  # This is unique within the network.
    original: Tensor  # The module holds the table in this tensor, with a row for each of its rows.
    dim: int
    # These rows are stored if they differ from `original`. They are made late, to save memory.
    values: Callable[[], Tensor] | None = None
    format: str | None = None  # This is None until the user's choice is filled in.
    is_packed: bool = False
    renorm: tuple[float, float] | None = None  # This has `norm_type` and `max_norm`.
    # A keyed table has the key of each row, and its last row is its default row.
    keys: Tensor | None = None
    # A model that is followed calls the table by its full name, even if the short one is unique.
    prefers_full_name: bool = False

    @property
    def identity(self) -> Hashable:
        """Is equal for tables that are tied, which means that they have one tensor of floats."""
        if self.values is not None:
            return self
        tensor = self.original
        place = (tensor.untyped_storage(), tensor.storage_offset(), tensor.stride())
        return (*place, tensor.shape, tensor.dtype, self.renorm)


class Home(NamedTuple):
    """This says where a table was stored, and under which name."""

    source: Source
    name: str


Homes: TypeAlias = Mapping[Table, Home]


class Recipe(NamedTuple):
    """A recipe says how to convert one module."""

    # For each lookup of the stand-in, this has the tables that it reads.
    lookups: list[list[Table]]
    build: Callable[[Homes, dict[str, Any]], nn.Module]  # It also takes the user's options.
    base: type[nn.Module]  # The stand-in does the work of this class.
    replaced: tuple[str, ...]  # The stand-in leaves out these attributes of the original.


@contextmanager
def converting(path: str) -> Iterator[None]:
    """Adds the path of a module to the errors that it causes."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot convert {path or 'the module'}: {error}") from error


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def table_of(
    module: nn.Embedding | nn.EmbeddingBag, owner: str, name: str, full_name: str
) -> Table:
    weight = module._parameters.get("weight", module._buffers.get("weight"))
    if weight is None:
        raise ValueError(
            "its weight is computed in each call, as after pruning or a parametrization: make that"
            " permanent first"
        )
    # PyTorch shrinks a row to `max_norm` when it is first read, so all can be shrunk in advance.
    renorm = None if module.max_norm is None else (module.norm_type, module.max_norm)
    return Table(owner, name, full_name, weight.detach(), weight.shape[1], renorm=renorm)


def choose_formats(tables: Sequence[Table], format: str | Mapping[str, str]) -> None:
    """Fills in the format of each table that has none. Tied tables need one entry between them."""
    if isinstance(format, str):
        format = {table.owner: format for table in tables}
    known = {name for table in tables for name in (table.full_name, table.name, table.owner)}
    if unknown := format.keys() - known:
        raise ValueError(f"`format` names no table or module in {sorted(unknown)}")
    chosen: dict[Hashable, str] = {}
    floats = [table for table in tables if table.format is None]
    for table in floats:
        if names := [each for each in (table.full_name, table.name, table.owner) if each in format]:
            wanted = FORMATS[format_code(format[names[0]]) - 1]
            if chosen.setdefault(table.identity, wanted) != wanted:
                raise ValueError(
                    f"`format` gives {wanted} to {table.full_name}, but {chosen[table.identity]} to"
                    " a table that is tied to it"
                )
    if missing := [table.full_name for table in floats if table.identity not in chosen]:
        raise ValueError(f"`format` lacks the tables {missing}")
    for table in floats:
        table.format = chosen[table.identity]


def store_in_buffers(lookups: Sequence[Sequence[Table]], method: str) -> Homes:
    """Packs the tables of each lookup into a tensor, which lookups share if they share a table."""
    names: dict[Table, str] = {}
    packs: dict[Table, PackedTables] = {}
    for group in _connected(lookups):
        names |= _name(group, follow=False)
        distinct = _distinct({table: names[table] for table in group})
        device = group[0].original.device
        if device.type == "meta":
            packed = PackedTables.on_meta({name: _shape(each) for name, each in distinct.items()})
        else:
            packed = PackedTables.copy_of(_make_model(distinct, method), distinct).to(device)
        packs |= dict.fromkeys(group, packed)
    homes: dict[Table, Home] = {}
    for tables in lookups:
        packed = replace(packs[tables[0]], stored_names={each.name: names[each] for each in tables})
        homes |= {table: Home(packed, names[table]) for table in tables}
    return homes


def store_in_model(tables: Sequence[Table], method: str, bad_ids: str) -> Homes:
    """Puts the tables into one model, or into one for each device if they are on several."""
    names = _name(tables, follow=True)
    homes: dict[Table, Home] = {}
    for device in dict.fromkeys(table.original.device for table in tables):
        here = {table: name for table, name in names.items() if table.original.device == device}
        if device.type == "meta":
            with converting(next(iter(here)).owner):
                raise ValueError(
                    "its weights are on the meta device, so they have no values to make a model of:"
                    " load a model, and pass it as `follow`"
                )
        model = _make_model(_distinct(here), method).to(device, bad_ids=bad_ids)
        homes |= {table: Home(model, name) for table, name in here.items()}
    return homes


def find_in_model(tables: Sequence[Table], model: Model) -> Homes:
    """Finds each table in `model`, under any of the names that a swap would take for it."""
    wished = _name(tables, follow=True)
    served_names = model._engine.served_names(wished.values())
    names = {table: served_names[name] for table, name in wished.items()}
    for name, table in _distinct(names).items():
        with converting(table.owner):
            served = model.tables.get(name)
            if served is None:
                raise ValueError(f"the model has no table {name!r}")
            if served.dim != table.dim:
                raise ValueError(
                    f"the model's table {name!r} has dim {served.dim}, not {table.dim}"
                )
            if table.keys is not None and not served.keyed:
                raise ValueError(f"the model's table {name!r} is not keyed")
    return {table: Home(model, name) for table, name in names.items()}


def _connected(lookups: Sequence[Sequence[Table]]) -> list[list[Table]]:
    """Merges the lists that have tied tables between them, and keeps the order of the tables."""
    group_of: dict[Hashable, set[Hashable]] = {}
    for tables in lookups:
        merged = set[Hashable]().union(*(group_of.get(t.identity, {t.identity}) for t in tables))
        group_of |= dict.fromkeys(merged, merged)
    groups: dict[int, list[Table]] = {}
    for tables in lookups:
        groups.setdefault(id(group_of[tables[0].identity]), []).extend(tables)
    return list(groups.values())


def _name(tables: Sequence[Table], follow: bool) -> dict[Table, str]:
    """Names each table. Tied tables all take the name of the first."""
    firsts = {table.identity: table for table in reversed(tables)}
    wishes = {t: t.full_name if follow and t.prefers_full_name else t.name for t in firsts.values()}
    counts = Counter(wishes.values())
    names = {t: wish if counts[wish] == 1 else t.full_name for t, wish in wishes.items()}
    return {table: names[firsts[table.identity]] for table in tables}


def _distinct(names: Mapping[Table, str]) -> dict[str, Table]:
    distinct: dict[str, Table] = {}
    for table, name in names.items():
        distinct.setdefault(name, table)
    return distinct


def _shape(table: Table) -> Placement:
    assert table.format is not None
    rows = table.original.shape[0]
    shape = unplaced(table.format, rows, table.dim)
    if table.keys is None:
        return shape
    slots = 1 << (2 * rows - 1).bit_length()  # The library's hash table is at most half full.
    return replace(shape, remap_kind=HASH_REMAP, remap_size=slots, default_row=rows - 1)


def _make_one(name: str, table: Table, method: str) -> Model:
    assert table.format is not None
    if table.original.is_meta:
        raise ValueError("only some of its weights are on the meta device")
    rows = table.original if table.values is None else table.values()
    keyed: dict[str, Any] = {}
    if table.keys is not None:
        keyed = {"keys": {name: table.keys}, "default_rows": {name: len(rows) - 1}}
    if table.is_packed:
        return from_packed({name: (rows.cpu(), table.dim, table.format)}, **keyed)
    if table.renorm is not None:
        rows = torch.renorm(rows, table.renorm[0], 0, table.renorm[1])
    return quantize({name: rows}, table.format, method=method, **keyed)


def _make_model(tables: Mapping[str, Table], method: str) -> Model:
    """Returns a model on the CPU that has all the tables, whether they come packed or as floats."""
    parts = {}
    for name, table in tables.items():
        with converting(table.owner):
            parts[name] = _make_one(name, table, method)
    shared = [
        _native.share_table(_native.served_model(part._engine.handle), name)
        for name, part in parts.items()
    ]
    engine = Engine(_native.new_model(*shared), "cpu", Settings(), lenders=parts)
    for part in parts.values():
        engine.quantization_errors |= part.quantization_errors
    return Model(engine)
