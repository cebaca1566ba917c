"""These trace ids, list keys and compare models, from Python and with the command."""

import json
import os
import pty
import re
import subprocess
import sys
import threading
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from tables import A, restamp, stamped

import tbe

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "tbe"]
HOSTILE = 'a"\\\n\r\x1b[2J\x07\x9b\u202e é'


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def run(*arguments: str, code: int = 0) -> str:
    """Returns standard output after a success, and otherwise standard error."""
    result = subprocess.run([*COMMAND, *arguments], capture_output=True)
    assert result.returncode == code, result.stderr
    return (result.stderr if code else result.stdout).decode()


def run_on_a_terminal(*arguments: str) -> str:
    reader, terminal = pty.openpty()
    chunks = []
    with subprocess.Popen([*COMMAND, *arguments], stdout=terminal, stderr=terminal):
        os.close(terminal)
        with open(reader, "rb", buffering=0) as screen, pytest.raises(OSError):
            while True:  # Linux reports the end of a terminal's output as an error.
                chunks.append(screen.read(1 << 16))
    return b"".join(chunks).decode().replace("\r\n", "\n").replace("\r\x1b[K", "")


def save_tensors(path: str, tensors: dict[str, np.ndarray]) -> None:
    header, data = {}, b""
    for name, array in tensors.items():
        dtype = {"float32": "F32", "int64": "I64"}[array.dtype.name]
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def keyed(keys: list[int], rows: np.ndarray = A, **options: object) -> tbe.Model:
    return tbe.quantize({"k": rows}, keys={"k": keys}, **options)


def test_the_examples_of_the_manual_print_what_they_say() -> None:
    manual = (ROOT / "docs/diagnosing.md").read_text()
    program = "".join(re.findall(r"```python\n(.*?)```", manual, re.S))
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == re.findall(r"^print\(.*  # (.*)$", program, re.M)
    sessions = re.findall(r"^\$ tbe (.*)\n((?:(?![$`]).*\n)*)", manual, re.M)
    assert len(sessions) == 4
    for arguments, output in sessions:
        assert run(*arguments.split()) == output


def test_every_version_is_the_same() -> None:
    assert tbe.__version__ == metadata.version("tbe-lookup")
    assert f'version = "{tbe.__version__}",' in (ROOT / "MODULE.bazel").read_text()
    assert run("--version") == f"tbe {tbe.__version__}\n"


def test_a_model_its_file_and_its_address_give_one_answer(device: str, address: str) -> None:
    model = keyed([7, 2**64 - 9, 8], default_rows={"k": 2}, capacities={"k": 9}).to(device)
    model.save("m")
    model.publish(address)
    for source in (model, "m", Path("m"), address, tbe.load(address)):
        trace = tbe.inspect(source, "k", 2**64 - 9)
        assert (trace.route, trace.table_id, trace.row) == ("key", -9, 1)
        assert (trace.values.tolist(), trace.scale, trace.bias) == (A[1].tolist(), 1, 0)
        assert trace.packed.hex() == "003c00000f43"
        assert tbe.inspect(source, "k", 5).route == "default_row"
        padded = tbe.inspect(source, tbe.Feature("k", padding_id=7), 7)
        assert (padded.route, padded.row, padded.packed) == ("padding", None, b"")
        assert tbe.list_keys(source, "k").tolist() == [-9, 7, 8]
        assert tbe.diff(model, source).same
    assert model.stats().ids == 0
    assert run("inspect", address, "--table=k", "--keys") == "-9\t1\n7\t0\n8\t2\n"
    assert json.loads(run("diff", address, "m", "--json"))["same"]


def test_a_staged_version_is_compared_with_the_served_one(device: str) -> None:
    model = keyed([1, 2, 3], capacities={"k": 9}).to(device)
    keyed([3, 2, 4], A[::-1] + np.array([[0], [2], [0]])).save("new")
    staged = model.stage("new")
    table = tbe.diff(model, staged, tables="k", max_ids=None).tables["k"]
    assert (table.common, table.changed, table.added, table.removed) == (2, 1, 1, 1)
    assert (table.changed_ids, table.added_ids, table.removed_ids) == ({2: 2}, [4], [1])
    assert table.relative_change == pytest.approx(4 / np.linalg.norm(A[1:]))
    assert (table.max_change, table.after.keyed, table.after.format) == (2, True, "int4")
    assert tbe.diff(model, staged, max_ids=0).tables["k"].added_ids == []
    staged.commit()
    assert tbe.diff(model, "new").same
    with pytest.raises(tbe.FailedPreconditionError):
        tbe.inspect(staged, "k", 3)


def test_a_diff_sees_one_whole_version_while_others_refresh(device: str) -> None:
    model, zeros = stamped(1).to(device), stamped(0)
    refresher = threading.Thread(target=lambda: [restamp(model) for _ in range(100)])
    refresher.start()
    while refresher.is_alive():
        tables = tbe.diff(zeros, model, max_ids=None, threads=1).tables.values()
        assert len({change for table in tables for change in table.changed_ids.values()}) == 1
    assert tbe.diff(zeros, model).tables["a"].max_change == 101


