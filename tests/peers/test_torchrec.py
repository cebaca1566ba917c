"""TorchRec's quantized modules, saved with torch.save as their users do."""

import command
import pytest
import torch
import torchrec
from arithmetic import (
    BITS,
    LENGTHS,
    ROWS,
    Bags,
    check_quantized,
    check_sums,
    float_table,
    request_of,
    row_bytes,
)
from torchrec.inference.modules import quantize_embeddings
from torchrec.quant import embedding_modules as quantized

DTYPES = {
    "int2": torch.quint2x4,
    "int4": torch.quint4x2,
    "int8": torch.qint8,
    "fp16": torch.float16,
    "fp32": torch.float32,
}
FORMATS = pytest.mark.parametrize("row_format", DTYPES)
FORMS = pytest.mark.parametrize("split", [False, True], ids=["fused", "split"])


def quantize(
    collection: torch.nn.Module, formats: dict[str, str], split: bool, row_alignment: int = 16
) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    """A model with the collection, quantized, and a dense layer; and its tables' floats."""
    floats = {}
    for key, weight in collection.state_dict().items():
        floats[key.split(".")[-2]] = weight.copy_(float_table(weight.shape[1])).clone()
    setattr(collection, quantized.MODULE_ATTR_QUANT_STATE_DICT_SPLIT_SCALE_BIAS, split)
    setattr(collection, quantized.MODULE_ATTR_ROW_ALIGNMENT_INT, row_alignment)
    setattr(collection, quantized.MODULE_ATTR_REGISTER_TBES_BOOL, True)
    model = quantize_embeddings(
        torch.nn.ModuleDict({"sparse": collection, "dense": torch.nn.Linear(3, 3)}),
        dtype=torch.qint8,
        inplace=True,
        additional_qconfig_spec_keys=[torchrec.EmbeddingCollection],
        additional_mapping={torchrec.EmbeddingCollection: quantized.EmbeddingCollection},
        per_table_weight_dtype={name: DTYPES[row_format] for name, row_format in formats.items()},
    )
    state = model.state_dict()
    # torch.save refuses the split form's views of one buffer, as they differ in type.
    command.convert_pickle({key: value.clone() for key, value in state.items()} if split else state)
    return model["sparse"], floats


def bag_collection(
    dims: dict[str, int], pooling: str = "sum", weighted: bool = False
) -> torch.nn.Module:
    tables = [
        torchrec.EmbeddingBagConfig(
            ROWS, dim, name, feature_names=[name], pooling=torchrec.PoolingType[pooling.upper()]
        )
        for name, dim in dims.items()
    ]
    return torchrec.EmbeddingBagCollection(tables, is_weighted=weighted)


def run_import(*flags: str, code: int = 0) -> str:
    files = ("model.pt.safetensors", "model.tbe")
    return command.run("import", *files, "--from=torchrec", *flags, code=code)


def by_table(flag: str, values: dict[str, str] | dict[str, int]) -> str:
    return f"--{flag}=" + ",".join(f"{name}={value}" for name, value in values.items())


def jagged(keys: list[str], request: command.Tensors) -> torchrec.KeyedJaggedTensor:
    return torchrec.KeyedJaggedTensor.from_offsets_sync(
        keys, request["indices"].clone(), request["offsets"].clone(), request.get("weights")
    )


@FORMATS
@FORMS
@pytest.mark.parametrize("row_alignment", [1, 8, 16])
def test_importing_and_quantizing_give_its_rows(
    row_format: str, split: bool, row_alignment: int
) -> None:
    dims = {f"d{dim}": dim for dim in (8, 24, 48, 56, 200)}
    formats = dict.fromkeys(dims, row_format)
    module, floats = quantize(bag_collection(dims), formats, split, row_alignment)
    run_import(f"--format={row_format}", by_table("dim", dims))
    imported = command.stored_rows()
    ours = command.convert("quantize", floats, f"--format={row_format}")
    # FBGEMM's own buffers, which the state dict is a view of.
    buffers = module.tbes[0].split_embedding_weights(split_scale_shifts=False)
    assert imported.keys() == dims.keys()
    for (name, dim), (padded, _) in zip(dims.items(), buffers, strict=True):
        expected = padded[:, : row_bytes(row_format, dim)]
        assert torch.equal(imported[name], expected)
        check_quantized(ours[name], expected, floats[name], row_format)


@FORMATS
def test_padding_asks_for_the_dim(row_format: str) -> None:
    quantize(bag_collection({"t": 40}), {"t": row_format}, split=False)
    assert "--dim" in run_import(f"--format={row_format}", code=1)
    assert "its dim is given as 400" in run_import(f"--format={row_format}", "--dim=400", code=1)


def test_padding_to_another_alignment_asks_for_the_dim() -> None:
    quantize(bag_collection({"t": 64}), {"t": "int8"}, split=False, row_alignment=8)
    assert "a dim from 61 to 68" in run_import("--format=int8", code=1)


@FORMS
@pytest.mark.parametrize("row_format", ["int2", "int4", "int8"])
def test_its_rows_do_not_pass_for_those_of_pytorch(row_format: str, split: bool) -> None:
    quantize(bag_collection({"t": 64}), {"t": row_format}, split)
    call = ("import", "model.pt.safetensors", "model.tbe", f"--format={row_format}")
    assert "--from=torchrec" in command.run(*call, "--from=pytorch", code=1)


@pytest.mark.parametrize("row_format", ["int2", "int4", "int8"])
def test_split_rows_tell_their_dim(row_format: str) -> None:
    quantize(bag_collection({"t": 64}), {"t": row_format}, split=True)
    run_import(f"--format={row_format}")
    assert command.stored_rows()["t"].shape == (ROWS, 4 + 8 * BITS[row_format])


@FORMS
@pytest.mark.parametrize(("pooling", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
def test_bags_of_every_format_in_one_model(split: bool, pooling: str, weighted: bool) -> None:
    formats = {f"商品_{row_format}": row_format for row_format in DTYPES}
    dims = dict(zip(formats, (72, 16, 10, 6, 33), strict=True))
    module, _ = quantize(bag_collection(dims, pooling, weighted), formats, split)
    run_import(by_table("format", formats), by_table("dim", dims))
    features = [Bags.draw(weighted) for _ in dims]
    request = request_of(*features)
    theirs = module(jagged(list(dims), request))
    ours = command.lookup(request, f"--pooling={pooling}", f"--features={','.join(dims)}")
    rows = command.stored_rows()
    for name, bags, sums in zip(dims, features, ours.split(list(dims.values()), 1), strict=True):
        check_sums(sums, theirs[name], rows[name], formats[name], bags, pooling == "mean")


@FORMATS
@FORMS
def test_sequences_are_equal(row_format: str, split: bool) -> None:
    tables = [
        torchrec.EmbeddingConfig(ROWS, 40, "movies", feature_names=["seen", "bought"]),
        torchrec.EmbeddingConfig(ROWS, 40, "ads", feature_names=["clicked"]),
    ]
    formats = {"movies": row_format, "ads": "int8"}
    module, _ = quantize(torchrec.EmbeddingCollection(tables), formats, split)
    run_import(by_table("format", formats), "--dim=40")
    keys = ["clicked", "seen", "bought"]
    request = request_of(*(Bags.draw() for _ in keys))
    theirs = module(jagged(keys, request))
    ours = command.lookup(request, "--pooling=none", "--features=ads,movies,movies")
    for key, rows in zip(keys, ours.split(sum(LENGTHS)), strict=True):
        assert torch.equal(rows, theirs[key].values())
