"""Runs NVIDIA's cuEmbed as a peer for gpu.py, on workloads of FP16 tables of one dim.

cuEmbed is a header library, so you must build a shared library around it. That library exports this
function, which passes its arguments to cuembed::EmbeddingForward and returns cudaGetLastError():

    extern "C" int cuembed_forward(const __half* table, int dim, const int* ids, const int* offsets,
                                   int bags, int hot, int concat, int fp16_math, __half* out,
                                   cudaStream_t stream);

cuEmbed serves one table in each launch, so it is given all the tables as one, with the ids shifted
beforehand. Its pooled output is ordered by feature, and is not transposed during the timing.
"""

import ctypes
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from variant import Call, Variant
from workloads import Scenario


class CuEmbed:
    def __init__(self, path: Path) -> None:
        self._forward = ctypes.CDLL(str(path.resolve())).cuembed_forward
        pointer, integer = ctypes.c_void_p, ctypes.c_int
        self._forward.argtypes = [
            pointer,
            integer,
            pointer,
            pointer,
            *[integer] * 4,
            pointer,
            pointer,
        ]

    def variants(self, scenario: Scenario) -> Iterator[Variant]:
        workload, first = scenario.workload, scenario.tables[0].group
        all_fp16 = first.format == "fp16" and workload.output_type == torch.float16
        if not all_fp16 or len(workload.tables) > 1 or workload.weighted:
            return
        if workload.op == "sequence":
            ids = scenario.requests[0].starts[-1]
            for hot in (1, 2, 4, 8, 16, 32):
                prepare = partial(self._prepare, scenario, hot, False)
                yield Variant(f"cuembed hot {hot}", prepare, lambda out: out[:ids])
            return

        def by_sample(out: torch.Tensor) -> torch.Tensor:
            return out.view(-1, workload.batch, first.dim).transpose(0, 1).flatten(1)

        for hot in (0, first.ids_per_bag) if first.lengths == "fixed" else (0,):
            for fp16_math in (False, True):
                name = f"cuembed {'fixed' if hot else 'offsets'}{' fp16 sums' if fp16_math else ''}"
                prepare = partial(self._prepare, scenario, hot, fp16_math)
                yield Variant(name, prepare, by_sample, adds_in_output_type=fp16_math)

    def _prepare(self, scenario: Scenario, hot: int, fp16_math: bool, i: int) -> Call:
        """Returns the call for request `i`.

        Each bag has `hot` ids. If `hot` is 0, the request's offsets give the bags.
        """
        request, dim = scenario.requests[i], scenario.tables[0].group.dim
        concat = scenario.workload.op == "sequence"
        ids, offsets = request.slab_rows, request.offsets.int()
        bags = len(offsets) - 1
        if concat:
            ids = torch.nn.functional.pad(ids, (0, -len(ids) % hot))
            bags = len(ids) // hot

        def call() -> torch.Tensor:
            out = ids.new_empty(len(ids) if concat else bags, dim, dtype=torch.float16)
            table = (scenario.slabs[0].data_ptr(), dim)
            lookup = (ids.data_ptr(), None if hot else offsets.data_ptr(), bags, hot, concat)
            stream = torch.cuda.current_stream().cuda_stream
            if error := self._forward(*table, *lookup, fp16_math, out.data_ptr(), stream):
                raise RuntimeError(f"cuEmbed failed with CUDA error {error}")
            return out

        return call
