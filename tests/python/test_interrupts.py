"""Ctrl-C and other signals during long calls."""

import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tables import A, rows_of
from test_threads import PATIENCE, stalled

import tbe
from tbe import _interrupts, _native


def interrupt_and_wait() -> None:
    """On a call's worker thread: presses Ctrl-C, and returns once the call has been cancelled."""
    signal.raise_signal(signal.SIGINT)
    give_up = time.monotonic() + PATIENCE
    while not _interrupts._worker.cancelled[0] and time.monotonic() < give_up:
        time.sleep(0.001)


@contextmanager
def before(name: str, action: Callable) -> Iterator[list[str]]:
    """Runs `action` before each call of the extension's function, and lists that one's errors."""
    real, errors = getattr(_native, name), []

    def call(*arguments: object) -> object:
        action()
        try:
            return real(*arguments)
        except tbe.Error as error:
            errors.append(str(error))
            raise

    with mock.patch.object(_native, name, call):
        yield errors


@pytest.mark.parametrize("call", ["load", "quantize", "to", "save", "swap", "swap a model"])
def test_ctrl_c_stops_the_library_and_changes_nothing(
    model: tbe.Model, device: str, call: str, tmp_path: Path
) -> None:
    other, path = tbe.quantize({"a": 2 * A}), tmp_path / "m"
    other.save(path)
    name, run = {
        "load": ("new_engine", lambda: tbe.load(path, device)),
        "quantize": ("quantize", lambda: tbe.quantize({"a": A})),
        "to": ("new_engine", model.to),
        "save": ("save", lambda: model.save(path)),
        "swap": ("swap", lambda: model.swap(path)),
        "swap a model": ("swap", lambda: model.swap(other)),
    }[call]
    with before(name, interrupt_and_wait) as errors, pytest.raises(KeyboardInterrupt):
        run()
    assert ["cancelled" in error for error in errors] == [True]
    assert list(tmp_path.iterdir()) == [path]
    assert_array_equal(rows_of(tbe.load(path)), 2 * A)
    assert_array_equal(rows_of(model), A)
    assert not any(lock.locked() for each in (model, other) for lock in each._engine.locks.values())
    assert [model.update(tbe.Rows("a", [0], A[:1])), model.swap(other)] == [2, 3]


def test_ctrl_c_ends_the_wait_for_another_threads_call(tmp_path: Path) -> None:
    model = tbe.quantize({"a": A})
    real = _interrupts.locked

    def locked(lock: threading.Lock) -> object:
        if lock.locked():
            signal.raise_signal(signal.SIGINT)
        return real(lock)

    with (
        stalled("save", lambda: model.save(tmp_path / "m")),
        mock.patch("tbe._engine.locked", locked),
        pytest.raises(KeyboardInterrupt),
    ):
        model.to()
    assert model.swap(model) == 2


@contextmanager
def handling(handler: Callable) -> Iterator[None]:
    previous = signal.signal(signal.SIGUSR1, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_signal_handler_may_update_the_model_that_is_being_saved(tmp_path: Path) -> None:
    model, handling_began = tbe.quantize({"a": A}), threading.Event()

    def handler() -> None:
        handling_began.set()
        model.update(tbe.Rows("a", [0], A[1:2]))

    def send() -> None:
        signal.raise_signal(signal.SIGUSR1)
        assert handling_began.wait(PATIENCE)

    with handling(handler), before("save", send):
        assert model.save(tmp_path / "m") == 1
    assert model.version == 2


def test_no_signal_handler_runs_while_an_update_holds_its_lock() -> None:
    model, held = tbe.quantize({"a": np.zeros((20_000, 16))}), []
    change = tbe.Rows("a", np.arange(20_000), np.ones((20_000, 16), np.float32))

    def send() -> None:
        while len(held) < 20:
            signal.raise_signal(signal.SIGUSR1)
            time.sleep(0.001)

    locks = model._engine.locks.values()
    with handling(lambda: held.append(any(x.locked() for x in locks))), ThreadPoolExecutor(1) as it:
        sent = it.submit(send)
        while not sent.done():
            model.update(change)
    assert not any(held)


def test_a_signal_handler_may_save_at_any_point_of_an_update(tmp_path: Path) -> None:
    model, saved = tbe.quantize({"a": A}), []

    def save_at_each_line(*_: object) -> Callable:
        saved.append(model.save(tmp_path / "m"))  # as a handler would, between any two of them
        return save_at_each_line

    def trace(frame: FrameType, *_: object) -> Callable | None:
        in_locking = frame.f_code.co_filename.endswith(("_engine.py", "_fork.py", "_swaps.py"))
        return save_at_each_line if in_locking else None

    sys.settrace(trace)
    try:
        model.update(tbe.Rows("a", [0], A[:1]))
    finally:
        sys.settrace(None)
    assert (saved[0], saved[-1]) == (1, 2)


def test_a_failed_call_keeps_no_model_alive(tmp_path: Path) -> None:
    model = tbe.quantize({"a": A})
    engine = weakref.ref(model._engine)
    try:
        model.swap(tmp_path / "lost")
    except FileNotFoundError:
        del model
    assert engine() is None


def test_a_model_can_be_saved_at_exit(tmp_path: Path) -> None:
    program = "import atexit, tbe; atexit.register(tbe.quantize({'a': [[0, 15.0]]}).save, 'm')"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert rows_of(tbe.load(tmp_path / "m")).tolist() == [[0, 15]]
