"""CUDA graphs that follow swaps and updates."""

import gc
import os
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import tbe.torch
import torch
from tables import restamp, stamped

import tbe
from tbe import _native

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


def pretend_to_capture(model: tbe.Model, count: int) -> list:
    """Contexts that are bracketed as those of a graph are, which the CPU allows too."""
    contexts = model._plan(None, "sum").contexts
    made = [contexts.for_graph(1, 1) for _ in range(count)]
    for context in made:
        contexts.end_capture(context)
    return made


def test_without_graphs_the_block_gives_the_current_version(device: str) -> None:
    model = stamped(1).to(device)
    restamp(model)
    with model.replaying() as version:
        assert version == 2
    with pytest.raises(TypeError, match=r"torch\.cuda\.Stream"), model.replaying(0):
        pass


def test_all_contexts_begin_on_one_version() -> None:
    model, new = stamped(1), stamped(1)
    contexts = pretend_to_capture(model, 300)
    with ThreadPoolExecutor(1) as thread:
        swaps = thread.submit(lambda: [model.swap(new) for _ in range(500)])
        while not swaps.done():
            with model.replaying() as version:
                assert {_native.version_seen(each.handle) for each in contexts} == {version}
        swaps.result()


def test_the_bracket_ends_whatever_happens_inside() -> None:
    model = stamped(1)
    pretend_to_capture(model, 2)
    with pytest.raises(ZeroDivisionError), model.replaying():
        raise ZeroDivisionError
    with model.replaying(), pytest.raises(tbe.FailedPreconditionError), model.replaying():
        pass
    restamp(model)
    with model.replaying() as version:
        assert version == 2


class Graph:
    pass


def test_a_named_graph_is_bracketed_alone_and_takes_its_contexts_with_it() -> None:
    model, graphs = stamped(1), [Graph(), Graph()]
    contexts = pretend_to_capture(model, 1)
    for graph in graphs:
        with model.capturing(graph):
            contexts += pretend_to_capture(model, 1)

    def replay(graph: object) -> list[int]:
        with model.replaying(graph=graph):
            return [_native.version_seen(each.handle) for each in contexts]

    restamp(model)
    assert replay(graphs[0]) == [1, 2, 1]
    with ThreadPoolExecutor(1) as thread, model.replaying(graph=graphs[0]):
        assert thread.submit(replay, graphs[1]).result(60) == [1, 2, 2]
    restamp(model)
    assert replay(None) == [3, 3, 3]
    with pytest.raises(ValueError, match="not captured inside"):
        replay(Graph())

    engine = weakref.ref(model._engine)
    del graph, graphs[1]
    assert model._plan(None, "sum").contexts._all == contexts[:2]
    model = None
    assert engine() is not None
    graphs.clear()
    assert engine() is None


@pytest.mark.gpu
def test_named_graphs_follow_side_by_side_and_let_go_when_they_are_freed() -> None:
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
    captured.clear()
    gc.collect()
    assert all(not plan.contexts._all for plan in map(partial(model._plan, None), POOLINGS))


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
def test_captures_use_the_scratch_of_destroyed_graphs_again() -> None:
    model = stamped(1).to("cuda")
    contexts = model._plan(None, "mean").contexts
    kept, kept_out, _kept_inputs = capture(model)
    for version in range(2, 6):
        graph, out, _inputs = capture(model)
        restamp(model)
        graph.replay()
        kept.replay()
        assert out.unique().tolist() == kept_out.unique().tolist() == [version]
        assert len(contexts._all) == 2
        del graph
        assert eventually(lambda: sum(_native.in_graph(each.handle) for each in contexts._all) == 1)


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
