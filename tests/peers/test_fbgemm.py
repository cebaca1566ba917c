"""What FBGEMM's inference module has and TorchRec does not use: FP8 rows and remaps."""

import command
import pytest
import torch
from arithmetic import LENGTHS, ROWS, Bags, check_sums, float_table, request_of, row_bytes
from fbgemm_gpu.split_embedding_configs import FP8QuantizationConfig, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation, PoolingMode
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
    IntNBitTableBatchedEmbeddingBagsCodegen as InferenceModule,
)
from fbgemm_gpu.tbe.utils import quantize_embs
from safetensors.torch import save_file

DIM = 36
IDS = 3 * ROWS
POOLINGS = pytest.mark.parametrize("pooling", ["sum", "mean", "none"])


def module_of(
    table: torch.Tensor, row_format: str, pooling: str, **options: object
) -> InferenceModule:
    sparse_type = SparseType(row_format)
    return InferenceModule(
        [("t", ROWS, DIM, sparse_type, EmbeddingLocation.HOST)],
        weight_lists=[quantize_embs(table, sparse_type, FP8QuantizationConfig(4, 7))],
        pooling_mode=PoolingMode[pooling.upper()],
        output_dtype=SparseType.FP32,
        device="cpu",
        row_alignment=16,
        **options,
    )


def import_rows(module: InferenceModule, row_format: str, *flags: str) -> torch.Tensor:
    ((padded, _),) = module.split_embedding_weights(split_scale_shifts=False)
    flags = ("--from=torchrec", f"--format={row_format}", f"--dim={DIM}", *flags)
    rows = command.convert("import", {"embeddings.t.weight": padded}, *flags)["t"]
    assert torch.equal(rows, padded[:, : row_bytes(row_format, DIM)])
    return rows


def check_lookup(
    module: InferenceModule,
    rows: torch.Tensor,
    row_format: str,
    pooling: str,
    remap: torch.Tensor,
) -> None:
    bags = Bags.draw(weighted=pooling == "sum", id_limit=len(remap))
    request = request_of(bags)
    theirs = module(bags.ids.int(), request["offsets"].int(), bags.weights)
    ours = command.lookup(request, f"--pooling={pooling}")
    if pooling == "none":
        assert ours.shape == (sum(LENGTHS), DIM) and torch.equal(ours, theirs)
    else:
        in_rows = Bags(remap[bags.ids], bags.weights)
        check_sums(ours, theirs, rows, row_format, in_rows, pooling == "mean")


@POOLINGS
def test_fp8(pooling: str) -> None:
    table = float_table(DIM)
    table[5, :4] = torch.tensor([240, -247, 2**-10, 3 * 2**-10])  # the ends, and ties
    module = module_of(table, "fp8", pooling)
    ours = command.convert("quantize", {"t": table}, "--format=fp8")["t"]
    assert torch.equal(ours, import_rows(module, "fp8"))
    check_lookup(module, ours, "fp8", pooling, torch.arange(ROWS))


def test_int8_rows_that_end_in_halves() -> None:
    table = torch.randn(ROWS, DIM)
    packed = torch.ops.fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(table, 8)
    flags = ("--from=pytorch", "--format=int8")
    command.convert("import", {"t": packed}, *flags, f"--dim={DIM}")
    every_row = {"indices": torch.arange(ROWS), "lengths": torch.tensor([ROWS])}
    theirs = torch.ops.fbgemm.FusedNBitRowwiseQuantizedSBHalfToFloat(packed, 8)
    assert torch.equal(command.lookup(every_row, "--pooling=none"), theirs)
    assert "--dim" in command.run("import", "in.safetensors", "model.tbe", *flags, code=1)


@POOLINGS
@pytest.mark.parametrize("row_format", ["int4", "int8", "fp16"])
@pytest.mark.parametrize("form", ["array", "hash"])
def test_remaps(pooling: str, row_format: str, form: str) -> None:
    remap = (torch.randperm(IDS) - (IDS - ROWS)).clamp(min=-1).int()
    module = module_of(
        float_table(DIM),
        row_format,
        pooling,
        index_remapping=[remap],
        use_array_for_index_remapping=form == "array",
    )
    stored = module.index_remappings_array
    if form == "hash":
        # The table that a GPU module has; a CPU module hides its own.
        stored = torch.full((2 * ROWS, 2), -1, dtype=torch.int32)
        ids, one_bag = torch.arange(IDS).int(), torch.tensor([0, IDS]).int()
        slots = torch.tensor([0, len(stored)])
        torch.ops.fbgemm.pruned_hashmap_insert(ids, remap, one_bag, stored, slots)
    save_file({"t": stored}, "remaps")
    rows = import_rows(module, row_format, "--remaps=remaps")
    check_lookup(module, rows, row_format, pooling, remap)
