"""Gives the CPU comparisons their floor, which is a loop that only moves a lookup's bytes.

The loop itself is in ../support/cpu_floor.h.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from segments import segments_of
from workloads import Scenario

DEFAULT_PATH = Path(__file__).parents[2] / "bazel-bin/benchmarks/libtbe_cpu_floor.so"


class Floor:
    def __init__(self, path: Path = DEFAULT_PATH) -> None:
        self._library = ctypes.CDLL(str(path.resolve()))
        self.variants = range(self._library.tbe_cpu_floor_variants())

    def prepare(
        self, scenario: Scenario, threads: int, variant: int, i: int, out: torch.Tensor
    ) -> Callable[[], object]:
        """Returns a call that touches the rows of request `i` and fills `out` (maybe empty)."""
        segments = segments_of(scenario, scenario.requests[i])
        output = (ctypes.c_void_p(out.data_ptr()), ctypes.c_int64(out.nbytes))
        return partial(
            self._library.tbe_cpu_floor, threads, segments, len(segments), *output, variant
        )
