"""This file refuses a batch in which one buffer was refilled for several changes.

That can happen in `update(*generator)`. The buffer then holds only the last change's values when
`update` is called. A change cannot copy its arrays to prevent that, because a caller may make it
once and refill it for each update. So it remembers just the first row of each.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence

from tbe._arrays import address_of, copy_of
from tbe._libraries import Array


class Watched:
    """This base class makes a change remember the first row of each of its arrays."""

    # This pairs each array or list with the first row that it had when the change was made.
    _first_rows: Sequence[tuple[Array, Array]] = ()

    def __post_init__(self) -> None:
        first_rows = []
        for each in vars(self).values():
            if isinstance(each, list) and each:
                first_rows.append((each, copy.deepcopy(each[:1])))
            elif address_of(each) is not None and each.ndim != 0 and len(each) != 0:
                first_rows.append((each, copy_of(each[:1])))
        object.__setattr__(self, "_first_rows", first_rows)


def refuse_refills(changes: Sequence[Watched]) -> None:
    """Raises if two changes were made of one buffer, which had other values each time."""
    if len(changes) < 2:
        return
    by_place: dict[tuple[object, ...], list[Array]] = {}
    for change in changes:
        for buffer, row in change._first_rows:
            place: tuple[object, ...] = (id(buffer),)
            if not isinstance(buffer, list):  # Views of other types or shapes cannot be compared.
                place = (address_of(buffer), row.dtype, tuple(row.shape))
            by_place.setdefault(place, []).append(row)
    for rows in by_place.values():
        # The rows are compared as text, in which one NaN equals another.
        if (
            len(rows) > 1
            and len({repr(row if isinstance(row, list) else row.tolist()) for row in rows}) > 1
        ):
            raise ValueError(
                "a buffer was refilled between two changes that refer to it, so the earlier one has"
                " lost its values. Give each change a copy, or pass `update` the generator itself"
            )
