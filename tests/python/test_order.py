"""A lookup without `features` is refused where their order is in doubt."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import tbe.torch
from numpy.testing import assert_array_equal

import tbe

BY_NUMBER = [f"cat_{number}" for number in range(12)]


def numbered(names: list[str]) -> dict[str, np.ndarray]:
    """Tables whose one element is their place in `names`."""
    return {name: np.full((1, 1), place, np.float32) for place, name in enumerate(names)}


def features_to_pass(model: tbe.Model, pooling: object = "sum") -> list[str]:
    count = len(model.tables)
    with pytest.raises(tbe.InvalidArgumentError, match="must name its features") as raised:
        model.lookup([0] * count, None, pooling, lengths=[1] * count)
    return json.loads(str(raised.value).partition("features=")[2])


@pytest.mark.parametrize("names", [BY_NUMBER, ["user", "item"]])
def test_the_refusal_gives_the_list_to_pass(device: str, names: list[str]) -> None:
    model, ones = tbe.quantize(numbered(names), "fp32").to(device), [1] * len(names)
    for pooling in ("sum", "mean", "none", ["sum"] * len(names)):
        assert features_to_pass(model, pooling) == names
    out = model.lookup([0] * len(names), lengths=ones, features=names)
    assert_array_equal(out, [range(len(names))])
    for follow in (False, True):
        with pytest.raises(tbe.InvalidArgumentError, match="must name its features"):
            tbe.torch.TableBatchedEmbedding(model, follow=follow)


def test_the_order_by_number_counts_even_if_the_tables_come_in_byte_order() -> None:
    assert features_to_pass(tbe.quantize(numbered(sorted(BY_NUMBER)))) == BY_NUMBER


def test_a_long_list_is_given_whole() -> None:
    names = [f"a_table_with_a_long_name_{number}" for number in range(300)]
    packed = {name: (rows.view(np.uint8), 1, "fp32") for name, rows in numbered(names).items()}
    assert features_to_pass(tbe.from_packed(packed)) == names


def test_the_doubt_survives_copies_files_and_refreshes(device: str, tmp_path: Path) -> None:
    names = ["user", "item"]
    model = tbe.quantize(numbered(names)).to(device)
    model.swap(tbe.quantize(numbered(sorted(names))))
    model.update(tbe.Rows("user", [0], [[5.0]]))
    model.save(tmp_path / "m")
    loaded = [tbe.load(tmp_path / "m", device, map=map) for map in (False, True)]
    for each in (model, model.to("cpu"), copy.deepcopy(model), *loaded):
        assert features_to_pass(each) == names


def test_a_swap_does_not_change_an_order_that_is_certain() -> None:
    model = tbe.quantize(numbered(["a", "b"]))
    model.swap(tbe.quantize(numbered(["b", "a"])))
    assert_array_equal(model.lookup([0, 0], [0, 1, 2]), [[1, 0]])
