#!/usr/bin/env python3
"""Times one workload on 1, 2, 4, ... threads, beside loops that only move the same bytes.

Build //benchmarks:cpu_peers first; FBGEMM is not needed. One loop only touches the rows, and the
other also fills the output. A figure is a median, in nanoseconds of wall time for an id.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cpu_floor
import cpu_host
import libtbe
import torch
from cpu_host import Arena, HostScenario, take_turns
from cpu_shapes import mean_ids
from workloads import Scenario, load_workloads


def measure(
    library: libtbe.Library,
    floor: cpu_floor.Floor,
    scenario: Scenario,
    out: torch.Tensor,
    threads: int,
) -> dict[str, float]:
    requests = range(scenario.count)
    outputs = {"touch": out[:0], "move": out}
    with libtbe.Server(library, scenario, threads) as server:
        calls: dict[str, list[Callable[[], object]]] = {}
        calls["tbe"] = [server.prepare(i, out) for i in requests]
        for name, filled in outputs.items():
            for variant in floor.variants:
                prepare = partial(floor.prepare, scenario, threads, variant)
                calls[f"{name} {variant}"] = [prepare(i, filled) for i in requests]
        sizes = [len(request.indices) for request in scenario.requests]
        rounds = scenario.count * (1 if threads < 4 else 3)
        times = take_turns(calls, sizes, rounds, time.perf_counter)
        calls["tbe"][0]()
    floors = {name: min(times[f"{name} {v}"] for v in floor.variants) for name in outputs}
    return {"threads": threads, "tbe": times["tbe"], **floors}


def main() -> None:
    pooled = {name: workload for name, workload in load_workloads().items() if workload.op == "sum"}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=pooled, default="dlrm-v2")
    parser.add_argument(
        "--threads", type=int, default=len(os.sched_getaffinity(0)), help="the most threads to time"
    )
    parser.add_argument(
        "--max-table-gib", type=float, default=16, help="larger tables get fewer rows"
    )
    parser.add_argument("--library", type=Path, default=libtbe.DEFAULT_PATH)
    parser.add_argument("--floor", type=Path, default=cpu_floor.DEFAULT_PATH)
    parser.add_argument(
        "--json", type=Path, help="where to write the input of cpu_scaling_chart.py"
    )
    arguments = parser.parse_args()

    workload = replace(pooled[arguments.workload], output_type=torch.float32)
    workload = workload.shrunk(int(arguments.max_table_gib * 2**30))
    count = min(256, max(7, (1 << 22) // mean_ids(workload)))
    scenario = HostScenario(workload, count, Arena(workload.table_bytes + (64 << 20), huge=True))
    batch, width = scenario.output_shape(0)
    out = Arena(batch * width * 4, huge=True).memory.view(torch.float32).view(batch, width)
    torch.set_num_threads(1)  # PyTorch's idle threads would spin beside tbe's.
    library, floor = libtbe.Library(arguments.library), cpu_floor.Floor(arguments.floor)

    run = {
        "processor": cpu_host.processor(),
        "workload": workload.name,
        "MiB of tables": workload.table_bytes >> 20,
        "MiB in huge pages": cpu_host.huge_page_bytes() >> 20,
    }
    print("; ".join(f"{key}: {value}" for key, value in run.items()), end="\n\n")
    print("| Threads | tbe | Speed-up | Touching the rows | And filling the output |")
    print("|---|---|---|---|---|")
    results: list[dict[str, float]] = []
    for threads in sorted({min(1 << power, arguments.threads) for power in range(11)}):
        result = measure(library, floor, scenario, out, threads)
        results.append(result)
        if threads == 1:
            expected = out.clone()
        elif not torch.equal(out, expected):
            raise SystemExit(f"{threads} threads give another output than one")
        print(
            f"| {threads} | {result['tbe']:.2f} | {results[0]['tbe'] / result['tbe']:.1f} "
            f"| {result['touch']:.2f} | {result['move']:.2f} |",
            flush=True,
        )
    if arguments.json:
        arguments.json.write_text(json.dumps({**run, "results": results}, indent=1))


if __name__ == "__main__":
    main()
