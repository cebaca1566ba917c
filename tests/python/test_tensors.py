"""`Model.lookup` with PyTorch tensors."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch
from tables import A, exact_table, random_bags, sums

import tbe


def busy() -> None:
    """Holds the current stream up, so that work put on another by mistake runs too early."""
    torch.cuda._sleep(20_000_000)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
def test_tensors_give_the_bits_of_numpy_on_the_cpu(
    device: str, dtype: torch.dtype, pooling: str
) -> None:
    floats = torch.randn(100, 20, generator=torch.Generator().manual_seed(0))
    model = tbe.quantize({"a": floats.to(device, dtype).requires_grad_()})
    ids, offsets = random_bags(100, 50)
    expected = torch.from_numpy(model.lookup(ids, offsets, pooling)).to(device, dtype)
    tensors = [torch.from_numpy(array).to(device) for array in (ids, offsets)]
    out = model.to(torch.device(device)).lookup(*tensors, pooling, dtype=dtype)
    torch.testing.assert_close(out, expected, rtol=0, atol=0)


def test_strided_tensors_and_other_weights(model: tbe.Model, device: str) -> None:
    ids = torch.tensor([99, 0, 99, 1, 99, 2], device=device)[1::2]
    lengths = torch.tensor([9, 1, 2], dtype=torch.int32, device=device)[1:]
    weights = torch.tensor(2.0, dtype=torch.float16, device=device, requires_grad=True).expand(3)
    wide = torch.full((2, 6), -1.0, device=device)
    model.lookup(ids, lengths=lengths, weights=weights, out=wide[:, 1:5])
    assert wide.tolist() == [[-1, *2 * A[0], -1], [-1, *2 * (A[1] + A[2]), -1]]


def test_host_tensors_stay_on_the_host(model: tbe.Model) -> None:
    out = model.lookup(torch.tensor([2]), torch.tensor([0, 1]))
    assert torch.equal(out, torch.from_numpy(A[2:]))


def test_empty_and_ragged_sequences(device: str) -> None:
    b = exact_table(3, 7)
    model = tbe.quantize({"a": A, "b": b}).to(device)
    ids, offsets = torch.tensor([2, 0, 1], device=device), torch.tensor([0, 1, 3], device=device)
    blocks = model.lookup(ids, offsets, "none")
    assert [block.tolist() for block in blocks] == [A[2:].tolist(), b[:2].tolist()]
    assert model.lookup(ids[:0], 0 * offsets).tolist() == [[0] * 11]
    assert model.lookup(ids[:0], offsets[:1]).shape == (0, 11)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.uint32, torch.uint64])
def test_narrow_and_unsigned_tensors(device: str, dtype: torch.dtype) -> None:
    b = exact_table(3, 7)
    model = tbe.quantize({"a": A, "b": b}).to(device)
    ids, offsets, lengths = (
        torch.tensor(x).to(dtype).to(device) for x in ([2, 0, 1], [0, 1, 3], [1, 2])
    )
    for bounds in ({"offsets": offsets}, {"lengths": lengths}):
        blocks = model.lookup(ids, pooling="none", **bounds)
        assert [block.tolist() for block in blocks] == [A[2:].tolist(), b[:2].tolist()]
    with pytest.raises(TypeError, match="`indices` must hold integers"):
        model.lookup(torch.ones(3, dtype=torch.bool, device=device), offsets)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_spare_rows_of_a_sequence_are_zeros(model: tbe.Model, device: str, mode: type) -> None:
    ids, offsets = torch.tensor([1, 2, 2], device=device), torch.tensor([0, 1], device=device)
    with mode():
        used = torch.ones(3, 4, device=device)
    for out in (None, used):
        rows = model.lookup(ids, offsets, "none", out=out, indices_are_capacity=True)
        assert rows.tolist() == [A[1].tolist(), [0] * 4, [0] * 4]


def test_sequences_of_different_dims_keep_no_stale_memory(device: str) -> None:
    model = tbe.quantize({"a": A, "b": exact_table(3, 7)}).to(device)
    ids, lengths = torch.tensor([1, 2], device=device), torch.tensor([2, 0], device=device)
    first, _ = model.lookup(ids, pooling="none", lengths=lengths)
    assert first.tolist() == A[1:].tolist()
    assert first.untyped_storage().nbytes() == first.nbytes


def saved_by_autograd(device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The input of a dense layer, and a loss whose gradient needs it."""
    wide = torch.ones(1, 6, device=device)
    return wide, torch.nn.Linear(6, 1, device=device)(wide).sum()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_autograd_learns_that_out_was_written(model: tbe.Model, device: str, mode: type) -> None:
    wide, loss = saved_by_autograd(device)
    ids, offsets = torch.tensor([1], device=device), torch.tensor([0, 1], device=device)
    with mode():
        model.lookup(ids, offsets, out=wide[:, 1:5])
        own = model.lookup(ids, offsets, out=torch.empty(1, 4, device=device))
    assert own.tolist() == wide[:, 1:5].tolist() == [A[1].tolist()]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("view", [np.asarray, lambda array: np.asarray(memoryview(array))])
