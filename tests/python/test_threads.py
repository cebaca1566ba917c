"""What waits for what: forks, swaps, saves, updates and lookups."""

import os
import signal
import threading
import traceback
import weakref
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


def test_a_forked_child_uses_its_parents_model() -> None:
    table = exact_table(100, 24)
    model = tbe.quantize({"a": table}, threads=3)
    ids, offsets = random_bags(100, 20_000)

    def serve() -> None:
        for _ in range(20):
            assert_array_equal(model.lookup(ids, offsets), expected)
        assert len(os.listdir("/proc/self/task")) >= 3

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

    with repeating(model.stats):
        for _ in range(10):
            in_child(lambda: (model.lookup([0], [0, 1], features="0"), model.stats()))


def test_a_child_forked_amid_a_replay_block_opens_its_own() -> None:
    model = stamped(1)

    def replay() -> None:
        with model.replaying() as version:
            assert version == 1

    with model.replaying(), ThreadPoolExecutor(1) as thread:
        thread.submit(in_child, replay).result()


class Gate:
    """Holds up a swap until it is opened, either as its path or as it reads a model."""

    def __init__(self, value: object) -> None:
        self.value, self.reached, self.opened = value, threading.Event(), threading.Event()

    def _pass(self) -> object:
        self.reached.set()
        assert self.opened.wait(PATIENCE)
        return self.value

    def __fspath__(self) -> str:
        return str(self._pass())

    def guard_the_next_read(self, monkeypatch: pytest.MonkeyPatch) -> None:
        def read(engine):
            monkeypatch.undo()
            self._pass()
            return _native.stream_model(engine)

        monkeypatch.setattr(_native, "stream_model", read)


@pytest.mark.parametrize("source", ["file", "model"])
def test_a_swap_keeps_the_updates_that_arrive_while_it_opens_its_source(
    device: str, source: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    keys = {"a": [7, 8, 9]}
    model, new = tbe.quantize({"a": A}, keys=keys).to(device), tbe.quantize({"a": 2 * A}, keys=keys)
    new.save(tmp_path / "m")
    gate = Gate(tmp_path / "m")
    if source == "model":
        gate.guard_the_next_read(monkeypatch)
    with ThreadPoolExecutor(1) as thread:
        swap = thread.submit(model.swap, gate if source == "file" else new)
        assert gate.reached.wait(PATIENCE)
        assert model.update(tbe.Erase("a", [7]), tbe.Rows("a", [9], 3 * A[:1])) == 2
        gate.opened.set()
        assert swap.result() == 3
    assert_array_equal(model.lookup([7, 8, 9], [0, 3], "none"), [0 * A[0], 2 * A[1], 3 * A[0]])


def test_a_fork_does_not_wait_for_a_swap_and_the_child_makes_its_own(tmp_path: Path) -> None:
    model, gate = stamped(1), Gate(tmp_path / "m")
    stamped(2).save(tmp_path / "m")
    with ThreadPoolExecutor(1) as thread:
        swap = thread.submit(model.swap, gate)
        assert gate.reached.wait(PATIENCE)
        in_child(lambda: [restamp(model) for _ in range(2)])
        gate.opened.set()
        assert swap.result() == 2


def test_a_model_that_is_being_copied_serves_and_swaps_while_its_updates_wait(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    model, gate = tbe.quantize({"a": A}), Gate(None)
    copy = model.to()
    gate.guard_the_next_read(monkeypatch)
    with ThreadPoolExecutor(2) as threads:
        swap = threads.submit(copy.swap, model)
        assert gate.reached.wait(PATIENCE)
        update = threads.submit(model.update, tbe.Rows("a", [0], 3 * A[:1]))
        assert not wait([update], timeout=0.2).done
        assert_array_equal(rows_of(model.to()), A)
        assert model.swap(tbe.quantize({"a": 2 * A})) == 2
        gate.opened.set()
        assert [swap.result(), update.result()] == [2, 3]
    assert_array_equal(rows_of(model), [3 * A[0], *2 * A[1:]])


@pytest.mark.parametrize("call", ["to", "swap"])
def test_lent_rows_outlive_a_swap_while_they_are_being_copied(call: str) -> None:
    lent = tbe.quantize({"a": A}).tables["a"].data.copy()
    model, alive = tbe.from_packed({"a": (lent, 4, "int4")}), weakref.ref(lent)
    copy, new, seen = model.to(), tbe.quantize({"a": 2 * A}), []
    del lent
    name = "new_engine" if call == "to" else "stream_model"
    real = getattr(_native, name)

    def swap_meanwhile(*arguments: object) -> object:
        result = real(*arguments)
        patch.stop()
        model.swap(new)
        seen.append(alive() is not None)
        return result

    patch = mock.patch.object(_native, name, swap_meanwhile)
    patch.start()
    copy = model.to() if call == "to" else [copy.swap(model), copy][1]
    assert_array_equal(rows_of(copy), A)
    assert (seen, alive()) == ([True], None)


def test_updates_go_on_while_one_swap_waits_for_another(tmp_path: Path) -> None:
    model, gate = tbe.quantize({"a": A}), Gate(tmp_path / "m")
    tbe.quantize({"a": 2 * A}).save(tmp_path / "m")
    with ThreadPoolExecutor(3) as threads:
        swaps = [threads.submit(model.swap, gate)]
        assert gate.reached.wait(PATIENCE)
        swaps.append(threads.submit(model.swap, tmp_path / "m"))
        assert not wait(swaps, timeout=0.2).done
        assert threads.submit(model.update, tbe.Rows("a", [0], 3 * A[:1])).result(PATIENCE) == 2
        gate.opened.set()
        assert [swap.result() for swap in swaps] == [3, 4]
