"""Tests of a difference between two groups' rates of selection, pooled and within strata.

Tables are shaped (group, result, stratum): the focal group before the reference, and those who
passed before those who did not.

References
----------
Mantel and Haenszel, Statistical aspects of the analysis of data from retrospective studies of
disease. Breslow and Day, Statistical Methods in Cancer Research, volume 1. Rao and Scott, A simple
method for the analysis of clustered binary data.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv, chdtrc, ndtri, roots_sh_legendre

from selbias.results.diagnostics import effective_size

FOUR_FIFTHS, SIGNIFICANT = 0.8, 0.05
POOLED = ("ratio", "ratio_lower", "ratio_upper", "fisher_p", "z", "shortfall")
STRATIFIED = (
    *("mh_ratio", "mh_odds_ratio", "mh_odds_ratio_lower", "mh_odds_ratio_upper"),
    *("mh_p", "mh_shortfall", "homogeneity_p"),
)
_GRID, _MASS = roots_sh_legendre(48)


@dataclass(frozen=True, eq=False)
class Pair:
    """The rows of two groups, with weights of mean 1 and each row's stratum."""

    focal: np.ndarray
    passed: np.ndarray
    weights: np.ndarray
    clusters: np.ndarray | None
    strata: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        size = self.strata.max() + 1
        cell = (2 * ~self.focal + ~self.passed) * size + self.strata
        return np.bincount(cell, self.weights, 4 * size).reshape(2, 2, size)

    @cached_property
    def effective(self) -> np.ndarray:
        """The counts of independent, equally weighted people that would be as precise."""
        sides = self.weights[self.focal], self.weights[~self.focal]
        scale = np.array([effective_size(side) / side.sum() for side in sides])
        return self.counts * scale[:, None, None] / self._design_effect()

    def _design_effect(self) -> float:
        """Return how far clusters inflate the variance of the gap in rates within strata."""
        if self.clusters is None:
            return 1.0
        mass = np.maximum(np.bincount(self.strata, self.weights), 1e-300)
        group, result = (
            flag - (np.bincount(self.strata, self.weights * flag) / mass)[self.strata]
            for flag in (self.focal, self.passed)
        )
        gap = (self.weights * group) @ result / max((self.weights * group) @ group, 1e-300)
        influence = self.weights * group * (result - gap * group)
        clustered = np.sum(np.bincount(self.clusters, influence) ** 2)
        return max(1.0, clustered / max(influence @ influence, 1e-300))


def pooled_tests(pair: Pair, prob: float) -> dict[str, float]:
    """Return the impact ratio and its interval, Fisher's p, the two-SD z and the shortfall."""
    from scipy.stats import fisher_exact

    table = pair.effective.sum(axis=-1)
    sizes, overall = table.sum(axis=1), table[:, 0].sum() / table.sum()
    rates = table[:, 0] / sizes
    error = np.sqrt(overall * (1 - overall) * np.sum(1 / sizes))
    lower, upper = (_ratio_quantile(table + 0.5, q) for q in ((1 - prob) / 2, (1 + prob) / 2))
    ratio = rates[0] / rates[1]
    found = (
        *(ratio, min(lower, ratio), max(upper, ratio)),
        fisher_exact(table.round().astype(np.int64)).pvalue,
        (rates[0] - rates[1]) / error if error > 1e-12 else 0.0,
        _shortfall(pair.counts.sum(axis=-1, keepdims=True)),
    )
    return dict(zip(POOLED, found, strict=True))


def _ratio_quantile(shapes: np.ndarray, q: float) -> float:
    """Return a quantile of the ratio of two beta variables, whose shapes are the two rows."""
    from scipy.optimize import brentq

    # The integral is over the one whose log varies less, which keeps the integrand smooth.
    spread = shapes[:, 1] / (shapes[:, 0] * shapes.sum(axis=1))
    if spread[0] < spread[1]:
        return 1 / _ratio_quantile(shapes[::-1], 1 - q)
    below = betaincinv(*shapes[1], _GRID)

    def excess(log: float) -> float:
        return betainc(*shapes[0], np.minimum(np.exp(log) * below, 1)) @ _MASS - q

    return float(np.exp(brentq(excess, -200, 200, xtol=1e-9)))


def stratified_tests(pair: Pair, prob: float) -> dict[str, float]:
    """Return Mantel and Haenszel's ratios and test, and Breslow and Day's test of homogeneity."""
    from statsmodels.stats.contingency_tables import StratifiedTable

    cells = pair.effective
    shared = cells.sum(axis=1).all(axis=0)
    informative = shared & cells.sum(axis=0).all(axis=0) & (cells.sum(axis=(0, 1)) > 1)
    if not informative.any():
        return dict.fromkeys(STRATIFIED, np.nan)
    # A stratum in which everyone passed says nothing of odds, but does of rates.
    rates, odds = (StratifiedTable(cells[..., kept]) for kept in (shared, informative))
    with np.errstate(divide="ignore", invalid="ignore"):
        found = (
            rates.riskratio_pooled,
            odds.oddsratio_pooled,
            *odds.oddsratio_pooled_confint(1 - prob),
            chdtrc(1, odds.test_null_odds().statistic),
            _shortfall(pair.counts[..., shared]),
            _homogeneity(odds),
        )
    return dict(zip(STRATIFIED, found, strict=True))


def _homogeneity(odds: Any) -> float:
    cells, common = odds.table, odds.oddsratio_pooled
    if cells.shape[-1] < 2 or not 0 < common < np.inf:
        return np.nan
    if abs(common - 1) > 1e-6:
        statistic = odds.test_equal_odds().statistic
    else:
        # statsmodels divides by zero at an odds ratio of 1, where the statistic is Pearson's.
        expected = cells.sum(axis=1, keepdims=True) * cells.sum(axis=0) / cells.sum(axis=(0, 1))
        statistic = np.sum((cells - expected) ** 2 / expected)
    return float(chdtrc(cells.shape[-1] - 1, statistic))


def _shortfall(cells: np.ndarray) -> float:
    """Return the passes that the focal group would gain if each stratum's were shared evenly."""
    expected = cells[0].sum(axis=0) * cells[:, 0].sum(axis=0) / cells.sum(axis=(0, 1))
    return float(np.sum(expected - cells[0, 0]))


def pooling_misleads(row: dict[str, float]) -> bool:
    """Return whether the finding differs within strata, by more than a borderline figure would."""
    pooled, within = row["ratio"], row["mh_ratio"]
    if np.isnan(within):
        return False
    z = row["z"], np.sign(row["mh_shortfall"]) * ndtri(max(row["mh_p"], 1e-300) / 2)
    sides = [np.digitize(ratio, [FOUR_FIFTHS, 1 / FOUR_FIFTHS]) for ratio in (pooled, within)]
    signs = [np.sign(one) * (abs(one) > -ndtri(SIGNIFICANT / 2)) for one in z]
    return bool(
        (sides[0] != sides[1] and max(pooled, within) > 1.1 * min(pooled, within))
        or (signs[0] != signs[1] and abs(z[0] - z[1]) > 1)
    )
