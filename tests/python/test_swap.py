"""Swaps, versions and counts, and what models share."""

import copy
import mmap
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from tables import A, exact_table, restamp, rows_of, stamped

import tbe

NEW = exact_table(5, 4, seed=5)


@pytest.mark.parametrize("source", ["file", "cpu", "same"])
def test_a_swap_reaches_every_choice_of_features_and_every_fact(
    device: str, source: str, tmp_path: Path
) -> None:
    model = tbe.quantize({"a": A, "b": A}).to(device)
    tables = model.tables
    assert_array_equal(model.lookup([0, 0], [0, 1, 2]), [[*A[0], *A[0]]])
    new = tbe.quantize({"a": NEW}).to(device if source == "same" else "cpu")
    new.save(tmp_path / "m")
    assert model.swap(tmp_path / "m" if source == "file" else new) == model.version == 2
    assert_array_equal(model.lookup([4, 0], [0, 1, 2]), [[*NEW[4], *A[0]]])
    assert_array_equal(rows_of(model), NEW)
    assert [table.rows for table in tables.values()] == [5, 3]


def test_a_swap_takes_only_the_tables_named(device: str, tmp_path: Path) -> None:
    model = tbe.quantize({"a": A, "b": A}).to(device)
    tbe.quantize({"a": NEW, "b": NEW, "c": NEW}).save(tmp_path / "m")
    model.swap(tmp_path / "m", tables="b")
    assert_array_equal(rows_of(model, "a"), A)
    assert_array_equal(rows_of(model, "b"), NEW)
    with pytest.raises(ValueError, match='no table "d"'):
        model.swap(tmp_path / "m", tables=["a", "d"])


def test_the_old_version_serves_on_after_a_failed_swap(model: tbe.Model, tmp_path: Path) -> None:
    new, path = tbe.quantize({"a": NEW}), tmp_path / "m"
    new.save(path)
    rows = new.tables["a"].data.tobytes()
    path.write_bytes(path.read_bytes().replace(rows, bytes(len(rows))))
    for source, message in [
        (path, "checksum"),
        (tmp_path / "lost", "lost"),
        (tbe.quantize({"a": NEW[:, :3]}), "dim 3"),
        (tbe.quantize({"b": NEW}), 'no table "b"'),
    ]:
        with pytest.raises(tbe.Error, match=message) as raised:
            model.swap(source)
        assert isinstance(raised.value, FileNotFoundError) == (message == "lost")
    assert model.version == 1
    assert_array_equal(rows_of(model), A)


def test_a_missing_table_is_not_a_missing_file(model: tbe.Model, tmp_path: Path) -> None:
    path = tmp_path / "m"
    tbe.quantize({"b": A}).save(path)
    for call in (
        lambda: model.swap(path),
        lambda: model.swap(path, tables="c"),
        lambda: tbe.load(path, model.device, capacities={"c": 1}),
    ):
        with pytest.raises(ValueError, match="table") as raised:
            call()
        assert not isinstance(raised.value, OSError)


def test_no_model_changes_another(model: tbe.Model) -> None:
    swapped = model.to()
    swapped.swap(model)
    model.swap(model)
    models = [model, swapped, model.to(bad_ids="skip"), model.to("cpu")]
    models += [copy.copy(model), copy.deepcopy(model)]
    for stamp, each in enumerate(models):
        each.update(tbe.Rows("a", [0], np.full((1, 4), float(stamp))))
    for stamp, each in enumerate(models):
        assert_array_equal(rows_of(each), [[stamp] * 4, *A[1:]])
    with pytest.raises(TypeError, match="`save` it"):
        pickle.dumps(model)


def test_a_mapped_model_maps_the_next_file_too(tmp_path: Path) -> None:
    for name, rows in (("first", A), ("second", NEW)):
        tbe.quantize({"a": rows}).save(tmp_path / name)
    model = tbe.load(tmp_path / "first", map=True)
    model.swap(tmp_path / "second")
    assert_array_equal(rows_of(model), NEW)
    maps = Path("/proc/self/maps").read_text()
    assert [str(tmp_path / name) in maps for name in ("first", "second")] == [False, True]


def test_lent_rows_are_kept_as_long_as_they_are_served_or_viewed() -> None:
    lent = tbe.quantize({"a": A}).tables["a"].data.copy()
    model, alive = tbe.from_packed({"a": (lent, 4, "int4")}), weakref.ref(lent)
    del lent
    view = model.tables["a"].data
    model.swap(tbe.quantize({"a": NEW}))
    assert alive() is not None
    assert_array_equal(view, tbe.quantize({"a": A}).tables["a"].data)
    del view
    assert alive() is None


