"""Shares of explained variance, less what fitting to chance adds to them."""

import numpy as np


def without_chance(values: np.ndarray) -> np.ndarray:
    """Return R² or ΔR², shaped (1 + draw, ...), with the bias of its fitted weights removed.

    Error in the weights can only add to the variance that they seem to explain. The draws add the
    same amount again, which measures it: so the estimate is lowered by that much, and the draws by
    twice as much. This is the bootstrap's correction for bias (Efron and Tibshirani, "An
    introduction to the bootstrap", chapter 10), and reduces to Wherry's adjusted R². The result is
    held at 0, as the quantity cannot be negative.
    """
    if len(values) == 1:
        return values
    bias = np.maximum(values[1:].mean(axis=0) - values[0], 0)
    return np.maximum(np.concatenate([values[:1] - bias, values[1:] - 2 * bias]), 0)
