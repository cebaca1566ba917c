"""Provides the CPU comparisons with memory in small or huge pages, and with a timer."""

import ctypes
import mmap
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from workloads import Scenario, TableGroup, Workload

_HUGE_PAGE = 2 << 20
_SLAB_ALIGNMENT = 128  # FBGEMM's, for tables


class Arena:
    """An Arena is memory that successive scenarios reuse, so that it is faulted in only once.

    With `huge` it is in huge pages, as tbe's tables are. Otherwise it is allocated as PyTorch and
    FBGEMM allocate theirs.
    """

    def __init__(self, size: int, huge: bool) -> None:
        if huge:
            mapping = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
            mapping.madvise(mmap.MADV_HUGEPAGE)
            whole = torch.frombuffer(mapping, dtype=torch.uint8)
            self.memory = whole[-whole.data_ptr() % _HUGE_PAGE :][:size]
        else:
            self.memory = torch.empty(size, dtype=torch.uint8)
        self._used = 0

    def cleared(self) -> "Arena":
        self._used = 0
        return self

    def allocate(self, size: int) -> torch.Tensor:
        start = self._used
        self._used += size + -size % _SLAB_ALIGNMENT
        if self._used > len(self.memory):
            raise MemoryError(f"{self._used} bytes do not fit an arena of {len(self.memory)}")
        return self.memory[start : start + size]


class HostScenario(Scenario):
    """A scenario on the CPU whose tables repeat one block of random rows.

    Drawing gigabytes of random rows would take most of the run.
    """

    def __init__(self, workload: Workload, count: int, arena: Arena) -> None:
        super().__init__(workload, "cpu", count, arena.cleared().allocate)

    def _fill(self, memory: torch.Tensor, group: TableGroup) -> torch.Tensor:
        block_bytes = 31 * 1024 * group.row_bytes
        first, *rest = memory.split(block_bytes)
        super()._fill(first, group)
        for block in rest:
            block.copy_(first[: len(block)])
        return memory.view(-1, group.row_bytes)


def keep_freed_memory() -> None:
    """Makes malloc keep freed memory, so that the outputs of the peers take no page faults."""
    trim_threshold, mmap_max = -1, -4  # see mallopt(3)
    ctypes.CDLL(None).mallopt(trim_threshold, -1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def processor() -> str:
    text = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", text, re.MULTILINE))
    name, family, model = map(fields.get, ("model name", "cpu family", "model"))
    return f"{name} (family {family}, model {model})"


def huge_page_bytes() -> int:
    """Returns how many bytes of huge pages Linux has granted this process."""
    text = Path("/proc/self/smaps_rollup").read_text()
    return 1024 * int(re.findall(r"AnonHugePages:\s*(\d+)", text)[0])


def take_turns(
    calls: Mapping[str, Sequence[Callable[[], object]]],
    sizes: Sequence[int],
    rounds: int,
    clock: Callable[[], float],
) -> dict[str, float]:
    """Times the contenders in turns, and returns the median of each, in nanoseconds for an id.

    A contender has a call for each request, and `sizes` has the ids or elements of each request.
    Within a round the contenders serve different requests, so that none finds its rows already
    cached by another.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(rounds):
        for place, (name, by_request) in enumerate(calls.items()):
            i = (turn + place * len(sizes) // len(calls)) % len(sizes)
            start = clock()
            by_request[i]()
            times[name].append((clock() - start) * 1e9 / sizes[i])
    return {name: statistics.median(values) for name, values in times.items()}