SIZE = 64 << 20


def host_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def gpu_bytes() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free


def test_the_memory_of_an_old_version_goes(device: str, tmp_path: Path) -> None:
    large = tbe.from_packed({"a": (np.ones((SIZE // 64, 64), np.uint8), 16, "fp32")})
    large.save(tmp_path / "large")
    small = tbe.quantize({"a": np.ones((1, 16))}, "fp32")
    meters = [host_bytes] if device == "cpu" else [gpu_bytes, host_bytes]

    def serve(model: tbe.Model) -> list[int]:
        for pooling in ("sum", "mean", "none"):
            model.lookup([0], [0, 1], pooling)
        assert model.tables["a"].dim == 16
        assert model.stats().old_versions == 0
        return [meter() for meter in meters]

    serve(large.to(device))  # what the first use of the device allocates for good
    for make in (lambda: tbe.load(tmp_path / "large", device), lambda: large.to(device)):
        empty = [meter() for meter in meters]
        model = make()
        taken = np.subtract(serve(model), empty)
        assert (taken[1:] < SIZE * 0.75).all()  # a GPU's tables have no copy on the host
        for source in (tmp_path / "large", large, None):
            before = serve(model)
            model.swap(small)
            assert before[0] - serve(model)[0] > SIZE * 0.75
            if source is not None:
                model.swap(source)


def test_a_view_keeps_only_its_own_table() -> None:
    model = tbe.from_packed({name: (np.ones((SIZE // 64, 64), "u1"), 16, "fp32") for name in "ab"})
    model = model.to()
    view, before = model.tables["a"].data, host_bytes()
    del model
    assert SIZE * 0.75 < before - host_bytes() < SIZE * 1.25
    assert view.all()


def test_each_thread_learns_the_version_that_its_lookup_saw(device: str) -> None:
    model, done = stamped(1).to(device), threading.Event()
    ids = torch.arange(128, device=device) % 64
    lengths = torch.ones_like(ids)

    def serve(number: int) -> set[int]:
        pooling, seen, last = ("sum", "mean", "none")[number % 3], set(), False
        while not last:
            last = done.is_set()
            out, version = model.lookup(
                ids, None, pooling, lengths=lengths, wait=number < 3, return_version=True
            )
            assert out.unique().tolist() == [version]
            seen.add(version)
        return seen

    with ThreadPoolExecutor(6) as threads:
        readers = [threads.submit(serve, number) for number in range(6)]
        try:
            for _ in range(40):
                restamp(model)
        finally:
            done.set()
        assert [max(reader.result()) for reader in readers] == [41] * 6
    model.check()


def test_copies_and_files_hold_one_whole_version(device: str, tmp_path: Path) -> None:
    model, other = stamped(1).to(device), stamped(0)
    with ThreadPoolExecutor(1) as thread:
        writer = thread.submit(lambda: [restamp(model) for _ in range(60)])
        for _ in range(10):
            version = model.save(tmp_path / "m")
            other.swap(model)
            saved, *copies = (
                np.unique([rows_of(each, name) for name in "ab"]).tolist()
                for each in (tbe.load(tmp_path / "m"), model.to(), other)
            )
            assert saved == [version]
            assert [len(stamps) for stamps in copies] == [1, 1]
        writer.result()


def test_models_may_swap_in_each_other_at_once() -> None:
    models = [stamped(1), stamped(2)]

    def swap(number: int) -> int:
        return max(models[number].swap(models[1 - number]) for _ in range(50))

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(swap, range(2))) == [51, 51]


def test_counts_cover_all_lookups_and_run_across_swaps(device: str) -> None:
    model = tbe.quantize({"a": A, "b": A}).to(device, bad_ids="skip")
    model.lookup([0, 9, 1], [0, 2, 3])
    model.swap(tbe.quantize({"b": NEW}))
    model.update(tbe.Rows("b", [4], A[:1]))
    model.update(tbe.Rows("b", [3], A[:1]))
    model.lookup([4, 4, 4], [0, 3], "none", features="b")
    stats = model.stats()
    assert (stats.version, stats.swaps, stats.updates, stats.old_versions) == (4, 1, 2, 0)
    assert (stats.requests, stats.ids, stats.bad_ids) == (2, 6, 1)
    facts = {name: (t.version, t.rows, t.ids, t.bad_ids) for name, t in stats.tables.items()}
    assert facts == {"a": (1, 3, 2, 1), "b": (4, 5, 4, 0)}
    b = stats.tables["b"]
    assert b.residence == {"cpu": "host", "cuda": "gpu"}[device]
    assert (b.host_bytes >= 30, b.gpu_bytes >= 30) == (device == "cpu", device == "cuda")
