"""This gives a model the features, default rows and metadata that it stores beside its rows."""

from __future__ import annotations

from collections.abc import Mapping

from tbe import _native
from tbe._feature import Features, as_integer, resolve, to_native


def metadata_entries(metadata: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    if not isinstance(metadata, Mapping) or not all(
        isinstance(text, str) for entry in metadata.items() for text in entry
    ):
        raise TypeError("`metadata` must map strings to strings, as in {'step': '1200'}")
    return tuple(metadata.items())


def with_stored(
    model: _native.Model, features: Features | None, default_rows: Mapping[str, int] | None
) -> _native.Model:
    """Returns a model of the same rows. What an argument does not mention stays as it is."""
    if features is None and default_rows is None:
        return model
    names = dict.fromkeys(name for name, *_ in _native.describe_tables(model))
    if default_rows is not None:
        if not isinstance(default_rows, Mapping):
            raise TypeError("`default_rows` must map names to rows, as in {'users': 0}")
        tables = {name: _native.share_table(model, name) for name in names}
        for name, row in default_rows.items():
            if name not in tables:
                raise ValueError(f"`default_rows` names {name!r}, which is no table")
            number = as_integer(row, f"default_rows[{name!r}]")
            if not -(2**63) <= number < 2**63:
                raise ValueError(f"the default row of table {name!r} does not fit in 64 bits")
            _native.set_default_row(tables[name], number)
        model = _native.model_with_tables(model, tuple(tables.values()))
    if features is not None:
        model = _native.model_with_features(model, to_native(resolve(features, None, names)))
    return model
