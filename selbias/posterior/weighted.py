"""Population moments from weights alone: the method of Bakhos et al."""

import numpy as np


def weighted_correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Return the correlation of Bakhos et al., whose means are not divided by the mean weight."""
    x, y = x - np.mean(weights * x), y - np.mean(weights * y)
    return float(weights @ (x * y) / np.sqrt((weights @ x**2) * (weights @ y**2)))
