"""Ratings without their raters' leniency.

In y = Xβ + a_rater + e, with variances τ² and σ², taking off each rater's predicted leniency would
leave too little variance, as the prediction holds some of the noise. Taking off the share
1 − √(σ² / (σ² + nτ²)) of the mean residual of a rater of n people leaves residuals that are
uncorrelated and have variance σ² exactly (Fuller and Battese, *Transformations for estimation of
linear models with nested-error structure*). So the adjusted ratings have the means, variances and
covariances that one average rater would have given.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from selbias.data.frames import Column
from selbias.errors import DataError
from selbias.outcome.variance_components import RandomIntercepts

_FEWEST_SHARED = 5


@dataclass(frozen=True, eq=False)
class Leniency:
    """The fit of raters' leniency, on the rated rows.

    Attributes
    ----------
    adjusted : numpy.ndarray
        The ratings that one average rater would have given.
    residuals : numpy.ndarray
        The same less their fitted values.
    effects : numpy.ndarray
        Each rater's predicted leniency, by code.
    rater_variance, residual_variance : float
    """

    adjusted: np.ndarray
    residuals: np.ndarray
    effects: np.ndarray
    rater_variance: float
    residual_variance: float
    _design: np.ndarray
    _removed: np.ndarray

    @property
    def share(self) -> float:
        """Leniency's share of the variance that the predictors leave."""
        return self.rater_variance / (self.rater_variance + self.residual_variance)

    def influence(self, gradient: np.ndarray) -> np.ndarray:
        """Return each row's influence on some estimates through the fit of β.

        The adjusted ratings lean on β, most of all on the average rater's level, which is known
        only as well as the number of raters allows. Add this to the influence that treats them as
        data.

        Parameters
        ----------
        gradient : numpy.ndarray
            The estimates' derivatives by the adjusted ratings, shaped (row, estimate).
        """
        whitened = self._design - self._removed
        moved = np.linalg.solve(whitened.T @ whitened, self._removed.T @ gradient)
        return self.residuals[:, None] * (whitened @ moved)


def remove_leniency(
    outcome: np.ndarray, raters: np.ndarray, predictors: Sequence[Column]
) -> Leniency:
    """Fit a random intercept for each rater, and take it out of the ratings.

    Parameters
    ----------
    outcome : numpy.ndarray
        The ratings.
    raters : numpy.ndarray
        Who gave each, as codes from 0 up.
    predictors : sequence of Column
        On the same rows: the controls, and every predictor and grouping of the question. What one
        that is left out says about a rater's people would be taken for leniency.

    Raises
    ------
    DataError
        If too few people share a rater.
    """
    sizes = np.bincount(raters)
    if len(outcome) - np.count_nonzero(sizes) < _FEWEST_SHARED:
        raise DataError(
            "Nearly everyone has a rater of their own, so leniency cannot be told from "
            "performance. Check that rater= names the rater and not the person, or leave it out."
        )
    design = _basis(predictors, len(outcome))
    if len(outcome) - design.shape[1] < _FEWEST_SHARED:
        raise DataError(
            f"Leniency cannot be estimated from {len(outcome)} ratings beside {design.shape[1]} "
            "terms. Use fewer controls, or leave out rater=."
        )
    fit = RandomIntercepts(outcome, design, raters).fit()
    between, within = fit.variances
    kept = within / (within + sizes * between)

    def rater_means(values: np.ndarray) -> np.ndarray:
        return np.bincount(raters, values) / np.maximum(sizes, 1)

    def removed(values: np.ndarray) -> np.ndarray:
        return ((1 - np.sqrt(kept)) * rater_means(values))[raters]

    residuals = outcome - design @ fit.coefficients
    return Leniency(
        outcome - removed(residuals),
        residuals - removed(residuals),
        (1 - kept) * rater_means(residuals),
        float(between),
        float(within),
        design,
        np.column_stack([removed(column) for column in design.T]),
    )


def _basis(predictors: Sequence[Column], rows: int) -> np.ndarray:
    """Return orthonormal columns that span an intercept and the predictors; gaps get a level."""
    blocks = [np.ones((rows, 1))]
    for column in predictors:
        if column.levels is not None:
            blocks.append(column.values[:, None] == np.unique(column.values)[1:])
        elif not column.missing.all():
            centred = np.nan_to_num(column.values - np.nanmean(column.values))
            blocks.append(np.column_stack([centred / (centred.std() or 1), column.missing]))
    return orth(np.hstack(blocks), 1e-9)
