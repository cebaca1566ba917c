"""Stand-ins work in whole TorchRec models, and replace the collections that prepare a batch."""

import copy
import json
import pickle
import zlib
from collections.abc import Callable

import pytest
import tbe.torch
import torch
from tables import A, exact_table
from torch import Tensor, nn

torchrec = pytest.importorskip("torchrec")
collections = pytest.importorskip("tbe.torch.collections")
inference = pytest.importorskip("torchrec.inference.modules")
processors = pytest.importorskip("torchrec.modules.feature_processor_")
processed = pytest.importorskip("torchrec.modules.fp_embedding_modules")
managers = pytest.importorskip("torchrec.modules.mc_modules")
managed = pytest.importorskip("torchrec.modules.mc_embedding_modules")
quantized = pytest.importorskip("torchrec.quant.embedding_modules")
tensordict = pytest.importorskip("tensordict")

pytestmark = pytest.mark.filterwarnings("ignore:torch.ao.quantization", "ignore:.*torch.jit")

ROWS, DIM = 12, 8
FEATURES = {"users": ["u"], "films": ["seen", "liked"]}
KEYS = ["u", "seen", "liked"]
SHUFFLED = ["liked", "other", "u", "seen"]


def assert_same(actual: object, expected: object) -> None:
    torch.testing.assert_close(tensors_of(actual), tensors_of(expected), rtol=0, atol=0)


def tensors_of(out: object) -> object:
    if isinstance(out, torchrec.KeyedTensor):
        return tensors_of(out.to_dict())
    if isinstance(out, torchrec.KeyedJaggedTensor):
        return tensors_of({f"{i} {key}": out[key] for i, key in enumerate(out.keys())})
    if isinstance(out, torchrec.JaggedTensor):
        return tensors_of((out.values(), out.lengths(), out.weights_or_none()))
    if isinstance(out, dict):
        return {name: tensors_of(each) for name, each in out.items()}
    if isinstance(out, tuple):
        return tuple(map(tensors_of, out))
    return out.cpu() if isinstance(out, Tensor) else out


def filled(collection: nn.Module, seed: int) -> nn.Module:
    for i, weight in enumerate(collection.requires_grad_(False).parameters()):
        weight.copy_(torch.from_numpy(exact_table(ROWS, DIM, seed + i)))
    return collection


def bags(
    seed: int = 0, kind: type = torchrec.EmbeddingBagCollection, **options: object
) -> nn.Module:
    configs = [
        torchrec.EmbeddingBagConfig(ROWS, DIM, t, feature_names=f) for t, f in FEATURES.items()
    ]
    return filled(kind(configs, **options), seed)


def sequences(seed: int = 10, **options: object) -> nn.Module:
    configs = [torchrec.EmbeddingConfig(ROWS, DIM, t, feature_names=f) for t, f in FEATURES.items()]
    return filled(torchrec.EmbeddingCollection(configs, **options), seed)


def batch(keys: list[str] = KEYS, among: Tensor | None = None, seed: int = 0) -> object:
    torch.manual_seed(seed)
    among = torch.arange(ROWS) if among is None else among
    lengths = torch.randint(5, (len(keys) * 6,))
    ids = among[torch.randint(len(among), (int(lengths.sum()),))]
    return torchrec.KeyedJaggedTensor(keys, ids, torch.randint(8, ids.shape) / 4, lengths)


def quantize(module: nn.Module) -> nn.Module:
    mapping = {
        torchrec.EmbeddingBagCollection: quantized.EmbeddingBagCollection,
        torchrec.EmbeddingCollection: quantized.EmbeddingCollection,
        managed.ManagedCollisionEmbeddingBagCollection: (
            quantized.QuantManagedCollisionEmbeddingBagCollection
        ),
        managed.ManagedCollisionEmbeddingCollection: (
            quantized.QuantManagedCollisionEmbeddingCollection
        ),
    }
    holder = nn.Sequential(module)
    if isinstance(module, processed.FeatureProcessedEmbeddingBagCollection):
        return inference.quantize_inference_model(nn.Sequential(holder), None, None, torch.half)[0][
            0
        ]
    return inference.quantize_embeddings(holder, torch.quint4x2, True, list(mapping), mapping)[0]


def compiled(module: nn.Module) -> Callable:
    torch.compiler.reset()
    return torch.compile(module, fullgraph=True, backend="aot_eager")


def scripted(module: nn.Module) -> Callable:
    return torch.jit.script(torch.fx.symbolic_trace(module))


