"""Turns the arrays of a lookup into the arguments of the extension's call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tbe import _native
from tbe._arrays import Array, is_capturing, library_of
from tbe._engine import Engine
from tbe._errors import choice

POOLINGS = ("sum", "mean")
_SETS = (set, frozenset)


def in_order(features: Iterable[str]) -> tuple[str, ...]:
    if isinstance(features, _SETS):
        raise TypeError("`features` must have an order, and a set has none: pass a list")
    return tuple(features)


def assign_pooling(features: Sequence[str], pooling: str | Sequence[str]) -> list[tuple[str, int]]:
    """Pairs each feature's table with the code of its pooling, which a sequence lookup ignores."""
    if not features:
        raise ValueError("a lookup needs at least one feature")
    if isinstance(pooling, str):
        choice("pooling", pooling, (*POOLINGS, "none"))
        pooling = ["sum" if pooling == "none" else pooling] * len(features)
    if len(pooling) != len(features):
        raise ValueError(f"there are {len(pooling)} poolings for {len(features)} features")
    codes = [choice("pooling of a feature", each, POOLINGS) for each in pooling]
    return list(zip(features, codes, strict=True))


class Plan:
    """A Plan looks up one list of features in an engine. Any number of threads may share it."""

    def __init__(self, engine: Engine, features: Sequence[tuple[str, int]], pooled: bool) -> None:
        self.dims = [engine.shapes[name].dim for name, _ in features]
        self.pooled = pooled
        self.handle = _native.with_features(engine.handle, tuple(features))
        self._engine = engine
        self._ragged = not pooled and min(self.dims) != max(self.dims)

    def lookup(
        self,
        indices: Array,
        offsets: Array | None,
        lengths: Array | None,
        weights: Array | None,
        dtype: object,
        out: Array | None,
        indices_are_capacity: bool,
        wait: bool,
        return_version: bool = False,
    ) -> Any:  # noqa: ANN401
        library = library_of(indices)
        indices = library.ints(indices, "indices")
        if (offsets is None) == (lengths is None):
            raise TypeError("a lookup takes either `offsets` or `lengths`")
        name = "offsets" if offsets is not None else "lengths"
        bags = library.ints(offsets if offsets is not None else lengths, name)
        ids_shape, bags_shape = indices.shape, bags.shape
        if len(ids_shape) != 1 or len(bags_shape) != 1:
            raise ValueError(
                f"`indices` and `{name}` must be 1-D, not {list(ids_shape)} and {list(bags_shape)}"
            )
        if offsets is not None and bags_shape[0] == 0:
            raise ValueError("`offsets` has 0 values, but it has one more than there are bags")
        count: int = bags_shape[0]
        counts = (count, 0) if offsets is not None else (0, count)
        shape = _native.output_shape(
            self.handle, self.pooled, ids_shape[0], *counts, indices_are_capacity
        )
        if weights is not None:
            if not self.pooled:  # The library would take an empty array of them for none.
                raise ValueError("a sequence lookup takes no weights")
            weights = library.export(library.floats(weights, "weights", narrow=False))
        stream = library.stream(indices)
        if self._ragged and (
            out is not None or not wait or (stream is not None and is_capturing())
        ):
            raise ValueError("a sequence lookup of different dims must wait, and takes no `out`")

        if out is None:
            out = library.empty(indices, *shape, dtype)
        else:
            library.claim_output(out, dtype)
            if out.shape != shape:
                raise ValueError(f"`out` is {list(out.shape)}, not {list(shape)}")
        if indices_are_capacity and not self.pooled:
            library.clear(out)  # The library leaves the rows past the last bag as they were.

        exported = library.export(bags)
        version = _native.lookup(
            self.handle,
            library.export(indices),
            exported if offsets is not None else None,
            exported if offsets is None else None,
            weights,
            library.export(out),
            stream or 0,
            0 if stream is None else self._engine.graphs.capture.number,
            self.pooled,
            indices_are_capacity,
            self._engine.skip_bad_ids,
            wait,
            return_version,
        )
        if self._ragged:
            on_host = library.export(library.to_host(bags))
            given = (on_host, None) if offsets is not None else (None, on_host)
            out = _split(out, _native.shapes_by_feature(self.handle, ids_shape[0], *given))
        return (out, version) if return_version else out


def _split(out: Array, shapes: Iterable[tuple[int, int]]) -> list[Array]:
    """Returns the features' matrices, which follow one another at the start of `out`."""
    rest = out.reshape(-1)
    blocks = []
    for rows, columns in shapes:
        blocks.append(rest[: rows * columns].reshape(rows, columns))
        rest = rest[rows * columns :]
    rest[:] = 0  # The blocks keep this memory too, and `torch.save` would write it out.
    return blocks
