"""Ways to tame the largest weights: the four of Bakhos et al., and Pareto smoothing."""

from collections.abc import Callable

import numpy as np

from selbias.errors import DataError, suggestion
from selbias.weighting.pareto import pareto_smooth


def truncate(weights: np.ndarray) -> np.ndarray:
    """Cap n weights at √n times their mean, which is Ionides' rule."""
    return np.minimum(weights, np.sqrt(len(weights)) * weights.mean())


# For each name: what is done to the tail, and whether the weights are then scaled to mean 1.
STABILIZERS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], bool]] = {
    "ipw": (np.copy, False),
    "snips": (np.copy, True),
    "truncated_ipw": (truncate, False),
    "truncated_snips": (truncate, True),
    "psis": (lambda weights: pareto_smooth(weights)[0], True),
}


def stabilize(weights: np.ndarray, name: str) -> np.ndarray:
    """Stabilise raw weights P(selected) / propensity.

    Parameters
    ----------
    weights : numpy.ndarray
        One for each selected row.
    name : {"ipw", "snips", "truncated_ipw", "truncated_snips", "psis"}

    Returns
    -------
    numpy.ndarray
        On their own scale for the two IPW forms, and with a mean of 1 for the others.
    """
    if name not in STABILIZERS:
        raise DataError(f"Unknown stabilize={name!r}. {suggestion(name, STABILIZERS)}")
    tame, normalise = STABILIZERS[name]
    tamed = tame(np.asarray(weights, dtype=float))
    return tamed / tamed.mean() if normalise else tamed
