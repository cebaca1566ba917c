"""The options of features, batch sizes and FP8 output, against PyTorch, TorchRec and FBGEMM.

The tables hold small integers and the weights are multiples of 1/4, so every sum is exact in any
order, and the results must be equal. Only a mean has a tolerance.
"""

import json
from pathlib import Path

import command
import pytest
import torch
import torchrec
from arithmetic import LENGTHS, ROWS, Bags, float_table, request_of
from safetensors.torch import load_file, save_file
from torch.nn.functional import embedding_bag
from torchrec.modules.feature_processor_ import (
    PositionWeightedModule,
    PositionWeightedModuleCollection,
)
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection
from torchrec.modules.mc_modules import (
    LFU_EvictionPolicy,
    ManagedCollisionCollection,
    MCHManagedCollisionModule,
)

DIM = 12
MODES = pytest.mark.parametrize("mode", ["sum", "mean", "max"])


def integers(*shape: int) -> torch.Tensor:
    return torch.randint(-64, 64, shape).float()


def store(*flags: str, **tables: torch.Tensor) -> None:
    command.convert("quantize", {k: v.detach() for k, v in tables.items()}, "--format=fp32", *flags)


def features_flag(*features: dict | str) -> str:
    Path("features.json").write_text(json.dumps(features))
    return "--features_file=features.json"


def look_up(request: command.Tensors, **options: object) -> torch.Tensor:
    return command.lookup(request, features_flag({"table": "t", **options}))


def of_pytorch(
    table: torch.Tensor, request: command.Tensors, mode: str, padding_idx: int | None = None
) -> torch.Tensor:
    return embedding_bag(
        request["indices"],
        table,
        request["offsets"],
        mode=mode,
        per_sample_weights=request.get("weights"),
        include_last_offset=True,
        padding_idx=padding_idx,
    )


def assert_agree(ours: torch.Tensor, theirs: torch.Tensor, mode: str = "sum") -> None:
    """PyTorch divides a sum by its count, and tbe multiplies it by the rounded reciprocal."""
    torch.testing.assert_close(ours, theirs, rtol=3 * 2**-24 * (mode == "mean"), atol=0)


def last_ids(request: command.Tensors, count: int) -> command.Tensors:
    """Cuts each bag by hand to its last `count` ids."""
    offsets = torch.tensor([0, *(min(length, count) for length in LENGTHS)]).cumsum(0)
    return {
        name: offsets if name == "offsets" else torch.cat([b[-count:] for b in each.split(LENGTHS)])
        for name, each in request.items()
    }


def bag_collection(features: dict[str, list[str]], weighted: bool = False) -> torch.nn.Module:
    configs = [
        torchrec.EmbeddingBagConfig(ROWS, DIM, k, feature_names=v) for k, v in features.items()
    ]
    collection = torchrec.EmbeddingBagCollection(configs, is_weighted=weighted)
    for weight in collection.parameters():
        weight.data = integers(ROWS, DIM)
    return collection


def tables_of(collection: torch.nn.Module) -> command.Tensors:
    return {name: bag.weight for name, bag in collection.embedding_bags.items()}


@pytest.mark.parametrize("row_format", ["int2", "int4", "int8_f32"])
def test_the_maximum_of_quantized_rows(row_format: str) -> None:
    rows = command.convert("quantize", {"t": float_table(24)}, f"--format={row_format}")["t"]
    width, header = {"int2": ("2bit", 4), "int4": ("4bit", 4), "int8_f32": ("byte", 8)}[row_format]
    table = getattr(torch.ops.quantized, f"embedding_bag_{width}_unpack")(rows.roll(-header, 1))
    request = request_of(Bags.draw())
    assert_agree(command.lookup(request, "--pooling=max"), of_pytorch(table, request, "max"))


@MODES
def test_padding_id_is_pytorchs_padding_idx(mode: str) -> None:
    store(t=(table := integers(ROWS, DIM)))
    request = request_of(Bags.draw(id_limit=4))
    request["indices"][:2] = 3  # One bag has nothing else, and the next begins with it.
    ours = look_up(request, pooling=mode, padding_id=3)
    assert_agree(ours, of_pytorch(table, request, mode, padding_idx=3), mode)


