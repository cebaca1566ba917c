"""What waits for what: forks, swaps, saves, updates and lookups."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tables import A, exact_table, random_bags, restamp, rows_of, stamped, sums

import tbe
from tbe import _native

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
PATIENCE = 60  # seconds, for what would otherwise never end


def in_child(call: Callable) -> None:
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(PATIENCE)
            call()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@contextmanager
def repeating(*calls: Callable) -> Iterator[None]:
    done = threading.Event()

    def repeat(call: Callable) -> None:
        while not done.is_set():
            call()

    with ThreadPoolExecutor(len(calls)) as threads:
        loops = threads.map(repeat, calls)
        try:
            yield
        finally:
            done.set()
        list(loops)


@contextmanager
def stalled(name: str, call: Callable) -> Iterator[ThreadPoolExecutor]:
    """Holds `call` up at its use of the extension's function `name`, and lends more threads."""
    real, reached, go_on = getattr(_native, name), threading.Event(), threading.Event()

    def stall(*arguments: object) -> object:
        reached.set()
        go_on.wait()
        return real(*arguments)

    with mock.patch.object(_native, name, stall), ThreadPoolExecutor(3) as threads:
        result = threads.submit(call)
        try:
            assert reached.wait(PATIENCE)
            yield threads
        finally:
            go_on.set()
        result.result()


def test_a_forked_child_uses_its_parents_model() -> None:
    table = exact_table(100, 24)
    model = tbe.quantize({"a": table}, threads=3)
    ids, offsets = random_bags(100, 20_000)

    def serve() -> None:
        for _ in range(20):
            assert_array_equal(model.lookup(ids, offsets), expected)

    expected = sums(table, ids, offsets)
    serve()
    in_child(serve)


def test_a_child_forked_amid_lookups_and_refreshes_refreshes_its_own_copy() -> None:
    model, ids = stamped(1), np.zeros(1 << 16, np.int32)

    def serve() -> None:
        out, version = model.lookup(ids, [0, 1, len(ids)], "mean", return_version=True)
        assert out[0, 0] == version

    def refresh_and_serve() -> None:
        for _ in range(2):
            restamp(model)
            serve()

    with repeating(serve, lambda: restamp(model)):
        for _ in range(5):
            in_child(refresh_and_serve)


def test_a_child_forked_amid_stats_finds_no_lock_held() -> None:
    model = tbe.quantize({str(number): A for number in range(1000)}, threads=1)
    for name in list(model.tables)[:200]:  # their contexts make the call long
        rows_of(model, name)

    with repeating(lambda: _native.stats(model._engine.handle)):
        for _ in range(10):
            in_child(lambda: (model.lookup([0], [0, 1], features="0"), model.stats()))


def test_short_calls_leave_no_other_thread_a_moment_to_fork() -> None:
    engine = tbe.quantize({"a": A})._engine.handle
    go, ran, kept = threading.Event(), threading.Event(), []
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that the other thread runs only if this one lets it
    try:
        other.start()
        go.set()
        for _ in range(2000):
            _native.stats(engine)
            _native.version(engine)
            _native.new_context(engine, 1, 1, False)  # and frees it
            kept += [_native.served_model(engine), _native.with_features(engine, (("a", 0),))]
        assert not ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_child_forked_amid_a_replay_block_opens_its_own() -> None:
    model = stamped(1)

    def replay() -> None:
        with model.replaying() as version:
            assert version == 1

    with model.replaying(), ThreadPoolExecutor(1) as thread:
        thread.submit(in_child, replay).result()


