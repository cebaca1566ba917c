"""CUDA graphs that follow swaps and updates."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from tables import restamp, stamped

import tbe
from tbe import _native


def capture(
    model: tbe.Model, named: bool = False
) -> tuple[torch.cuda.CUDAGraph, torch.Tensor, object]:
    """Three lookups. Returns the graph, their outputs as one, and the inputs to keep alive."""
    ids = torch.arange(128, device="cuda") % 64
    lengths = torch.ones_like(ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), model.capturing(graph) if named else nullcontext():
        outs = [model.lookup(ids, None, each, lengths=lengths) for each in ("sum", "mean", "none")]
        out = torch.cat([each.flatten() for each in outs])
    return graph, out, (ids, lengths)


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
        contexts.note_captured(context)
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
    assert model.stats().old_versions == 1
    captured.clear()
    gc.collect()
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
def test_a_bare_replay_stays_on_its_version_until_a_bracketed_one() -> None:
    model = stamped(1).to("cuda")
    graph, out, _inputs = capture(model)
    model.swap(stamped(2))
    graph.replay()
    assert (out.unique().tolist(), model.stats().old_versions) == ([1], 1)
    with model.replaying():
        graph.replay()
    assert out.unique().tolist() == [2]
    model.swap(stamped(3))  # which first waits for the memory of version 1 to go
    assert model.stats().old_versions == 1
