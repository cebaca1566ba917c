"""Lookups with NumPy arrays. A model on a GPU copies them there and back."""

import mmap
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tables import A, exact_table, random_bags, sums
from tbe._model import MAX_PLANS

import tbe


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("offset", [np.int32, np.int64])
def test_known_answers(model: tbe.Model, index: type, offset: type) -> None:
    ids, offsets = np.array([0, 1, -1, 2], index), np.array([0, 0, 2, 4], offset)
    expected = np.array([0 * A[0], A[0] + A[1], A[2]])
    assert_array_equal(model.lookup(ids, offsets), expected, strict=True)
    assert_array_equal(model.lookup(ids, lengths=np.diff(offsets)), expected)
    assert_array_equal(model.lookup(ids, offsets, "mean"), expected / 2)
    assert_array_equal(model.lookup(ids, offsets, "none"), [A[0], A[1], 0 * A[0], A[2]])
    weighted = model.lookup(ids, offsets, weights=[2, 0.5, 9, -1])
    assert_array_equal(weighted, [0 * A[0], 2 * A[0] + A[1] / 2, -A[2]])


@pytest.mark.parametrize(
    "dtype", ["f16", "fp16", "FP16", "float16", np.float16, np.dtype("float16")]
)
def test_dtype(model: tbe.Model, dtype: object) -> None:
    assert_array_equal(model.lookup([1], [0, 1], dtype=dtype), A[1:2].astype("f2"), strict=True)


@pytest.mark.parametrize("kind", ["i1", "i2", "u1", "u2", "u4", "u8"])
def test_narrow_and_unsigned_integers(device: str, kind: str) -> None:
    b, top = exact_table(3, 7), min(np.iinfo(kind).max, 2**63 - 1)
    model = tbe.quantize({"a": A, "b": b}, keys={"a": np.array([top, 0, 1], kind)}).to(device)
    model.update(tbe.Rows("a", np.array([1], kind), A[1:2]))
    ids, offsets = np.array([top, 1, 2], kind), np.array([0, 2, 3], kind)
    for bounds in ({"offsets": offsets}, {"lengths": np.diff(offsets)}):
        assert_array_equal(model.lookup(ids, **bounds), [[*(A[0] + A[1]), *b[2]]])
        blocks = model.lookup(ids, pooling="none", **bounds)
        assert [block.tolist() for block in blocks] == [A[:2].tolist(), b[2:].tolist()]
    with pytest.raises(tbe.BadIdError, match=f"id {top} "):  # and is not taken for -1
        model.lookup(ids[:1], [0, 1], features="b")
    with pytest.raises(tbe.InvalidArgumentError, match="lengths"):
        model.lookup(ids, lengths=np.array([np.iinfo(kind).max, 4], kind))


@pytest.mark.parametrize("kind", [object, str, bytes, bool, ">i8", ">u4", "m8[s]", np.float32])
def test_ids_that_are_not_plain_integers_raise_a_type_error(kind: object) -> None:
    model, odd = tbe.quantize({"a": A}, keys={"a": [0, 1, 2]}), np.array([0, 1, 2]).astype(kind)
    for name, call in [
        ("indices", lambda: model.lookup(odd, [0, 3])),
        ("offsets", lambda: model.lookup([0, 1], odd)),
        ("lengths", lambda: model.lookup([0, 1, 2], lengths=odd)),
        ("keys", lambda: tbe.quantize({"a": A}, keys={"a": odd})),
        ("ids", lambda: model.update(tbe.Rows("a", odd, A))),
        ("ids", lambda: model.update(tbe.Erase("a", odd))),
    ]:
        with pytest.raises(TypeError, match=f"`{name}` must hold integers"):
            call()


def test_empty_requests(model: tbe.Model) -> None:
    assert_array_equal(model.lookup([], [0, 0, 0], weights=[]), np.zeros((2, 4)))
    assert model.lookup([], [0]).shape == (0, 4)
    assert model.lookup([], lengths=[]).shape == (0, 4)
    assert model.lookup([], [0, 0], "none").shape == (0, 4)


def test_features_in_any_order_with_their_own_pooling(device: str) -> None:
    b = exact_table(3, 7)
    model = tbe.quantize({"a": A, "b": b}).to(device)
    ids, lengths, features = [0, 1, 2, 1, 2], [2, 1, 2], ["b", "a", "b"]
    pooled = model.lookup(ids, None, ["sum", "sum", "mean"], lengths=lengths, features=features)
    assert_array_equal(pooled, [[*(b[0] + b[1]), *A[2], *(b[1] + b[2]) / 2]])
    for bounds in ({"lengths": lengths}, {"offsets": [0, 2, 3, 5]}):
        blocks = model.lookup(ids, pooling="none", features=features, **bounds)
        assert [block.tolist() for block in blocks] == [x.tolist() for x in (b[:2], A[2:], b[1:])]


