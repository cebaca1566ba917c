"""`Feature` describes one input of a request. The functions here read lists of features."""

from __future__ import annotations

import operator
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from tbe import _native
from tbe._dtypes import as_int64
from tbe._errors import choice

POOLINGS = ("sum", "mean", "max", "padded", "none")  # Each is at the index of its code in C.
_MAX_LENGTH = 2**31 - 1
_SETS = (set, frozenset)


@dataclass(frozen=True)
class Feature:
    """A feature names the table that its ids look up, and says what a lookup does with them.

    It may stand in a list of features wherever a table's name does. The options apply in this
    order: `max_length` picks the ids of a bag, `padding_id` is compared with the ids as they were
    given, and `modulo` maps the others to rows. An id that is left out is never a bad id, and gets
    zeros where the output has a place for its row.
    """

    table: str
    pooling: str = "sum"
    """This is "sum", "mean", "max", "padded" or "none". An empty bag gives zeros.

    With "max", a column is NaN if any row's is, and +0 is greater than -0. With "padded", the rows
    stand side by side, and zeros follow them up to `max_length` rows. With "none", the feature has
    a row for each id, which needs a lookup with `expand=False`.
    """
    _: KW_ONLY
    max_length: int | None = None
    """Only the last so many ids of each bag count."""
    padding_id: int | None = None
    """This id is left out, also from a mean's count and from a maximum."""
    modulo: bool = False
    """An id is read as a signed 64-bit number, and maps to row `id % rows`. The id -1 stays pruned.

    For an id whose top bit is set, an unsigned remainder would give another row.
    """
    position_weights: str | None = None
    """This names a table of dim 1, whose row k is the weight of a bag's id number k."""

    def __post_init__(self) -> None:
        if not isinstance(self.table, str):
            raise TypeError(f"a feature must name its table, but has {self.table!r}")
        choice("pooling", self.pooling, POOLINGS)
        if self.max_length is not None:
            object.__setattr__(self, "max_length", as_integer(self.max_length, "max_length"))
            if not 1 <= self.max_length <= _MAX_LENGTH:
                raise ValueError(f"`max_length` is {self.max_length}, not 1 to {_MAX_LENGTH}")
        if self.padding_id is not None:
            padding_id = as_int64(as_integer(self.padding_id, "padding_id"), "padding_id")
            object.__setattr__(self, "padding_id", padding_id)
        if not isinstance(self.modulo, bool):
            raise TypeError("`modulo` must be True or False: the divisor is the table's row count")
        if not isinstance(self.position_weights, str | None):
            raise TypeError("`position_weights` must be the name of a table in the same model")


Features: TypeAlias = str | Feature | Sequence[str | Feature]
Poolings: TypeAlias = str | Sequence[str]


def as_integer(value: int, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}` must be an integer, not {value!r}") from None


def in_order(features: Features) -> tuple[str | Feature, ...]:
    if isinstance(features, (str, Feature)):
        return (features,)
    if isinstance(features, _SETS):
        raise TypeError("`features` must have an order, and a set has none: pass a list")
    given = tuple(features)
    for kind in set(map(type, given)):
        if not issubclass(kind, (str, Feature)):
            raise TypeError(f"`features` takes names and tbe.Feature, not {kind.__name__}")
    return given


def resolve(features: Features, pooling: Poolings | None, tables: Container[str]) -> list[Feature]:
    """Makes a Feature of each name, with its entry of `pooling`, and checks that its tables exist.

    A Feature has a pooling of its own, which its entry must repeat. But if `pooling` is "none" as a
    whole, the call is a sequence lookup, which ignores the features' poolings.
    """
    given = in_order(features)
    poolings: Sequence[str | None]
    if pooling is None or isinstance(pooling, str):
        poolings = [None if pooling == "none" else pooling] * len(given)
    elif len(poolings := pooling) != len(given):
        raise ValueError(f"there are {len(poolings)} poolings for {len(given)} features")
    resolved = []
    for number, (each, wanted) in enumerate(zip(given, poolings, strict=True)):
        if not isinstance(each, Feature):
            resolved.append(Feature(each, "sum" if wanted is None else wanted))
        elif wanted is None or POOLINGS[choice("pooling", wanted, POOLINGS)] == each.pooling:
            resolved.append(each)
        else:
            raise ValueError(
                f"feature {number} (table {each.table!r}) has the pooling {each.pooling!r} of its"
                f" own, but `pooling` asks for {wanted!r}: leave that out, or pass other features"
            )
    for name in tables_of(resolved):
        if name not in tables:
            raise ValueError(f"the model has no table {name!r}")
    return resolved


def tables_of(features: Iterable[Feature]) -> Iterator[str]:
    """Yields the name of each table that the features read, including those of position weights."""
    for feature in features:
        yield feature.table
        if feature.position_weights is not None:
            yield feature.position_weights


def to_native(features: Iterable[Feature]) -> tuple[_native.Feature, ...]:
    return tuple(
        (
            each.table,
            POOLINGS.index(each.pooling),
            each.max_length or 0,
            each.padding_id,
            each.modulo,
            each.position_weights,
        )
        for each in features
    )


def stored_features(model: _native.Model) -> tuple[Feature, ...]:
    return tuple(
        Feature(
            table,
            POOLINGS[code],
            max_length=length or None,
            padding_id=padding_id,
            modulo=modulo,
            position_weights=weights,
        )
        for table, code, length, padding_id, modulo, weights in _native.stored_features(model)
    )
