"""This lists the tensors of a distributed checkpoint in PyTorch's default, pickled layout.

Such a checkpoint has the pickle `.metadata`, which lists the parts of each tensor, and files named
`*.distcp`, in which each part is an archive of `torch.save`. PyTorch's loader reads the list, and
tells where in its archive a part's elements are. The library then reads them there, a few rows at a
time. Only a part that is not stored as plain rows is loaded, and copied to a temporary file.

PyTorch is imported only when it is needed, because the package works without it.
"""

from __future__ import annotations

import io
import os
import pickle
import re
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from glob import escape, iglob
from typing import IO, TYPE_CHECKING, cast

from tbe import _native
from tbe._errors import DamagedFileError
from tbe._files import Path

if TYPE_CHECKING:
    import torch
    from _typeshed import WriteableBuffer
    from torch.distributed.checkpoint.filesystem import _StorageInfo
    from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, TensorStorageMetadata

# These are safetensors' names for PyTorch's types, as far as the library tells them apart.
_TABLE_TYPES = {"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_TYPES = {**_TABLE_TYPES, "int64": "I64", "int32": "I32", "int8": "I8", "uint8": "U8"}

# The values that are not tensors become metadata only within these limits.
_MOST_VALUES = 64
_MOST_VALUE_BYTES = 1 << 13

_DAMAGE = (RuntimeError, AssertionError, EOFError, pickle.UnpicklingError)


@dataclass
class Listing:
    """This has a checkpoint's tensors as the extension takes them, and its own metadata."""

    tensors: list[_native.ListedTensor] = field(default_factory=list)
    parts: list[_native.TensorPart] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)


def is_pickled(checkpoint: Path) -> bool:
    """Tells whether this is a directory of `*.distcp` files, none of which is in safetensors."""
    starts = []
    for path in iglob(os.path.join(escape(os.fsdecode(checkpoint)), "*.distcp")):
        with open(path, "rb") as file:
            starts.append(file.read(9))
    # A rank that has nothing to save leaves its file empty.
    return any(starts) and all(start[8:] != b"{" for start in starts)


@contextmanager
def list_pickled(checkpoint: Path, output: Path, tables: re.Pattern[str]) -> Iterator[Listing]:
    """Lists a checkpoint. The listing may refer to a temporary file beside `output`."""
    with ExitStack() as cleanup:
        yield _Lister(os.fsdecode(checkpoint), os.fsdecode(output), cleanup).list(tables)


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DamagedFileError(
            f"PyTorch cannot read {path!r}. Either it is damaged, or a writer of safetensors was"
            " given a value that is no tensor"
        ) from error


