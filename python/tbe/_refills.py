"""Refuses a batch whose changes took turns with one buffer, as in `update(*generator)`.

Such a buffer holds only the last change's values when `update` is called. A change cannot copy its
arrays to prevent that, because a caller may make it once and refill it for each update. So it
remembers just the first row of each.
"""

from __future__ import annotations

from collections.abc import Sequence

from tbe._arrays import Array, is_array, library_of


class Watched:
    """A base for the dataclasses of changes."""

    # Each array, and its first row when the change was made.
    _first_rows: Sequence[tuple[Array, Array]] = ()

    def __post_init__(self) -> None:
        arrays = [each for each in vars(self).values() if is_array(each) and each.ndim != 0]
        first_rows = [(each, library_of(each).copy(each[:1])) for each in arrays]
        object.__setattr__(self, "_first_rows", first_rows)


def refuse_refills(changes: Sequence[Watched]) -> None:
    """Raises if a buffer has been overwritten since one change was made, but not since another."""
    if len(changes) < 2:
        return
    by_address: dict[int, list[tuple[Array, Array]]] = {}
    for change in changes:
        for array, first_row in change._first_rows:
            if len(array) != 0:
                by_address.setdefault(library_of(array).address(array), []).append(
                    (array, first_row)
                )
    for users in by_address.values():
        if len(users) > 1 and len({array[:1].tolist() == row.tolist() for array, row in users}) > 1:
            raise ValueError(
                "a buffer was refilled between two changes that refer to it, so the earlier one has"
                " lost its values. Give each change a copy, or pass `update` the generator itself"
            )
