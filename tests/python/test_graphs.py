"""CUDA graphs that follow swaps and updates."""

import gc
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import tbe.torch
import torch
from tables import restamp, stamped

import tbe

POOLINGS = ("sum", "mean", "none")


def capture(
    model: tbe.Model, named: bool = False
) -> tuple[torch.cuda.CUDAGraph, torch.Tensor, object]:
    """Three lookups. Returns the graph, their outputs as one, and the tensors to keep alive."""
    ids = torch.arange(128, device="cuda") % 64
    lengths = torch.ones_like(ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), model.capturing(graph) if named else nullcontext():
        outs = [model.lookup(ids, None, each, lengths=lengths) for each in POOLINGS]
        out = torch.cat([each.flatten() for each in outs])
    return graph, out, (ids, lengths, outs)


def replay_until(
    done: threading.Event, model: tbe.Model, captured: tuple, stream: object, named: object
) -> int:
    graph, out, _ = captured
    last = False
    while not last:
        last = done.is_set()
        with model.replaying(stream, graph=named) as version:
            graph.replay()
        (stream or torch.cuda.current_stream()).synchronize()
        assert out.unique().tolist() == [version]
    return version


def restamp_often(model: tbe.Model, done: threading.Event) -> None:
    try:
        for _ in range(40):
            restamp(model)
    finally:
        done.set()


def test_without_graphs_the_block_gives_the_current_version(device: str) -> None:
    model = stamped(1).to(device)
    restamp(model)
    with model.replaying() as version:
        assert version == 2
    with pytest.raises(TypeError, match=r"torch\.cuda\.Stream"), model.replaying(0):
        pass


@pytest.mark.gpu
def test_the_block_ends_whatever_happens_inside() -> None:
    model = stamped(1).to("cuda")
    _captured = capture(model)
    with pytest.raises(ZeroDivisionError), model.replaying():
        raise ZeroDivisionError
    with model.replaying(), pytest.raises(tbe.FailedPreconditionError), model.replaying():
        pass
    restamp(model)
    with model.replaying() as version:
        assert version == 2


@pytest.mark.gpu
def test_a_block_covers_only_the_graph_that_it_names() -> None:
    model = stamped(1).to("cuda")
    (first, first_out, _a), (second, second_out, _b) = (capture(model, named=True) for _ in "ab")
    with model.replaying(graph=first):
        model.swap(stamped(2))
        with model.replaying(graph=second) as version:
            first.replay()
            second.replay()
    assert (first_out.unique().tolist(), second_out.unique().tolist(), version) == ([1], [2], 2)
    with (
        pytest.raises(ValueError, match="not captured inside"),
        model.replaying(graph=torch.cuda.CUDAGraph()),
    ):
        pass


@pytest.mark.gpu
def test_named_graphs_follow_side_by_side() -> None:
    model, done = stamped(1).to("cuda"), threading.Event()
    captured = [capture(model, named=True) for _ in range(3)]
    torch.cuda.synchronize()
    with ThreadPoolExecutor(3) as threads:
        replays = [
            threads.submit(replay_until, done, model, each, torch.cuda.Stream(), each[0])
            for each in captured
        ]
        restamp_often(model, done)
        assert [each.result() for each in replays] == [41] * 3
    model.swap(stamped(42))
    assert model.stats().old_versions == 0


@pytest.mark.gpu
@pytest.mark.parametrize("own_stream", [False, True])
def test_replays_follow_refreshes_on_another_thread(own_stream: bool) -> None:
    model, done = stamped(1).to("cuda"), threading.Event()
    captured, stream = capture(model), torch.cuda.Stream() if own_stream else None
    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as thread:
        replays = thread.submit(replay_until, done, model, captured, stream, None)
        restamp_often(model, done)
        assert replays.result() == 41
    model.check()


@pytest.mark.gpu
def test_a_plain_replay_serves_the_newest_version() -> None:
    model = stamped(1).to("cuda")
    graph, out, _inputs = capture(model)
    for version in range(2, 8):
        restamp(model)  # swaps and updates by turns
        graph.replay()
        assert (out.unique().tolist(), model.stats().old_versions) == ([version], 0)


