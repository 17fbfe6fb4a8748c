"""Student-t noise in a least-squares fit, by Huber's pseudo-observations."""

import numpy as np
from scipy.special import gammaln

_DEGREES = np.array([3.0, 5.0, 9.0, 1000.0])
_PRIOR = np.array([0.05, 0.05, 0.1, 0.8])


def tempered(errors: np.ndarray, sds: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return residuals whose least-squares fit is one Newton step of the Student-t fit.

    The t's score is averaged over the posterior of its degrees of freedom, so normal residuals
    come back all but unchanged. Their mean is restored, as it is the mean that is wanted even
    where the noise is skewed.
    """
    standard = errors / sds
    degrees = _DEGREES[:, None]
    if not standard.any():
        return errors
    squares = standard**2 / np.average(standard**2, weights=weights)
    size = np.ones_like(degrees)
    for _ in range(8):
        size = ((degrees + 1) * size * squares / (degrees * size + squares)) @ weights[:, None]
        size = np.maximum(size / weights.sum(), 0.05)
    width = degrees * size
    density = gammaln((degrees + 1) / 2) - gammaln(degrees / 2) - np.log(width) / 2
    evidence = (density - (degrees + 1) / 2 * np.log1p(squares / width)) @ weights
    chances = _PRIOR * np.exp(evidence - evidence.max())
    shrink = width / (width + squares)
    shrink /= ((shrink * (2 * shrink - 1)) @ weights / weights.sum())[:, None]
    score = standard * (chances @ shrink) / chances.sum()
    return sds * (score + np.average(standard - score, weights=weights))
