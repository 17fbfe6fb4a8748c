"""Normal draws for a column's gaps, carried onto the values that the column really takes.

By Bayes' rule, a value's chance given the rest of its row is its recorded frequency times the
likelihood N(x; m, s²) / N(x; 0, 1), where m and s are the normal model's conditional mean and SD.
For a normal column that changes nothing, and for one of two values it is discriminant analysis.
"""

import numpy as np
from scipy.special import ndtr

_BINS = 64


class Support:
    """Takes draws from N(`mean`, `sd`²) to the `recorded` values at the same quantiles."""

    def __init__(self, recorded: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> None:
        self._sorted, self._mean, self._sd = np.sort(recorded), mean, sd.clip(1e-3)
        bins = np.array_split(self._sorted, min(_BINS, len(recorded)))
        self._edges = np.cumsum([0, *map(len, bins)])
        centres = np.array([one.mean() for one in bins], dtype=np.float32)
        logs = (centres - mean[:, None].astype(np.float32)) / self._sd[:, None].astype(np.float32)
        logs = (centres**2 - logs**2) / 2
        chances = np.exp(logs - logs.max(axis=1, keepdims=True)) * np.diff(self._edges)
        self._below = np.cumsum(chances, axis=1) / chances.sum(axis=1, keepdims=True)

    def __call__(self, drawn: np.ndarray) -> np.ndarray:
        level, rows = ndtr((drawn - self._mean) / self._sd), np.arange(len(drawn))
        at = np.sum(self._below[:, :-1] < level[:, None], axis=1)
        low, high = np.where(at > 0, self._below[rows, at - 1], 0), self._below[rows, at]
        within = np.clip((level - low) / np.maximum(high - low, 1e-30), 0, 1 - 1e-9)
        return self._sorted[self._edges[at] + (within * np.diff(self._edges)[at]).astype(int)]
