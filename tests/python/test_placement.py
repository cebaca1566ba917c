"""Tables that are not on the model's device: on the host behind a GPU, or at an address."""

import socket
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from tables import A, exact_table, random_bags, rows_of

import tbe

LARGE = exact_table(20_000, 128)


def residences(model: tbe.Model) -> list[str]:
    return [table.residence for table in model.stats().tables.values()]


@pytest.mark.parametrize(
    "options",
    [
        {"host_tables": "large"},
        {"host_tables": ["large"], "gpu_cache_bytes": 1 << 18},
        {"gpu_budget_bytes": 1 << 19},
    ],
)
def test_host_tables_give_the_same_bits_through_refreshes(
    device: str, options: dict, tmp_path: Path
) -> None:
    on_cpu = tbe.quantize({"large": LARGE / 7, "small": LARGE[:100] / 3})
    on_cpu.save(tmp_path / "m")
    model = tbe.load(tmp_path / "m", device, **options)
    ids, offsets = random_bags(100, 200)
    tensors = [torch.tensor(array, device=device) for array in (ids, offsets)]
    for refresh in (
        lambda each: each.update(tbe.Rows("large", ids[:9], LARGE[-9:])),
        lambda each: each.swap(tbe.quantize({"large": LARGE / 5})),
        lambda each: None,
    ):
        for pooling in ("sum", "none"):
            expected = on_cpu.lookup(ids, offsets, pooling)
            assert_array_equal(model.lookup(ids, offsets, pooling), expected)
            assert_array_equal(model.lookup(*tensors, pooling, wait=False).cpu(), expected)
        assert refresh(model) == refresh(on_cpu)
    model.check()
    assert residences(model) == residences(model.to())
    assert residences(model) == ["host", "host" if device == "cpu" else "gpu"]
    assert_array_equal(model.tables["large"].data[:, :68], on_cpu.tables["large"].data)
    stats = model.stats()
    cached = device == "cuda" and "gpu_cache_bytes" in options
    assert (stats.gpu_cache_bytes > 0, stats.tables["large"].cache_hits > 0) == (cached, cached)
    assert (stats.tables["large"].fetched_rows > 0) == (device == "cuda")


@pytest.mark.gpu
def test_a_lookup_in_host_tables_reports_bad_ids_and_is_not_captured() -> None:
    model = tbe.quantize({"a": A, "b": A}).to("cuda", host_tables="a")
    ids, offsets = torch.tensor([2]).cuda(), torch.tensor([0, 1]).cuda()
    with pytest.raises(tbe.BadIdError, match="id 3"):
        model.lookup(ids + 1, offsets, features="a")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(tbe.FailedPreconditionError, match="captur"):
            model.lookup(ids, offsets, features="a")
        out = model.lookup(ids, offsets, features="b")
    with model.replaying():
        graph.replay()
    assert out.tolist() == [A[2].tolist()]
    assert_array_equal(rows_of(model), A)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"gpu_cache_bytes": -1}, ValueError, "`gpu_cache_bytes` is negative"),
        ({"remote_cache_bytes": -1}, ValueError, "`remote_cache_bytes` is negative"),
        ({"remote_deadline": 0}, ValueError, "`remote_deadline`"),
        ({"remote_deadline": np.nan}, ValueError, "`remote_deadline`"),
        ({"gpu_budget_bytes": 1.5}, TypeError, "integer"),
        ({"host_tables": [1]}, TypeError, "str"),
        ({"host_table": "a"}, TypeError, "host_table"),
    ],
)
def test_wrong_options_are_refused(options: dict, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        tbe.quantize({"a": A}).to(**options)


def test_an_address_reaches_the_client_whole() -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        address = f"redis://127.0.0.1:{silent.getsockname()[1]}/name"
        with pytest.raises((tbe.DeadlineExceededError, tbe.UnavailableError)):
            tbe.load(address, remote_deadline=0.2)
        silent.accept()[0].close()


@pytest.mark.parametrize("kind", [str, str.encode, Path])
def test_no_message_repeats_the_password_in_an_address(kind: type) -> None:
    model, password = tbe.quantize({"a": A}, remote_deadline=0.2), "swordfish"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = kind(f"redis://user:{password}@127.0.0.1:{silent.getsockname()[1]}/name")
        for call in (tbe.load, model.swap, model.save):
            with pytest.raises((tbe.Error, ValueError)) as raised:
                call(address)
            assert password not in "".join(traceback.format_exception(raised.value))
