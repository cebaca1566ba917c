"""Tables whose right results need no arithmetic of the library's."""

import numpy as np

import tbe

A = np.array([[0, 1, 2, 15], [15, 0, 3, 4], [5, 15, 0, 6]], np.float32)


def exact_table(rows: int, dim: int, seed: int = 0) -> np.ndarray:
    """Each row spans 0 to 15, so INT4 holds it exactly, and sums of rows are exact too."""
    table = np.random.default_rng(seed).integers(0, 16, (rows, dim)).astype(np.float32)
    table[:, :2] = [0, 15]
    return table


def random_bags(rows: int, bags: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    offsets = np.cumsum([0, *random.integers(0, 9, bags)])
    return random.integers(0, rows, offsets[-1]), offsets


def sums(table: np.ndarray, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    running = np.cumsum([np.zeros(table.shape[1]), *table[ids]], axis=0)
    return np.diff(running[offsets], axis=0)


def rows_of(model: tbe.Model, table: str = "a") -> np.ndarray:
    ids = np.arange(model.tables[table].rows)
    return model.lookup(ids, [0, len(ids)], "none", features=table)


def stamped(stamp: int, **options: object) -> tbe.Model:
    """Two tables in which every element is `stamp`, so that a lookup shows what it saw."""
    rows = np.full((64, 8), stamp, np.float32)
    return tbe.quantize({"a": rows, "b": rows}, "fp32", **options)


def restamp(model: tbe.Model) -> None:
    """Gives a `stamped` model its next version as the stamp, by a swap or an update in turn."""
    stamp = model.version + 1
    rows = np.full((64, 8), stamp, np.float32)
    if stamp % 2:
        assert model.swap(stamped(stamp)) == stamp
    else:
        assert model.update(tbe.Rows(name, np.arange(64), rows) for name in "ab") == stamp
