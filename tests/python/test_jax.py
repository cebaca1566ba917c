"""Lookups with JAX's arrays. These tests need no PyTorch."""

import os
from collections.abc import Iterator

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tables import A, exact_table, random_bags, sums

import tbe

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # It would take most of the GPU.
jax = pytest.importorskip("jax")
jnp = jax.numpy


def jax_device(kind: str) -> object:
    try:
        return jax.devices(kind)[0]
    except RuntimeError as why:
        pytest.skip(str(why))


@pytest.fixture
def place(device: str) -> Iterator[object]:
    """Makes the model's device JAX's default one, and gives it."""
    with jax.default_device(jax_device(device)):
        yield jax_device(device)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("pooling", ["sum", "none"])
def test_the_result_is_a_jax_array_on_the_same_device(
    device: str, place: object, dtype: str, pooling: str
) -> None:
    table, (ids, offsets) = exact_table(100, 20), random_bags(100, 50)
    model = tbe.quantize({"a": table}).to(device)
    out = model.lookup(jnp.array(ids), jnp.array(offsets), pooling, dtype=getattr(jnp, dtype))
    assert isinstance(out, jax.Array)
    assert (out.devices(), out.dtype.name) == ({place}, dtype)
    expected = sums(table, ids, offsets) if pooling == "sum" else table[ids]
    assert_array_equal(np.asarray(out).astype("f4"), expected.astype(out.dtype).astype("f4"))


def test_results_never_share_memory(model: tbe.Model, place: object) -> None:
    offsets, zeros = jnp.array([0, 1]), jnp.zeros((1, 4), device=place)
    results = [model.lookup(jnp.array([row]), offsets) for row in range(3)]
    assert_array_equal(jnp.vstack([*results, zeros, jnp.zeros((1, 4))]), [*A, 0 * A[0], 0 * A[0]])


@pytest.mark.parametrize("wait", [True, False])
def test_a_lookup_comes_after_the_work_that_makes_its_ids_and_before_the_next(
    model: tbe.Model, place: object, wait: bool
) -> None:
    @jax.jit
    def slowly(ids: jax.Array, ones: jax.Array) -> jax.Array:
        still_ones = jax.lax.fori_loop(0, 20, lambda _, x: x @ x / len(x), ones)
        return ids * still_ones[0, 0].astype(ids.dtype)

    ones, offsets = jnp.ones((256, 256)), jnp.array([0, 5000])
    for row in (1, 2, 0, 1):
        out = model.lookup(slowly(jnp.full(5000, row), ones), offsets, "none", wait=wait)
        assert_array_equal(out.sum(0), 5000 * A[row])
    with pytest.raises(tbe.BadIdError, match="id 7"):
        model.lookup(jnp.full(5000, 7), offsets, wait=wait)


def test_a_ranking_request(model: tbe.Model, place: object) -> None:
    ids, lengths = jnp.array([0, 1, 2, 0]), jnp.array([2, 1, 1], jnp.uint8)
    request = {"lengths": lengths, "features": ["a", "a"], "batch_sizes": [1, 2]}
    weights, inverse = jnp.array([1, 2, 3, 4], jnp.bfloat16), jnp.array([[0, 0, -1], [1, 0, 1]])
    user = A[0] + 2 * A[1]
    out = model.lookup(ids, weights=weights, inverse_indices=inverse, **request)
    assert_array_equal(out, [[*user, *4 * A[0]], [*user, *3 * A[2]], [*0 * user, *4 * A[0]]])
    out = model.lookup(ids, pooling=["none", "max"], expand=False, wait=False, **request)
    assert all(each.devices() == {place} for each in out)
    assert [each.tolist() for each in out] == [A[:2].tolist(), A[[2, 0]].tolist()]


def test_ids_keep_all_their_bits(device: str, place: object) -> None:
    model = tbe.quantize({"a": A}, keys={"a": [2**32 - 1, 2**63 + 1, 2**31]}).to(device)
    offsets = jnp.array([0, 2])
    out = model.lookup(jnp.array([2**31, 2**32 - 1], jnp.uint32), offsets, "none")
    assert_array_equal(out, A[[2, 0]])
    with jax.enable_x64(True):
        ids = jnp.array(np.uint64([2**63 + 1, 2**31]))
        assert_array_equal(model.lookup(ids, offsets, "none"), A[[1, 2]])


def test_empty_requests_and_spare_ids(model: tbe.Model, place: object) -> None:
    assert model.lookup(jnp.array([]), jnp.array([0])).shape == (0, 4)
    assert_array_equal(model.lookup(jnp.array([]), jnp.array([0, 0])), [0 * A[0]])
    out = model.lookup(jnp.array([1, 99]), jnp.array([0, 1]), "none", indices_are_capacity=True)
    assert_array_equal(out, [A[1], 0 * A[0]])


def test_a_request_on_the_host_with_the_output_on_the_models_device(
    model: tbe.Model, device: str
) -> None:
    place, host = jax_device(device), jax_device("cpu")
    ids, offsets = jnp.array([2], device=host), jnp.array([0, 1], device=host)
    for out, expected_place in [
        (model.lookup([2], [0, 1], device=place), place),
        (model.lookup(ids, offsets, device=device), place),
        (model.lookup(ids, offsets), host),
    ]:
        assert (out.devices(), out.tolist()) == ({expected_place}, [A[2].tolist()])


def test_tables_keys_and_changes(device: str, place: object) -> None:
    floats = jnp.array(A, jnp.bfloat16)
    model = tbe.quantize({"a": floats}, keys={"a": jnp.array([5, 6, 7])}).to(device)
    model.update(tbe.Rows("a", jnp.array([5]), floats[2:]), tbe.Erase("a", jnp.array([6])))
    assert_array_equal(model.lookup([5, 6, 7], [0, 3], "none"), [A[2], 0 * A[0], A[2]])


def test_wrong_calls_are_refused(model: tbe.Model, place: object) -> None:
    ids, offsets = jnp.array([0]), jnp.array([0, 1])
    for call, message in [
        (lambda: model.lookup(ids, [0, 1]), "`offsets` must be a JAX array"),
        (lambda: model.lookup(ids / 2, offsets), "`indices` must hold integers"),
        (lambda: model.lookup(ids, offsets, weights=ids), "`weights` must hold floats"),
        (lambda: model.lookup(ids, offsets, out=jnp.zeros((1, 4))), "never change"),
        (lambda: jax.jit(model.lookup)(ids, offsets), "cannot trace"),
        (lambda: jax.jit(lambda: model.lookup(ids, offsets))(), "cannot trace"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()