class TwoCollections(nn.Module):
    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self.pooled, self.history = bags(seed), sequences(seed + 10)

    def forward(self, features: object) -> tuple:
        scores = self.pooled(features)["u"] @ self.history.embeddings["films"].weight.T
        return scores.to(self.pooled.device), self.history(features)


@pytest.mark.parametrize("follow", [False, True])
def test_a_network_may_read_a_collections_tables(device: str, follow: bool) -> None:
    original = TwoCollections()
    converted = tbe.torch.convert(TwoCollections().to(device), follow=follow)
    sparse = batch().to(torch.device(device))
    assert_same(converted(sparse), original(batch()))
    assert_same(compiled(converted)(sparse), original(batch()))
    assert converted.history.device == sparse.device()
    assert converted.pooled.output_dtype() == torch.float32

    ids, offsets = torch.tensor([3, 1, 4, 1]), torch.tensor([0, 1, 4])
    for path, calls in [
        (lambda net: net.history.embeddings["users"], [(ids.view(2, 2),)]),
        (
            lambda net: net.pooled.embedding_bags["films"],
            [(ids.view(2, 2),), (ids, offsets, ids / 2)],
        ),
    ]:
        ours, theirs = path(converted), path(original)
        assert (ours.num_embeddings, ours.embedding_dim) == (ROWS, DIM)
        for call in calls:
            assert_same(ours(*(each.to(device) for each in call)), theirs(*call))


@pytest.mark.parametrize("make", [bags, sequences])
def test_a_collection_takes_a_tensordict(make: Callable) -> None:
    parts = {
        key: torch.nested.nested_tensor_from_jagged(each.values(), each.offsets())
        for key, each in batch(SHUFFLED).to_dict().items()
    }
    features = tensordict.TensorDict(parts)
    assert_same(tbe.torch.convert(make())(features), make()(features))


def test_formats_by_table_in_two_collections() -> None:
    formats = {"users": "int8", "films": "int4", "history.embeddings.films": "fp16"}
    converted = tbe.torch.convert(TwoCollections(), formats, follow=True)
    assert {name: each.format for name, each in tbe.torch.model_of(converted).tables.items()} == {
        "pooled.embedding_bags.users": "int8",
        "pooled.embedding_bags.films": "int4",
        "history.embeddings.users": "int8",
        "history.embeddings.films": "fp16",
    }
    by_module = tbe.torch.convert(TwoCollections(), {"pooled": "int4", "history": "bf16"})
    assert_same(by_module(batch()), TwoCollections()(batch()))


def test_one_swap_refreshes_collections_of_floats_and_of_packed_rows(device: str) -> None:
    def make(seed: int) -> nn.Module:
        network = TwoCollections(seed)
        network.pooled = quantize(network.pooled)
        return network

    network = tbe.torch.convert(make(0), follow=True)
    network = tbe.torch.convert(make(0), follow=tbe.torch.model_of(network).to(device))
    tbe.torch.model_of(network).swap(tbe.torch.model_of(tbe.torch.convert(make(3), follow=True)))
    assert_same(network(batch().to(torch.device(device))), make(3)(batch()))


def test_tables_that_are_tied_across_collections_are_stored_once(device: str) -> None:
    original = TwoCollections()
    items = original.history.embeddings["films"].weight
    for each in original.pooled.embedding_bags.values():
        each.weight = items
    converted = tbe.torch.convert(copy.deepcopy(original)).to(device)
    assert converted.pooled.lookup.rows is converted.history.lookup.rows
    assert len(converted.pooled.lookup.quantization_errors) == 2
    assert_same(converted(batch().to(torch.device(device))), original(batch()))


def tied_network(seed: int) -> nn.Module:
    network = TwoCollections(seed)
    network.single = nn.Embedding(ROWS, DIM)
    for each in (*network.pooled.embedding_bags.values(), network.single):
        each.weight = network.history.embeddings["films"].weight
    return network


def as_released(path: str, tables: dict[str, Tensor]) -> dict[str, Tensor]:
    """Returns the state that release a163f04 saved for a module with these tables in FP32."""
    rows, placements = torch.empty(0, dtype=torch.uint8), {}
    for name, floats in sorted(tables.items()):
        rows = nn.functional.pad(rows, (0, -len(rows) % 256))
        shape = {"format": "fp32", "rows": ROWS, "dim": DIM, "stride": 4 * DIM}
        placements[name] = {**shape, "start": len(rows)}
        rows = torch.cat([rows, floats.detach().view(torch.uint8).flatten()])
    layout = {"tables": placements, "features": [], "skip_bad_ids": False}
    checksum = torch.tensor(zlib.crc32(json.dumps(layout, separators=(",", ":")).encode()))
    return {f"{path}.lookup.rows": rows, f"{path}.lookup.layout_checksum": checksum}