class _Lister:
    def __init__(self, directory: str, output: str, cleanup: ExitStack) -> None:
        from torch.distributed.checkpoint.filesystem import FileSystemReader

        self._directory, self._output, self._cleanup = directory, output, cleanup
        self._reader = FileSystemReader(directory)
        with _blaming(os.path.join(directory, ".metadata")):
            self._index = self._reader.read_metadata()
        self._reader.set_up_storage_reader(self._index, True)

    def list(self, tables: re.Pattern[str]) -> Listing:
        from torch.distributed.checkpoint.metadata import TensorStorageMetadata

        listing = Listing()
        if (about := self._index.storage_meta) is not None and about.save_id:
            listing.metadata["save_id"] = about.save_id
        for key, entry in self._index.state_dict_metadata.items():
            if not isinstance(entry, TensorStorageMetadata):
                if len(listing.metadata) < _MOST_VALUES and (text := self._text_of(key)):
                    listing.metadata[key] = text
                continue
            dtype, rank = str(entry.properties.dtype).removeprefix("torch."), len(entry.size)
            is_table = rank == 2 and dtype in _TABLE_TYPES and tables.search(key)
            may_be_keys = rank == 1 and dtype == "int64"  # Managed collisions have such tensors.
            chunks = entry.chunks if is_table or may_be_keys else []
            parts = [self._part(key, entry, chunk) for chunk in chunks if all(chunk.sizes)]
            name = _TYPES.get(dtype, dtype.upper())
            listing.tensors.append((key, name, _packed(entry.size, rank), len(parts)))
            listing.parts += parts
        return listing

    def _place(self, key: str, begin: Sequence[int] | None = None) -> tuple[str, _StorageInfo]:
        """Returns the path of the file that has a part or a value, and where in the file it is."""
        from torch.distributed.checkpoint.metadata import MetadataIndex

        place = self._index.storage_data[MetadataIndex(key, begin)]
        return os.path.join(self._directory, place.relative_path), place

    def _text_of(self, key: str) -> str | None:
        """Returns a number near the top of the state dict, such as a count of steps.

        Strings are left out, because a trainer's settings may hold its passwords.
        """
        path, place = self._place(key)
        if key.count(".") <= 1 and place.length <= _MOST_VALUE_BYTES:
            with suppress(*_DAMAGE):  # The loader refuses the objects of the trainer's own classes.
                value = _load_without_elements(path, place)
                if isinstance(value, int | float) and key.isprintable():
                    return str(value)
        return None

    def _part(
        self, key: str, entry: TensorStorageMetadata, chunk: ChunkStorageMetadata
    ) -> _native.TensorPart:
        path, place = self._place(key, chunk.offsets)
        with _blaming(path):
            offset = _offset_of_rows(path, place, entry.properties.dtype, chunk.sizes)
            if offset is None:
                path, offset = self._copies.name, self._copy(key, entry.properties.dtype, chunk)
        rank = len(entry.size)
        return _packed(chunk.offsets, rank), _packed(chunk.sizes, rank), os.fsencode(path), offset

    @cached_property
    def _copies(self) -> IO[bytes]:
        # The usual directory for temporary files may be in memory.
        directory = os.path.dirname(os.path.abspath(self._output))
        return self._cleanup.enter_context(tempfile.NamedTemporaryFile(dir=directory, prefix="."))

    def _copy(self, key: str, dtype: torch.dtype, chunk: ChunkStorageMetadata) -> int:
        """Loads one part, appends it to the temporary file, and returns where it begins there."""
        import torch
        from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
        from torch.distributed.checkpoint.metadata import MetadataIndex
        from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, ReadItem

        part = torch.empty(chunk.sizes, dtype=dtype, device="cpu")
        planner = DefaultLoadPlanner()
        planner.set_up_planner({key: part}, self._index)
        zeros = torch.Size([0] * part.dim())
        stored = MetadataIndex(key, chunk.offsets)
        item = ReadItem(LoadItemType.TENSOR, MetadataIndex(key), zeros, stored, zeros, part.shape)
        self._reader.read_data(LoadPlan([item]), planner).wait()
        offset = self._copies.tell()
        self._copies.write(part.view(torch.uint8).numpy().data)
        self._copies.flush()
        return offset


def _packed(index: Sequence[int], rank: int) -> bytes:
    if len(index) != rank:
        raise DamagedFileError(f"a tensor of rank {rank} has a part at or of {list(index)}")
    return array("q", index).tobytes()


def _offset_of_rows(
    path: str, place: _StorageInfo, dtype: torch.dtype, shape: Sequence[int]
) -> int | None:
    """Returns where a part's elements are in its file, or None if they are not there as rows."""
    import torch

    if getattr(place, "transform_descriptors", None):  # The archive is compressed.
        return None
    part = _load_without_elements(path, place)
    if type(part) is not torch.Tensor or not part.is_contiguous() or part.is_neg():
        return None
    if (part.dtype, part.shape) != (dtype, shape):
        return None
    start = getattr(part.untyped_storage(), "_checkpoint_offset", None)
    if start is None:
        return None
    return int(place.offset + start + part.storage_offset() * part.element_size())


def _load_without_elements(path: str, place: _StorageInfo) -> object:
    import torch

    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size < place.offset + place.length:
            raise DamagedFileError(f"{path!r} is cut short")
        window = _Window(file.fileno(), place.offset, place.length)
        return torch.load(cast("IO[bytes]", window), map_location="meta", weights_only=True)


class _Window(io.RawIOBase):
    """This presents a stretch of an open file as a file of its own."""

    def __init__(self, descriptor: int, start: int, length: int) -> None:
        self._descriptor, self._start, self._length = descriptor, start, length
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = (0, self._position, self._length)[whence] + offset
        return self._position

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        room = memoryview(buffer)[: max(self._length - self._position, 0)]
        count = os.preadv(self._descriptor, [room], self._start + self._position)
        self._position += count
        return count
