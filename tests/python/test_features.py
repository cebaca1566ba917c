"""`tbe.Feature`, the features that a model stores, and default rows."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tables import A, exact_table

import tbe
from tbe import Feature

ZEROS = 0 * A[0]
POSITIONS = np.array([[1], [0.5], [4]], np.float32)
STORED = (
    Feature("b", "padded", max_length=2, padding_id=0),
    Feature("a", "mean", modulo=True, position_weights="positions"),
)
REQUEST = {"indices": [0, 1, 2, 4, -3], "lengths": [3, 2]}
ANSWER = [[*2 * A[1], *2 * A[2], *(A[1] + A[0] / 2) / 2]]


def three_tables(**options: object) -> tbe.Model:
    return tbe.quantize({"b": 2 * A, "a": A, "positions": POSITIONS}, "fp32", **options)


@pytest.mark.parametrize(
    ("feature", "bag", "expected"),
    [
        (Feature("a"), [0, 1], A[0] + A[1]),
        (Feature("a", "max"), [0, 1, 2], A.max(0)),
        (Feature("a", "max"), [], ZEROS),
        (Feature("a", max_length=2), [99, 0, 1], A[0] + A[1]),
        (Feature("a", "mean", max_length=2), [2, 0, 1], (A[0] + A[1]) / 2),
        (Feature("a", "padded", max_length=3), [2, 1], [*A[2], *A[1], *ZEROS]),
        (Feature("a", "padded", max_length=2), [0, 2, 1], [*A[2], *A[1]]),
        (Feature("a", modulo=True), [7, -2, -1, -(2**63)], 3 * A[1]),
        (Feature("a", "mean", padding_id=0), [0, 1, 0, 2], (A[1] + A[2]) / 2),
        (Feature("a", "mean", padding_id=2**64 - 1), [-1, 1], A[1]),
        (Feature("a", padding_id=2**40, modulo=True), [2**40, 3], A[0]),
        (Feature("a", position_weights="positions"), [2, 1, 0], A[2] + A[1] / 2 + 4 * A[0]),
    ],
    ids=repr,
)
def test_each_option(device: str, feature: Feature, bag: list[int], expected: list) -> None:
    model = three_tables().to(device)
    for features in (feature, [feature]):
        assert_array_equal(model.lookup(bag, [0, len(bag)], features=features), [expected])


def test_names_take_the_pooling_of_the_call(device: str) -> None:
    model, request = three_tables().to(device), {"indices": [0, 1, 0, 1], "lengths": [2, 2]}
    greatest, mean = A[:2].max(0), A[:2].mean(0)
    out = model.lookup(**request, features=["a", Feature("a", "max")])
    assert_array_equal(out, [[*2 * mean, *greatest]])
    out = model.lookup(**request, features=["a", Feature("a", "max")], pooling=["mean", "max"])
    assert_array_equal(out, [[*mean, *greatest]])
    out = model.lookup(**request, features=["a", Feature("a", "max")], pooling="max")
    assert_array_equal(out, [[*greatest, *greatest]])


@pytest.mark.parametrize("pooling", ["sum", ["sum", "sum"], ["sum", "none"]])
def test_the_pooling_of_the_call_never_overrides_a_features_own(pooling: object) -> None:
    with pytest.raises(ValueError, match=r"feature 1 \(table 'b'\) has the pooling 'max'"):
        three_tables().lookup([], [0, 0, 0], pooling, features=["a", Feature("b", "max")])
    with pytest.raises(ValueError, match=r"feature 0 \(table 'b'\) has the pooling 'padded'"):
        three_tables(features=STORED).lookup([], [0, 0, 0], pooling)


def test_none_for_the_whole_call_is_a_sequence_that_keeps_the_options(device: str) -> None:
    rows = three_tables(features=STORED).to(device).lookup(**REQUEST, pooling="none")
    assert_array_equal(rows, [ZEROS, 2 * A[1], 2 * A[2], A[1], A[0]])


def test_a_feature_is_a_value() -> None:
    feature = Feature("a", "padded", max_length=np.int64(3), padding_id=2**64 - 2)
    assert feature == Feature("a", "padded", max_length=3, padding_id=-2)
    assert pickle.loads(pickle.dumps(feature)) in {feature}
    assert type(feature.max_length) is int


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"table": 3}, TypeError, "must name its table"),
        ({"pooling": "min"}, ValueError, "unknown pooling 'min'"),
        ({"max_length": 0}, ValueError, "`max_length` is 0"),
        ({"max_length": 2**32 + 1}, ValueError, "`max_length` is 4294967297"),
        ({"max_length": 2.5}, TypeError, "`max_length` must be an integer"),
        ({"padding_id": "0"}, TypeError, "`padding_id` must be an integer"),
        ({"padding_id": 2**64}, ValueError, "does not fit in 64 bits"),
        ({"modulo": 1000}, TypeError, "True or False"),
        ({"position_weights": POSITIONS}, TypeError, "the name of a table"),
        ({"table": "c"}, ValueError, "no table 'c'"),
        ({"position_weights": "c"}, ValueError, "no table 'c'"),
        ({"position_weights": ""}, ValueError, "no table ''"),
        ({"position_weights": "b"}, ValueError, "has dim 4"),
        ({"position_weights": "positions", "pooling": "max"}, ValueError, "sum or mean"),
        ({"pooling": "padded"}, ValueError, "needs a max_length"),
        ({"pooling": "padded", "max_length": 2**30}, ValueError, "past the limit"),
        ({"table": "b", "modulo": True}, ValueError, "keyed"),
    ],
)
def test_a_bad_feature_is_refused_wherever_it_is_given(
    fields: dict, error: type[Exception], message: str, tmp_path: Path
) -> None:
    keys, path = {"b": [5, 6, 7]}, tmp_path / "m"
    model = three_tables(keys=keys)
    model.save(path)
    for use in (
        lambda features: model.lookup([0], [0, 1], features=features),
        lambda features: three_tables(keys=keys, features=features),
        lambda features: model.save(path, features=features),
        lambda features: model.to(features=features),
        lambda features: tbe.load(path, features=features),
    ):
        with pytest.raises(error, match=message):
            use([Feature(**{"table": "a", **fields})])
    assert tbe.load(path).features == ()


def test_bad_requests_for_good_features(device: str) -> None:
    model = three_tables().to(device)
    with pytest.raises(tbe.BadIdError, match="only 3 position weights"):
        model.lookup([0] * 4, [0, 4], features=Feature("a", position_weights="positions"))
    with pytest.raises(ValueError, match="only a sum or a mean takes weights"):
        model.lookup([0], [0, 1], "max", [2.0], features="a")
    with pytest.raises(ValueError, match="needs `expand` to be false"):
        model.lookup([0], [0, 1], ["none"], features="a")


def test_stored_features_are_the_default_and_travel_with_the_model(
    device: str, tmp_path: Path
) -> None:
    model = three_tables(features=list(STORED)).to(device)
    model.swap(three_tables(features=["a"]))
    model.save(tmp_path / "m")
    packed = {name: (each.data, each.dim, "fp32") for name, each in three_tables().tables.items()}
    for each in (
        model,
        copy.deepcopy(model),
        tbe.load(tmp_path / "m", device),
        tbe.load(tmp_path / "m", device, map=True),
        tbe.from_packed(packed, features=STORED),
    ):
        assert each.features == STORED
        assert_array_equal(each.lookup(**REQUEST), ANSWER)
    assert_array_equal(model.lookup([0, 1], [0, 2], features="b"), [2 * (A[0] + A[1])])


def test_stored_features_can_be_replaced_and_dropped(device: str, tmp_path: Path) -> None:
    model, path = three_tables(features="a").to(device), tmp_path / "m"
    model.save(path, features=STORED)
    assert model.features == (Feature("a"),)
    for each in (tbe.load(path), model.to(features=STORED)):
        assert_array_equal(each.lookup(**REQUEST), ANSWER)
    assert tbe.load(path, features=["b"]).features == (Feature("b"),)
    tbe.save(model, path, features=[])
    for each in (tbe.load(path), model.to(features=[])):
        assert each.features == ()
        with pytest.raises(ValueError, match=r'features=\["b", "a", "positions"\]'):
            each.lookup([], [0])


def test_stored_features_do_not_hide_the_other_tables(device: str) -> None:
    model = three_tables(features=(name for name in ["a"])).to(device)
    assert_array_equal(model.lookup([1], [0, 1], features="b"), [2 * A[1]])
    assert_array_equal(model.lookup([1], [0, 1]), [A[1]])


def test_position_weights_follow_an_update(device: str) -> None:
    model = three_tables(features=Feature("a", position_weights="positions")).to(device)
    model.update(tbe.Rows("positions", [0], [[8.0]]))
    assert_array_equal(model.lookup([2], [0, 1]), [8 * A[2]])


def test_unknown_keys_read_the_default_row_and_are_counted(device: str, tmp_path: Path) -> None:
    tables, keys = {"a": A, "b": A}, dict.fromkeys("ab", (5, -(2**63), 2**64 - 2))
    plain = tbe.quantize(tables, keys=keys)
    plain.save(tmp_path / "plain")
    tbe.quantize(tables, keys=keys, default_rows={"a": 2}).to(device).save(tmp_path / "m")
    packed = {name: (each.data, 4, "int4") for name, each in plain.tables.items()}
    for model in (
        tbe.load(tmp_path / "m", device),
        tbe.load(tmp_path / "plain", device, default_rows={"a": np.int64(2)}),
        tbe.from_packed(packed, keys=keys, default_rows={"a": 2}).to(device),
        plain.to(device, default_rows={"a": 2}),
    ):
        assert [table.default_row for table in model.tables.values()] == [2, None]
        rows = model.lookup([2**63, 6, -1, 7, 5, 6], [0, 4, 6], "none")
        assert_array_equal(rows, [A[1], A[2], ZEROS, A[2], A[0], ZEROS])
        assert [table.missing_keys for table in model.stats().tables.values()] == [2, 1]
    assert plain.tables["a"].default_row is None


def test_a_default_row_keeps_the_stored_features_and_the_doubt_about_the_order() -> None:
    keys = {"a": [5, 6, 7]}
    assert three_tables(keys=keys, features="a").to(default_rows={"a": 0}).features == (
        Feature("a"),
    )
    with pytest.raises(ValueError, match="must name its features"):
        three_tables(keys=keys, default_rows={"a": 0}).lookup([], [0])


@pytest.mark.parametrize(
    ("default_rows", "error", "message"),
    [
        ({"a": 3}, ValueError, "outside its 3 rows"),
        ({"a": -1}, ValueError, "outside its 3 rows"),
        ({"a": 2**32}, ValueError, "outside its 3 rows"),
        ({"a": 2**64}, ValueError, "does not fit in 64 bits"),
        ({"a": A[0]}, TypeError, "must be an integer"),
        ({"b": 0}, ValueError, "only a keyed table"),
        ({"c": 0}, ValueError, "names 'c', which is no table"),
        (0, TypeError, "must map names to rows"),
    ],
)
def test_bad_default_rows_are_refused(default_rows: object, error: type, message: str) -> None:
    with pytest.raises(error, match=message):
        tbe.quantize(
            {"a": A, "b": exact_table(5, 4)}, keys={"a": [5, 6, 7]}, default_rows=default_rows
        )
