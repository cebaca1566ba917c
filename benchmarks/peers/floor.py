"""Measures the floor of a GPU lookup, which gpu.py shows beside the lookup's time.

The floor is the time of a kernel that only reads the same rows, plus the time to write the output
at copy bandwidth.
"""

import ctypes
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from gpu_timer import GpuTimer
from segments import segments_of
from workloads import Request, Scenario

DEFAULT_PATH = Path(__file__).parents[2] / "bazel-bin/benchmarks/libtbe_floor.so"


class Floor:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path.resolve()))

    def microseconds(self, scenario: Scenario, timer: GpuTimer) -> float:
        elements = sum(math.prod(scenario.output_shape(i)) for i in range(scenario.count))
        copied = float(elements * scenario.workload.output_type.itemsize / scenario.count)
        gathering = 0.0
        if scenario.workload.op == "dequantize":
            copied += scenario.packed_rows(0).numel()
        else:
            gathers = [self._prepare(scenario, request) for request in scenario.requests]
            gathering = min(
                timer.microseconds([partial(gather, variant) for gather in gathers])
                for variant in range(self._library.tbe_floor_variants())
            )
        return gathering + copied / timer.copy_bytes_per_us

    def _prepare(self, scenario: Scenario, request: Request) -> Callable[[int], None]:
        segments = segments_of(scenario, request)
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)

        def gather(variant: int) -> None:
            if error := self._library.tbe_floor_gather(segments, len(segments), variant, stream):
                raise RuntimeError(f"the floor's kernel failed with CUDA error {error}")

        return gather