def test_bad_arguments_are_named(model: tbe.Model) -> None:
    for call, error, words in [
        (lambda: tbe.inspect(model, "b", 0), ValueError, 'no table "b"'),
        (lambda: tbe.inspect(model, "a", 1.0), TypeError, "must be an integer"),
        (lambda: tbe.inspect(model, "a", 2**64), ValueError, "64 bits"),
        (lambda: tbe.inspect("missing", "a", 0), FileNotFoundError, "missing"),
        (lambda: tbe.list_keys(model, "a"), ValueError, "not keyed"),
        (lambda: tbe.diff(model, model, tables=[]), ValueError, "names no table"),
        (lambda: tbe.diff(model, model, max_ids=-1), ValueError, "max_ids"),
        (lambda: tbe.diff(model, model, threads=-1), ValueError, "thread count of -1"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_the_command_follows_an_id_through_a_feature() -> None:
    features = ["a", tbe.Feature("a", modulo=True, padding_id=0)]
    tbe.quantize({"a": A / 3}, "fp32", features=features).save("m")
    plain = run("inspect", "m", "--table=a", "--id=4")
    assert "id 4 is a bad id, because the table has 3 ids" in plain
    assert "feature 1 first turns this id into id 1" in plain
    assert "id 4 modulo 3 is id 1\nid 1 reads row 1" in run("inspect", "m", "--feature=1", "--id=4")
    assert "padding id" in run("inspect", "m", "--feature=1", "--id=0")
    trace = json.loads(run("inspect", "m", "--feature=1", "--id=4", "--json"))
    assert (trace["route"], trace["row"], trace["scale"]) == ("row_number", 1, None)
    assert np.float32(trace["values"]).tobytes().hex() == trace["packed"] == (A[1] / 3).data.hex()


def test_the_command_lists_many_keys() -> None:
    keys = np.random.default_rng(0).integers(-(2**63), 2**63, 5000)
    keyed(keys, np.ones((len(keys), 1))).save("m")
    expected = [{"key": keys[row], "row": row} for row in keys.argsort()]
    assert json.loads(run("inspect", "m", "--table=k", "--keys", "--json"))["keys"] == expected


def test_the_command_tells_of_tables_and_metadata_that_differ() -> None:
    tbe.quantize({"a": A, "gone": A}).save("old", metadata={"run": "1"})
    broken = np.float32([A[0], [np.nan] * 4]).view(np.uint8)
    tbe.from_packed({"a": (broken, 4, "fp32")}).save("new", metadata={"run": "2"})
    text = run("diff", "old", "new")
    for words in ["int4 -> fp32", "NaN or an infinity: 1", "only the old model", '"1" -> "2"']:
        assert words in text
    report = json.loads(run("diff", "old", "new", "--json", "--tables=^a"))
    (table,) = report["tables"]
    assert table["changed_ids"] == [{"id": 1, "change": "Infinity"}]
    assert (table["removed_ids"], report["metadata"]["after"]) == ([2], {"run": "2"})
    assert run("diff", "old", "old").endswith("the same values for every id\n")


def test_the_command_names_what_is_wrong_with_a_call() -> None:
    tbe.quantize({"a": A}).save("m")
    for arguments, code, words in [
        ("inspect m --table=a", 2, "needs --id or --keys"),
        ("inspect m --id=1", 2, "either --table or --feature"),
        ("inspect m --table=a --id=1.5", 2, "must be an integer"),
        ("inspect m --table=a --id=18446744073709551615", 2, "must be an integer"),
        ("inspect m --table=a --id=1 --keys", 2, "neither --id"),
        ("inspect m --table=b --id=1", 1, 'no table "b"'),
        ("inspect m --feature=0 --id=1", 1, "stores 0 features"),
        ("diff m m --max_ids=-1", 2, "a count or all"),
        ("diff m m --tables=b", 1, "matches no table"),
        ("diff m missing", 1, "missing"),
    ]:
        assert words in run(*arguments.split(), code=code)


def test_no_name_reaches_a_terminal_unescaped() -> None:
    save_tensors("in", {HOSTILE: A, HOSTILE + "bias": A[0]})
    save_tensors("request", {"indices": np.int64([5]), "lengths": np.int64([1]), HOSTILE: A})
    Path("bad").write_bytes((6).to_bytes(8, "little") + '{"\x9b\x1b'.encode() + b" ")
    named = tbe.quantize({HOSTILE: A}, keys={HOSTILE: [1, 2, 3]}, features=[HOSTILE])
    named.save("m", metadata={HOSTILE: HOSTILE})
    for arguments in [
        ["quantize", "in", "q", "--format=int4"],
        ["inspect", "m"],
        ["inspect", "m", "--json"],
        ["inspect", "m", "--feature=0", "--id=1"],
        ["inspect", "m", f"--table={HOSTILE}", "--keys", "--json"],
        ["inspect", "q", f"--table={HOSTILE}", "--keys"],
        ["diff", "m", "q"],
        ["diff", "m", "q", "--json"],
        ["lookup", "m", "request", "out"],
        ["lookup", "m", "request", "out", "--prometheus"],
    ]:
        shown = run_on_a_terminal(*arguments)
        assert re.search(r"\\233|\\u009b", shown), shown
        assert shown.replace("\n", "").isprintable() and "\n\\r" not in shown, shown
    shown = run_on_a_terminal("quantize", "bad", "q", "--format=int4")
    assert "not valid JSON" in shown and shown.rstrip("\n").isprintable(), shown
    page = run("lookup", "m", "request", "out", "--prometheus")
    served = tbe.load("m")
    served.lookup([5], [0, 1])
    assert page == tbe.to_prometheus(served)
