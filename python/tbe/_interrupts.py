"""Lets Ctrl-C, or any signal handler that raises, interrupt a long call.

Python runs signal handlers on the main thread, and only between calls of the extension. So the main
thread hands a long call to a worker thread, and waits. Only the worker is ever inside the library,
which leaves a handler free to use the model.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from tbe import _native

Result = TypeVar("Result")

# A signal that another thread receives does not end a wait, so waits are cut into steps this long.
_STEP_SECONDS = 0.05


def interruptibly(call: Callable[[], Result]) -> Result:
    """Returns or raises what `call` does.

    If a signal handler raises meanwhile, this cancels the call, waits for it to clean up, and then
    raises the handler's exception.
    """
    if threading.current_thread() is not threading.main_thread():
        return call()
    cancelled = bytearray(1)  # Its one byte is set to cancel the call.
    outcome: Future[Result] = Future()
    thread = threading.Thread(target=_work, args=(call, cancelled, outcome), name="tbe")
    try:
        if not _start(thread):
            return call()
        while not wait([outcome], _STEP_SECONDS).done:
            pass
        return outcome.result()
    finally:
        cancelled[0] = 1
        if not outcome.cancel():  # That succeeds only if the call has not begun.
            thread.join()
        del outcome  # Otherwise it and the traceback of its exception would keep each other alive.


def _start(thread: threading.Thread) -> bool:
    """Returns false if Python refuses new threads, as it does in an `atexit` function."""
    try:
        thread.start()
    except RuntimeError:
        if thread in threading.enumerate():  # The error is a signal handler's.
            raise
        return False
    return True


def _work(call: Callable[[], Result], cancelled: bytearray, outcome: Future[Result]) -> None:
    if not outcome.set_running_or_notify_cancel():
        return
    try:
        outcome.set_result(_native.with_cancellation(cancelled, call))
    except BaseException as error:
        outcome.set_exception(error)
        del outcome  # The reason is the same as in `interruptibly`.
