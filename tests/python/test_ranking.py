"""Requests whose features have batch sizes of their own, and outputs away from their request."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from tables import A, exact_table, random_bags, sums

import tbe
from tbe import Feature

B = exact_table(3, 7)
# One user has the bag {0, 1}, and three candidates have the bags {2}, {} and {0}.
REQUEST = {"indices": [0, 1, 2, 0], "lengths": [2, 1, 0, 1], "batch_sizes": [1, 3]}
USER, CANDIDATES = A[:2].sum(0, keepdims=True), np.array([B[2], 0 * B[0], B[0]])
EXPANDED = np.hstack([USER.repeat(3, 0), CANDIDATES])


@pytest.fixture
def model(device: str) -> tbe.Model:
    return tbe.quantize({"a": A, "b": B}).to(device)


def as_tensors(request: dict, device: str) -> dict:
    return {
        name: values if name == "batch_sizes" else torch.tensor(values, device=device)
        for name, values in request.items()
    }


@pytest.fixture(params=["lists", "tensors"])
def given(request: pytest.FixtureRequest, device: str) -> object:
    """Turns a request into arrays on the host, or into tensors on the model's device."""
    return lambda arrays: arrays if request.param == "lists" else as_tensors(arrays, device)


def as_lists(matrices: list) -> list:
    return [each.tolist() for each in matrices]


@pytest.mark.parametrize("kind", [list, tuple, np.int32, np.uint8, torch.tensor])
def test_one_bag_goes_to_every_sample(model: tbe.Model, given: object, kind: type) -> None:
    out = model.lookup(**given({**REQUEST, "batch_sizes": kind([1, 3])}))
    assert out.tolist() == EXPANDED.tolist()
    assert model.stats().ids == 4


def test_a_user_may_have_no_candidates(model: tbe.Model, given: object) -> None:
    request = given({"indices": [0], "lengths": [1], "batch_sizes": [1, 0]})
    assert model.lookup(**request).shape == (0, 11)
    assert [each.shape for each in model.lookup(**request, expand=False)] == [(1, 4), (0, 7)]


@pytest.mark.parametrize("kind", [np.int32, np.int64, np.uint8])
def test_inverse_indices_pick_each_samples_bag(device: str, kind: type) -> None:
    table, sizes = exact_table(50, 12), [3, 40, 7]
    ids, offsets = random_bags(50, sum(sizes))
    inverse = np.random.default_rng(0).integers(0, sizes, (90, 3)).astype(kind).T  # It is strided.
    by_feature = np.split(sums(table, ids, offsets), np.cumsum(sizes)[:-1])
    expected = np.hstack([bags[picks] for bags, picks in zip(by_feature, inverse, strict=True)])
    model = tbe.quantize({"t": table}, features=["t"] * 3).to(device)
    assert_array_equal(
        model.lookup(ids, offsets, batch_sizes=sizes, inverse_indices=inverse), expected
    )
    ids, offsets, inverse = (torch.from_numpy(each).to(device) for each in (ids, offsets, inverse))
    out = model.lookup(ids, offsets, batch_sizes=sizes, inverse_indices=inverse)
    assert_array_equal(out.cpu(), expected)


def test_inverse_indices_need_no_batch_sizes_and_no_samples(
    model: tbe.Model, given: object
) -> None:
    request = given({"indices": [0, 1, 2, 0], "lengths": [1] * 4, "inverse_indices": [[1], [-1]]})
    assert model.lookup(**request).tolist() == [[*A[1], *0 * B[0]]]
    request = given({**REQUEST, "inverse_indices": [[], []]})
    assert model.lookup(**request).shape == (0, 11)


def test_inverse_indices_are_checked_like_ids(model: tbe.Model, given: object) -> None:
    request = given({**REQUEST, "inverse_indices": [[0, 1], [2, 0]]})
    with pytest.raises(tbe.BadIdError, match=r"inverse_indices\[1\] is 1"):
        model.lookup(**request)
    lenient = model.to(bad_ids="skip")
    assert lenient.lookup(**request).tolist() == [[*USER[0], *B[0]], [*0 * A[0], *B[2]]]
    assert lenient.bad_id_count == 1


