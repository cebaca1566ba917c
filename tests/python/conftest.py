import os
import signal
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from server import run_server
from tables import A

import tbe

# A shell starts its background jobs with Ctrl-C ignored, and the tests that press it would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


@cache
def why_no_gpu() -> str | None:
    try:
        tbe.quantize({"a": np.zeros((1, 1))}).to("cuda")
    except tbe.UnavailableError as why:
        return str(why)
    return None


def need_gpu() -> None:
    if why := why_no_gpu():
        (pytest.fail if os.environ.get("TBE_REQUIRE_GPU") == "1" else pytest.skip)(why)


@pytest.fixture(autouse=True)
def require_gpu(request: pytest.FixtureRequest) -> None:
    if request.node.get_closest_marker("gpu"):
        need_gpu()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture
def model(device: str) -> tbe.Model:
    return tbe.quantize({"a": A}).to(device)


@pytest.fixture
def address(tmp_path: Path) -> Iterator[str]:
    with run_server(tmp_path) as server:
        yield server.address
