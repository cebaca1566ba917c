"""Lookups with CuPy's arrays. These tests need no PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tables import A, exact_table, random_bags, sums

import tbe

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu

SPIN = """
extern "C" __global__ void spin() {
  for (const long long start = clock64(); clock64() - start < 20000000;) {}
}
"""


@pytest.fixture
def model() -> tbe.Model:
    return tbe.quantize({"a": A}).to("cuda")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("pooling", ["sum", "none"])
def test_the_result_is_a_cupy_array(dtype: str, pooling: str) -> None:
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    table, (ids, offsets) = exact_table(100, 20), random_bags(100, 50)
    model = tbe.quantize({"a": table}).to("cuda")
    out = model.lookup(cupy.array(ids), cupy.array(offsets), pooling, dtype=dtype)
    assert isinstance(out, cupy.ndarray)
    assert out.dtype.name == dtype
    expected = sums(table, ids, offsets) if pooling == "sum" else table[ids]
    assert_array_equal(out.get().astype("f4"), expected.astype("f4"))


def test_strided_and_narrow_arrays(model: tbe.Model) -> None:
    ids, lengths = cupy.array([9, 0, 9, 1, 9, 2])[1::2], cupy.array([1, 2], np.uint8)
    wide = cupy.full((2, 6), -1, np.float32)
    model.lookup(ids, lengths=lengths, weights=cupy.full(3, 2.0), out=wide[:, 1:5])
    assert wide.tolist() == [[-1, *2 * A[0], -1], [-1, *2 * (A[1] + A[2]), -1]]


def test_empty_requests_and_spare_ids(model: tbe.Model) -> None:
    assert model.lookup(cupy.array([]), cupy.array([0, 0])).tolist() == [[0] * 4]
    out = cupy.ones((2, 4), np.float32)
    model.lookup(cupy.array([1, 9]), cupy.array([0, 1]), "none", out=out, indices_are_capacity=True)
    assert out.tolist() == [[*A[1]], [0] * 4]


def test_a_ranking_request(model: tbe.Model) -> None:
    ids, lengths = cupy.array([0, 1, 2, 0]), cupy.array([2, 1, 1])
    request = {"lengths": lengths, "features": ["a", "a"], "batch_sizes": [1, 2]}
    out = model.lookup(ids, inverse_indices=cupy.array([[0], [1]]), **request)
    assert out.tolist() == [[*A[0] + A[1], *A[0]]]
    history, candidates = model.lookup(ids, pooling=["none", "sum"], expand=False, **request)
    assert (history.tolist(), candidates.tolist()) == (A[:2].tolist(), A[[2, 0]].tolist())
    assert history.data.ptr == candidates.data.ptr + candidates.nbytes


@pytest.mark.parametrize("wait", [True, False])
def test_a_lookup_runs_on_the_current_stream(model: tbe.Model, wait: bool) -> None:
    spin = cupy.RawKernel(SPIN, "spin")
    with cupy.cuda.Stream(non_blocking=True):
        ids, offsets = cupy.zeros(1, np.int64), cupy.array([0, 1])
        for row in (1, 2, 0, 1):
            spin((1,), (1,), ())  # A lookup on another stream would come before the next line.
            ids.fill(row)
            assert (2 * model.lookup(ids, offsets, wait=wait)).tolist() == [[*2 * A[row]]]
    model.check()


def test_a_request_on_the_host_with_the_output_on_the_gpu(model: tbe.Model) -> None:
    own = cupy.zeros((1, 4), np.float32)
    assert model.lookup([2], [0, 1], out=own) is own
    made = model.lookup([2], [0, 1], device=cupy.cuda.Device(0), wait=False)
    assert isinstance(made, cupy.ndarray)
    assert own.tolist() == made.tolist() == [[*A[2]]]


def test_a_graph_of_cupys_follows_an_update(model: tbe.Model) -> None:
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        ids, offsets, out = cupy.array([1]), cupy.array([0, 1]), cupy.zeros(4, np.float32)
        stream.synchronize()
        stream.begin_capture()
        (rows,) = model.lookup(ids, offsets, expand=False, out=out)
        with pytest.raises(ValueError, match="cannot be captured"):
            model.lookup(ids, offsets, "none", expand=False)
        graph = stream.end_capture()
    model.update(tbe.Rows("a", [1], A[2:]))
    with model.replaying(stream) as version:
        graph.launch()
    model.check()
    assert (version, rows.tolist()) == (2, [[*A[2]]])


def test_tables_keys_and_changes() -> None:
    floats = cupy.array(A)
    model = tbe.quantize({"a": floats}, keys={"a": cupy.array([5, 6, 7])})
    model.update(tbe.Rows("a", cupy.array([5]), floats[2:]), tbe.Erase("a", cupy.array([6])))
    assert_array_equal(model.lookup([5, 6, 7], [0, 3], "none"), [A[2], 0 * A[0], A[2]])
    first = tbe.Rows("a", [5], floats[:1])
    floats[0] = floats[1]
    with pytest.raises(ValueError, match="refilled"):
        model.update(first, tbe.Rows("a", [7], floats[:1]))


def test_wrong_calls_are_refused(model: tbe.Model) -> None:
    ids, offsets = cupy.array([0]), cupy.array([0, 1])
    for call, message in [
        (lambda: model.lookup(ids, [0, 1]), "`offsets` must be a CuPy array"),
        (lambda: model.lookup(ids / 2, offsets), "`indices` must hold integers"),
        (lambda: model.lookup(ids, offsets, weights=ids), "`weights` must hold floats"),
        (lambda: model.lookup(ids, offsets, out=cupy.zeros((1, 4))), "`out` must be float32"),
        (lambda: model.lookup(ids, offsets, out=A[:1].copy()), "the same kind of array"),
        (lambda: model.lookup(ids, offsets, dtype="fp8"), "cannot pass float8_e4m3fn"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()
    with pytest.raises(ValueError, match="but the tables are not"):
        model.to("cpu").lookup(ids, offsets)
