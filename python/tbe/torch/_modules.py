"""These modules take the place of `nn.Embedding` and `nn.EmbeddingBag`."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from tbe import Feature, Model
from tbe._dtypes import as_int64, widen_tensor
from tbe._errors import choice
from tbe.torch._batched import TableBatchedEmbedding
from tbe.torch._layout import parse


def _named_or_only(model: Model, table: str | None) -> str:
    if table is None:
        if len(model.tables) != 1:
            raise ValueError(f"name one of the model's {len(model.tables)} tables")
        (table,) = model.tables
    elif table not in model.tables:
        raise ValueError(f"the model has no table {table!r}")
    return table


class _OneTable(nn.Module):
    def __init__(
        self, model: Model, feature: Feature, pooling: str, options: dict[str, Any]
    ) -> None:
        super().__init__()
        self.lookup = TableBatchedEmbedding(model, feature, pooling, **options)
        self._table = table = feature.table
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
        super().__init__(model, Feature(_named_or_only(model, table)), "none", options)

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
        choice("mode", mode, ("sum", "mean", "max"))
        table = _named_or_only(model, table)
        served = model.tables[table]
        if padding_idx is not None and served.keyed:
            padding_idx = as_int64(padding_idx, "padding_idx")
        elif padding_idx is not None and (padding_idx < 0 or not served.has_remap):
            padding_idx = range(served.rows)[padding_idx]  # It may count from the end.
        super().__init__(model, Feature(table, mode, padding_id=padding_idx), mode, options)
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
        pooled: Tensor = self.lookup(input.reshape(-1), offsets, per_sample_weights)
        return pooled

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        # A pickled module may have its padding_idx only as an attribute, and not in its layout.
        if self.padding_idx is not None and self.lookup.model is None:
            feature = Feature(self._table, self.mode, padding_id=self.padding_idx)
            self.lookup.layout = replace(parse(self.lookup.layout), features=[feature]).dumps()
