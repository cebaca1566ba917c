"""Staged versions, rollbacks, metadata, and swaps that add tables or change formats."""

import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from tables import A, exact_table, rows_of

import tbe

NEW = exact_table(5, 4, seed=5)


def test_the_routine_of_the_manual(model: tbe.Model, tmp_path: Path) -> None:
    manual = (Path(__file__).parents[2] / "docs/serving.md").read_text()
    names = {}
    exec(manual.split("```python")[1].split("```")[0], names)

    def release(run: str, rows: np.ndarray) -> str:
        tbe.quantize({"a": rows}).save(tmp_path / "m", metadata={"run": run})
        deltas = [[tbe.Rows("a", [0], A[1:2])]]
        return names["release"](model, tmp_path / "m", deltas, lambda each: rows_of(each)[1].any())

    assert release("good", NEW) == "good"
    assert release("bad", 0 * NEW) == "good"
    assert release("next", A) == "next"
    model.rollback()
    assert_array_equal(rows_of(model), [A[1], *NEW[1:]])


def test_a_release_keeps_the_updates_in_between(device: str, tmp_path: Path) -> None:
    model = tbe.quantize({"a": A}, metadata={"run": "monday"}).to(device)
    tbe.quantize({"a": NEW}, "fp16").save(tmp_path / "m", metadata={"run": "tuesday"})
    with model.stage(tmp_path / "m") as staged:
        assert staged.update(tbe.Rows("a", [4], A[:1])) == 2
        model.update(tbe.Rows("a", [0], A[2:]))
        assert_array_equal(rows_of(staged), [A[2], *NEW[1:4], A[0]])
        assert_array_equal(rows_of(model), [A[2], *A[1:]])
        assert (model.metadata, staged.metadata) == ({"run": "monday"}, {"run": "tuesday"})
        assert staged.commit(keep_previous=True) == model.version == 3
    (tmp_path / "m").unlink()
    assert_array_equal(rows_of(model), [A[2], *NEW[1:4], A[0]])
    stats = model.stats()
    assert (stats.metadata, stats.previous_version) == ({"run": "tuesday"}, 2)
    assert (model.tables["a"].format, model.quantization_errors) == ("fp16", {})
    with pytest.raises(tbe.FailedPreconditionError, match="has been committed"):
        staged.lookup([0], [0, 1])

    model.update(tbe.Rows("a", [1], A[2:]))
    assert model.rollback() == 5
    assert_array_equal(rows_of(model), [A[2]] * 3)
    assert (model.metadata, list(model.quantization_errors)) == ({"run": "monday"}, ["a"])
    with pytest.raises(tbe.FailedPreconditionError, match="no version to roll back to"):
        model.rollback()


def test_no_update_is_undone_without_force(model: tbe.Model) -> None:
    staged = model.stage(tbe.quantize({"a": NEW[:2]}))
    model.update(tbe.Rows("a", [2], A[:1]))
    assert staged.stats().missed_updates == 1
    with pytest.raises(tbe.AbortedError, match="commit would undo 1 update"):
        staged.commit()
    staged.commit(force=True)
    model.stage(tbe.quantize({"a": NEW})).commit(keep_previous=True)
    model.update(tbe.Rows("a", [4], A[:1]))
    with pytest.raises(tbe.AbortedError, match="rollback would undo 1 update"):
        model.rollback()
    model.rollback(force=True)
    assert_array_equal(rows_of(model), NEW[:2])


def test_a_version_that_is_not_committed_changes_nothing(model: tbe.Model, tmp_path: Path) -> None:
    new, path = tbe.quantize({"a": NEW}), tmp_path / "m"
    with model.stage(new) as staged:
        with pytest.raises(tbe.FailedPreconditionError, match="not for a staged version"):
            staged.swap(new)
        staged.save(path)
    with pytest.raises(tbe.FailedPreconditionError, match="has been discarded"):
        staged.commit()
    rows = new.tables["a"].data.tobytes()
    path.write_bytes(path.read_bytes().replace(rows, bytes(len(rows))))
    with pytest.raises(tbe.DamagedFileError, match="checksum"):
        model.stage(path)
    assert model.version == 1
    assert_array_equal(rows_of(model), A)


