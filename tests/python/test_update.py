"""Updates in place, and keyed tables."""

import copy
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from tables import A, exact_table, rows_of

import tbe

NEW = exact_table(3, 4, seed=5)
PACKED = tbe.quantize({"a": NEW}).tables["a"].data
FAR = 2**63 - 1


def test_a_batch_changes_several_tables_for_every_choice_of_features(device: str) -> None:
    model = tbe.quantize({"a": A, "b": A}).to(device)
    assert_array_equal(model.lookup([1, 1], [0, 1, 2], "mean"), [[*A[1], *A[1]]])
    batch = [tbe.Rows("a", [1, 2, 1], NEW), tbe.PackedRows("b", np.int32([1]), PACKED[:1])]
    assert model.update(batch) == model.version == 2
    out, version = model.lookup([1, 1], [0, 1, 2], "mean", return_version=True)
    assert (out.tolist(), version) == ([[*NEW[2], *NEW[0]]], 2)
    assert_array_equal(rows_of(model), [A[0], NEW[2], NEW[1]])


@pytest.mark.parametrize("format", tbe.FORMATS)
@pytest.mark.parametrize("method", ["minmax", "search"])
def test_updated_rows_are_those_of_the_quantizer(format: str, method: str) -> None:
    floats = np.random.default_rng(0).normal(size=(9, 13))
    method = method if format.startswith("int") else "minmax"
    model = tbe.quantize({"a": np.zeros((9, 13))}, format)
    model.update(tbe.Rows("a", np.arange(9), floats, method=method))
    expected = tbe.quantize({"a": floats}, format, method=method)
    assert_array_equal(model.tables["a"].data, expected.tables["a"].data)


@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_a_generator_may_refill_the_buffers_of_its_changes(device: str, kind: str) -> None:
    make = np.array if kind == "numpy" else partial(torch.tensor, device=device)
    model = tbe.quantize({"a": A, "b": A, "c": A}, keys={"c": [0, 1, 2]}).to(device)
    ids, floats, packed = make([2]), make(NEW[2:]), make(PACKED[:1])

    def changes() -> Iterator:
        for row in (0, 1):
            ids[0], floats[0], packed[0] = row, make(NEW[row]), make(PACKED[row])
            yield from (tbe.Rows("a", ids, floats), tbe.PackedRows("b", ids, packed))
            yield tbe.Erase("c", ids)

    model.update(tbe.Rows("a", ids, floats), changes())
    assert_array_equal(rows_of(model, "a"), NEW)
    assert_array_equal(rows_of(model, "b"), [*NEW[:2], A[2]])
    assert_array_equal(rows_of(model, "c"), [0 * A[0], 0 * A[0], A[2]])


@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_changes_that_have_lost_their_values_to_a_refill_are_refused(
    model: tbe.Model, device: str, kind: str
) -> None:
    make = np.array if kind == "numpy" else partial(torch.tensor, device=device)
    floats = make(NEW)

    def changes() -> Iterator:
        for row in range(3):
            floats[0] = make(NEW[row])
            yield tbe.Rows("a", [row], floats[:1])

    for arguments in (lambda: changes(), lambda: [list(changes())]):
        with pytest.raises(ValueError, match="a buffer was refilled"):
            model.update(*arguments())
    assert model.version == 1


@pytest.mark.parametrize("refill", ["cleared array", "list of floats", "list of ids"])
def test_other_kinds_of_refill_are_refused_too(refill: str) -> None:
    model, ids, array, rows = tbe.quantize({"a": A}), [0], np.zeros_like(NEW[:1]), [[0.0]]
    changes = []
    for row in range(3):
        ids[0], array[0], rows[0] = row, NEW[row], NEW[row].tolist()
        arguments = {
            "cleared array": ([row], array),
            "list of floats": ([row], rows),
            "list of ids": (ids, NEW[row : row + 1].copy()),
        }
        changes.append(tbe.Rows("a", *arguments[refill]))
        array[:] = 0
    with pytest.raises(ValueError, match="a buffer was refilled"):
        model.update(changes)


def test_copies_of_changes_keep_their_values_through_a_refill() -> None:
    model, ids, floats, changes = tbe.quantize({"a": A}), [0], NEW[:1].copy(), []
    for row in range(3):
        ids[0], floats[0] = row, NEW[row]
        changes.append(copy.deepcopy(tbe.Rows("a", ids, floats)))
    model.update(changes)
    assert_array_equal(rows_of(model), NEW)


def test_changes_may_share_buffers_that_are_refilled_between_updates() -> None:
    model, ids, floats = tbe.quantize({"a": A, "b": A}), np.array([0]), NEW[:1].copy()
    changes = [tbe.Rows(name, ids, floats) for name in "ab"]
    for row in range(3):
        ids[0], floats[0] = row, NEW[row]
        model.update(changes)
    assert_array_equal([rows_of(model, name) for name in "ab"], [NEW, NEW])


