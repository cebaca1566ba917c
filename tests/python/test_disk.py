"""Tables that stay in their file, and lookups that start early."""

import os
import re
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tables import exact_table, random_bags, rows_of, sums

import tbe

ITEMS, USERS = exact_table(5000, 32), exact_table(10, 8, seed=1)


@pytest.fixture
def path(tmp_path):
    tbe.quantize({"items": ITEMS, "users": USERS}).save(tmp_path / "model.tbe")
    return tmp_path / "model.tbe"


@pytest.fixture(params=["disk", "host", "cluster"])
def far(request, path, device):
    """A model whose table "items" has to be fetched, unless it is a host table on the CPU."""
    if request.param == "cluster":
        address = request.getfixturevalue("address")
        tbe.load(path).publish(address, grace=0)
        return tbe.load(address, device)
    return tbe.load(path, device, **{f"{request.param}_tables": "items"})


def test_a_disk_table_is_served_swapped_and_copied(path, device, capfd):
    model = tbe.load(path, device, disk_tables=["items"], host_cache_bytes=1 << 20)
    assert_array_equal(rows_of(model, "items"), ITEMS)
    stats = model.stats()
    items = stats.tables["items"]
    assert (items.residence, items.host_bytes, stats.source_cache_bytes) == ("disk", 0, 1 << 20)
    assert ("with io_uring" in capfd.readouterr().err) is items.uses_io_uring
    assert model.tables["items"].data is None

    tbe.quantize({"items": ITEMS[::-1]}).save(path)
    assert_array_equal(rows_of(model, "items"), ITEMS)
    model.swap(path)
    for each, residence in (
        (model, "disk"),
        (model.to(), "disk"),
        (model.to("cpu", disk_tables=()), "host"),
    ):
        assert each.stats().tables["items"].residence == residence
        assert_array_equal(rows_of(each, "items"), ITEMS[::-1])


def test_a_budget_chooses_the_disk_tables(path):
    tables = tbe.load(path, host_budget_bytes=10_000).stats().tables
    assert [each.residence for each in tables.values()] == ["disk", "host"]
    with pytest.raises(ValueError, match="not with `map`"):
        tbe.load(path, map=True, disk_tables="items")
    with pytest.raises(ValueError, match="`disk_deadline` must be above 0"):
        tbe.load(path, disk_deadline=0)
    for name, value in ("disk_deadline", "3"), ("host_budget_bytes", 1e6), ("disk_tables", [1]):
        with pytest.raises(TypeError, match=f"`{name}` must be"):
            tbe.load(path, **{name: value})


def test_a_file_that_is_cut_short_raises(path, device):
    model = tbe.load(path, device, disk_tables="items", host_cache_bytes=0)
    os.truncate(path, 1000)
    with pytest.raises(tbe.DamagedFileError, match=r"model\.tbe.*cut short"):
        rows_of(model, "items")
    ticket = model.prefetch([1], [0, 1], features="items")
    with pytest.raises(tbe.DamagedFileError, match=r"model\.tbe.*cut short"):
        model.lookup(prefetched=ticket)


def test_a_ticket_gives_what_a_lookup_does(far):
    ids, offsets = random_bags(10, 6)
    for options in (
        {},
        {"pooling": "mean", "dtype": "float16", "weights": np.arange(len(ids)) / 4},
        {"pooling": "none"},
        {"pooling": "none", "features": "items", "indices_are_capacity": True},
        {"batch_sizes": [5, 1]},
        {"batch_sizes": [2, 4], "expand": False},
        {"inverse_indices": [[2, 0], [1, -1]]},
    ):
        given = np.append(ids, [3] * ("indices_are_capacity" in options)).astype(ids.dtype)
        expected = far.lookup(given, offsets, **options)
        ticket = far.prefetch(given, offsets, **options)
        given[:] = 0
        actual, version = far.lookup(prefetched=ticket, return_version=True)
        assert type(actual) is type(expected) and version == ticket.wait() == 1
        for one, other in zip(actual, expected, strict=True):
            assert_array_equal(one, other, strict=True)


