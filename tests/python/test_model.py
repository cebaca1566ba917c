"""Making, saving and loading models."""

import gc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from conftest import why_no_gpu
from numpy.testing import assert_array_equal
from tables import A, rows_of

import tbe


@pytest.mark.parametrize("format", tbe.FORMATS)
@pytest.mark.parametrize("map", [False, True])
def test_a_saved_model_gives_the_same_bits(
    format: str, map: bool, device: str, tmp_path: Path
) -> None:
    floats = np.random.default_rng(0).uniform(-1, 1, (50, 13))
    made = tbe.quantize({"a": floats}, format)
    tbe.save(made, tmp_path / "m")
    loaded = tbe.load(tmp_path / "m", device, threads=2, map=map)
    assert loaded.device.startswith(device)
    table = loaded.tables["a"]
    assert (table.rows, table.dim, table.format) == (50, 13, format)
    assert rows_of(loaded).tobytes() == rows_of(made).tobytes()
    error = {"int2": 0.34, "int4": 0.07, "fp8": 1 / 32, "fp16": 2**-12, "fp32": 2**-25}
    assert np.abs(rows_of(loaded) - floats).max() <= error.get(format, 0.005)


def test_rows_have_the_known_bytes_and_outlive_their_model() -> None:
    data = tbe.quantize({"a": [[-1, -0.5, 0, 0.25, 0.5, 1, 1.5, 2]]}).tables["a"].data
    gc.collect()
    assert data.tobytes().hex() == "663200bc3065a8fd"
    assert not data.flags.writeable


def test_formats_may_differ_by_table() -> None:
    model = tbe.quantize({"b": A, "a": A.astype(np.float16)}, {"a": "int4", "b": "fp16"})
    assert [(name, t.format) for name, t in model.tables.items()] == [("a", "int4"), ("b", "fp16")]
    assert_array_equal(model.lookup([0, 1], [0, 1, 2], features=["a", "b"]), [[*A[0], *A[1]]])


def test_formats_and_methods_have_other_spellings() -> None:
    packed = tbe.quantize({"a": A}, "INT4", method="MINMAX").tables["a"]
    assert packed.format == "int4"
    assert tbe.quantize({"a": A}, "float16").tables["a"].format == "fp16"
    assert_array_equal(rows_of(tbe.from_packed({"a": (packed.data, 4, "INT4")})), A)


def test_the_errors_of_quantizing_are_given_by_table() -> None:
    rough = np.array([[0, 1, 15], [0, 1.25, 15]])
    model = tbe.quantize({"exact": A, "rough": rough})
    errors = model.quantization_errors
    assert errors["exact"] == tbe.QuantizationReport(0, None, 0)
    assert errors["rough"].worst_row == 1
    assert errors["rough"].relative == pytest.approx(0.25 / np.linalg.norm(rough))
    assert errors["rough"].worst_row_relative == pytest.approx(0.25 / np.linalg.norm(rough[1]))
    assert model.to().quantization_errors == errors
    model.swap(tbe.quantize({"rough": rough}))
    assert list(model.quantization_errors) == ["exact"]


def test_a_table_that_its_format_would_lose_is_refused() -> None:
    tiny = np.random.default_rng(0).uniform(-7e-4, 7e-4, (50, 16))
    with pytest.raises(tbe.InvalidArgumentError, match=r'"a".*fp8'):
        tbe.quantize({"a": tiny}, "fp8")


@pytest.mark.parametrize("format", ["int8", "int4", "int2"])
def test_rows_that_end_in_their_scale_and_bias_are_refused(format: str) -> None:
    floats = np.random.default_rng(0).normal(size=(200, 16))
    rows = tbe.quantize({"a": floats}, format).tables["a"].data
    with pytest.raises(tbe.InvalidArgumentError, match=r'table "a".*scale'):
        tbe.from_packed({"a": (np.roll(rows, -4, axis=1), 16, format)})