def test_strided_and_read_only_input(model: tbe.Model) -> None:
    ids = np.array([2, 99, 1, 99, 0])[::-2]
    offsets = np.frombuffer(np.array([0, 1, 3]).tobytes(), np.int64)
    weights = np.broadcast_to(np.float32(2), 3)
    assert_array_equal(model.lookup(ids, offsets, weights=weights), [2 * A[0], 2 * (A[1] + A[2])])


def test_input_at_any_byte_of_a_message(model: tbe.Model) -> None:
    message = b"x" + np.int64(2).tobytes() + np.float32(3).tobytes()
    ids, weights = np.frombuffer(message, np.int64, 1, 1), np.frombuffer(message, np.float32, 1, 9)
    assert_array_equal(model.lookup(ids, [0, 1], weights=weights), [3 * A[2]])


@pytest.mark.parametrize("index", [np.int32, np.uint64])
def test_dense_input_is_not_copied(index: type) -> None:
    model = tbe.quantize({"a": A})
    ids, weights = np.zeros(1 << 20, index), np.ones(1 << 20, np.float32)
    tracemalloc.start()
    out = model.lookup(ids, [0, len(ids)], weights=weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < ids.nbytes / 10
    assert_array_equal(out, [len(ids) * A[0]])


def test_output_in_columns_of_a_wider_matrix() -> None:
    wide = np.full((2, 7), -1, np.float32)
    out = wide[:, 2:6]
    assert tbe.quantize({"a": A}).lookup([2, 0], [0, 1, 2], out=out) is out
    assert_array_equal(wide, [[-1, -1, *A[2], -1], [-1, -1, *A[0], -1]])


def test_requests_may_grow_past_any_default_size(model: tbe.Model) -> None:
    for count in (1, 20_000, 5_000_000, 3):
        ids = np.ones(count, np.int32)
        assert_array_equal(model.lookup(ids, [0, count])[:, 2], [3 * count])
        assert (model.lookup(ids, lengths=ids, dtype="f16")[:, 0] == 15).all()


def test_indices_as_a_capacity(model: tbe.Model) -> None:
    assert_array_equal(model.lookup([1, 99, 99], [0, 1], indices_are_capacity=True), [A[1]])
    for count, bounds in [(1, {"offsets": [0, 1]}), (0, {"offsets": [0]}), (0, {"lengths": []})]:
        out = model.lookup([2, 2, 2], [0, 3], "none")  # rows that the next lookup must not serve
        model.lookup([1, 99, 99], pooling="none", out=out, indices_are_capacity=True, **bounds)
        assert_array_equal(out, [A[1]] * count + [0 * A[0]] * (3 - count))


def test_features_need_an_order(model: tbe.Model) -> None:
    with pytest.raises(TypeError, match=r"takes names and tbe\.Feature, not dict"):
        model.lookup([0], offsets=[0, 1], features=[{"table": "a"}])
    with pytest.raises(TypeError, match="a set has none"):
        model.lookup([0], [0, 1], features={"a"})


def test_ever_new_features_take_bounded_memory_and_lose_no_count(device: str) -> None:
    model = tbe.quantize({"a": A}).to(device, bad_ids="skip")
    first = weakref.ref(model._recent_plan(("a",), "sum"))
    for count in range(1, MAX_PLANS + 10):
        out = model.lookup([1, 7], lengths=[2] + [0] * (count - 1), features=["a"] * count)
        assert_array_equal(out[0, :4], A[1])
    assert first() is None
    assert model.bad_id_count == MAX_PLANS + 9


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def test_a_plan_takes_memory_for_its_own_features_alone() -> None:
    model = tbe.quantize({f"t{number:04}": A for number in range(3000)}, threads=1)
    before = resident_bytes()
    for name in model.tables:
        assert_array_equal(model.lookup([1], [0, 1], features=name), [A[1]])
    assert resident_bytes() - before < 16 << 20


def test_bad_input_raises_and_the_next_request_is_served(model: tbe.Model) -> None:
    with pytest.raises(IndexError, match="id 3 at position 1"):
        model.lookup([1, 3, -2, 2**32 + 1], [0, 4])
    with pytest.raises(ValueError, match=r"offsets\[2\] is 1"):
        model.lookup([0, 1], [0, 2, 1, 2])
    assert_array_equal(model.lookup([2], [0, 1]), [A[2]])
    model.check()


def test_unsigned_ids_are_their_bits_in_a_table_without_keys(model: tbe.Model) -> None:
    assert_array_equal(model.lookup(np.uint64([1, 2**64 - 1]), [0, 2]), [A[1]])
    for bad in (2**63, 2**63 + 1, 2**64 - 2):
        with pytest.raises(tbe.BadIdError, match=f"id {bad - 2**64} at position 1"):
            model.lookup(np.uint64([1, bad]), [0, 2])


def test_bad_ids_can_be_skipped(model: tbe.Model) -> None:
    model = model.to(bad_ids="skip")
    assert_array_equal(model.lookup([1, 3, -2, 2**32 + 1], [0, 4]), [A[1]])
    assert model.bad_id_count == 3


def test_host_arrays_raise_from_the_call_even_without_waiting(model: tbe.Model) -> None:
    with pytest.raises(tbe.BadIdError, match="id 7"):
        model.lookup([1, 7], [0, 2], wait=False)
    with pytest.raises(tbe.InvalidArgumentError, match="offsets"):
        model.lookup([1, 2], [0, 3], wait=False)
    model.check()


@pytest.mark.parametrize("pooling", ["sum", "none"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("bad", [{"offsets": [0, 3, 2]}, {"lengths": [1, 3]}])
@pytest.mark.parametrize("host_tables", [(), "a"])
def test_bad_offsets_leave_nan_and_no_earlier_result(
    device: str, pooling: str, dtype: str, bad: dict, host_tables: object
) -> None:
    model = tbe.quantize({"a": A}).to(device, host_tables=host_tables)
    out = model.lookup([1, 2], [0, 1, 2], pooling, dtype=dtype)
    with pytest.raises(tbe.InvalidArgumentError):
        model.lookup([1, 2], pooling=pooling, out=out, **bad)
    assert np.isnan(out).all()


SHARED = np.zeros((2, 4), np.float32)


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"indices": [0.0, 1.0]}, TypeError, "`indices` must hold integers"),
        ({"indices": [2**63, 1.0]}, TypeError, "`indices` must hold integers"),
        ({"indices": ["0", "1"]}, TypeError, "`indices` must hold integers"),
        ({"indices": [0, 2**64]}, ValueError, "an id of `indices` does not fit in 64 bits"),
        ({"indices": [0, -(2**63) - 1]}, ValueError, "does not fit in 64 bits"),
        ({"indices": [[0, 1]]}, ValueError, "must be 1-D"),
        ({"offsets": None}, TypeError, "either `offsets` or `lengths`"),
        ({"lengths": [1, 1]}, TypeError, "either `offsets` or `lengths`"),
        ({"offsets": [0, 2], "features": ["a", "a"]}, ValueError, "multiple of 2, plus one"),
        ({"weights": [1.0]}, ValueError, "1 weights, but 2 ids"),
        ({"weights": [1.0, 1.0], "pooling": "none"}, ValueError, "takes no weights"),
        ({"pooling": "min"}, ValueError, "unknown pooling 'min'"),
        ({"pooling": ["sum", "sum"]}, ValueError, "2 poolings for 1 features"),
        ({"features": ["b"]}, ValueError, "no table 'b'"),
        ({"features": []}, ValueError, "at least one feature"),
        ({"dtype": np.float64}, ValueError, "unknown dtype 'float64'"),
        ({"dtype": "bf16"}, TypeError, "NumPy has no bfloat16"),
        ({"out": np.zeros((2, 3), np.float32)}, ValueError, r"not \[2, 4\]"),
        ({"out": np.zeros((2, 4))}, TypeError, "`out` must be float32"),
        ({"out": np.zeros((2, 4), ">f4")}, TypeError, "`out` must be float32"),
        ({"out": np.zeros((2, 4), object)}, TypeError, "`out` must be float32"),
        ({"out": np.zeros((4, 2), np.float32).T}, ValueError, "row-major"),
        ({"out": np.zeros((2, 4), np.float32)[::-1]}, ValueError, "row-major"),
        ({"out": np.broadcast_to(A[:2], (2, 4))}, TypeError, "writable"),
        ({"out": np.frombuffer(bytearray(33), "f4", 8, 1).reshape(2, 4)}, ValueError, "aligned"),
        ({"out": SHARED, "weights": SHARED[1, 2:]}, ValueError, "overlaps weights"),
        ({"out": np.zeros((2, 5), np.float32)[:, :4], "pooling": "none"}, ValueError, "row stride"),
    ],
)
def test_wrong_calls_are_refused(
    change: dict, error: type[Exception], message: str, wait: bool
) -> None:
    with pytest.raises(error, match=message):
        tbe.quantize({"a": A}).lookup(
            **{"indices": [0, 1], "offsets": [0, 1, 2], **change}, wait=wait
        )


def test_threads_share_a_model_and_each_gets_its_own_faults(device: str) -> None:
    table = exact_table(100, 24)
    model = tbe.quantize({"a": table}).to(device)

    def serve(seed: int) -> None:
        ids, offsets = random_bags(100, 900 * (seed + 1), seed)
        expected = sums(table, ids, offsets)
        for _ in range(10):
            assert_array_equal(model.lookup(ids, offsets), expected)
            with pytest.raises(tbe.BadIdError, match=f"id {100 + seed} "):
                model.lookup([100 + seed], [0, 1])

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(serve, range(8)))


def test_the_gil_is_released() -> None:
    model = tbe.quantize({"a": A}, threads=1)
    ids, offsets = np.zeros(1 << 20, np.int32), np.array([0, 1 << 20])
    model.lookup(ids, offsets)
    go, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that the other thread runs only if this one lets it
    try:
        other.start()
        go.set()
        assert any(model.lookup(ids, offsets) is not None and ran.is_set() for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
