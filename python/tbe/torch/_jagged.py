"""Takes a collection's features from a jagged batch, without trusting any part of the batch.

FBGEMM's operators, which TorchRec uses for this, read past their tensors if the lengths are wrong.
This file uses only operators that check their bounds, and needs neither library.
"""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np
import torch
from torch import Tensor

from tbe import FailedPreconditionError, InvalidArgumentError, from_packed
from tbe._arrays import is_capturing
from tbe._dtypes import widen_tensor
from tbe.torch._ops import needs_dispatcher
from tbe.torch._shapes import bags_by_feature, count_bags, lengths_of

# This has each key's count of bags, or is None if all the keys have the same count.
Sizes: TypeAlias = list[int] | None


class Batch(NamedTuple):
    """A Batch has the parts of a `KeyedJaggedTensor`, with `offsets` or `lengths` or both."""

    ids: Tensor
    weights: Tensor | None
    offsets: Tensor | None
    lengths: Tensor | None


def for_pooling(
    batch: Batch, tables: Sequence[str], order: Sequence[int], sizes: Sizes = None
) -> Batch:
    """Returns the features to look up, with their lengths.

    A batch whose keys are already in order needs none of this, because the lookup checks it.

    Args:
        tables: For each key of the batch, the table that messages should name.
        order: For each feature, the index of its key.
    """
    return _select(batch, tables, order, None, sizes)[0]


def for_sequences(
    batch: Batch,
    tables: Sequence[str],
    order: Sequence[int],
    wait: bool,
    length_per_key: Sequence[int] | None,
    sizes: Sizes = None,
) -> tuple[Batch, Tensor, list[int]]:
    """Like `for_pooling`, but also returns the features' lengths and their counts of ids.

    `length_per_key` is the batch's own record of the counts, if it has one. It spares a wait for
    the GPU and keeps a compiled graph's sizes known, but is checked like all the rest. `wait` says
    whether the lookup waits for the GPU. The caller uses the counts only after that lookup.
    """
    may_wait = not batch.ids.is_cuda or _may_wait(wait)
    if may_wait and _is_whole(tables, order) and not _is_traced(batch):
        # The lookup will raise for bad offsets or lengths, so only the counts need a check here.
        lengths = lengths_of(batch.offsets, batch.lengths)
        agree = batch.offsets is None or batch.lengths is None or _agree(batch.offsets, lengths)
        if agree and lengths.dim() == 1 and _divides(lengths.numel(), len(tables), sizes):
            sums = _sum_by_key(lengths, len(tables), sizes).tolist()
            if length_per_key is None or length_per_key == sums:
                return batch, lengths, sums
    if (
        length_per_key is None
        or (sizes is not None and _is_traced(batch))  # A tracer does not know the sizes' values.
        or not _could_be_counts(length_per_key, batch, tables, sizes)
    ):
        selected, lengths, counts = _select(batch, tables, order, length_per_key, sizes)
        return selected, lengths, counts if isinstance(counts, list) else counts.tolist()
    if _is_whole(tables, order) and not may_wait:
        selected, lengths = _check_on_device(batch, length_per_key, sizes)
    else:
        selected, lengths, _ = _select(batch, tables, order, length_per_key, sizes)
    return selected, lengths, [length_per_key[key] for key in order]


def _is_whole(tables: Sequence[str], order: Sequence[int]) -> bool:
    return list(order) == list(range(len(tables)))


def _is_traced(batch: Batch) -> bool:
    return torch.compiler.is_dynamo_compiling() or needs_dispatcher(*batch)


def _may_wait(wait: bool) -> bool:
    return wait and not torch.compiler.is_compiling() and not is_capturing()


def _could_be_counts(
    counts: Sequence[int], batch: Batch, tables: Sequence[str], sizes: Sizes
) -> bool:
    """Tells whether the sizes of the batch allow these counts of ids, one for each key."""
    return (
        len(counts) == len(tables)
        and _divides(count_bags(batch.offsets, batch.lengths), len(tables), sizes)
        and sum(counts) == batch.ids.numel()
        and all(count >= 0 for count in counts)
    )


def _divides(bags: int, keys: int, sizes: Sizes) -> bool:
    """Tells whether so many bags can be shared out among the keys."""
    if sizes is None:
        return bags % keys == 0
    return len(sizes) == keys and sum(sizes) == bags and all(size >= 0 for size in sizes)