def test_a_list_has_each_features_own_rows_in_one_buffer(model: tbe.Model, given: object) -> None:
    (user, candidates), version = model.lookup(**given(REQUEST), expand=False, return_version=True)
    assert (user.tolist(), candidates.tolist(), version) == (USER.tolist(), CANDIDATES.tolist(), 1)
    if torch.is_tensor(user):
        assert candidates.data_ptr() == user.data_ptr() + user.nbytes
        assert user.untyped_storage().nbytes() == (4 + 21) * 4
    else:
        assert user.base is candidates.base
        assert user.base.size == 4 + 21


@pytest.mark.parametrize("spare", [[], [99]])
def test_a_list_may_mix_poolings(model: tbe.Model, given: object, spare: list[int]) -> None:
    features = [
        Feature("b", "none"),
        Feature("a", "padded", max_length=2),
        "a",
        Feature("a", "none"),
    ]
    request = {"indices": [2, 0, 1, 0, 1, 2, 2, *spare], "offsets": [0, 1, 2, 3, 6, 7, 7]}
    out = model.lookup(
        **given({**request, "batch_sizes": [2, 1, 1, 2]}),
        features=features,
        expand=False,
        indices_are_capacity=bool(spare),
    )
    assert as_lists(out) == [B[[2, 0]].tolist(), [[*A[1], 0, 0, 0, 0]], [[*A.sum(0)]], [[*A[2]]]]


def test_a_sequence_takes_batch_sizes_and_may_be_a_list(model: tbe.Model, given: object) -> None:
    request = {**given(REQUEST), "pooling": "none"}
    assert as_lists(model.lookup(**request)) == as_lists([A[:2], B[[2, 0]]])
    assert model.lookup(**request, features=["a", "a"]).tolist() == A[[0, 1, 2, 0]].tolist()
    out = model.lookup(**request, features=["a", "a"], expand=False)
    assert as_lists(out) == as_lists([A[:2], A[[2, 0]]])


def test_a_list_in_a_buffer_of_the_callers(model: tbe.Model, device: str) -> None:
    for request, buffer in [
        (REQUEST, np.full(30, -1, np.float32)),
        (as_tensors(REQUEST, device), torch.full([30], -1.0, device=device)),
    ]:
        out = model.lookup(**request, expand=False, out=buffer[2:])
        assert as_lists(out) == as_lists([USER, CANDIDATES])
        assert buffer.tolist() == [-1, -1, *USER.flat, *CANDIDATES.flat, -1, -1, -1]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"batch_sizes": [4]}, ValueError, "1 values, but there are 2 features"),
        ({"batch_sizes": []}, ValueError, "a value for each feature"),
        ({"batch_sizes": [1, 2]}, ValueError, "add up to 3"),
        ({"batch_sizes": [5, -1]}, ValueError, r"batch_sizes\[1\] is -1"),
        ({"batch_sizes": [2**62, 2**62]}, ValueError, "outside 0 to"),
        ({"batch_sizes": [[1, 3]]}, ValueError, "must be 1-D"),
        ({"batch_sizes": 2}, ValueError, "must be 1-D"),
        ({"batch_sizes": [1.0, 3.0]}, TypeError, "`batch_sizes` must hold integers"),
        ({"batch_sizes": [2, 3], "lengths": [1, 1, 1, 1, 0]}, ValueError, "only with inverse"),
        ({"inverse_indices": [0, 0]}, ValueError, r"is \[2\], but must be \[2, samples\]"),
        ({"inverse_indices": [[0, 0]] * 3}, ValueError, r"is \[3, 2\], but must be \[2, samples\]"),
        ({"inverse_indices": [[0.0], [0.0]]}, TypeError, "`inverse_indices` must hold integers"),
        ({"inverse_indices": np.zeros((2, 2**20 + 1), np.int32)}, ValueError, "the limits are"),
        ({"inverse_indices": [[0], [0]], "pooling": "none"}, ValueError, "no inverse_indices"),
        ({"expand": False, "out": np.zeros(24, np.float32)}, ValueError, "1-D with 25 or more"),
        ({"expand": False, "out": np.zeros((25, 1), np.float32)}, ValueError, "1-D with 25"),
        ({"expand": False, "out": np.zeros(50, np.float32)[::2]}, ValueError, "no gaps"),
        ({"expand": False, "pooling": ["none", "sum"], "out": A}, ValueError, "takes no `out`"),
        ({"expand": False, "lengths": [2, 1, 0, 2]}, ValueError, "add up to 5"),
        ({"expand": False, "pooling": ["none"] * 2, "lengths": [9, 0, 0, 0]}, ValueError, "is 9"),
        ({"device": "tpu"}, ValueError, "unknown device 'tpu'"),
        ({"device": "cuda:99"}, ValueError, "on cuda:99, but the tables are not"),
        ({"device": "cpu", "out": EXPANDED.copy()}, TypeError, "not both"),
        ({"dtype": "fp8"}, TypeError, "NumPy has no float8_e4m3fn"),
    ],
)
def test_wrong_calls_are_refused(
    model: tbe.Model, change: dict, error: type[Exception], message: str
) -> None:
    with pytest.raises(error, match=message):
        model.lookup(**{**REQUEST, **change})
    assert_array_equal(model.lookup(**REQUEST), EXPANDED)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, "float8_e4m3fn", "FP8"])
