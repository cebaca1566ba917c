"""Trains a small TorchRec model on two ranks, and saves checkpoints in the working directory.

The ranks are two local processes, which talk over the loopback interface. After each of three
stretches of training they save the directories `pickled-N` and `safetensors-N`. At the end they
also save the state with the other settings of PyTorch's writers, and `probe.pt`, which has a batch
and what the sharded model pools for it.
"""

import multiprocessing
import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchrec
from torch import nn
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan
from torchrec.modules import mc_modules
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection

RANKS = 2
BATCH = 16
SHAPES = {"ads": (64, 16), "movies": (1001, 32), "shops": (50, 8), "users": (300, 64)}
AD_KEYS = (torch.arange(40) * 7 % 40 + 1) * 0x0312_3456_789A_BCDE  # Each rank manages half.
CPU = torch.device("cpu")


class Ranker(nn.Module):
    """The table `ads` has managed collisions, and the others are plain."""

    def __init__(self, device):
        super().__init__()
        ads, *plain = (
            torchrec.EmbeddingBagConfig(rows, dim, name, feature_names=[name])
            for name, (rows, dim) in SHAPES.items()
        )
        manager = mc_modules.MCHManagedCollisionModule(
            ads.num_embeddings, device, mc_modules.LFU_EvictionPolicy(), eviction_interval=1
        )
        self.sparse = torchrec.EmbeddingBagCollection(plain, device=device)
        self.managed = ManagedCollisionEmbeddingBagCollection(
            torchrec.EmbeddingBagCollection([ads], device=device),
            mc_modules.ManagedCollisionCollection({"ads": manager}, [ads]),
        )
        self.dense = nn.Linear(sum(dim for _, dim in SHAPES.values()), 1)

    def pooled(self, ads, others):
        return torch.cat([self.managed(ads)[0].values(), self.sparse(others).values()], dim=1)

    def forward(self, ads, others):
        return self.dense(self.pooled(ads, others))


def jagged(ids):
    """Makes a batch with two ids in each bag, of the features that `ids` names."""
    values = torch.cat(list(ids.values()))
    lengths = torch.full((len(values) // 2,), 2)
    return torchrec.KeyedJaggedTensor.from_lengths_sync(list(ids), values, lengths)


def split(ids):
    """Turns the ids of all the features into the arguments of a Ranker."""
    return jagged({"ads": ids["ads"]}), jagged({k: v for k, v in ids.items() if k != "ads"})


def random_ids(known_ads):
    ids = {name: torch.randint(rows, (2 * BATCH,)) for name, (rows, _) in SHAPES.items()}
    return {**ids, "ads": AD_KEYS[ids["ads"] % known_ads]}


def sharded_ranker(ranks_of_users=(0, 1)):
    ranker = Ranker(torch.device("meta"))
    sharders = [EmbeddingBagCollectionSharder(), ManagedCollisionEmbeddingBagCollectionSharder()]
    cuts = {
        "sparse": {
            "movies": sharding_plan.row_wise(compute_kernel="fused"),
            "shops": sharding_plan.table_wise(rank=1, compute_kernel="fused"),
            "users": sharding_plan.column_wise(ranks=list(ranks_of_users), compute_kernel="fused"),
        },
        "managed": {"ads": sharding_plan.row_wise(compute_kernel="fused")},
    }
    plan = {
        name: sharding_plan.construct_module_sharding_plan(
            getattr(ranker, name), cut, sharder, RANKS, RANKS, "cpu"
        )
        for (name, cut), sharder in zip(cuts.items(), sharders, strict=True)
    }
    return DistributedModelParallel(ranker, device=CPU, plan=ShardingPlan(plan), sharders=sharders)


def train(ranker, known_ads):
    optimizer = torch.optim.SGD(ranker.parameters(), lr=0.1)  # The tables have their own.
    for _ in range(3):
        scores = ranker(*split(random_ids(known_ads)))
        optimizer.zero_grad()
        (scores - torch.randn(BATCH, 1)).square().mean().backward()
        optimizer.step()


def save_probe(ranker, rank):
    ids = random_ids(known_ads=20)
    pooled = ranker.module.eval().pooled(*split(ids)).detach()
    if rank == 0:
        torch.save((ids, pooled), "probe.pt")


def save_variants(state, rank):
    writer = dcp.HuggingFaceStorageWriter
    in_two_files = {key: 1 + ("users" in key) for key in state}
    for storage in (
        writer("two-files-each", in_two_files, save_distributed=True),
        dcp.FileSystemWriter("distcp", serialization_format=SerializationFormat.SAFETENSORS),
    ):
        dcp.save(state, storage_writer=storage)
    dcp.save({**state, "step": 9}, storage_writer=writer("with-step", save_distributed=True))
    floats = {key: value for key, value in state.items() if key.endswith(".weight")}
    consolidating = writer("consolidated", save_distributed=True, enable_consolidation=True)
    dcp.save(floats, storage_writer=consolidating)  # It cannot consolidate integers.

    # Here each rank has two parts of the table `users`.
    state = sharded_ranker(ranks_of_users=(0, 1, 0, 1)).state_dict()
    dcp.save(state, checkpoint_id="pickled-four-parts")
    dcp.save(state, storage_writer=writer("safetensors-four-parts", save_distributed=True))

    # These parts are DTensors, as FSDP saves them. The second table is stored column by column.
    mesh = init_device_mesh("cpu", (RANKS,))
    table = torch.arange(24.0).reshape(6, 4)
    parts = {
        "rows": DTensor.from_local(table.chunk(RANKS)[rank].bfloat16(), mesh, [Shard(0)]),
        "columns": DTensor.from_local(
            table.chunk(RANKS, 1)[rank].T.contiguous().T, mesh, [Shard(1)]
        ),
    }
    dcp.save(parts, checkpoint_id="dtensors")
    # Without `save_distributed`, every rank writes the same file, and the last one wins.
    dcp.save({"rows": parts["rows"]}, storage_writer=writer("overwritten"))


def run_rank(rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    store = dist.FileStore("rendezvous", RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    ranker = sharded_ranker()
    for stretch, known_ads in enumerate((20, 30, 40), start=1):
        train(ranker, known_ads)
        state = ranker.state_dict()
        dcp.save({**state, "step": 3 * stretch}, checkpoint_id=f"pickled-{stretch}")
        writer = dcp.HuggingFaceStorageWriter(f"safetensors-{stretch}", save_distributed=True)
        dcp.save(state, storage_writer=writer)
    save_probe(ranker, rank)
    save_variants(state, rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    # The ranks are forked, so that PyTorch and TorchRec are imported only once.
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(rank,)) for rank in range(RANKS)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
