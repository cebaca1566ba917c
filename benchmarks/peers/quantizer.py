"""Compares tbe's quantizer with PyTorch's embedding_bag_4bit_prepack, on one thread.

Both sides allocate their output in each call. A time is the least of several calls that take turns,
in the thread's CPU time. Errors are those of the files that the command writes.
"""

import argparse
import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from ctypes import byref, c_int32, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path

import torch
from libtbe import DEFAULT_PATH, Library
from safetensors.torch import load_file, save_file

COMMAND = Path(__file__).parents[2] / "bazel-bin/cli/tbe"
METHODS = ("minmax", "search")
HEADER_BYTES = 4
MAX_SEARCHED_ELEMENTS = 1 << 24  # PyTorch takes seconds for so many


class _Floats(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("data", c_void_p),
        ("rows", c_int64),
        ("dim", c_int32),
        ("type", c_int32),
        ("row_stride", c_int64),
    )


class _Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("format", c_int32),
        ("method", c_int32),
        ("stride", c_int32),
        ("threads", c_int32),
        ("allocator", c_void_p * 3),
    )


def quantize(library: Library, table: torch.Tensor, method: str) -> None:
    floats = _Floats(ctypes.sizeof(_Floats), table.data_ptr(), *table.shape)
    options = _Options(ctypes.sizeof(_Options), method=METHODS.index(method), threads=1)
    handle = c_void_p()
    library.call("tbe_table_quantize", b"t", byref(floats), byref(options), byref(handle))
    library.c.tbe_table_free(handle)


def prepack(table: torch.Tensor, method: str) -> torch.Tensor:
    rows: torch.Tensor = torch.ops.quantized.embedding_bag_4bit_prepack(table, method == "search")
    return rows


def packed_by_command(table: torch.Tensor, method: str) -> torch.Tensor:
    """Quantizes with the command, and returns the rows with their headers last, as in PyTorch."""
    with tempfile.TemporaryDirectory() as directory:
        floats, model = Path(directory, "floats"), Path(directory, "model")
        save_file({"t": table}, floats)
        flags = ("--format=int4", f"--method={method}")
        subprocess.run(
            (COMMAND, "quantize", floats, model, *flags), check=True, capture_output=True
        )
        rows: torch.Tensor = load_file(model)["table/t"].roll(-HEADER_BYTES, dims=1)
        return rows


def relative_error(table: torch.Tensor, packed: torch.Tensor) -> float:
    decoded = torch.ops.quantized.embedding_bag_4bit_unpack(packed)
    return float((decoded.double() - table).norm() / table.double().norm())


def least_seconds(calls: list[Callable[[], object]], turns: int) -> list[float]:
    least = [float("inf")] * len(calls)
    for _ in range(turns):
        for i, call in enumerate(calls):
            start = time.thread_time()
            call()
            least[i] = min(least[i], time.thread_time() - start)
    return least


def synthetic_tables() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    elements = 1 << 21
    tables = {"normal, dim 16": torch.randn(elements // 16, 16)}
    for dim in (64, 256):
        tables[f"normal, dim {dim}"] = torch.randn(elements // dim, dim)
        student = torch.distributions.StudentT(3)
        tables[f"Student's t(3), dim {dim}"] = student.sample((elements // dim, dim))
    tables["normal, dim 128, 256 MiB"] = torch.randn(1 << 19, 128)
    return tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="FILE:KEY", help="safetensors tables to add")
    tables = synthetic_tables()
    for name in parser.parse_args().tables:
        path, key = name.rsplit(":", 1)
        tables[key] = load_file(path)[key].float().clone()
    torch.set_num_threads(1)
    library = Library(DEFAULT_PATH)
    print(f"PyTorch {torch.__version__}; times in ns an element")
    print("| Table | Method | tbe | PyTorch | Speed-up | tbe's error | PyTorch's error |")
    for name, table in tables.items():
        for method in METHODS if table.numel() <= MAX_SEARCHED_ELEMENTS else METHODS[:1]:
            ours, theirs = packed_by_command(table, method), prepack(table, method)
            if method == "minmax" and not torch.equal(ours, theirs):
                raise SystemExit(f"{name}: the bytes differ")
            our_time, their_time = least_seconds(
                [partial(quantize, library, table, method), partial(prepack, table, method)],
                turns=30 if method == "minmax" else 3,
            )
            unit = 1e9 / table.numel()
            print(
                f"| {name} | {method} | {our_time * unit:.2f} | {their_time * unit:.2f} "
                f"| {their_time / our_time:.1f} "
                f"| {relative_error(table, ours):.4f} | {relative_error(table, theirs):.4f} |"
            )


if __name__ == "__main__":
    main()