@pytest.mark.parametrize("pooling", ["sum", "none"])
def test_fp8_output(device: str, dtype: object, pooling: str) -> None:
    floats = torch.randn(40, 9, generator=torch.Generator().manual_seed(0)) * 200
    model = tbe.quantize({"a": floats}, "fp32").to(device)
    ids, offsets = (torch.from_numpy(each).to(device) for each in random_bags(40, 30))
    expected = model.lookup(ids, offsets, pooling).clamp(-448, 448).to(torch.float8_e4m3fn)
    own = torch.empty_like(expected)
    for out in (
        model.lookup(ids, offsets, pooling, dtype=dtype),
        model.lookup(ids, offsets, pooling, out=own),
    ):
        assert out.dtype == torch.float8_e4m3fn
        assert torch.equal(out.view(torch.uint8), expected.view(torch.uint8))


def test_the_quantizer_takes_fp8_as_it_takes_other_floats() -> None:
    floats = torch.from_numpy(A).to(torch.float8_e4m3fn)
    assert_array_equal(tbe.quantize({"a": floats}).lookup([0, 1, 2], [0, 3], "none"), A)


def test_the_output_may_be_of_another_library_than_a_request_on_the_host(model: tbe.Model) -> None:
    own = torch.empty(3, 11)
    assert model.lookup(**REQUEST, out=own) is own
    made = model.lookup(**REQUEST, dtype=torch.bfloat16, device=torch.device("cpu"))
    assert made.dtype == torch.bfloat16
    assert own.tolist() == made.tolist() == EXPANDED.tolist()
    assert_array_equal(model.lookup(**REQUEST, device="cpu"), EXPANDED, strict=True)


def test_a_model_on_the_cpu_has_no_output_on_a_gpu() -> None:
    with pytest.raises(ValueError, match="on cuda, but the tables are not"):
        tbe.quantize({"a": A}).lookup([0], [0, 1], device="cuda")


