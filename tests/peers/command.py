"""The command, on the files of the working directory. The model is always `model.tbe`."""

import subprocess

import torch
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]


def run(*arguments: str, code: int = 0) -> str:
    """Returns what it printed to standard error."""
    result = subprocess.run(("tbe", *arguments), capture_output=True, text=True)
    assert result.returncode == code, result.stderr
    return result.stderr


def convert(verb: str, checkpoint: Tensors, *flags: str) -> Tensors:
    """Quantizes or imports, and returns each table's rows."""
    save_file({key: value.contiguous() for key, value in checkpoint.items()}, "in.safetensors")
    run(verb, "in.safetensors", "model.tbe", *flags)
    return stored_rows()


def convert_pickle(state: object, **save_options: bool) -> None:
    """Makes `model.pt.safetensors` with the line that the command's message gives."""
    torch.save(state, "model.pt", **save_options)
    message = run("quantize", "model.pt", "model.tbe", "--format=int4", code=1)
    (line,) = (line.strip() for line in message.splitlines() if "torch.load" in line)
    with torch.serialization.safe_globals([]):
        exec(line, {})


def stored_rows() -> Tensors:
    return {
        key.removeprefix("table/"): rows.clone()
        for key, rows in load_file("model.tbe").items()
        if key.startswith("table/")
    }


def lookup(request: Tensors, *flags: str) -> torch.Tensor:
    save_file(request, "request.safetensors")
    run("lookup", "model.tbe", "request.safetensors", "out.safetensors", *flags)
    return load_file("out.safetensors")["output"].clone()
