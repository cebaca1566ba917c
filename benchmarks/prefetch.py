#!/usr/bin/env python3
"""Measures how much of a host table's fetch a prefetch hides behind a dense model, on GPU 0.

The table is INT4 of dim 128. A request has uniform ids in host memory, in bags of 20, and an FP16
output. The dense model is a CUDA graph of matrix products that fill the GPU, and it is sized to
take as long as a plain lookup. Each time is the median for one request, by the wall clock.
"""

import argparse
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle

import numpy as np
import torch
from numpy.typing import NDArray

import tbe

DIM = 128
BAG = 20
REQUESTS = 16  # Together they read far more rows than the CPU's caches hold.

# Each load has a count of requests that are served in a row, and says by how many requests the
# prefetch is ahead of the dense model.
LOADS = (("a lone request", 1, 0), ("one after another", 32, 0), ("one request ahead", 32, 1))


def host_model(gigabytes: float) -> tbe.Model:
    floats = np.random.default_rng(0).standard_normal((100_003, DIM), np.float32)
    some = tbe.quantize({"items": floats}, "int4").tables["items"].data
    assert some is not None
    rows = np.tile(some, (round(gigabytes * 1e9 / some.size), 1))
    return tbe.from_packed({"items": (rows, DIM, "int4")}).to("cuda", host_tables="items")


def seconds_of(serve: Callable[[], object], in_a_row: int = 1) -> float:
    """Times `in_a_row` calls at once, and waits for the GPU only after the last."""
    times = []
    for _ in range(max(48 // in_a_row, 3)):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(in_a_row):
            serve()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / in_a_row)
    return statistics.median(times)


def captured(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


def dense_model(seconds: float) -> Callable[[], None]:
    weights = torch.randn(2048, 2048, device="cuda", dtype=torch.float16) / 2048**0.5
    inputs = torch.randn_like(weights)

    def run(layers: int) -> None:
        values = inputs
        for _ in range(layers):
            values = values @ weights

    run(1)
    layers = 20
    for _ in range(3):
        taken = seconds_of(captured(lambda: run(layers)).replay)  # noqa: B023
        layers = max(round(layers * seconds / taken), 1)
    return lambda: run(layers)


def measure(model: tbe.Model, bags: int) -> None:
    offsets = np.arange(bags + 1, dtype=np.int32) * BAG
    drawn = np.random.default_rng(bags).integers(
        model.tables["items"].rows, size=(REQUESTS, bags * BAG), dtype=np.int32
    )
    requests: Iterator[NDArray[np.int32]] = cycle(drawn)
    out = torch.empty(bags, DIM, device="cuda", dtype=torch.float16)

    def look_up() -> None:
        model.lookup(next(requests), offsets, out=out, wait=False)

    fetch = seconds_of(look_up)
    layers = dense_model(fetch)
    dense = captured(layers)

    def prefetch() -> tbe.Ticket:
        return model.prefetch(next(requests), offsets, dtype="float16")

    def graph_of(ticket: tbe.Ticket) -> torch.cuda.CUDAGraph:
        return captured(lambda: (layers(), model.lookup(prefetched=ticket, out=out)))

    waiting = deque([prefetch()])
    graphs = deque((ticket, graph_of(ticket)) for ticket in (prefetch(), prefetch()))

    def in_turn() -> None:
        look_up()
        dense.replay()

    def eager(ahead: int) -> None:
        waiting.insert(ahead, prefetch())
        dense.replay()
        model.lookup(prefetched=waiting.popleft(), out=out, wait=False)

    def in_one_graph(ahead: int) -> None:
        if ahead:
            graphs[0][1].replay()
            graphs.rotate()
        graphs[0][0].restart(next(requests), offsets)
        if not ahead:
            graphs[0][1].replay()

    serial = seconds_of(in_turn)
    print(
        f"{bags * BAG} ids: the lookup takes {fetch * 1e6:.0f} us, the dense model"
        f" {seconds_of(dense.replay) * 1e6:.0f}, and one after the other {serial * 1e6:.0f}"
    )
    for name, serve in ("without a graph", eager), ("in one graph", in_one_graph):
        for load, in_a_row, ahead in LOADS:
            taken = seconds_of(partial(serve, ahead), in_a_row)
            hidden = (serial - taken) / fetch
            print(f"  {name}, {load}: {taken * 1e6:.0f} us, which hides {hidden:.0%}")
        requests = cycle(drawn)
        serve(0)
        assert torch.equal(out, model.lookup(drawn[0], offsets, dtype="float16", device="cuda"))
    model.check()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table_gb", type=float, default=8)
    parser.add_argument("--ids", type=int, nargs="+", default=[1 << 20, 1 << 17, 1 << 14])
    arguments = parser.parse_args()
    print(torch.cuda.get_device_name())
    model = host_model(arguments.table_gb)
    for ids in arguments.ids:
        measure(model, ids // BAG)


if __name__ == "__main__":
    main()
