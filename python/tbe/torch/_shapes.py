"""These functions work out the shapes of outputs for a tracer, whose sizes are symbols.

The library cannot do that, because it takes only numbers. It checks the sizes when the traced
program runs, so these functions take them to be right.
"""

from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

import torch
from torch import Tensor

from tbe._dtypes import widen_tensor
from tbe._feature import Feature

# For each feature, an outline has its count of columns, and whether it has a row for each id.
Outline: TypeAlias = tuple[tuple[int, bool], ...]


def outline(features: Sequence[Feature], dims: Sequence[int], pooled: bool) -> Outline:
    def of(feature: Feature, dim: int) -> tuple[int, bool]:
        if not pooled or feature.pooling == "none":
            return dim, True
        return dim * (feature.max_length or 0) if feature.pooling == "padded" else dim, False

    return tuple(map(of, features, dims))


def count_bags(offsets: Tensor | None, lengths: Tensor | None) -> int:
    if offsets is not None:
        return offsets.shape[0] - 1
    if lengths is None:
        raise TypeError("a lookup takes either `offsets` or `lengths`")
    return lengths.shape[0]


def lengths_of(offsets: Tensor | None, lengths: Tensor | None) -> Tensor:
    if offsets is not None and lengths is None:
        return widen_tensor(offsets, "offsets").diff()
    if lengths is None:
        raise TypeError("a batch needs `offsets` or `lengths`")
    return widen_tensor(lengths, "lengths")


def bags_by_feature(
    features: int, offsets: Tensor | None, lengths: Tensor | None, batch_sizes: Sequence[int] | None
) -> list[int]:
    if batch_sizes is None:
        return [count_bags(offsets, lengths) // features] * features
    if len(batch_sizes) != features:
        raise ValueError(
            f"batch_sizes has {len(batch_sizes)} values, but there are {features} features"
        )
    return list(batch_sizes)


def fake_output(
    features: Outline,
    pooled: bool,
    indices: Tensor,
    offsets: Tensor | None,
    lengths: Tensor | None,
    batch_sizes: Sequence[int] | None,
    inverse_indices: Tensor | None,
    expand: bool,
    dtype: torch.dtype,
) -> Tensor:
    """Returns an empty tensor with the shape of an operator's result."""
    bags = bags_by_feature(len(features), offsets, lengths, batch_sizes)
    columns = [count for count, _ in features]
    shape: tuple[int | torch.SymInt, ...]
    if not expand and any(by_id for _, by_id in features):
        shape = (torch.library.get_ctx().new_dynamic_size(),)
    elif not expand:
        shape = (sum(rows * count for rows, count in zip(bags, columns, strict=True)),)
    elif not pooled:
        shape = (indices.shape[0], columns[0])
    elif inverse_indices is not None:
        shape = (inverse_indices.shape[-1], sum(columns))
    elif batch_sizes is None:
        shape = (bags[0], sum(columns))
    else:  # Each size is 1 or the count of samples, and that count may be 0.
        samples = reduce(torch.sym_max, bags) * reduce(torch.sym_min, bags, 1)
        shape = (samples, sum(columns))
    return indices.new_empty(shape, dtype=dtype)


def split_output(
    out: Tensor,
    features: Outline,
    offsets: Tensor | None,
    lengths: Tensor | None,
    batch_sizes: Sequence[int] | None,
) -> list[Tensor]:
    """Returns the matrices in a 1-D output, where those with a row for each id come last."""
    rows = bags_by_feature(len(features), offsets, lengths, batch_sizes)
    by_id = [f for f, (_, is_by_id) in enumerate(features) if is_by_id]
    if by_id:
        by_feature = lengths_of(offsets, lengths).split_with_sizes(rows)
        counts = torch.stack([by_feature[f].sum() for f in by_id]).tolist()
        for i, f in enumerate(by_id):
            rows[f] = counts[i]
    order = [f for f, (_, is_by_id) in enumerate(features) if not is_by_id] + by_id
    pieces = out.split_with_sizes([rows[f] * features[f][0] for f in order])
    matrices = {f: pieces[i].view(rows[f], features[f][0]) for i, f in enumerate(order)}
    return [matrices[f] for f in range(len(features))]