@MODES
@pytest.mark.parametrize("max_length", [1, 32, 40])
@pytest.mark.parametrize("padding_id", [None, 3])
def test_max_length_keeps_the_last_ids(mode: str, max_length: int, padding_id: int | None) -> None:
    store(t=(table := integers(ROWS, DIM)))
    request = request_of(Bags.draw(id_limit=9))
    if mode == "sum":
        request["weights"] = integers(sum(LENGTHS)) / 4
    ours = look_up(request, pooling=mode, max_length=max_length, padding_id=padding_id)
    assert_agree(ours, of_pytorch(table, last_ids(request, max_length), mode, padding_id), mode)


@pytest.mark.parametrize("max_length", [1, 33, 600])
def test_padded_is_jagged_to_padded_dense(max_length: int) -> None:
    """FBGEMM keeps the first ids of a bag that is too long, so its bags are cut beforehand."""
    store(t=(table := float_table(DIM)))
    request = request_of(Bags.draw())
    kept = last_ids(request, max_length)
    theirs = torch.ops.fbgemm.jagged_to_padded_dense(
        table[kept["indices"]], [kept["offsets"]], [max_length]
    )
    ours = look_up(request, pooling="padded", max_length=max_length)
    assert_agree(ours.view(len(LENGTHS), max_length, DIM), theirs)


@pytest.mark.parametrize("rows", [1, 64, 199])
def test_modulo_is_pythons(rows: int) -> None:
    store(t=(table := integers(rows, DIM)))
    edges = [-(2**63), -(2**63) + 1, -rows - 1, -2, 0, rows, 2**32, 2**63 - 1]
    ids = edges + torch.randint(-(2**63), 2**63 - 1, (500,)).tolist()
    request = {"indices": torch.tensor(ids), "lengths": torch.tensor([len(ids)])}
    theirs = table[[each % rows for each in ids]]
    assert_agree(look_up(request, pooling="none", modulo=True), theirs)
    assert_agree(table[request["indices"].remainder(rows)], theirs)


@pytest.mark.parametrize("as_collection", [False, True])
def test_position_weights_are_torchrecs(as_collection: bool) -> None:
    bags, longest = bag_collection({"t": ["seen", "bought"]}, weighted=True), max(LENGTHS)
    if as_collection:
        processors = PositionWeightedModuleCollection({"seen": longest, "bought": longest})
        weights = {name: processors.position_weights[name] for name in ("seen", "bought")}
    else:
        processors = {name: PositionWeightedModule(longest) for name in ("seen", "bought")}
        weights = {name: each.position_weight for name, each in processors.items()}
    module = FeatureProcessedEmbeddingBagCollection(bags, processors)
    for each in weights.values():
        each.data = integers(longest) / 4
    store(**tables_of(bags), **{name: each[:, None] for name, each in weights.items()})
    request = request_of(Bags.draw(), Bags.draw())
    batch = torchrec.KeyedJaggedTensor.from_offsets_sync(["seen", "bought"], *request.values())
    flag = features_flag(*({"table": "t", "position_weights": name} for name in weights))
    assert_agree(command.lookup(request, flag), module(batch).values())


