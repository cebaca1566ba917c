"""A `Ticket` stands for a lookup that `Model.prefetch` has started."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from tbe import _native
from tbe._arrays import is_capturing
from tbe._dtypes import OUTPUT_TYPES, float_name
from tbe._libraries import Array
from tbe._plan import Plan


class Ticket:
    """This is a lookup that has been started early. `Model.lookup(prefetched=...)` finishes it.

    It holds its result until it is dropped, and may be finished more than once. Dropping it earlier
    cancels the lookup. Threads that use one ticket take turns.

    If the finish is captured in a CUDA graph, each replay gives the result of the ticket's latest
    request. So keep the ticket, and call `restart` before each replay:

        ticket.restart(indices, offsets)
        graph.replay()  # The layers before the lookup run while its rows arrive.
        ticket.wait()  # This raises if the rows could not be fetched.
    """

    def __init__(self, plan: Plan, dtype: object, expand: bool, indices_are_capacity: bool) -> None:
        self._handle: _native.Ticket | None = None  # It is set first, so that it is freed first.
        self._plan = plan
        self._dtype = float_name(dtype)
        self._expand = expand
        self._indices_are_capacity = indices_are_capacity
        self._lock = threading.RLock()

    def restart(
        self,
        indices: Array,
        offsets: Array | None = None,
        weights: Array | None = None,
        *,
        lengths: Array | None = None,
        batch_sizes: Sequence[int] | Array | None = None,
        inverse_indices: Array | None = None,
    ) -> None:
        """Starts a lookup of another request, with the features and the options of the first.

        It first waits until the earlier result has been copied wherever it is wanted. If the ticket
        is in a graph, the output must keep its shape, so a sequence needs `indices_are_capacity`.
        A ticket whose request has been refused has no result.
        """
        if is_capturing():
            raise ValueError(
                "a prefetch cannot be captured: start it before, and capture its finish"
            )
        plan = self._plan
        arrays = (indices, offsets, lengths, weights, batch_sizes, inverse_indices)
        with self._lock:
            try:
                library, like, request, shape, parts = plan.read_request(
                    *arrays, self._expand, self._indices_are_capacity
                )
                if self._handle is None:
                    how = (plan.pooled, plan.engine.skip_bad_ids, OUTPUT_TYPES.index(self._dtype))
                    self._handle = _native.prefetch(plan.handle, request, *how)
                else:
                    _native.restart(self._handle, request)
            except BaseException:
                if self._handle is not None:
                    _native.clear_ticket(self._handle)
                raise
            self._library, self._like, self._shape, self._parts = library, like, shape, parts

    def wait(self) -> int:
        """Waits for the lookup and for the replays that finish it, and returns its version.

        It raises if the lookup has failed or has had a bad id.
        """
        with self._lock:
            assert self._handle is not None
            return _native.wait_for_ticket(self._handle)

    def _finish(
        self, dtype: object, out: Array | None, device: object, wait: bool, return_version: bool
    ) -> Any:  # noqa: ANN401
        plan = self._plan
        if dtype is None and out is None:
            dtype = self._dtype
        with self._lock:
            assert self._handle is not None
            parts = self._parts
            is_ragged = parts is not None and plan.has_unpooled
            if is_ragged and out is not None:
                raise ValueError(
                    "the lookup takes no `out`: the list's sizes depend on the offsets"
                )
            place = "cpu" if out is None and device is None else device
            writer, out = plan.place_output(
                self._library, self._like, self._shape, dtype, out, place
            )
            stream = writer.stream(out)
            if stream is None and is_capturing():
                raise ValueError(
                    "to be captured, the lookup needs a `device` or an `out` on the GPU"
                )
            if is_ragged and stream is not None and writer.is_capturing(out):
                raise ValueError("the lookup cannot be captured: its sizes depend on the offsets")
            if self._indices_are_capacity and parts is None and not plan.pooled:
                writer.clear(out)  # The library leaves the rows past the last bag as they were.
            waits = wait or not writer.shares_its_stream
            version = _native.finish(
                self._handle,
                plan.engine.gpu,
                writer.export(out),
                stream or 0,
                waits,
                return_version,
            )
        result = out if parts is None else writer.split(out, parts)
        return (result, version) if return_version else result

    def __del__(self) -> None:
        # The garbage collector may free borrowed rows next, while the lookup still reads them.
        if self._handle is not None and self._plan.engine.borrows_rows:
            with suppress(Exception):
                _native.wait_for_ticket(self._handle)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tbe.Ticket cannot be copied or pickled")
