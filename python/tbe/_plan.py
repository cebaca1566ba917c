"""A lookup, from arrays to the extension's call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tbe import _native
from tbe._arrays import Array, is_capturing, library_of
from tbe._contexts import MAX_BAGS, MAX_IDS, Contexts
from tbe._errors import Error, choice

POOLINGS = ("sum", "mean")
_SETS = (set, frozenset)


def in_order(features: Iterable[str]) -> tuple[str, ...]:
    if isinstance(features, _SETS):
        raise TypeError("`features` must have an order, and a set has none: pass a list")
    return tuple(features)


def assign_pooling(features: Sequence[str], pooling: str | Sequence[str]) -> list[tuple[str, int]]:
    """Each feature's table, with the code of its pooling. A sequence lookup ignores the code."""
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
    """Features on a device, pooled or not. Any number of threads may use it at once."""

    def __init__(self, contexts: Contexts, dims: Sequence[int], pooled: bool) -> None:
        self.contexts = contexts
        self.is_pinned = False  # A module, a graph or a queued lookup depends on this very plan.
        self._dims = dims
        self._features = len(dims)
        self._pooled = pooled
        self._columns = sum(dims) if pooled else max(dims)
        self._ragged = not pooled and min(dims) != max(dims)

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
        if offsets is not None:
            bounds = library.ints(offsets, "offsets")
        else:
            bounds = library.ints(lengths, "lengths")
        ids, bags = self._count(indices.shape, bounds.shape, offsets is not None)
        if weights is not None:
            if not self._pooled:
                raise ValueError("a sequence lookup takes no weights")
            weights = library.export(library.floats(weights, "weights", narrow=False))
        stream = library.stream(indices)
        capturing = stream is not None and is_capturing()
        if self._ragged and (out is not None or capturing or not wait):
            raise ValueError("a sequence lookup of different dims must wait, and takes no `out`")
        if capturing and return_version:
            raise ValueError("a captured lookup has no one version: `replaying` gives a replay's")

        rows = bags // self._features if self._pooled else ids
        if out is None:
            out = library.empty(indices, rows, self._columns, dtype)
        else:
            library.claim_output(out, dtype)
            if out.shape != (rows, self._columns):
                raise ValueError(f"`out` is {list(out.shape)}, not {[rows, self._columns]}")
        if indices_are_capacity and not self._pooled:
            library.clear(out)  # The library leaves the rows past the last bag as they were.

        # A lookup of host arrays has ended when it returns, so it raises whatever `wait` says.
        queued = stream is not None and (capturing or not wait)
        if stream is None or not queued:
            context = self.contexts.take(ids, bags)
        elif capturing:
            self.is_pinned = True
            context = self.contexts.for_graph(ids, bags)
        else:
            self.is_pinned = True
            context = self.contexts.for_stream(stream, ids, bags)
        try:
            exported = library.export(bounds)
            with context.lock:
                _native.lookup(
                    context.handle,
                    library.export(indices),
                    exported if offsets is not None else None,
                    exported if offsets is None else None,
                    weights,
                    library.export(out),
                    self._pooled,
                    indices_are_capacity,
                    stream or 0,
                    not queued,
                )
                version = _native.version_seen(context.handle) if return_version else None
        finally:
            if not queued:
                self.contexts.give_back(context)
            elif capturing:
                self.contexts.end_capture(context)
        if self._ragged:
            out = self._split(out, library.signed(bounds), offsets is not None)
        return (out, version) if return_version else out

    def output_shape(self, ids: int, bags: int) -> tuple[int, int]:
        return bags // self._features if self._pooled else ids, self._columns

    def collect_faults(self) -> list[Error]:
        """Waits for the lookups that did not, and hands over their faults, once."""
        return self.contexts.collect_faults()

    def _count(
        self, indices: Sequence[int], bounds: Sequence[int], are_offsets: bool
    ) -> tuple[int, int]:
        name = "offsets" if are_offsets else "lengths"
        if len(indices) != 1 or len(bounds) != 1:
            raise ValueError(
                f"`indices` and `{name}` must be 1-D, not {list(indices)} and {list(bounds)}"
            )
        ids, bags = indices[0], bounds[0] - are_offsets
        if bags < 0 or bags % self._features != 0:
            raise ValueError(
                f"`{name}` has {bounds[0]} values, but {self._features} features need a multiple"
                f" of {self._features}{', plus one' if are_offsets else ''}"
            )
        if ids > MAX_IDS or bags > MAX_BAGS:
            raise ValueError(
                f"{ids} ids in {bags} bags are past the limits of {MAX_IDS} and {MAX_BAGS}"
            )
        return ids, bags

    def _split(self, out: Array, bounds: Array, are_offsets: bool) -> list[Array]:
        """The features' blocks of rows, which follow one another at the start of `out`."""
        lengths = bounds[1:] - bounds[:-1] if are_offsets else bounds
        counts = lengths.reshape(self._features, len(lengths) // self._features).sum(1).tolist()
        rest = out.reshape(-1)
        blocks = []
        for count, dim in zip(counts, self._dims, strict=True):
            blocks.append(rest[: count * dim].reshape(count, dim))
            rest = rest[count * dim :]
        rest[:] = 0  # The blocks keep this memory too, and `torch.save` would write it out.
        return blocks