def eventually(condition: Callable[[], bool]) -> bool:
    limit = time.monotonic() + 60
    while not condition():
        if time.monotonic() > limit:
            return False
        time.sleep(0.02)
    return True


@pytest.mark.gpu
def test_a_graph_keeps_its_tables_until_it_is_destroyed() -> None:
    size = 512 << 20
    rows = torch.full((size // 512, 128), 3.0).view(torch.uint8)
    model = tbe.from_packed({"t": (rows, 128, "fp32")}).to("cuda")
    graph, out, _inputs = capture(model)
    model = stamped(7).to("cuda")
    gc.collect()
    time.sleep(0.5)  # in which a library that let go of the rows would free them
    graph.replay()
    assert out.unique().tolist() == [3]
    free = torch.cuda.mem_get_info()[0]
    del graph
    assert eventually(lambda: torch.cuda.mem_get_info()[0] >= free + size)


@pytest.mark.gpu
@pytest.mark.parametrize("named", [False, True])
def test_the_scratch_of_destroyed_graphs_does_not_pile_up(named: bool) -> None:
    model = stamped(1).to("cuda")
    ids = torch.zeros(1 << 22, dtype=torch.int32, device="cuda")  # Their scratch is over 16 MiB.
    lengths, out = torch.ones_like(ids), torch.empty(len(ids), 8, device="cuda")
    free = []
    for version in range(2, 10):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph), model.capturing(graph) if named else nullcontext():
            model.lookup(ids, lengths=lengths, features="a", out=out)
        restamp(model)
        graph.replay()
        assert out[-1, 0].item() == version
        del graph
        time.sleep(0.05)  # CUDA reports the end of a graph late.
        free.append(torch.cuda.mem_get_info()[0])
    assert eventually(lambda: free[0] - torch.cuda.mem_get_info()[0] < 64 << 20)


@pytest.mark.gpu
def test_a_compiled_graph_gives_nan_after_bad_offsets_and_its_faults_are_logged(
    capfd: pytest.CaptureFixture[str],
) -> None:
    bag = tbe.torch.convert(torch.nn.Sequential(torch.nn.EmbeddingBag(50, 8)), "fp32")[0].cuda()
    fast = torch.compile(bag, mode="reduce-overhead", fullgraph=True)
    ids, offsets = torch.arange(6, device="cuda"), torch.tensor([0, 2, 4], device="cuda")
    for _ in range(5):
        assert torch.equal(fast(ids, offsets), bag(ids, offsets))
    assert fast(ids, torch.tensor([0, 5, 2], device="cuda")).isnan().all()
    assert eventually(lambda: "offset" in capfd.readouterr().err)
    with pytest.raises(tbe.InvalidArgumentError):
        tbe.torch.check(bag)
    for _ in range(100):
        fast(ids + 48, offsets)
    assert eventually(lambda: "id 50 at position 2" in capfd.readouterr().err)


@pytest.mark.gpu
def test_check_leaves_the_capture_of_another_thread_alone() -> None:
    model = stamped(1).to("cuda")
    earlier, _out, _inputs = capture(model)
    earlier.replay()
    graph, ones = torch.cuda.CUDAGraph(), torch.ones(4, device="cuda")
    with (
        ThreadPoolExecutor(1) as thread,
        torch.cuda.graph(graph, capture_error_mode="thread_local"),
    ):
        twos = ones + 1
        thread.submit(model.check).result()
        threes = twos + 1
    graph.replay()
    assert threes.tolist() == [3] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("allocator", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_a_lookup_is_captured_under_each_allocator_of_pytorch(allocator: str) -> None:
    program = """
from test_graphs import capture, stamped
graph, out, _inputs = capture(stamped(3).to("cuda"))
graph.replay()
assert out.unique().tolist() == [3]
"""
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": allocator}
    folder = os.path.dirname(__file__)
    subprocess.run([sys.executable, "-c", program], cwd=folder, env=environment, check=True)
