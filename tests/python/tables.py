"""Tables whose right results need no arithmetic of the library's."""

import numpy as np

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
