"""These functions make a model file from a trainer's checkpoint, as the command does."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypedDict, Unpack

from tbe import _native
from tbe._errors import choice
from tbe._feature import Feature, Features, as_integer, in_order, to_native
from tbe._files import Path
from tbe._interrupts import interruptibly
from tbe._pickled import Listing, is_pickled, list_pickled
from tbe._table import FORMATS, QuantizationReport, format_code, method_code

_PRODUCERS = ("pytorch", "torchrec")


class CheckpointOptions(TypedDict, total=False):
    """These keywords are common to `quantize_checkpoint` and `import_checkpoint`.

    Each does what the command's flag of the same name does. All but `tables` and `rename` refer to
    a table by the name that it gets in the model.
    """

    tables: str | re.Pattern[str] | None
    """Only the tensors whose keys contain a match of this regular expression become tables."""
    shards: int | None
    """The checkpoint must have this many files of tensors. A pickled one needs no such check."""
    short_names: bool
    """TorchRec's table `MODULE.embedding_bags.NAME.weight` is named just NAME."""
    rename: Mapping[str, str] | None
    """This maps a table's key, or the name that it would otherwise get, to its new name."""
    managed_collisions: bool
    """TorchRec's tables with managed collisions become keyed tables with a default row."""
    metadata: Mapping[str, str] | None
    """The model stores these entries beside the checkpoint's own metadata."""
    remaps: Path | None
    """This is a safetensors file with the remaps of pruned and keyed tables."""
    default_rows: Mapping[str, int] | None
    """This maps a keyed table's name to the number of the row that its unknown keys read."""
    features: Features | None
    """The model stores these features, which a lookup uses if it is given none."""
    threads: int | None
    """This many threads do the work. By default there is one for each usable core."""
    force: bool
    """The output is replaced even if it is not a model."""


@dataclass(frozen=True)
class ConvertedTable:
    """This describes one table of a model that was made from a checkpoint."""

    key: str
    """The checkpoint has the table under this key."""
    parts: int
    """The checkpoint has the table in this many parts."""
    rows: int
    dim: int
    format: str
    error: QuantizationReport
    requested_error: float | None
    """This is the relative error of what the `requests` read of the table, if they read any."""


@dataclass(frozen=True)
class CheckpointReport:
    """This says what became of a checkpoint's tensors."""

    tables: dict[str, ConvertedTable]
    left_out: dict[str, str]
    """This gives the reason for each key that did not become a table."""
    shards: int
    """The tensors were read from this many files."""
    file_bytes: int
    """This is the size of the model file."""


def quantize_checkpoint(
    checkpoint: Path,
    output: Path,
    format: str | Mapping[str, str] | None = None,
    *,
    method: str = "minmax",
    budget: int | None = None,
    requests: Path | None = None,
    allow_pickle: bool = False,
    **options: Unpack[CheckpointOptions],
) -> CheckpointReport:
    """Quantizes each matrix of floats in a checkpoint into a table of the model file `output`.

    It reads a few rows at a time, so neither the checkpoint nor the model has to fit in memory.
    What the command would print as a note is a warning here.

    Args:
        checkpoint: A safetensors file, the index of several, or a directory that holds either or a
            checkpoint of `torch.distributed.checkpoint`.
        format: One of `FORMATS`, or a dict of them by the tables' names. A table that has none gets
            the format that `budget` chooses, or else "int4".
        method: As for `quantize`.
        budget: The file may have this many bytes. The formats are chosen for the least error.
        requests: A safetensors file of real requests, by which a budget weighs each row's error.
        allow_pickle: Read a distributed checkpoint in PyTorch's default layout, which needs
            PyTorch. Its file `.metadata` is a pickle that can run any code, so you must trust it.
        options: See `CheckpointOptions`.
    """
    job = _Job(
        producer=0,
        format={} if format is None else format,
        method=method_code(method),
        budget=_count(budget, "budget"),
        requests=requests,
    )
    if not (allow_pickle and is_pickled(checkpoint)):
        return _convert(checkpoint, output, job, options, Listing())
    with list_pickled(checkpoint, output, re.compile(options.get("tables") or "")) as listing:
        return _convert(checkpoint, output, job, options, listing)