@pytest.fixture
def on_gpu() -> tbe.Model:
    return tbe.quantize({"a": A, "b": B}).to("cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("host_tables", [(), "b"])
@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("tensors", [False, True])
def test_a_request_on_the_host_with_the_output_on_the_gpu(
    on_gpu: tbe.Model, host_tables: object, wait: bool, tensors: bool
) -> None:
    model = on_gpu.to(host_tables=host_tables)
    request = {**(as_tensors(REQUEST, "cpu") if tensors else REQUEST), "wait": wait}
    wide = torch.zeros(3, 13, device="cuda")
    model.lookup(**request, out=wide[:, 1:12])
    assert wide.tolist() == np.pad(EXPANDED, [(0, 0), (1, 1)]).tolist()
    for device in ("cuda", "cuda:0", torch.device("cuda")):
        out = model.lookup(**request, device=device, dtype="fp16")
        assert (out.is_cuda, out.dtype, out.tolist()) == (True, torch.float16, EXPANDED.tolist())
    out = model.lookup(**request, pooling=["none", "sum"], expand=False, device="cuda")
    assert out[0].is_cuda
    assert as_lists(out) == as_lists([A[:2], CANDIDATES])
    model.check()


@pytest.mark.gpu
def test_a_request_on_the_host_is_copied_and_runs_on_the_current_stream(on_gpu: tbe.Model) -> None:
    ids, outputs = np.zeros(1, np.int64), torch.zeros(20, 1, 4, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        outputs.fill_(-1)  # A lookup on another stream would come before this.
        for i, out in enumerate(outputs):
            ids[0] = i % 3
            on_gpu.lookup(ids, [0, 1], features="a", out=out, wait=False)
        assert outputs[:, 0].tolist() == A[np.arange(20) % 3].tolist()
    on_gpu.check()


@pytest.mark.gpu
def test_faults_of_a_request_on_the_host(on_gpu: tbe.Model) -> None:
    bad = {**REQUEST, "indices": [0, 7, 2, 0], "device": "cuda"}
    with pytest.raises(tbe.BadIdError, match="id 7"):
        on_gpu.lookup(**bad)
    on_gpu.lookup(**bad, wait=False)
    with pytest.raises(tbe.BadIdError, match="id 7"):
        on_gpu.check()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        out = torch.zeros(3, 11, device="cuda")
        with pytest.raises(tbe.FailedPreconditionError, match="cannot be captured"):
            on_gpu.lookup(**REQUEST, out=out)


@pytest.mark.gpu
def test_a_request_on_the_gpu_stays_there(on_gpu: tbe.Model) -> None:
    request = as_tensors(REQUEST, "cuda")
    for change, error, message in [
        ({"device": "cpu"}, ValueError, "`out` and `indices` are on different devices"),
        ({"out": EXPANDED.copy()}, TypeError, "the same kind of array"),
        ({"inverse_indices": torch.tensor([[0], [0]])}, ValueError, "different devices"),
        ({"batch_sizes": torch.tensor([1, 3]).cuda()}, ValueError, "must be on the host"),
        ({"pooling": ["none", "sum"], "expand": False, "wait": False}, ValueError, "must wait"),
    ]:
        with pytest.raises(error, match=message):
            on_gpu.lookup(**{**request, **change})


@pytest.mark.gpu
def test_a_ranking_request_can_be_captured(on_gpu: tbe.Model) -> None:
    request, graph = as_tensors(REQUEST, "cuda"), torch.cuda.CUDAGraph()
    inverse = torch.tensor([[0, 0], [2, 0]], device="cuda")
    with torch.cuda.graph(graph):  # A capture fails if anything in it waits for the GPU.
        matrices = on_gpu.lookup(**request, expand=False)
        expanded = on_gpu.lookup(**request)
        picked = on_gpu.lookup(**request, inverse_indices=inverse)
        with pytest.raises(ValueError, match="cannot be captured"):
            on_gpu.lookup(**request, pooling=["none", "sum"], expand=False)
    request["indices"].copy_(torch.tensor([2, 2, 1, 1]))
    graph.replay()
    on_gpu.check()
    user, candidates = [*2 * A[2]], [[*B[1]], [0] * 7, [*B[1]]]
    assert as_lists(matrices) == [[user], candidates]
    assert expanded.tolist() == [user + each for each in candidates]
    assert picked.tolist() == [user + candidates[0]] * 2
