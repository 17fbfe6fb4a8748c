"""What the validation sample shows as it stands, with no weights or correction."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

from selbias.data.table import FEWEST_SELECTED

OFF_THE_LINE = "Points may lie off the line, as people were chosen on other grounds too."
_MOST_BANDS = 6


class Observed(NamedTuple):
    """Pearson's r among those who have both measures, with Fisher's interval and the t test."""

    r: float
    lower: float
    upper: float
    n: int
    p: float

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, prob: float) -> "Observed":
        # scipy.stats has this, but takes longer to import than a small report takes to write.
        x, y = _complete(x, y)
        if (n := len(x)) < FEWEST_SELECTED or not (np.ptp(x) and np.ptp(y)):
            return cls(np.nan, np.nan, np.nan, n, np.nan)
        r = np.corrcoef(x, y)[0, 1].clip(-1 + 1e-12, 1 - 1e-12)
        reach = ndtri((1 + prob) / 2) / np.sqrt(n - 3)
        lower, upper = np.tanh(np.arctanh(r) + np.array([-reach, reach]))
        return cls(r, lower, upper, n, 2 * stdtr(n - 2, -abs(r) * np.sqrt((n - 2) / (1 - r * r))))


def band_means(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of bands of score, each of enough people to hide any one."""
    x, y = _complete(x, y)
    count = min(len(x) // FEWEST_SELECTED, _MOST_BANDS)
    edges = np.quantile(x, np.arange(1, count) / count) if count > 1 else []
    band = np.searchsorted(edges, x)
    sizes = np.bincount(band)
    kept = sizes >= FEWEST_SELECTED
    return np.bincount(band, x)[kept] / sizes[kept], np.bincount(band, y)[kept] / sizes[kept]


def _complete(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = ~np.isnan(x + y)
    return x[known], y[known]
