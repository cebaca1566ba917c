"""PyTorch operators and modules. `tbe.torch.collections` has those that need TorchRec.

model = tbe.torch.convert(model, "int4")
"""

from tbe.torch._batched import TableBatchedEmbedding, check
from tbe.torch._convert import convert
from tbe.torch._modules import Embedding, EmbeddingBag
from tbe.torch._ops import pooled, sequence

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "TableBatchedEmbedding",
    "check",
    "convert",
    "pooled",
    "sequence",
]