def by_key(lengths: Tensor, keys: int, sizes: Sizes) -> Sequence[Tensor]:
    return lengths.reshape(keys, -1).unbind() if sizes is None else lengths.split_with_sizes(sizes)


def _sum_by_key(lengths: Tensor, keys: int, sizes: Sizes) -> Tensor:
    if sizes is None:
        return lengths.reshape(keys, -1).sum(1)
    return torch.stack([each.sum() for each in by_key(lengths, keys, sizes)])


# ---- Checks that stay on the GPU ----


def _spoil_unless(is_sound: Tensor, batch: Batch) -> Batch:
    """Gives an unsound batch offsets or lengths of -1, so that its lookup reports a fault."""
    if batch.offsets is not None:
        offsets = widen_tensor(batch.offsets, "offsets").where(is_sound, -1)
        return Batch(batch.ids, batch.weights, offsets, None)
    return Batch(
        batch.ids, batch.weights, None, lengths_of(None, batch.lengths).where(is_sound, -1)
    )


def _check_on_device(
    batch: Batch, counts: Sequence[int], sizes: Sizes = None
) -> tuple[Batch, Tensor]:
    """Returns the batch to look up, and lengths to hand on, which are zeros if it is unsound."""
    lengths = lengths_of(batch.offsets, batch.lengths)
    sums = _sum_by_key(lengths, len(counts), sizes)
    # The counts go in as scalars, because a graph cannot capture a copy from pageable memory.
    excess = torch.stack(torch._foreach_sub(list(sums.unbind()), list(counts)))
    is_sound = (excess == 0).all() & (lengths == lengths.clamp(0, batch.ids.numel())).all()
    if batch.offsets is not None and batch.lengths is not None:
        if batch.offsets.shape != (lengths.numel() + 1,):
            _refuse_stale("offsets")
        is_sound &= (lengths_of(batch.offsets, None) == lengths).all()
    return _spoil_unless(is_sound, batch), lengths * is_sound


# ---- Checks that wait for the GPU, and raise ----


def _refuse_stale(name: str) -> NoReturn:
    raise InvalidArgumentError(
        f"the batch's `{name}` and its lengths disagree. A KeyedJaggedTensor keeps what it has once"
        " computed, so make a new one after changing its tensors"
    )


def _agree(offsets: Tensor, lengths: Tensor) -> bool:
    return offsets.dim() == 1 and lengths_of(offsets, None).equal(lengths_of(None, lengths))


def _refuse_bags(batch: Batch, tables: Sequence[str], sizes: Sizes) -> NoReturn:
    """Has the library say what is wrong, by looking the batch up in tables without rows."""
    no_rows = (np.empty((0, 4), np.uint8), 1, "fp32")
    model = from_packed(dict.fromkeys(tables, no_rows), threads=1)
    ids, weights, offsets, lengths = (None if each is None else each.cpu() for each in batch)
    lengths = lengths if offsets is None else None
    model.lookup(
        ids,
        offsets,
        weights=weights,
        lengths=lengths,
        features=tables,
        batch_sizes=sizes,
        expand=False,
    )
    raise InvalidArgumentError("the batch changed while it was being checked")


def _check_and_count(
    batch: Batch, tables: Sequence[str], length_per_key: Sequence[int] | None, sizes: Sizes
) -> tuple[Tensor, list[int]]:
    """Returns the lengths, and the count of ids of each key."""
    ids, weights, offsets, lengths = batch
    if ids.is_cuda and is_capturing():
        raise FailedPreconditionError(
            "to be captured in a CUDA graph, a batch needs just the collection's features as its"
            " keys, in their order, and for sequences also its `length_per_key`"
        )
    if offsets is not None and lengths is not None and not _agree(offsets, lengths):
        _refuse_stale("offsets")
    if (
        any(each is not None and each.dim() != 1 for each in batch)
        or (weights is not None and weights.shape != ids.shape)
        or (offsets is not None and offsets[:1].tolist() != [0])
        or not _divides(count_bags(offsets, lengths), len(tables), sizes)
    ):
        _refuse_bags(batch, tables, sizes)
    lengths = lengths_of(offsets, lengths)
    counts: list[int] = _sum_by_key(lengths, len(tables), sizes).tolist()
    if sum(counts) != len(ids) or not lengths.equal(lengths.clamp(0, len(ids))):
        _refuse_bags(batch, tables, sizes)
    if length_per_key is not None and list(length_per_key) != counts:
        _refuse_stale("length_per_key")
    return lengths, counts


