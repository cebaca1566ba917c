"""Describes the rows that a request reads, in the form that the floors' C functions take."""

import ctypes

from workloads import Request, Scenario


class Segment(ctypes.Structure):
    """Mirrors the struct of ../support/segment.h."""

    _fields_ = (
        ("table", ctypes.c_void_p),
        ("rows", ctypes.c_void_p),
        ("count", ctypes.c_int32),
        ("row_bytes", ctypes.c_int32),
    )


def segments_of(scenario: Scenario, request: Request) -> "ctypes.Array[Segment]":
    """Returns one segment for each slab of the scenario."""
    segments = (Segment * len(scenario.slabs))()
    for feature, table in enumerate(scenario.tables):
        begin, end = request.starts[feature : feature + 2]
        if table.first_row == 0:
            slab = scenario.slabs[table.slab]
            rows = request.slab_rows.data_ptr() + 4 * begin
            segments[table.slab] = Segment(slab.data_ptr(), rows, 0, slab.shape[1])
        segments[table.slab].count += end - begin
    return segments
