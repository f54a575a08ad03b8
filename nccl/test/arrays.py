"""Inputs and comparisons for the frameworks whose results are checked against NumPy."""

import numpy as np
from harness import SIZE, require

COUNTS = (3, 300_001)  # of each rank's share


def inputs(count: int, dtype: str = "float32") -> np.ndarray:
    """Returns small whole numbers, whose sums and products are exact, by rank, share and index."""
    return np.random.default_rng(count).integers(-20, 21, (SIZE, SIZE, count)).astype(dtype)


def expect(what: str, got: np.ndarray, want: np.ndarray) -> None:
    if got.shape != want.shape:
        require(f"{what} has the shape {got.shape}, not {want.shape}", False)
    elif len(wrong := np.flatnonzero(got != want)):
        at = wrong[:4]
        require(f"{what}: {len(wrong)} of {got.size} wrong; at {at} {got.flat[at]}, not {want.flat[at]}", False)
