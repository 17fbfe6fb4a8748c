"""Shares of explained variance, less what fitting to chance adds to them."""

import numpy as np


def without_chance(values: np.ndarray, terms: float = np.inf) -> np.ndarray:
    """Return R² or ΔR², shaped (1 + draw, ...), with the bias of its fitted weights removed.

    Error in the weights can only add to the variance that they seem to explain. The draws add the
    same amount again, which measures it: so the estimate is lowered by that much, and the draws by
    twice as much. This is the bootstrap's correction for bias (Efron and Tibshirani, "An
    introduction to the bootstrap", chapter 10), and reduces to Wherry's adjusted R². The result is
    held at 0, as the quantity cannot be negative.

    Of a number of `terms`, one lies along the true weights. The upper end of that one's interval is
    right as it stands, so its share of the correction fades towards the highest draws.
    """
    if len(values) == 1:
        return values
    # Chance adds to the explained variance, and so linearly to its ratio to the unexplained.
    unexplained = np.maximum(1 - values, 1e-12)
    bias = np.mean(values[1:] - values[0], axis=0) / unexplained[0] / unexplained[1:].mean(axis=0)
    times = np.r_[1, np.full(len(values) - 1, 2)].reshape(-1, *[1] * (values.ndim - 1))
    times = times - 2 * (values.argsort(axis=0).argsort(axis=0) / len(values) / terms) * (times > 1)
    odds = np.maximum(values / unexplained - times * np.maximum(bias, 0), 0)
    return odds / (1 + odds)