def test_the_default_row_is_that_of_managed_collisions() -> None:
    bags = bag_collection({"t": ["f"]})
    remap = MCHManagedCollisionModule(ROWS, torch.device("cpu"), LFU_EvictionPolicy(), 1)
    collisions = ManagedCollisionCollection({"t": remap}, bags.embedding_bag_configs())
    module = ManagedCollisionEmbeddingBagCollection(bags, collisions)
    known, unknown = torch.randint(2**62, (2, ROWS // 2))
    module(torchrec.KeyedJaggedTensor(["f"], known, lengths=torch.ones_like(known)))  # It learns.
    module.eval()

    pairs = torch.stack([remap._mch_sorted_raw_ids, remap._mch_remapped_ids_mapping], dim=1)
    pairs = pairs[pairs[:, 0] != 2**63 - 1]  # That id marks a slot that is free.
    assert set(pairs[:, 0].tolist()) == set(known.tolist())
    save_file({"t": pairs}, "remaps")
    store("--remaps=remaps", f"--default_rows=t={ROWS - 1}", **tables_of(bags))
    request = request_of(Bags(torch.cat([known, unknown])[Bags.draw().ids], None))
    theirs, _ = module(torchrec.KeyedJaggedTensor.from_offsets_sync(["f"], *request.values()))
    assert_agree(command.lookup(request, "--pooling=sum"), theirs.values())


def variable_batch(sizes: list[int], inverse: torch.Tensor | None) -> tuple:
    """Returns a request, and the same as TorchRec's batch with the keys a, b and c."""
    lengths, keys = torch.randint(40, (sum(sizes),)), list("abc")
    ids = torch.randint(ROWS, (int(lengths.sum()),))
    request = {"indices": ids, "lengths": lengths, "batch_sizes": torch.tensor(sizes)}
    return request, torchrec.KeyedJaggedTensor(
        keys,
        ids,
        lengths=lengths,
        stride_per_key_per_rank=[[size] for size in sizes],
        inverse_indices=None if inverse is None else (keys, inverse),
    )


def test_inverse_indices_are_torchrecs() -> None:
    bags, sizes = bag_collection({"users": ["a", "b"], "ads": ["c"]}), [3, 1, 50]
    store("--features=users,users,ads", **tables_of(bags))
    inverse = torch.stack([torch.randint(size, (70,)) for size in sizes])
    request, batch = variable_batch(sizes, inverse)
    assert_agree(command.lookup({**request, "inverse_indices": inverse}), bags(batch).values())


def test_one_bag_for_all_samples_is_torchrecs_with_inverse_indices_of_zero() -> None:
    bags = bag_collection({"users": ["a", "b"], "ads": ["c"]})
    store("--features=users,users,ads", **tables_of(bags))
    request, batch = variable_batch([1, 1, 50], torch.arange(50) * torch.tensor([[0], [0], [1]]))
    assert_agree(command.lookup(request), bags(batch).values())


def test_each_features_own_rows() -> None:
    store(t=(table := integers(ROWS, DIM)))
    request, batch = variable_batch([2, 1, 30], None)
    modes = ["none", "max", "sum"]
    save_file(request, "request.safetensors")
    flag = features_flag(*({"table": "t", "pooling": mode} for mode in modes))
    command.run("lookup", "model.tbe", "request.safetensors", "out", flag, "--expand=false")
    for f, (mode, bags) in enumerate(zip(modes, batch.to_dict().values(), strict=True)):
        own = {"indices": bags.values(), "offsets": bags.offsets()}
        theirs = table[bags.values()] if mode == "none" else of_pytorch(table, own, mode)
        assert_agree(load_file("out")[f"output.{f}"], theirs)


@pytest.mark.parametrize("pooling", ["none", "sum"])
def test_fp8_output_is_pytorchs_conversion_of_the_clamped_values(pooling: str) -> None:
    """The table has each FP8 value, each tie between two, their neighbours, and larger values."""
    exact = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    points = torch.cat([exact, (exact[1:] + exact[:-1]) / 2, torch.tensor([464, 480, 1e30])])
    table = torch.stack([points, *(points.nextafter(torch.tensor(to)) for to in (0.0, 1e38))], 1)
    store(t=torch.cat([table, -table], 1))
    ids = torch.arange(len(points))
    request = {"indices": ids, "lengths": torch.ones_like(ids)}
    theirs = (
        command.lookup(request, f"--pooling={pooling}").clamp(-448, 448).to(torch.float8_e4m3fn)
    )
    ours = command.lookup(request, f"--pooling={pooling}", "--dtype=fp8")
    assert ours.dtype == torch.float8_e4m3fn
    assert torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))