def test_packed_rows_that_end_in_their_scale_and_bias_are_refused(device: str) -> None:
    floats = np.random.default_rng(0).normal(size=(8, 16))
    on_host = tbe.quantize({"a": floats}, "int8")
    model, theirs = on_host.to(device), np.roll(on_host.tables["a"].data, -4, axis=1)
    assert np.isfinite(theirs[:, :4].copy().view(np.float16)).all()  # so only the layout tells
    with pytest.raises(tbe.InvalidArgumentError, match=r'table "a".*scale'):
        model.update(tbe.PackedRows("a", np.arange(8), theirs))
    assert model.version == 1


def views(array: np.ndarray, device: str) -> list:
    """The same values, laid out in other ways, in both libraries."""
    wide = np.concatenate([array, array + 99], axis=-1)
    spaced = np.repeat(array, 2, axis=-1)
    columns = array.shape[-1]
    tensors = [torch.tensor(each, device=device) for each in (wide, spaced, array.T.copy())]
    return [
        wide[..., :columns],
        spaced[..., ::2],
        array[::-1].copy()[::-1],
        array.T.copy().T,
        tensors[0][..., :columns],
        tensors[1][..., ::2],
        tensors[2].t(),
    ]


def test_strided_arrays_and_tensors_are_not_misread(device: str) -> None:
    ids = views(np.array([2, 0, 1]), device)
    floats = views(NEW, device)
    floats += [NEW.astype("f2"), torch.tensor(NEW, device=device).bfloat16().requires_grad_()]
    changes = [tbe.Rows("a", each, NEW) for each in ids]
    changes += [tbe.Rows("a", ids[0], each) for each in floats]
    changes += [tbe.PackedRows("a", ids[0], each) for each in views(PACKED, device)]
    for change in changes:
        model = tbe.quantize({"a": A}).to(device)
        model.update(change)
        assert_array_equal(rows_of(model), NEW[[1, 2, 0]])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (tbe.Rows("a", [3], NEW[:1]), tbe.BadIdError, "id 3"),
        (tbe.Rows("a", [-1], NEW[:1]), tbe.BadIdError, "id -1"),
        (tbe.Rows("a", [1], [[0, 1, 2, np.nan]]), tbe.InvalidArgumentError, "row 0"),
        (tbe.Rows("a", [1, 2], NEW[:1]), ValueError, "1 rows for 2 ids"),
        (tbe.Rows("a", [1], NEW[:1, :3]), ValueError, "dim is 4, not 3"),
        (tbe.Rows("a", [1], NEW[0]), ValueError, "`floats` must be 2-D"),
        (tbe.Rows("a", [1], PACKED[:1, :4]), TypeError, "must hold floats"),
        (tbe.Rows("a", [1.0], NEW[:1]), TypeError, "`ids` must hold integers"),
        (tbe.Rows("a", [2**63], NEW[:1]), tbe.BadIdError, f"id {-(2**63)}"),
        (tbe.Rows("a", [1], NEW[:1], method="best"), ValueError, "unknown method"),
        (tbe.Rows("b", [1], NEW[:1]), ValueError, "no table 'b'"),
        (tbe.PackedRows("a", [1], np.zeros((1, 8), np.uint8)), ValueError, "6 bytes, not 8"),
        (tbe.PackedRows("a", [1], np.zeros((1, 6), np.int8)), TypeError, "uint8"),
        (tbe.PackedRows("a", [1], np.zeros((1, 6), object)), TypeError, "uint8"),
        (tbe.Erase("a", [1]), ValueError, "keyed"),
        (("a", [1], NEW[:1]), TypeError, "a change is Rows"),
    ],
)
def test_a_batch_with_a_bad_change_changes_nothing(
    model: tbe.Model, change: object, error: type[Exception], message: str
) -> None:
    with pytest.raises(error, match=message):
        model.update(tbe.Rows("a", [0], NEW[:1]), change)
    assert model.version == 1
    assert_array_equal(rows_of(model), A)


def test_borrowed_and_mapped_rows_refuse_but_their_copies_do_not(tmp_path: Path) -> None:
    lent = tbe.quantize({"a": A}).tables["a"].data.copy()
    borrowed = tbe.from_packed({"a": (lent, 4, "int4")})
    borrowed.save(tmp_path / "m")
    for model in (borrowed, tbe.load(tmp_path / "m", map=True)):
        with pytest.raises(tbe.FailedPreconditionError, match="borrowed or mapped"):
            model.update(tbe.Rows("a", [0], NEW[:1]))
        assert model.to().update(tbe.Rows("a", [0], NEW[:1])) == 2
        assert_array_equal(rows_of(model), A)


def look_up(model: tbe.Model, ids: list[int]) -> np.ndarray:
    return model.lookup(ids, [0, len(ids)], "none")


