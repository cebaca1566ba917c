"""What must hold of any installation. Needs NumPy alone."""

import json
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from tables import A

import tbe

ROOT = Path(__file__).parents[2]


def run(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def test_the_whole_examples_of_the_manual_print_what_they_say(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    manual = (ROOT / "docs/python.md").read_text()
    examples = re.findall(r"```python\n(import numpy.*?)```", manual, re.S)
    assert len(examples) == 2
    for example in examples:
        assert run(sys.executable, "-c", example).strip() == example.rpartition("# ")[2].strip()


def test_the_command_comes_along_and_reads_what_python_saved(tmp_path: Path) -> None:
    tbe.quantize({"ítems": A}).save(tmp_path / "a model")
    (command,) = [file.locate() for file in metadata.files("tbe-lookup") if file.match("bin/tbe")]
    report = json.loads(run(command, "inspect", tmp_path / "a model", "--json"))
    assert [table["name"] for table in report["tables"]] == ["ítems"]
    assert subprocess.run([command, "frobnicate"], capture_output=True).returncode == 2


def test_a_name_with_a_nul_is_not_taken_for_another(tmp_path: Path) -> None:
    tensors = {
        name: {"dtype": "F32", "shape": [3, 4], "data_offsets": [48 * i, 48 * (i + 1)]}
        for i, name in enumerate(["a", "a\0b"])
    }
    header = json.dumps(tensors).encode()
    (tmp_path / "in").write_bytes(len(header).to_bytes(8, "little") + header + 2 * A.tobytes())
    run(sys.executable, "-m", "tbe", "quantize", tmp_path / "in", tmp_path / "m", "--format=int4")
    with pytest.raises(ValueError, match="holds a NUL"):
        tbe.load(tmp_path / "m")


def test_the_licences_of_what_it_bundles_come_along() -> None:
    licensed = {file.parent.name for file in metadata.files("tbe-lookup") if file.stem == "LICENSE"}
    assert licensed >= {"libabseil", "libcrc32c", "libhwy", "liburing", "nlohmann_json", "openssl"}


def test_it_loads_no_library_of_pytorch_or_of_the_build() -> None:
    maps = run(sys.executable, "-c", "import tbe; print(open('/proc/self/maps').read())")
    assert "libtorch" not in maps
    ours = re.findall(r"/.*/lib(?:tbe|absl|hwy|crc32c).*", maps)
    assert ours
    assert all(Path(path).is_relative_to(Path(tbe.__file__).resolve().parent) for path in ours)


def test_one_typed_wheel_serves_every_python() -> None:
    assert "Tag: cp311-abi3-" in metadata.distribution("tbe-lookup").read_text("WHEEL")
    assert (Path(tbe.__file__).parent / "py.typed").exists()