def import_checkpoint(
    checkpoint: Path,
    output: Path,
    format: str | Mapping[str, str],
    *,
    producer: str,
    dim: int | Mapping[str, int] | None = None,
    **options: Unpack[CheckpointOptions],
) -> CheckpointReport:
    """Copies rows that are already quantized into the model file `output`, as `tbe import` does.

    Args:
        checkpoint: A safetensors file, the index of several, or a directory that holds either.
        format: The format that the rows have, or a dict of them by the tables' names.
        producer: "pytorch" or "torchrec", whichever has packed the rows.
        dim: The rows' dim, or a dict of dims. It is needed where padding leaves the dim open.
        options: See `CheckpointOptions`.
    """
    job = _Job(1 + choice("producer", str(producer).lower(), _PRODUCERS), format, dim)
    return _convert(checkpoint, output, job, options, Listing())


class _Job(NamedTuple):
    """These are the arguments in which the two functions differ."""

    producer: int  # This is a TBE_FROM value.
    format: str | Mapping[str, str]
    dim: int | Mapping[str, int] | None = None
    method: int = 0
    budget: int = 0
    requests: Path | None = None


def _count(value: int | None, name: str) -> int:
    """Returns 0 for None, which is how the C interface takes a count that is not given."""
    if value is None:
        return 0
    if not 0 < as_integer(value, name) < 2**63:
        raise ValueError(f"`{name}` is {value}, not 1 to 2**63 - 1")
    return value


def _file(path: Path) -> bytes:
    encoded = os.fsencode(path)
    if re.match(rb"(?i)(redis|valkey)s?:/", encoded):  # A message must not repeat its password.
        raise ValueError("a conversion takes files, not an address")
    return encoded


def _convert(
    checkpoint: Path, output: Path, job: _Job, options: CheckpointOptions, listing: Listing
) -> CheckpointReport:
    if unknown := options.keys() - CheckpointOptions.__annotations__.keys():
        raise TypeError(f"unknown options {sorted(unknown)}")
    settings = []
    if not isinstance(job.format, str):
        settings += [(name, format_code(each), 0) for name, each in job.format.items()]
    if isinstance(job.dim, Mapping):
        settings += [(name, 0, _count(each, "dim")) for name, each in job.dim.items()]
    pattern, remaps = options.get("tables"), options.get("remaps")
    features = in_order(options.get("features") or ())
    call = partial(
        _native.convert,
        input=_file(checkpoint),
        output=_file(output),
        producer=job.producer,
        format=format_code(job.format) if isinstance(job.format, str) else 0,
        dim=0 if isinstance(job.dim, Mapping) else _count(job.dim, "dim"),
        method=job.method,
        threads=options.get("threads") or 0,
        force=options.get("force", False),
        short_names=options.get("short_names", False),
        managed_collisions=options.get("managed_collisions", False),
        shards=_count(options.get("shards"), "shards"),
        budget=job.budget,
        requests=None if job.requests is None else _file(job.requests),
        remaps=None if remaps is None else _file(remaps),
        select=None if pattern is None else re.compile(pattern).search,
        settings=tuple(settings),
        features=to_native(Feature(each) if isinstance(each, str) else each for each in features),
        default_rows=tuple((options.get("default_rows") or {}).items()),
        renames=tuple((options.get("rename") or {}).items()),
        metadata=tuple({**listing.metadata, **(options.get("metadata") or {})}.items()),
        tensors=tuple(listing.tensors),
        parts=tuple(listing.parts),
    )
    described, left_out, notes, shards, file_bytes = interruptibly(call)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    tables = {
        name: ConvertedTable(
            key,
            parts,
            rows,
            dim,
            FORMATS[code - 1],
            QuantizationReport(relative, row if row >= 0 else None, of_row),
            requested if requested >= 0 else None,
        )
        for name, key, parts, rows, dim, code, (relative, row, of_row), requested in described
    }
    return CheckpointReport(tables, dict(left_out), shards, file_bytes)