def test_keys_come_and_go_up_to_the_capacity(device: str) -> None:
    model = tbe.quantize({"a": A}, keys={"a": [FAR, 7, 9]}).to(device, capacities={"a": 4})
    assert model.tables["a"].keyed
    assert_array_equal(look_up(model, [FAR, 8]), [A[0], 0 * A[0]])
    model.update(tbe.Erase("a", [7, 1234]), tbe.Rows("a", [8, 0, 9], NEW))
    expected = [A[0], 0 * A[0], *NEW]
    assert_array_equal(look_up(model, [FAR, 7, 8, 0, 9]), expected)
    with pytest.raises(tbe.ResourceExhaustedError, match="capacity of 4"):
        model.update(tbe.Rows("a", [8, 7], A[:2]))
    assert_array_equal(look_up(model, [FAR, 7, 8, 0, 9]), expected)
    table = model.stats().tables["a"]
    assert (table.keys, table.capacity, table.version) == (4, 4, 2)


@pytest.mark.parametrize("kind", ["list", "signed", "numpy", "torch"])
def test_keys_and_changes_take_unsigned_ids(device: str, kind: str) -> None:
    given = {
        "list": list,
        "signed": lambda ids: np.array(ids, np.uint64).view(np.int64),
        "numpy": lambda ids: np.array(ids, np.uint64),
        "torch": lambda ids: torch.from_numpy(np.array(ids, np.uint64)).to(device),
    }[kind]
    top, pruned = FAR - 1, 2**64 - 1
    model = tbe.quantize({"a": A}, keys={"a": given([top, top + 1, 5])}).to(device)
    model.update(tbe.Erase("a", given([top])), tbe.Rows("a", given([6, 5]), NEW[:2]))
    ids = [top, top + 1, 6, 5, pruned, 1]
    expected = [0 * A[0], A[1], NEW[0], NEW[1], 0 * A[0], 0 * A[0]]
    offsets = torch.tensor([0, 6], device=device) if kind == "torch" else [0, 6]
    assert_array_equal(model.lookup(given(ids), offsets, "none").tolist(), expected)
    model.update(tbe.Rows("a", given([2**63]), NEW[2:]), tbe.Erase("a", given([6])))
    assert_array_equal(model.lookup(given([*ids[:5], 2**63]), offsets, "none").tolist()[5], NEW[2])
    with pytest.raises(tbe.BadIdError, match="id -1"):
        model.update(tbe.Rows("a", given([pruned]), NEW[:1]))
    with pytest.raises(ValueError, match="-1"):
        tbe.quantize({"a": A}, keys={"a": given([top, pruned, 5])})


def test_a_swap_cannot_change_whether_a_table_is_keyed(model: tbe.Model, device: str) -> None:
    keyed = tbe.quantize({"a": NEW}, keys={"a": [2, 1, 0]}).to(device)
    for old, new in ((model, keyed), (keyed, model)):
        with pytest.raises(tbe.InvalidArgumentError, match="keyed"):
            old.swap(new)
        assert old.version == 1


def test_a_capacity_copies_borrowed_and_mapped_rows_for_updates(tmp_path: Path) -> None:
    lent, room = PACKED.copy(), {"capacities": {"a": 3}}
    borrowed = tbe.from_packed({"a": (lent, 4, "int4")}, keys={"a": [7, 8, 9]}, **room)
    borrowed.save(tmp_path / "m")
    for model in (borrowed, tbe.load(tmp_path / "m", map=True, **room)):
        model.update(tbe.Rows("a", [7], A[:1]))
        assert_array_equal(look_up(model, [7, 8]), [A[0], NEW[1]])
    assert_array_equal(lent, PACKED)
    assert_array_equal(look_up(tbe.load(tmp_path / "m"), [7]), NEW[:1])
    alive = weakref.ref(lent)
    del lent
    assert alive() is None


def test_a_keyed_table_starts_empty_and_is_saved_and_copied(device: str, tmp_path: Path) -> None:
    empty = tbe.quantize({"a": A[:0]}, keys={"a": []}, capacities={"a": 3})
    model = empty.to(device)
    model.update(tbe.Rows("a", [FAR, 5], NEW[:2]))
    assert model.save(tmp_path / "m") == 2
    for other in (tbe.load(tmp_path / "m", device, capacities={"a": 100}), model.to("cpu")):
        other.update(tbe.Rows("a", [6], NEW[2:]))
        assert_array_equal(look_up(other, [FAR, 5, 6]), NEW)
    assert not look_up(model, [6]).any()
    assert not look_up(empty, [5]).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": {"a": [1, 2]}}, "keys"),
        ({"keys": {"a": [1, 2, 1]}}, "1"),
        ({"keys": {"b": [1, 2, 3]}}, "'b', which is no table"),
        ({"capacities": {"a": 9}}, "no keyed table"),
        ({"keys": {"a": [1, 2, 3]}, "capacities": {"a": 2}}, "capacity of 2"),
    ],
)
def test_wrong_keys_and_capacities_are_refused(options: dict, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        tbe.quantize({"a": A}, **options)
