"""CUDA graphs that follow swaps and updates."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from tables import restamp, stamped

import tbe
from tbe import _native


def capture(model: tbe.Model) -> tuple[torch.cuda.CUDAGraph, torch.Tensor, object]:
    """Three lookups. Returns the graph, their outputs as one, and the inputs to keep alive."""
    ids = torch.arange(128, device="cuda") % 64
    lengths = torch.ones_like(ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outs = [model.lookup(ids, None, each, lengths=lengths) for each in ("sum", "mean", "none")]
        out = torch.cat([each.flatten() for each in outs])
    return graph, out, (ids, lengths)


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


@pytest.mark.gpu
@pytest.mark.parametrize("own_stream", [False, True])
def test_replays_follow_refreshes_on_another_thread(own_stream: bool) -> None:
    model, done = stamped(1).to("cuda"), threading.Event()
    graph, out, _inputs = capture(model)
    stream = torch.cuda.Stream() if own_stream else None
    torch.cuda.synchronize()

    def replay() -> int:
        last = False
        while not last:
            last = done.is_set()
            with model.replaying(stream) as version:
                graph.replay()
            (stream or torch.cuda.current_stream()).synchronize()
            assert out.unique().tolist() == [version]
        return version

    with ThreadPoolExecutor(1) as thread:
        replays = thread.submit(replay)
        try:
            for _ in range(40):
                restamp(model)
        finally:
            done.set()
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
