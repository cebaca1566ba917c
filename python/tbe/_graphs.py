"""The lookups of one model that are in CUDA graphs."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from tbe import _native
from tbe._table import HOST


class Graphs:
    """Nothing tells which graph has which lookup, so a replay is bracketed on all the contexts."""

    def __init__(self, engine: _native.Engine, gpu: int) -> None:
        self._engine = engine
        self._gpu = gpu
        self._contexts: tuple[_native.Context, ...] = ()
        # That of all the contexts. A call that is wrong inside a bracket must reach the library, to
        # be refused there, and not wait for its own thread.
        self.lock = threading.RLock()

    def add(self, context: _native.Context) -> None:
        with self.lock:
            self._contexts += (context,)

    @contextmanager
    def replaying(self, stream: Any) -> Iterator[int]:  # noqa: ANN401
        torch: Any = sys.modules.get("torch")
        if stream is not None:
            if torch is None or not isinstance(stream, torch.cuda.Stream):
                raise TypeError("`stream` must be a torch.cuda.Stream")
            if stream.device.index != self._gpu:
                raise ValueError(f"the stream is on {stream.device}, but the tables are not")
        with nullcontext() if stream is None else torch.cuda.stream(stream), self.lock:
            contexts = self._contexts
            if not contexts:
                yield _native.version(self._engine)
                return
            current = 0 if self._gpu == HOST else torch._C._cuda_getCurrentRawStream(self._gpu)
            version = _native.begin_replay(contexts, current)
            try:
                yield version
            finally:
                _native.end_replay(contexts, current)
