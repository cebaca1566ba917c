"""Checkpoints that TorchRec has written from two ranks, and the hourly release of one."""

import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tables import rows_of
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import tbe

pytest.importorskip("torchrec")
pytestmark = pytest.mark.filterwarnings("ignore:.*managed collisions")

COMMAND = Path(tbe.__file__).parent / "_bundle/tbe"
MANUAL = (Path(__file__).parents[2] / "docs/checkpoints.md").read_text()
NAMES = ["ads", "movies", "shops", "users"]
TABLES = {"tables": "embedding_bags", "short_names": True, "allow_pickle": True}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    subprocess.run([sys.executable, Path(__file__).with_name("trainer.py")], cwd=folder, check=True)
    return folder


@pytest.fixture(autouse=True)
def workspace(tmp_path):
    with chdir(tmp_path):
        yield


def floats_of(checkpoint):
    """Returns the tables as PyTorch's own loader joins them."""
    dcp_to_torch_save(checkpoint, "whole.pt")
    state = torch.load("whole.pt")
    return {key.split(".")[-2]: state[key].numpy() for key in state if "embedding_bags" in key}


def quantized(checkpoint, format="fp32", **options):
    tbe.quantize_checkpoint(checkpoint, "model.tbe", format, **TABLES | options)
    return tbe.load("model.tbe")


@pytest.mark.filterwarnings("error:.*shards")
@pytest.mark.parametrize(
    ("name", "shards"),
    [
        ("pickled-3", None),
        ("safetensors-3", 2),
        ("two-files-each", 4),
        ("distcp", None),
        ("consolidated", None),
        ("consolidated/sharded", None),
    ],
)
def test_every_layout_gives_the_tables_that_pytorch_loads(saved, name, shards):
    model = quantized(saved / name, shards=shards)
    expected = floats_of(saved / "pickled-3")
    assert list(model.tables) == sorted(expected) == NAMES
    for table, floats in expected.items():
        assert_array_equal(rows_of(model, table), floats)


def test_the_pickled_layout_may_have_any_parts(saved):
    expected = floats_of(saved / "pickled-four-parts")["users"]
    assert_array_equal(rows_of(quantized(saved / "pickled-four-parts"), "users"), expected)
    model = quantized(saved / "dtensors", tables=None)
    for table in ("rows", "columns"):
        assert_array_equal(rows_of(model, table), np.arange(24).reshape(6, 4))
    assert sorted(map(str, Path().iterdir())) == ["model.tbe", "whole.pt"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("with-step", "save only tensors"),
        ("safetensors-four-parts", "a rank had several parts"),
        ("overwritten", "save_distributed=True"),
    ],
)
def test_a_checkpoint_that_has_lost_data_is_refused(saved, name, cause):
    with pytest.raises(ValueError, match=cause):
        quantized(saved / name, tables=None)


@pytest.mark.parametrize("name", ["pickled-3", "safetensors-3", "distcp", "consolidated/sharded"])
@pytest.mark.parametrize("lost", [0, 1])
def test_a_missing_shard_is_refused(saved, name, lost):
    shutil.copytree(saved, "copy")
    shards = sorted(each for each in Path("copy", name).iterdir() if each.name[0] != ".")
    shards[lost].unlink()
    with pytest.raises(FileNotFoundError):
        quantized(Path("copy", name), shards=2 if name == "safetensors-3" else None)
    assert not Path("model.tbe").exists()


def test_a_damaged_pickled_checkpoint_names_the_file(saved):
    shutil.copytree(saved / "pickled-3", "copy")
    for path in (Path("copy/__1_0.distcp"), Path("copy/.metadata")):
        path.write_bytes(path.read_bytes()[:500])
        with pytest.raises(tbe.DamagedFileError, match=path.name):
            quantized("copy")


def test_a_pickle_is_read_only_on_request(saved):
    with pytest.raises(ValueError, match="allow_pickle=True") as refusal:
        tbe.quantize_checkpoint(saved / "pickled-3", "model.tbe")
    exec(str(refusal.value).splitlines()[-1].strip(), {})
    assert tbe.load("model.tbe").metadata["step"] == "9"


@pytest.mark.parametrize("name", ["pickled-3", "safetensors-3"])
def test_managed_collisions_give_what_the_sharded_model_pools(saved, name):
    with pytest.warns(UserWarning, match="pass --managed_collisions"):
        assert not quantized(saved / name, shards=2).tables["ads"].keyed
    model = quantized(saved / name, shards=2, managed_collisions=True)
    ids, pooled = torch.load(saved / "probe.pt")
    indices = torch.cat([ids[each] for each in NAMES])
    assert_allclose(model.lookup(indices, torch.arange(0, len(indices) + 1, 2)), pooled, atol=1e-6)
    assert model.stats().tables["ads"].missing_keys == 0
    last_of_first_rank = floats_of(saved / "pickled-3")["ads"][31:32]
    assert_array_equal(model.lookup([12345], [0, 1], features="ads"), last_of_first_rank)


