"""Checkpoints as PyTorch and NumPy really write them, and the lines of Python that convert them."""

import os
import subprocess
import sys
from pathlib import Path

import command
import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

TABLE = torch.arange(24.0).reshape(6, 4)
SUFFIX = ".safetensors"


def quantized(path: str | Path) -> torch.Tensor:
    """The one table of the checkpoint, as a model in fp32 stores it."""
    command.run("quantize", str(path), "model.tbe", "--format=fp32")
    (rows,) = command.stored_rows().values()
    return rows.view(torch.float32)


def suggested_line(path: str | Path) -> str:
    message = command.run("quantize", str(path), "model.tbe", "--format=fp32", code=1)
    return message.splitlines()[-1].strip()


def save_as_rank(rank: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = dist.FileStore("rendezvous", 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    for dim, cut in enumerate(("rows", "columns")):
        part = TABLE.chunk(2, dim)[rank].contiguous()
        state = {"model": {"t": DTensor.from_local(part, mesh, [Shard(dim)])}}
        dcp.save({**state, "step": 3, "ids": torch.arange(2)}, checkpoint_id=f"distcp-{cut}")
        for name, consolidate in (("ranks", False), ("consolidated", True)):
            writer = dcp.HuggingFaceStorageWriter(
                f"{name}-{cut}", save_distributed=True, enable_consolidation=consolidate
            )
            dcp.save(state, storage_writer=writer)
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def saved(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A directory with the checkpoints that two ranks have saved."""
    directory = tmp_path_factory.mktemp("saved")
    ranks = [subprocess.Popen((sys.executable, __file__, rank), cwd=directory) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]
    return directory


@pytest.mark.parametrize("cut", ["rows", "columns"])
def test_every_part_of_a_distributed_checkpoint_leads_to_the_whole(saved: Path, cut: str) -> None:
    directory = saved / f"ranks-{cut}"
    parts = list(directory.iterdir())
    assert len(parts) == 2
    for part in parts:
        assert f'Name the directory, "{directory}"' in suggested_line(part)
    assert torch.equal(quantized(directory), TABLE)

    pickled = saved / f"distcp-{cut}"
    (line,) = {suggested_line(path) for path in (pickled, *pickled.iterdir())}
    assert line.startswith(f'import tbe; tbe.quantize_checkpoint("{pickled}"')


def test_whole_tables_from_the_distributed_writer_are_taken(saved: Path) -> None:
    dcp.save({"t": TABLE}, storage_writer=dcp.HuggingFaceStorageWriter("one"))
    for directory in (saved / "consolidated-rows", Path("one")):
        for path in (directory, *directory.glob(f"*{SUFFIX}")):
            assert torch.equal(quantized(path), TABLE)


@pytest.mark.parametrize("dtype", ["<f4", "<f8", ">f4"])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_the_line_for_a_numpy_file_gives_its_table(dtype: str, save: object) -> None:
    table = np.asfortranarray(TABLE.numpy().astype(dtype))
    path = "it's 映画.npy" if save is np.save else "it's 映画.npz"
    if save is np.save:
        save(path, table)
    else:
        save(path, words=np.array(["a", "b"]), t=table, objects=np.array([{}]))
    exec(suggested_line(path), {})
    assert torch.equal(quantized(path + SUFFIX), TABLE)


def test_the_line_for_a_pickle_takes_a_bare_tensor() -> None:
    command.convert_pickle(TABLE)
    assert torch.equal(quantized("model.pt" + SUFFIX), TABLE)


if __name__ == "__main__":
    save_as_rank(int(sys.argv[1]))