@pytest.mark.parametrize("how", ["copy", "assign", "meta"])
def test_an_earlier_releases_state_with_tied_tables_loads(device: str, how: str) -> None:
    trained = tied_network(5)
    state = as_released("single", {"weight": trained.single.weight})
    for path, kind in [("pooled", "embedding_bags"), ("history", "embeddings")]:
        tables = trained.get_submodule(f"{path}.{kind}")
        state |= as_released(path, {name: each.weight for name, each in tables.items()})
    network = tbe.torch.convert(tied_network(0), "fp32").to("meta" if how == "meta" else device)
    network.load_state_dict(state, assign=how != "copy")
    assert network.pooled.lookup.rows is network.history.lookup.rows is network.single.lookup.rows

    again = tbe.torch.convert(tied_network(0), "fp32")
    again.load_state_dict(network.state_dict())
    for each in (network.to(device), again.to(device)):
        assert_same(each(batch().to(torch.device(device))), trained(batch()))
        assert each.single.weight.tolist() == trained.single.weight.tolist()

    with pytest.raises(ValueError, match="other names, shapes or formats"):
        tbe.torch.convert(tied_network(0), "bf16").load_state_dict(state)
    state["pooled.lookup.rows"] = state["pooled.lookup.rows"][:-1]
    with pytest.raises(ValueError, match="other names, shapes or formats"):
        again.load_state_dict(state)


class Doubled(torchrec.EmbeddingBagCollection):
    def forward(self, features: object) -> Tensor:
        return 2 * super().forward(features).values()


def test_a_subclass_of_a_collection_keeps_its_behaviour() -> None:
    converted = tbe.torch.convert(bags(kind=Doubled))
    assert not list(converted.parameters())
    assert_same(pickle.loads(pickle.dumps(converted))(batch()), bags(kind=Doubled)(batch()))


def test_a_collection_without_tables_stays() -> None:
    network = nn.Sequential(torchrec.EmbeddingBagCollection([]), bags())
    assert type(tbe.torch.convert(network)[0]) is torchrec.EmbeddingBagCollection


def test_a_virtual_table_needs_a_keyed_one() -> None:
    config = torchrec.EmbeddingBagConfig(3, 4, "a", use_virtual_table=True)
    keyed = collections.EmbeddingBagCollection(
        tbe.quantize({"a": A}, keys={"a": [7, 2**40, 9]}), [config]
    )
    sparse = torchrec.KeyedJaggedTensor(["a"], torch.tensor([2**40, 0]), lengths=torch.tensor([2]))
    assert keyed(sparse).values().tolist() == [A[1].tolist()]
    with pytest.raises(ValueError, match="needs a keyed table"):
        collections.EmbeddingBagCollection(tbe.quantize({"a": A}), [config])
    with pytest.raises(ValueError, match="does not hold its rows"):
        tbe.torch.convert(torchrec.EmbeddingBagCollection([config]))


# ---- Position weights ----


class Halved(processors.PositionWeightedModuleCollection):
    def forward(self, features: object) -> object:
        features = super().forward(features)
        features.weights().div_(2)
        return features


def position_weighted(kind: type = processors.PositionWeightedModuleCollection) -> nn.Module:
    processor = kind({"seen": 4, "liked": 6, "other": 4}).requires_grad_(False)
    for i, weights in enumerate(processor.parameters()):
        weights.copy_(torch.arange(len(weights)) / 4 - i)
    return processed.FeatureProcessedEmbeddingBagCollection(bags(is_weighted=True), processor)


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("keys", [KEYS, SHUFFLED])
def test_position_weights_move_into_the_lookup(device: str, follow: bool, keys: list) -> None:
    original = quantize(position_weighted())
    converted = tbe.torch.convert(original, follow=follow)
    if follow:
        converted = tbe.torch.convert(original, follow=tbe.torch.model_of(converted).to(device))
    assert converted.is_weighted() and not list(converted.parameters())
    sparse = batch(keys).to(torch.device(device))
    assert_same(converted.to(device)(sparse), original(batch(keys)))
    unweighted = torchrec.KeyedJaggedTensor(keys, sparse.values(), lengths=sparse.lengths())
    assert_same(compiled(converted)(unweighted), original(batch(keys)))


def test_a_bag_with_more_ids_than_positions_is_refused() -> None:
    ids, lengths = torch.arange(5), torch.tensor([0, 5, 0])
    with pytest.raises(tbe.BadIdError):
        tbe.torch.convert(quantize(position_weighted()))(
            torchrec.KeyedJaggedTensor(KEYS, ids, lengths=lengths)
        )


