"""Each test runs in an empty directory, with the built command on PATH and a fixed seed.

tools/bazel build //cli:tbe && "$(tools/peers_env.sh)" -m pytest tests/peers
"""

import os
from pathlib import Path

import pytest
import torch

COMMAND = Path(os.environ.get("TBE_COMMAND", Path(__file__).parents[2] / "bazel-bin/cli/tbe"))


@pytest.fixture(autouse=True)
def workspace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    assert COMMAND.exists(), "first run: tools/bazel build //cli:tbe"
    monkeypatch.setenv("PATH", str(COMMAND.resolve().parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