def test_a_ticket_is_restarted_and_reports_bad_input(far):
    ticket = far.prefetch([1, 5000], [0, 2], features="items")
    out = np.zeros((1, 32), np.float32)
    with pytest.raises(tbe.BadIdError, match="id 5000"):
        far.lookup(prefetched=ticket, out=out)
    assert_array_equal(out, ITEMS[1:2])
    ticket.restart([2, 3], lengths=[1, 1])
    assert_array_equal(far.lookup(prefetched=ticket), ITEMS[2:4])
    with pytest.raises(ValueError, match="was started for float32"):
        far.lookup(prefetched=ticket, dtype="float16")
    with pytest.raises((TypeError, ValueError), match="indices"):
        ticket.restart([0.5], [0, 1])
    with pytest.raises(tbe.FailedPreconditionError, match="latest request was refused"):
        far.lookup(prefetched=ticket)
    with pytest.raises(TypeError, match="has its request already"):
        far.lookup([1], [0, 1], prefetched=ticket)
    with pytest.raises(ValueError, match="this model's"):
        tbe.quantize({"items": USERS}).lookup(prefetched=ticket)
    with pytest.raises(ValueError, match=r"offsets\[1\] is 3"):
        far.prefetch([1], [0, 3], features="items")
    with pytest.raises(TypeError, match="takes `indices`"):
        far.lookup()


@pytest.mark.gpu
@pytest.mark.parametrize("pooling", ["sum", "none"])
def test_the_finish_is_captured(far, pooling):
    torch = pytest.importorskip("torch")
    if far.device == "cpu":
        pytest.skip("only a GPU has graphs")

    def request(seed):
        ids, offsets = random_bags(len(ITEMS), 16, seed)
        return np.resize(ids, 200), offsets

    ticket = far.prefetch(*request(0), pooling, features="items", indices_are_capacity=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(ValueError, match="needs a `device`"):
            far.lookup(prefetched=ticket)
        with pytest.raises(ValueError, match="cannot be captured"):
            ticket.restart(*request(0))
        out = 2 * far.lookup(prefetched=ticket, device="cuda")
    for seed in range(1, 6):
        ids, offsets = request(seed)
        ticket.restart(torch.from_numpy(ids), torch.from_numpy(offsets))
        graph.replay()
        kept = np.arange(200)[:, None] < offsets[-1]
        expected = sums(ITEMS, ids, offsets) if pooling == "sum" else ITEMS[ids] * kept
        assert_array_equal(out.cpu(), 2 * expected)
    far.check()
    with pytest.raises(ValueError, match="on the host for a prefetch"):
        far.prefetch(*(torch.from_numpy(each).cuda() for each in request(0)))
    del ticket
    graph.replay()
    with pytest.raises(tbe.FailedPreconditionError, match="ticket had been destroyed"):
        far.check()
    assert out.isnan().all()


def test_the_examples_of_the_manual(path, device):
    manual = (Path(__file__).parents[2] / "docs/scaling.md").read_text()
    load, eager, in_graph = re.findall(r"```python\n(.*?)```", manual, re.S)
    ids, offsets = random_bags(10, 6)
    expected = tbe.load(path).lookup(ids, offsets)
    names = {"tbe": tbe, "ids": ids, "offsets": offsets, "dense": 1}
    names |= {"bottom": lambda dense: dense, "top": lambda bottom, rows: bottom + rows}
    with chdir(path.parent):
        exec(load.replace('"cuda"', repr(device)).replace("<< 30", "<< 20"), names)
    exec(eager.replace('"cuda"', repr(device)), names)
    assert_array_equal(names["scores"].tolist(), expected + 1)
    if device == "cuda":
        names |= {"torch": pytest.importorskip("torch"), "requests": [(ids[::-1], offsets)]}
        exec(in_graph, names)
        assert_array_equal(names["scores"].cpu(), tbe.load(path).lookup(ids[::-1], offsets) + 1)
