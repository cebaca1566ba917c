"""These modules take the place of `nn.Embedding` and `nn.EmbeddingBag`."""

from typing import Any

import torch
from torch import Tensor, nn

from tbe import Model
from tbe._arrays import as_int64, widen_tensor
from tbe.torch._batched import TableBatchedEmbedding


class _OneTable(nn.Module):
    def __init__(
        self, model: Model, table: str | None, pooling: str, options: dict[str, Any]
    ) -> None:
        super().__init__()
        if table is None:
            if len(model.tables) != 1:
                raise ValueError(f"name one of the model's {len(model.tables)} tables")
            (table,) = model.tables
        self.lookup = TableBatchedEmbedding(model, [table], pooling, **options)
        self._table = table
        self._first_rows = model.tables[table].rows
        self.embedding_dim = model.tables[table].dim
        self.format = model.tables[table].format

    @property
    def num_embeddings(self) -> int:
        followed = self.lookup.model
        return self._first_rows if followed is None else followed.tables[self._table].rows

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, format={self.format!r}"


class Embedding(_OneTable):
    """This module does what `nn.Embedding` does, with a table of `model`.

    `table` may be left out if the model has only one. `options` are those of
    `TableBatchedEmbedding`.
    """

    def __init__(self, model: Model, table: str | None = None, **options: Any) -> None:  # noqa: ANN401
        super().__init__(model, table, "none", options)

    def forward(self, input: Tensor) -> Tensor:
        lengths = torch.full((1,), input.numel(), dtype=torch.int64, device=input.device)
        rows: Tensor = self.lookup(input.reshape(-1), lengths=lengths)
        return rows.view(*input.shape, self.embedding_dim)


class EmbeddingBag(_OneTable):
    """This module does what `nn.EmbeddingBag` does, with a table of `model`.

    `table` may be left out if the model has only one. `options` are those of
    `TableBatchedEmbedding`.
    """

    def __init__(
        self,
        model: Model,
        table: str | None = None,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **options: Any,  # noqa: ANN401
    ) -> None:
        if mode not in ("sum", "mean"):
            raise ValueError(f"mode {mode!r} is not supported, only sum and mean")
        if padding_idx is not None and mode == "mean":
            raise ValueError("padding_idx is not supported in a mean, which counts every id")
        super().__init__(model, table, mode, options)
        served = model.tables[self._table]
        if padding_idx is not None and served.keyed:
            padding_idx = as_int64(padding_idx, "padding_idx")
        elif padding_idx is not None and (padding_idx < 0 or not served.has_remap):
            padding_idx = range(self.num_embeddings)[padding_idx]  # It may count from the end.
        self.mode = mode
        self.include_last_offset = include_last_offset
        self.padding_idx = padding_idx

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if input.is_nested or (input.dim(), offsets is None) not in ((1, False), (2, True)):
            raise ValueError("`input` must be 1-D with offsets, or 2-D without, and not nested")
        if per_sample_weights is not None:
            if per_sample_weights.shape != input.shape:
                raise ValueError("`per_sample_weights` must have the shape of `input`")
            per_sample_weights = per_sample_weights.reshape(-1)
        if offsets is None:
            offsets = torch.arange(input.shape[0] + 1, device=input.device) * input.shape[1]
        elif not self.include_last_offset:
            offsets = widen_tensor(offsets, "offsets")
            offsets = torch.cat([offsets, offsets.new_full((1,), input.shape[0])])
        if self.padding_idx is not None:
            input = widen_tensor(input, "input")
            if not -(2**31) <= self.padding_idx < 2**31:  # PyTorch would compare its low 32 bits.
                input = input.long()
            input = input.masked_fill(input == self.padding_idx, -1)
        pooled: Tensor = self.lookup(input.reshape(-1), offsets, per_sample_weights)
        return pooled