@pytest.mark.parametrize("offsets", [[0, 1], [0, 9]])
def test_autograd_learns_of_a_write_through_numpy(view: Callable, offsets: list[int]) -> None:
    wide, loss = saved_by_autograd("cpu")
    with suppress(tbe.InvalidArgumentError):  # bad offsets write NaN
        tbe.quantize({"a": A}).lookup([1], offsets, out=view(wide.numpy())[:, 1:5])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.gpu
def test_a_fault_reaches_its_own_call_or_else_check() -> None:
    model, device = tbe.quantize({"a": A}).to("cuda"), "cuda"
    good, bad, offsets = (torch.tensor(x, device=device) for x in ([0, 1], [1, 7], [0, 2]))
    with pytest.raises(tbe.BadIdError, match="id 7"):
        model.lookup(bad, offsets)
    model.check()
    out = model.lookup(bad, offsets, wait=False)
    model.lookup(good, offsets)
    many = torch.zeros(50_000, dtype=torch.int32, device=device)  # outgrows the context at fault
    model.lookup(many, lengths=many + 1, wait=False)
    with pytest.raises(tbe.BadIdError, match="id 7"):
        model.check()
    model.check()
    assert out.tolist() == [A[1].tolist()]


class Wrapper(torch.Tensor):
    __torch_dispatch__ = classmethod(lambda *_: NotImplemented)


def test_tensors_that_are_more_than_their_memory_are_not_misread() -> None:
    model, offsets = tbe.quantize({"a": A}), torch.tensor([0, 1])
    ids, weights = torch._neg_view(torch.tensor([-1])), torch.tensor([2j]).conj().imag
    assert model.lookup(ids, offsets, weights=weights).tolist() == [(-2 * A[1]).tolist()]
    with pytest.raises(ValueError, match="`weights` must have memory of its own"):
        model.lookup(ids, offsets, weights=torch.Tensor._make_wrapper_subclass(Wrapper, (1,)))


def test_a_mix_of_libraries_is_refused() -> None:
    with pytest.raises(TypeError, match="`offsets` must be a tensor"):
        tbe.quantize({"a": A}).lookup(torch.tensor([0]), [0, 1])


@pytest.mark.gpu
def test_a_mix_of_devices_is_refused() -> None:
    model, ids, offsets = tbe.quantize({"a": A}), torch.tensor([0]).cuda(), torch.tensor([0, 1])
    with pytest.raises(ValueError, match="but the tables are not"):
        model.lookup(ids, offsets.cuda())
    with pytest.raises(ValueError, match="different devices"):
        model.to("cuda").lookup(ids, offsets)


@pytest.mark.gpu
def test_each_thread_runs_on_its_current_stream() -> None:
    table = exact_table(100, 24)
    model = tbe.quantize({"a": table}).to("cuda")

    def serve(seed: int) -> None:
        arrays = random_bags(100, 500, seed)
        with torch.cuda.stream(torch.cuda.Stream()):
            ids, offsets = (torch.from_numpy(array).cuda() for array in arrays)
            for wait in (False, True, False, True):
                late = torch.zeros_like(ids)
                busy()
                late.copy_(ids)
                out = model.lookup(late, offsets, wait=wait)
                assert out.tolist() == sums(table, *arrays).tolist()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(serve, range(4)))
    model.check()


@pytest.mark.gpu
def test_the_very_first_lookup_can_be_captured() -> None:
    model = tbe.quantize({"a": A}).to("cuda")
    ids, lengths = torch.tensor([0, 99, 99]).cuda(), torch.tensor([1]).cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = model.lookup(ids, lengths=lengths, indices_are_capacity=True)
    graph.replay()
    model.check()
    assert out.tolist() == [A[0].tolist()]
    ids.copy_(torch.tensor([1, 2, 3]))
    lengths.fill_(3)
    graph.replay()
    with pytest.raises(tbe.BadIdError, match="id 3"):
        model.check()
    assert out.tolist() == [(A[1] + A[2]).tolist()]


@pytest.mark.gpu
def test_a_model_may_be_freed_while_another_is_captured() -> None:
    models = [tbe.quantize({"a": A}).to("cuda") for _ in range(2)]
    ids, offsets = torch.tensor([2]).cuda(), torch.tensor([0, 1]).cuda()
    graphs = [torch.cuda.CUDAGraph() for _ in models]
    with torch.cuda.graph(graphs[1]):
        models[1].lookup(ids, offsets)
    with torch.cuda.graph(graphs[0]):
        del models[1]
        out = models[0].lookup(ids, offsets)
    graphs[0].replay()
    assert out.tolist() == [A[2].tolist()]