def test_dense_layers_beside_the_tables_get_a_note(saved):
    with pytest.warns(UserWarning, match="has become a table, although it is none of TorchRec's"):
        tbe.quantize_checkpoint(saved / "safetensors-3", "model.tbe", shards=2)


def test_a_checkpoint_of_pickles_and_safetensors_is_explained(saved):
    shutil.copytree(saved / "pickled-3", "mixed")
    shutil.copy(next((saved / "safetensors-3").glob("shard-00002-*")), "mixed/__1_0.distcp")
    with pytest.raises(ValueError, match="a value that is no tensor"):
        quantized("mixed")


def test_the_commands_of_the_manual(saved):
    Path("checkpoint").symlink_to(saved / "safetensors-3")
    Path("pickled").symlink_to(saved / "pickled-3")
    (command,) = re.findall(r"```sh\ntbe (.*?)\n```", MANUAL, re.S)
    printed = subprocess.check_output([COMMAND, *command.split()], text=True)
    assert "read 2 shards" in printed
    assert re.search(r"\nmovies +\w+ +1001 +32 ", printed)
    by_command = Path("model.tbe").read_bytes()
    assert 50 << 10 < len(by_command) <= 60 << 10
    same_in_python, pickled = re.findall(r"```python\n(.*?)```", MANUAL, re.S)
    exec(same_in_python, {"tbe": tbe})
    assert Path("model.tbe").read_bytes() == by_command
    exec(pickled, {"tbe": tbe})
    assert "step" in tbe.load("model.tbe").metadata


def test_an_hourly_release_while_threads_check_every_answer(saved, device):
    # The server has the short names, and the new file has the checkpoint's keys.
    model = quantized(saved / "pickled-1", "int8", metadata={"run": "1"}).to(device)
    options = {"tables": "embedding_bags", "shards": 2, "metadata": {"run": "2"}}
    report = tbe.quantize_checkpoint(saved / "safetensors-2", "next.tbe", budget=40_000, **options)
    assert Path("next.tbe").stat().st_size == report.file_bytes <= 40_000
    formats = {key.split(".")[-2]: table.format for key, table in report.tables.items()}
    assert set(formats.values()) - {"int8"}

    first, second, third = (floats_of(saved / f"pickled-{each}") for each in (1, 2, 3))
    changed = {name: np.flatnonzero((second[name] != third[name]).any(1)) for name in NAMES}
    deltas = [tbe.Rows(name, ids, third[name][ids]) for name, ids in changed.items()]
    live = np.full((1, 8), 0.5, np.float32)

    def with_live_row(tables):
        return tables | {"shops": np.concatenate([live, tables["shops"][1:]])}

    # The model has this many versions: one to begin with, and one after each of three steps.
    states = [(first, "int8"), (with_live_row(first), "int8"), (with_live_row(third), formats)]
    expected = {number: tbe.quantize(*each) for number, each in enumerate([*states, states[1]], 1)}
    seen = {number: threading.Event() for number in expected}
    stop = threading.Event()

    def look_up(seed):
        random = np.random.default_rng(seed)
        while not stop.is_set():
            ids = np.concatenate([random.integers(0, len(first[name]), 64) for name in NAMES])
            ids[2 * 64] = 0  # This is the live row.
            offsets = np.arange(0, len(ids) + 1, 4)
            out, version = model.lookup(ids, offsets, return_version=True)
            assert_array_equal(out, expected[version].lookup(ids, offsets, features=NAMES))
            seen[version].set()

    with ThreadPoolExecutor(3) as pool:
        threads = [pool.submit(look_up, seed) for seed in range(3)]
        try:
            assert seen[1].wait(60)
            with model.stage("next.tbe") as staged:
                assert seen[model.update(tbe.Rows("shops", [0], live))].wait(60)
                staged.catch_up(deltas, tbe.Rows("shops", [0], third["shops"][:1]))
                assert seen[staged.commit(keep_previous=True)].wait(60)
            assert model.metadata["run"] == "2"
            Path("next.tbe").unlink()
            assert seen[model.rollback()].wait(60)
            assert (model.version, model.metadata["run"]) == (4, "1")
        finally:
            stop.set()
            for thread in threads:
                thread.result()
