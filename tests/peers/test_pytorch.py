"""PyTorch's fused rowwise operators."""

import command
import pytest
import torch
from arithmetic import (
    HEADER_BYTES,
    ROWS,
    Bags,
    check_quantized,
    check_sums,
    float_table,
    request_of,
)
from safetensors.torch import load_file, save_file

# PyTorch's name, that of --format in an import, and the stored format.
WIDTHS = pytest.mark.parametrize(
    ("width", "given", "stored"),
    [("byte", "int8", "int8_f32"), ("4bit", "int4", "int4"), ("2bit", "int2", "int2")],
)


def operator(width: str, name: str) -> torch._ops.OpOverloadPacket:
    return getattr(torch.ops.quantized, f"embedding_bag_{width}_{name}")


@WIDTHS
@pytest.mark.parametrize("dim", [8, 24, 200])
def test_quantizing_and_importing_give_its_rows(
    width: str, given: str, stored: str, dim: int
) -> None:
    table = float_table(dim)
    packed = operator(width, "prepack")(table)
    expected = packed.roll(HEADER_BYTES[stored], dims=1)
    key = "embeddings.t.weight"  # as TorchRec's might be
    imported = command.convert("import", {key: packed}, "--from=pytorch", f"--format={given}")
    assert torch.equal(imported[key], expected)
    every_row = {"indices": torch.arange(ROWS), "lengths": torch.tensor([ROWS])}
    assert torch.equal(
        command.lookup(every_row, "--pooling=none"), operator(width, "unpack")(packed)
    )
    ours = command.convert("quantize", {"t": table}, f"--format={stored}")["t"]
    check_quantized(ours, expected, table, stored)


@WIDTHS
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("pruned", [False, True])
def test_sums(width: str, given: str, stored: str, weighted: bool, pruned: bool) -> None:
    packed = operator(width, "prepack")(float_table(40))
    mapping = (torch.randperm(2 * ROWS) - ROWS).clamp(min=-1).int() if pruned else None
    flags = ["--from=pytorch", f"--format={given}"]
    if pruned:
        save_file({"t": mapping}, "remaps")
        flags.append("--remaps=remaps")
    rows = command.convert("import", {"t": packed}, *flags)["t"]
    bags = Bags.draw(weighted, 2 * ROWS if pruned else ROWS)
    request = request_of(bags)
    theirs = operator(width, "rowwise_offsets")(
        packed,
        bags.ids,
        request["offsets"],
        pruned_weights=pruned,
        per_sample_weights=bags.weights,
        compressed_indices_mapping=mapping,
        include_last_offset=True,
    )
    in_rows = Bags(mapping[bags.ids], bags.weights) if pruned else bags
    check_sums(command.lookup(request, "--pooling=sum"), theirs, rows, stored, in_rows)


@pytest.mark.parametrize(("width", "row_format"), [("4bit", "int4"), ("2bit", "int2")])
def test_search_has_no_more_error_than_optimized_qparams(width: str, row_format: str) -> None:
    table = torch.distributions.StudentT(3).sample((ROWS, 64))
    ours = command.convert("quantize", {"t": table}, f"--format={row_format}", "--method=search")
    theirs = operator(width, "prepack")(table, True)
    our_error, their_error = (
        (operator(width, "unpack")(rows) - table).norm() for rows in (ours["t"].roll(-4, 1), theirs)
    )
    assert our_error <= their_error


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("wrapper", [None, "state_dict", "model"])
def test_the_line_for_a_pickle_takes_tied_and_strided_tensors(
    zipped: bool, wrapper: str | None
) -> None:
    table = torch.randn(6, 4)
    tensors = {
        "tied": torch.nn.Parameter(table),
        "too": table,
        "part": table[2:, :2],
        "turned": table.T,
        "half": table.bfloat16(),
        "scalar": torch.tensor(3, dtype=torch.uint8),
    }
    state = {wrapper: tensors, "epoch": 3} if wrapper else {**tensors, "epoch": 3}
    command.convert_pickle(state, _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(load_file("model.pt.safetensors"), tensors, rtol=0, atol=0)
    command.run("quantize", "model.pt.safetensors", "model.tbe", "--format=fp32")
    assert torch.equal(command.stored_rows()["turned"].view(torch.float32), table.T)
