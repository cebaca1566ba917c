"""Stand-ins for TorchRec's quantized collections. Importing this needs TorchRec."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from torch import Tensor, nn
from torchrec.modules.embedding_configs import EmbeddingBagConfig, EmbeddingConfig
from torchrec.modules.embedding_modules import get_embedding_names_by_table
from torchrec.sparse.jagged_tensor import JaggedTensor, KeyedJaggedTensor, KeyedTensor

from tbe import Model
from tbe.torch._batched import TableBatchedEmbedding

__all__ = ["EmbeddingBagCollection", "EmbeddingCollection"]


class _Collection(nn.Module):
    def __init__(
        self,
        model: Model,
        configs: Sequence[EmbeddingBagConfig | EmbeddingConfig],
        pooling: str | Sequence[str],
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        tables = [config.name for config in configs for _ in config.feature_names]
        self.lookup = TableBatchedEmbedding(model, tables, pooling, **options)
        for config in configs:
            if config.use_virtual_table:
                raise ValueError(f"table {config.name!r} is virtual, which is not supported")
            if config.feature_names and config.embedding_dim != model.tables[config.name].dim:
                raise ValueError(f"table {config.name!r} has another dim than its config")
        self.configs = list(configs)
        self._features = [name for config in configs for name in config.feature_names]
        self._names = list(chain(*get_embedding_names_by_table(self.configs)))
        self._dims = [model.tables[table].dim for table in tables]

    def _select(self, features: KeyedJaggedTensor) -> KeyedJaggedTensor:
        """This module's features, in its order."""
        if features.variable_stride_per_key() or features.inverse_indices_or_none() is not None:
            raise ValueError("a batch size that varies by feature is not supported")
        keys = features.keys()
        if keys == self._features:
            return features
        if missing := [name for name in self._features if name not in keys]:
            raise ValueError(f"the batch lacks the features {missing}")
        return features.permute([keys.index(name) for name in self._features])

    def _look_up(self, features: KeyedJaggedTensor, weights: Tensor | None) -> Tensor:
        offsets = features.offsets_or_none()
        lengths = features.lengths() if offsets is None else None
        out: Tensor = self.lookup(features.values(), offsets, weights, lengths=lengths)
        return out


class EmbeddingBagCollection(_Collection):
    """Pools all features in one lookup. `options` are those of `TableBatchedEmbedding`.

    Each config names a table of `model`, its features and their pooling.
    """

    def __init__(
        self,
        model: Model,
        tables: Sequence[EmbeddingBagConfig],
        is_weighted: bool = False,
        **options: Any,  # noqa: ANN401
    ) -> None:
        pooling = [config.pooling.name.lower() for config in tables for _ in config.feature_names]
        super().__init__(model, tables, pooling, options)
        self._is_weighted = is_weighted

    def forward(self, features: KeyedJaggedTensor) -> KeyedTensor:
        features = self._select(features)
        values = self._look_up(features, features.weights() if self._is_weighted else None)
        return KeyedTensor(keys=self._names, length_per_key=self._dims, values=values)

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return self.configs

    def is_weighted(self) -> bool:
        return self._is_weighted


class EmbeddingCollection(_Collection):
    """A row for each id of each feature. `options` are those of `TableBatchedEmbedding`."""

    def __init__(
        self,
        model: Model,
        tables: Sequence[EmbeddingConfig],
        need_indices: bool = False,
        **options: Any,  # noqa: ANN401
    ) -> None:
        super().__init__(model, tables, "none", options)
        self._need_indices = need_indices

    def forward(self, features: KeyedJaggedTensor) -> dict[str, JaggedTensor]:
        features = self._select(features)
        counts = features.length_per_key()
        rows = self._look_up(features, None).split_with_sizes(counts)
        ids = features.values().split(counts)
        lengths = features.lengths().view(len(self._names), features.stride())
        return {
            name: JaggedTensor(rows[i], ids[i] if self._need_indices else None, lengths[i])
            for i, name in enumerate(self._names)
        }

    def embedding_configs(self) -> list[EmbeddingConfig]:
        return self.configs

    def embedding_dim(self) -> int:
        return self._dims[0]

    def embedding_names_by_table(self) -> list[list[str]]:
        names: list[list[str]] = get_embedding_names_by_table(self.configs)
        return names

    def need_indices(self) -> bool:
        return self._need_indices