@pytest.mark.parametrize("make", [position_weighted, lambda: quantize(position_weighted(Halved))])
def test_any_other_processor_still_runs(make: Callable) -> None:
    assert_same(tbe.torch.convert(make())(batch(SHUFFLED)), make()(batch(SHUFFLED)))


# ---- Managed collisions ----

SEEN = torch.tensor([2**62, -5, 77, 3, 2**63 - 2, 2**40, 0])
ANY = torch.cat([SEEN, torch.tensor([1, -9, 2**63 - 3, 2**50])])


def with_collisions(make: Callable, seen: Tensor = SEEN, **options: object) -> nn.Module:
    collection = make()
    pooled = isinstance(collection, torchrec.EmbeddingBagCollection)
    configs = collection.embedding_bag_configs() if pooled else collection.embedding_configs()
    policy = managers.LFU_EvictionPolicy()
    modules = {
        name: managers.MCHManagedCollisionModule(ROWS, torch.device("cpu"), policy, 1, **options)
        for name in FEATURES
    }
    kind = getattr(managed, f"ManagedCollision{type(collection).__name__}")
    module = kind(collection, managers.ManagedCollisionCollection(modules, configs), True)
    for seed in range(3):  # These steps of training give out the slots.
        module(batch(among=seen, seed=seed))
    return module.eval()


@pytest.mark.parametrize("make", [bags, lambda: bags(is_weighted=True), sequences])
@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("keys", [KEYS, SHUFFLED])
def test_managed_collisions_become_keyed_tables(
    device: str, make: Callable, follow: bool, keys: list
) -> None:
    original = quantize(with_collisions(make))
    converted = tbe.torch.convert(original, follow=follow)
    if follow:
        model = tbe.torch.model_of(converted).to(device)
        assert list(model.tables) == ["films", "films.slots", "users", "users.slots"]
        converted = tbe.torch.convert(original, follow=model)
    assert not any(
        isinstance(each, managers.ManagedCollisionModule) for each in converted.modules()
    )
    # TorchRec's managers go on assuming the order of keys that they were trained with.
    expected = original(batch(keys, ANY).permute([keys.index(key) for key in KEYS]))
    assert 1 < len(expected[1].values().unique()) < len(ANY)
    sparse = batch(keys, ANY).to(torch.device(device))
    assert_same(converted.to(device)(sparse), expected)
    assert_same(converted.bfloat16()(sparse)[1], expected[1])


def test_a_followed_model_may_have_the_keys_of_a_checkpoint_as_names() -> None:
    original = bags()
    weights = {f"sparse.{key}": rows for key, rows in original.state_dict().items()}
    converted = tbe.torch.convert(original, follow=tbe.quantize(weights, "fp32"))
    assert_same(converted(batch()), tbe.torch.convert(original, "fp32")(batch()))


@pytest.mark.parametrize("make", [bags, sequences])
@pytest.mark.parametrize("prepare", [compiled, scripted])
def test_managed_collisions_can_be_compiled(make: Callable, prepare: Callable) -> None:
    original = quantize(with_collisions(make))
    assert_same(prepare(tbe.torch.convert(original))(batch(among=ANY)), original(batch(among=ANY)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: with_collisions(bags),
        lambda: quantize(with_collisions(bags, input_hash_func=lambda ids, size: ids % 5)),
        lambda: quantize(with_collisions(sequences, seen=torch.tensor([-1, 77, 3]))),
    ],
    ids=["floats", "hashed", "pruned id as a key"],
)
def test_any_other_manager_still_runs(make: Callable) -> None:
    sparse = batch(among=torch.cat([ANY, torch.tensor([-1])]))
    converted = tbe.torch.convert(make())
    assert any(isinstance(each, collections._Collection) for each in converted.modules())
    assert_same(converted(sparse), make()(sparse))


@pytest.mark.parametrize(
    "make",
    [
        TwoCollections,
        lambda: quantize(bags()),
        lambda: quantize(position_weighted()),
        lambda: quantize(with_collisions(bags)),
    ],
    ids=["floats", "quantized", "position weights", "managed collisions"],
)
def test_collections_on_meta_load_a_quantized_state(make: Callable) -> None:
    trained = tbe.torch.convert(make())
    converted = tbe.torch.convert(nn.Module.to(make(), "meta"))  # TorchRec's own `to` may not move.
    assert all(each.is_meta for each in converted.buffers())
    converted.load_state_dict(trained.state_dict(), assign=True)
    assert_same(converted(batch()), trained(batch()))
