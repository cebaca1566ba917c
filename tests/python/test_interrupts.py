"""Ctrl-C and other signals during long calls."""

import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tables import A, rows_of
from test_threads import PATIENCE, Gate

import tbe
from tbe import _native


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
    flags, real = [], _native.with_cancellation

    def with_cancellation(flag: bytearray, work: Callable) -> object:
        flags.append(flag)
        return real(flag, work)

    def interrupt_and_wait() -> None:
        """This presses Ctrl-C on the worker thread, and waits until the call is cancelled."""
        signal.raise_signal(signal.SIGINT)
        give_up = time.monotonic() + PATIENCE
        while not flags[-1][0] and time.monotonic() < give_up:
            time.sleep(0.001)

    with (
        mock.patch.object(_native, "with_cancellation", with_cancellation),
        before(name, interrupt_and_wait) as errors,
        pytest.raises(KeyboardInterrupt),
    ):
        run()
    assert ["cancelled" in error for error in errors] == [True]
    assert list(tmp_path.iterdir()) == [path]
    assert_array_equal(rows_of(tbe.load(path)), 2 * A)
    assert_array_equal(rows_of(model), A)
    assert other.update(tbe.Rows("a", [0], A[:1])) == 2
    assert [model.update(tbe.Rows("a", [0], A[:1])), model.swap(other)] == [2, 3]


def test_ctrl_c_ends_the_wait_for_another_threads_swap(tmp_path: Path) -> None:
    model, gate = tbe.quantize({"a": A}), Gate(tmp_path / "m")
    model.save(tmp_path / "m")
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(model.swap, gate)
        assert gate.reached.wait(PATIENCE)
        with (
            before("swap", lambda: signal.raise_signal(signal.SIGINT)),
            pytest.raises(KeyboardInterrupt),
        ):
            model.swap(tmp_path / "m")
        gate.opened.set()
        assert first.result() == 2
    assert model.swap(model) == 3


@contextmanager
def handling(handler: Callable) -> Iterator[None]:
    previous = signal.signal(signal.SIGUSR1, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_signal_handler_may_update_the_model_that_is_being_copied() -> None:
    model, copy, handling_began = (
        tbe.quantize({"a": A}),
        tbe.quantize({"a": 2 * A}),
        threading.Event(),
    )

    def handler() -> None:
        handling_began.set()
        model.update(tbe.Rows("a", [0], A[1:2]))

    def send() -> None:
        signal.raise_signal(signal.SIGUSR1)
        assert handling_began.wait(PATIENCE)

    with handling(handler), before("stream_model", send):
        copy.swap(model)
    assert_array_equal(rows_of(copy), A)
    assert model.version == 2


def test_a_signal_handler_may_swap_while_the_handler_before_it_does(tmp_path: Path) -> None:
    model, began, versions = tbe.quantize({"a": A}), [], []
    model.save(tmp_path / "m")

    class Signalling:
        def __fspath__(self) -> str:
            if len(began) == 1:
                signal.raise_signal(signal.SIGUSR1)
                while len(began) == 1:
                    time.sleep(0.001)
            return str(tmp_path / "m")

    def handler() -> None:
        began.append(True)
        versions.append(model.swap(Signalling()))

    with handling(handler):
        signal.raise_signal(signal.SIGUSR1)
    assert versions == [3, 2]


@pytest.mark.parametrize("raises", [False, True])
def test_signals_amid_updates_leave_nothing_held(raises: bool, tmp_path: Path) -> None:
    model, saved, armed = tbe.quantize({"a": np.zeros((20_000, 16))}), [], []
    change = tbe.Rows("a", np.arange(20_000), np.ones((20_000, 16), np.float32))

    def handler() -> None:
        if armed:
            armed.clear()
            saved.append(model.save(tmp_path / "m"))
            if raises:
                raise KeyboardInterrupt

    def send() -> None:
        while len(saved) < 20:
            signal.raise_signal(signal.SIGUSR1)
            time.sleep(0.001)

    with handling(handler), ThreadPoolExecutor(1) as thread:
        sent = thread.submit(send)
        while not sent.done():
            with suppress(KeyboardInterrupt):
                armed.append(True)
                model.update(change)
                armed.clear()
    assert model.update(change) == model.save(tmp_path / "m") > saved[0]


def test_a_signal_handler_may_save_at_any_point_of_an_update(tmp_path: Path) -> None:
    model, saved = tbe.quantize({"a": A}), []

    def save_at_each_line(*_: object) -> Callable:
        saved.append(model.save(tmp_path / "m"))  # as a handler would, between any two of them
        return save_at_each_line

    def trace(frame: FrameType, *_: object) -> Callable | None:
        return save_at_each_line if frame.f_code.co_filename.endswith("_model.py") else None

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