# ---- Moving features ----


def _select(
    batch: Batch,
    tables: Sequence[str],
    order: Sequence[int],
    length_per_key: Sequence[int] | None,
    sizes: Sizes,
) -> tuple[Batch, Tensor, list[int] | Tensor]:
    """Returns the checked features, their lengths again, and their counts of ids."""
    counts: list[int] | Tensor
    if _is_traced(batch):
        arguments = (*batch, "\0".join(tables), order, length_per_key)
        if sizes is None:
            ids, weights, lengths, counts = torch.ops.tbe.select.default(*arguments)
        else:
            ids, weights, lengths, counts = torch.ops.tbe.select_sized.default(*arguments, sizes)
        return (
            Batch(ids, None if batch.weights is None else weights, None, lengths),
            lengths,
            counts,
        )
    lengths, counts = _check_and_count(batch, tables, length_per_key, sizes)
    if _is_whole(tables, order):
        return Batch(batch.ids, batch.weights, None, lengths), lengths, counts
    ids, weights, lengths = _move(batch, lengths, counts, order, sizes)
    return Batch(ids, weights, None, lengths), lengths, [counts[key] for key in order]


def _move(
    batch: Batch, lengths: Tensor, counts: list[int], order: Sequence[int], sizes: Sizes
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Returns new tensors of the ids, weights and lengths of the keys in `order`."""

    def joined(parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([parts[key] for key in order])

    # Not every device can join unsigned tensors, so the ids move as signed ones of the same bits.
    signed = _SIGNED.get(batch.ids.dtype, batch.ids.dtype)
    ids = joined(batch.ids.view(signed).split_with_sizes(counts)).view(batch.ids.dtype)
    weights = None if batch.weights is None else joined(batch.weights.split_with_sizes(counts))
    return ids, weights, joined(by_key(lengths, len(counts), sizes))


_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def _select_tensors(
    batch: Batch, tables: str, order: list[int], length_per_key: list[int] | None, sizes: Sizes
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the ids, weights, lengths and counts of the keys in `order`.

    `tables` has the tables' names with a NUL between them. The weights are empty if there are none.
    """
    lengths, counts = _check_and_count(batch, tables.split("\0"), length_per_key, sizes)
    ids, weights, lengths = _move(batch, lengths, counts, order, sizes)
    chosen = torch.tensor([counts[key] for key in order], device="cpu")
    return ids, ids.new_empty(0) if weights is None else weights, lengths, chosen


# A compiled graph must not see inside these two: they raise, and they read the lengths on the host.
@torch.library.custom_op("tbe::select", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _select_operator(
    ids: Tensor,
    weights: Tensor | None,
    offsets: Tensor | None,
    lengths: Tensor | None,
    tables: str,
    order: list[int],
    length_per_key: list[int] | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch = Batch(ids, weights, offsets, lengths)
    return _select_tensors(batch, tables, order, length_per_key, None)


@torch.library.custom_op("tbe::select_sized", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _select_sized_operator(
    ids: Tensor,
    weights: Tensor | None,
    offsets: Tensor | None,
    lengths: Tensor | None,
    tables: str,
    order: list[int],
    length_per_key: list[int] | None,
    batch_sizes: list[int],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch = Batch(ids, weights, offsets, lengths)
    return _select_tensors(batch, tables, order, length_per_key, batch_sizes)


@_select_operator.register_fake
@_select_sized_operator.register_fake
def _fake_select(
    ids: Tensor,
    weights: Tensor | None,
    offsets: Tensor | None,
    lengths: Tensor | None,
    tables: str,
    order: list[int],
    length_per_key: list[int] | None,
    sizes: list[int] | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    names = tables.split("\0")
    batch = Batch(ids, weights, offsets, lengths)
    size: int | torch.SymInt
    if sorted(order) == list(range(len(names))):
        size = ids.numel()
    elif sizes is None and length_per_key and _could_be_counts(length_per_key, batch, names, None):
        size = sum(length_per_key[key] for key in order)
    else:
        size = torch.library.get_ctx().new_dynamic_size()
    bags = bags_by_feature(len(names), offsets, lengths, sizes)
    return (
        ids.new_empty(size),
        ids.new_empty(0) if weights is None else weights.new_empty(size),
        lengths_of(offsets, lengths).new_empty(sum(bags[key] for key in order)),
        torch.empty(len(order), dtype=torch.int64, device="cpu"),
    )
