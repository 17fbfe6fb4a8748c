"""How well held-out propensities match the rates at which rows were selected."""

from dataclasses import dataclass

import numpy as np

_BINS = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class Calibration:
    """The Brier score and calibration curve of propensities.

    Attributes
    ----------
    brier : float
        The mean squared error of the propensities as forecasts of selection.
    baseline : float
        The Brier score of giving everyone the overall rate.
    predicted, observed, count : numpy.ndarray
        For up to ten groups of about equal size, from the lowest propensities up: the mean
        propensity, the share selected and the number of rows.
    """

    brier: float
    baseline: float
    predicted: np.ndarray
    observed: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, propensity: np.ndarray, selected: np.ndarray, weights: np.ndarray) -> "Calibration":
        """Score the propensities of rows with these design weights."""
        edges = np.quantile(propensity, np.arange(1, _BINS) / _BINS)
        _, group = np.unique(np.searchsorted(edges, propensity), return_inverse=True)
        mass = np.bincount(group, weights)
        rate = np.average(selected, weights=weights)
        return cls(
            brier=float(np.average((selected - propensity) ** 2, weights=weights)),
            baseline=float(rate * (1 - rate)),
            predicted=np.bincount(group, weights * propensity) / mass,
            observed=np.bincount(group, weights * selected) / mass,
            count=np.bincount(group),
        )
