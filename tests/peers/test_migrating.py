"""Runs the code of docs/migrating.md. Each section stands alone, and ends in a comparison."""

import re
import subprocess
from pathlib import Path

import command
import pytest
import torch

PAGE = (Path(__file__).parents[2] / "docs/migrating.md").read_text()
SECTIONS = {
    section.partition("\n")[0]: re.findall(r"^```(\w*)\n(.*?)^```", section, re.M | re.S)
    for section in PAGE.split("\n## ")
    if "```" in section
}


def run_section(title: str) -> dict[str, object]:
    names = {}
    for language, code in SECTIONS[title]:
        if language == "python":
            exec(code, names)
        else:
            assert language == "sh"
            subprocess.run(("bash", "-euc", code), check=True)
    return names


@pytest.mark.parametrize("title", SECTIONS)
def test_section(title: str) -> None:
    assert "assert_close" in SECTIONS[title][-1][1]
    run_section(title)


def test_converted_modules_lose_no_bit() -> None:
    for name, table in run_section("A PyTorch model")["model"].items():
        ids = torch.arange(table.num_embeddings)
        request = {"indices": ids, "lengths": torch.ones_like(ids)}
        ours = command.lookup(request, "--pooling=none", f"--features={name}")
        assert torch.equal(ours, table(ids, ids))