def test_an_added_table_is_looked_up_by_name(device: str) -> None:
    model = tbe.quantize({"t2": A}).to(device)
    tables = model.tables
    staged = model.stage(tbe.quantize({"t2": A[::-1].copy(), "t10": NEW}))
    assert (list(tables), list(staged.tables)) == (["t2"], ["t10", "t2"])
    assert_array_equal(rows_of(staged, "t10"), NEW)
    staged.commit()
    assert list(tables) == ["t10", "t2"]
    assert_array_equal(model.lookup([0], [0, 1], "mean"), [A[2]])
    model.update(tbe.Rows("t10", [0], A[:1]))
    assert_array_equal(rows_of(model, "t10"), [A[0], *NEW[1:]])

    other = tbe.quantize({"t3": NEW})
    with pytest.raises(ValueError, match="would go stale"):
        model.swap(other)
    model.swap(other, tables="t3")
    assert_array_equal(rows_of(model, "t3"), NEW)


def test_packed_rows_are_not_misread_after_a_change_of_format(device: str) -> None:
    model = tbe.quantize({"a": A}, "fp16").to(device)
    model.swap(tbe.quantize({"a": A}, "bf16"))
    data = {each: tbe.quantize({"a": NEW[:1]}, each).tables["a"].data for each in tbe.FORMATS}
    with pytest.raises(ValueError, match="its format is bf16, not fp16"):
        model.update(tbe.PackedRows("a", [0], data["fp16"]))
    with pytest.raises(ValueError, match="give their `format`"):
        model.update(tbe.PackedRows("a", [0], data["fp32"]))
    model.update(tbe.PackedRows("a", [0], data["bf16"], format="bf16"))
    assert_array_equal(rows_of(model), [NEW[0], *A[1:]])


@pytest.mark.parametrize("ending", ["commit", "swap", "drop_previous"])
def test_lent_rows_are_kept_as_long_as_a_rollback_needs_them(ending: str) -> None:
    lent = tbe.quantize({"a": A}).tables["a"].data.copy()
    model, alive = tbe.from_packed({"a": (lent, 4, "int4")}), weakref.ref(lent)
    del lent
    new = tbe.quantize({"sparse.embeddings.a.weight": NEW})
    model.stage(new).commit(keep_previous=True)
    model.rollback()
    assert_array_equal(rows_of(model), A)
    model.stage(new).commit(keep_previous=True)
    assert alive() is not None
    {
        "commit": lambda: model.stage(new).commit(keep_previous=True),
        "swap": lambda: model.swap(new),
        "drop_previous": model.drop_previous,
    }[ending]()
    assert alive() is None


def test_metadata_stays_text_through_files_and_copies(tmp_path: Path) -> None:
    metadata = {"tbe.format": "9", 'a "key"\n': "é\x1b[2J", "empty": ""}
    tbe.save(tbe.quantize({"a": A}, metadata=metadata), tmp_path / "m")
    model = tbe.load(tmp_path / "m", features=["a"]).to()
    assert model.metadata == model.stats().metadata == metadata
    tbe.save(model, tmp_path / "m", metadata={})
    assert tbe.load(tmp_path / "m").metadata == {}
    with pytest.raises(TypeError, match="strings to strings"):
        model.save(tmp_path / "m", metadata={"step": 1200})
    with pytest.raises(ValueError, match="is empty"):
        model.save(tmp_path / "m", metadata={"": "a"})


@pytest.mark.gpu
def test_a_captured_graph_follows_a_commit_and_a_rollback() -> None:
    model = tbe.quantize({"a": A}).to("cuda")
    ids, offsets = torch.tensor([0, 1], device="cuda"), torch.tensor([0, 2], device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = model.lookup(ids, offsets)
    staged = model.stage(tbe.quantize({"0": A, "a": NEW}, "fp16"))
    for switch, rows in [
        (lambda: None, A),
        (lambda: staged.commit(keep_previous=True), NEW),
        (model.rollback, A),
    ]:
        switch()
        graph.replay()
        assert_array_equal(out.cpu(), [np.sum(rows[:2], axis=0)])