def test_it_takes_force_to_save_over_another_kind_of_file(model: tbe.Model, tmp_path: Path) -> None:
    path = tmp_path / "checkpoint"
    for save in (model.save, partial(tbe.save, model)):
        path.write_text("a week of training")
        with pytest.raises(tbe.FailedPreconditionError, match="force"):
            save(path)
        assert path.read_text() == "a week of training"
        save(path, force=True)
        save(path)
        assert_array_equal(rows_of(tbe.load(path)), A)


def test_doubles_that_no_float_holds_are_refused() -> None:
    with pytest.raises(ValueError, match="too small for fp32"):
        tbe.quantize({"a": np.full((2, 4), 1e-60)}, "fp32")
    assert not rows_of(tbe.quantize({"a": np.zeros((2, 4))}, "fp32")).any()


def test_search_lowers_the_error() -> None:
    floats = np.random.default_rng(0).normal(size=(100, 64))
    minmax, search = (
        np.square(rows_of(tbe.quantize({"a": floats}, method=method)) - floats).sum()
        for method in ("minmax", "search")
    )
    assert search < minmax


def test_strided_floats_are_not_misread() -> None:
    wide = np.array([[0, 15, 99], [15, 0, 99]], np.float32)
    for view in (wide[:, :2], wide[:, :2].T, wide[::-1, 1::-1]):
        assert_array_equal(rows_of(tbe.quantize({"a": view})), [[0, 15], [15, 0]])


def test_packed_rows_are_served_in_place_and_kept_alive() -> None:
    padded = np.zeros((3, 16), np.uint8)
    padded[:, :6] = tbe.quantize({"a": A}).tables["a"].data
    assert_array_equal(rows_of(tbe.from_packed({"a": (padded[::-1], 4, "int4")})), A[::-1])
    model = tbe.from_packed({"a": (padded, 4, "int4")}, threads=1)
    padded[0] = padded[2]
    del padded
    assert_array_equal(rows_of(model), A[[2, 1, 2]])
    with pytest.raises(ValueError, match="6 or more"):
        tbe.from_packed({"a": (np.zeros((3, 5), np.uint8), 4, "int4")})


@pytest.mark.parametrize(
    ("tables", "options", "error", "message"),
    [
        ({"a": [[0, 1.0], [0, np.nan]]}, {}, tbe.InvalidArgumentError, '"a".*row 1'),
        ({"a": np.zeros((2, 0))}, {}, tbe.InvalidArgumentError, '"a".*dim 0'),
        ({"a": A[0]}, {}, ValueError, "must be 2-D"),
        ({"a": A.astype(np.uint8)}, {}, TypeError, "must hold floats"),
        ({"a": A}, {"format": "int3"}, ValueError, "unknown format 'int3'"),
        ({"a": A}, {"format": {"b": "int4"}}, ValueError, "differ in the names"),
        ({"a": A}, {"method": "best"}, ValueError, "unknown method"),
        ({"a": A}, {"threads": -1}, ValueError, "thread"),
        ({}, {}, ValueError, "not 0"),
        (A, {}, TypeError, "map names to arrays"),
    ],
)
def test_quantize_names_what_it_refuses(
    tables: dict, options: dict, error: type[Exception], message: str
) -> None:
    with pytest.raises(error, match=message):
        tbe.quantize(tables, **options)


def test_load_names_what_it_refuses(tmp_path: Path) -> None:
    path = tmp_path / "m"
    with pytest.raises(FileNotFoundError, match=str(path)):
        tbe.load(path)
    model = tbe.quantize({"a": A})
    model.save(path)
    with pytest.raises(ValueError, match='unknown device "gpu"'):
        tbe.load(path, "gpu")
    rows = model.tables["a"].data.tobytes()
    path.write_bytes(path.read_bytes().replace(rows, bytes(len(rows))))
    with pytest.raises(tbe.DamagedFileError, match="checksum"):
        tbe.load(path)


def test_auto_says_what_it_picked(caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level("INFO", "tbe")
    model = tbe.quantize({"a": A}).to("auto")
    assert model.device == ("cpu" if why_no_gpu() else "cuda:0")
    assert f"picked {model.device} (" in caplog.text
    assert f"): {why_no_gpu() or ''}" in caplog.text
    assert_array_equal(rows_of(model), A)
