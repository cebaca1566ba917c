"""Turns the arrays of a lookup into the arguments of the extension's call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tbe import _native
from tbe._arrays import export_ids_from_host, find_device, library_of
from tbe._dtypes import float_name
from tbe._engine import Engine
from tbe._feature import Feature, to_native
from tbe._libraries import Array, Library, Shape


class Plan:
    """A Plan looks up one list of features in an engine. Any number of threads may share it."""

    def __init__(self, engine: Engine, features: Sequence[Feature], pooled: bool) -> None:
        self.handle = _native.with_features(engine.handle, to_native(features))
        self.features = features
        self.dims = [engine.shapes[each.table].dim for each in features]
        self.pooled = pooled
        self.engine = engine
        self._ragged = not pooled and min(self.dims) != max(self.dims)
        # The size of such a feature's matrix follows from the offsets, and not from sizes alone.
        self.has_unpooled = not pooled or any(each.pooling == "none" for each in features)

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
        batch_sizes: Array | None = None,
        inverse_indices: Array | None = None,
        expand: bool = True,
        device: object = None,
    ) -> Any:  # noqa: ANN401
        """Does what `Model.lookup` does."""
        library, indices, request, shape, parts = self.read_request(
            indices,
            offsets,
            lengths,
            weights,
            batch_sizes,
            inverse_indices,
            expand,
            indices_are_capacity,
            out,
            wait,
        )
        if out is None and device is None:
            writer, out = library, library.empty(indices, shape, dtype)
        else:
            writer, out = self.place_output(library, indices, shape, dtype, out, device)
        if indices_are_capacity and parts is None and not self.pooled:
            writer.clear(out)  # The library leaves the rows past the last bag as they were.

        stream = writer.stream(out)
        version = _native.lookup(
            self.handle,
            request[0],
            request[1],
            request[2],
            request[3],
            writer.export(out),
            stream or 0,
            0 if stream is None else self.engine.graphs.capture.number,
            self.pooled,
            indices_are_capacity,
            self.engine.skip_bad_ids,
            wait or not writer.shares_its_stream,
            return_version,
            request[4],
            request[5],
            expand,
        )
        if parts is not None:
            out = writer.split(out, parts)
        return (out, version) if return_version else out

    def read_request(
        self,
        indices: Array,
        offsets: Array | None,
        lengths: Array | None,
        weights: Array | None,
        batch_sizes: Array | None,
        inverse_indices: Array | None,
        expand: bool,
        indices_are_capacity: bool,
        out: Array | None = None,
        wait: bool = True,
    ) -> tuple[Library, Array, _native.Request, Shape, list[_native.Part] | None]:
        """Returns a request's library, its indices, its exported arrays, and its output's layout.

        The output has the shape. If it is a list of matrices, it is 1-D and has the parts.
        """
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
        if offsets is None:
            offset_count, length_count = 0, bags_shape[0]
        else:
            offset_count, length_count = bags_shape[0], 0
            if offset_count == 0:
                raise ValueError("`offsets` has 0 values, but it has one more than there are bags")
        if weights is not None:
            if not self.pooled:  # The library would take an empty array of them for none.
                raise ValueError("a sequence lookup takes no weights")
            weights = library.export(library.weights(weights))
        if batch_sizes is not None:
            of_sizes = library_of(batch_sizes)
            batch_sizes = of_sizes.export(of_sizes.ints(batch_sizes, "batch_sizes"))
        inverse_count = -1
        if inverse_indices is not None:
            inverse_indices, inverse_count = self._export_inverse(library, inverse_indices)

        sizes = (
            self.handle,
            self.pooled,
            ids_shape[0],
            offset_count,
            length_count,
            indices_are_capacity,
            batch_sizes,
            inverse_count,
        )
        shape: Shape
        if expand and not self._ragged:
            shape, parts = _native.output_shape(*sizes), None
        else:
            on_host = self._read_bags(library, bags, name, out, wait)
            size, parts = _native.output_parts(*sizes, on_host)
            shape = (size,)

        exported = library.export(bags)
        request = (
            library.export(indices),
            exported if offsets is not None else None,
            exported if offsets is None else None,
            weights,
            batch_sizes,
            inverse_indices,
            expand,
            indices_are_capacity,
        )
        return library, indices, request, shape, parts

    def _export_inverse(self, library: Library, given: Array) -> tuple[_native.DLPack, int]:
        """Also returns the count of values."""
        inverse = library.ints(given, "inverse_indices")
        if len(inverse.shape) != 2 or inverse.shape[0] != len(self.dims):
            raise ValueError(
                f"`inverse_indices` is {list(inverse.shape)}, but must be [{len(self.dims)},"
                " samples], with a row for each feature"
            )
        return library.export(inverse), inverse.shape[0] * inverse.shape[1]

    def _read_bags(
        self, library: Library, bags: Array, name: str, out: Array | None, wait: bool
    ) -> _native.DLPack | None:
        """Returns the offsets or lengths on the host, if the sizes in a list depend on them."""
        if not self.has_unpooled:
            return None
        reason = "the list's sizes depend on the offsets, as a feature has a row for each id"
        if out is not None:
            raise ValueError(f"the lookup takes no `out`: {reason}")
        may_queue = library.shares_its_stream and library.stream(bags) is not None
        if may_queue and (not wait or library.is_capturing(bags)):
            raise ValueError(f"the lookup must wait for the GPU, and cannot be captured: {reason}")
        return export_ids_from_host(bags, name)

    def place_output(
        self,
        library: Library,
        indices: Array,
        shape: Shape,
        dtype: object,
        out: Array | None,
        device: object,
    ) -> tuple[Library, Array]:
        """Checks `out`, or makes an output on `device`, and returns it with its library."""
        if out is None:
            writer, gpu = find_device(device, library, self.engine.gpu)
            out = writer.empty_on(gpu, shape, dtype)
        elif device is not None:
            raise TypeError("a lookup takes `out` or `device`, not both")
        else:
            writer = library_of(out)
            writer.claim_output(out)
            if dtype is not None and float_name(dtype) != float_name(out.dtype):
                raise TypeError(f"`out` is {out.dtype}, but `dtype` is {dtype}")
            if len(shape) == 2:
                if out.shape != shape:
                    raise ValueError(f"`out` is {list(out.shape)}, not {list(shape)}")
            elif len(out.shape) != 1 or out.shape[0] < shape[0]:
                raise ValueError(f"`out` is {list(out.shape)}, not 1-D with {shape[0]} or more")
        # Each library has streams of its own, so nothing would order the lookup after both.
        if type(writer) is not type(library) and library.stream(indices) is not None:
            raise TypeError("`indices` is on a GPU, so the output must be the same kind of array")
        return writer, out