@pytest.mark.parametrize("call", ["swap", "save"])
def test_lookups_go_on_while_a_fork_waits_for_a_long_call(call: str, tmp_path: Path) -> None:
    model, others = stamped(1), [stamped(1) for _ in range(8)]
    model.save(tmp_path / "m")

    def serve(pooling: str) -> set[float]:
        models = [model, *others, stamped(1)]
        return {each.lookup([0], [0, 1], pooling, features="a")[0, 0] for each in models}

    serve("sum")
    with stalled(call, lambda: getattr(model, call)(tmp_path / "m")) as threads:
        fork = threads.submit(in_child, lambda: model.update(tbe.Rows("a", [0], np.ones((1, 8)))))
        time.sleep(0.2)  # for it to begin
        for pooling in ("sum", "mean"):  # in contexts that exist, and in new ones
            assert threads.submit(serve, pooling).result(PATIENCE) == {1}
        assert not fork.done()
    fork.result()


class Gate:
    """A path or a list of tables that holds up the swap which reads it, until it is opened."""

    def __init__(self, value: object) -> None:
        self.value, self.reached, self.opened = value, threading.Event(), threading.Event()

    def _pass(self) -> object:
        self.reached.set()
        assert self.opened.wait(PATIENCE)
        return self.value

    def __fspath__(self) -> str:
        return str(self._pass())

    def __iter__(self) -> Iterator[str]:
        return iter(self._pass())


@pytest.mark.parametrize("source", ["file", "model"])
def test_a_swap_keeps_the_updates_that_arrive_while_it_opens_its_source(
    device: str, source: str, tmp_path: Path
) -> None:
    keys = {"a": [7, 8, 9]}
    model, new = tbe.quantize({"a": A}, keys=keys).to(device), tbe.quantize({"a": 2 * A}, keys=keys)
    new.save(tmp_path / "m")
    gate = Gate(tmp_path / "m" if source == "file" else ["a"])
    with ThreadPoolExecutor(1) as thread:
        swap = thread.submit(
            lambda: model.swap(gate) if source == "file" else model.swap(new, tables=gate)
        )
        assert gate.reached.wait(PATIENCE)
        assert model.update(tbe.Erase("a", [7]), tbe.Rows("a", [9], 3 * A[:1])) == 2
        gate.opened.set()
        assert swap.result() == 3
    assert_array_equal(model.lookup([7, 8, 9], [0, 3], "none"), [0 * A[0], 2 * A[1], 3 * A[0]])


def test_an_update_does_not_overtake_a_swap_on_its_way_to_the_library() -> None:
    model, new = tbe.quantize({"a": A}), tbe.quantize({"a": 2 * A})
    with stalled("swap", lambda: model.swap(new)) as threads:
        update = threads.submit(model.update, tbe.Rows("a", [0], 3 * A[:1]))
        wait([update], timeout=0.2)  # It would overtake now, if it could.
    update.result()
    assert_array_equal(rows_of(model), [3 * A[0], *2 * A[1:]])


def test_a_swap_keeps_the_updates_that_arrive_while_it_waits_for_a_copy() -> None:
    model, new = tbe.quantize({"a": A}), tbe.quantize({"a": 2 * A})
    with stalled("new_engine", new.to) as threads:
        swap = threads.submit(model.swap, new)
        while not model._engine._swaps._callers:
            time.sleep(0.001)
        model.update(tbe.Rows("a", [0], 3 * A[:1]))
        assert not swap.done()
    assert_array_equal(rows_of(model), [3 * A[0], *2 * A[1:]])


def test_updates_go_on_while_one_swap_waits_for_another(tmp_path: Path) -> None:
    model, gate = tbe.quantize({"a": A}), Gate(tmp_path / "m")
    tbe.quantize({"a": 2 * A}).save(tmp_path / "m")
    with ThreadPoolExecutor(3) as threads:
        swaps = [threads.submit(model.swap, gate)]
        assert gate.reached.wait(PATIENCE)
        swaps.append(threads.submit(model.swap, tmp_path / "m"))
        while len(model._engine._swaps._callers) < 2:
            time.sleep(0.001)
        assert threads.submit(model.update, tbe.Rows("a", [0], 3 * A[:1])).result(PATIENCE) == 2
        gate.opened.set()
        assert [swap.result() for swap in swaps] == [3, 4]
