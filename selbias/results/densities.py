"""Smooth densities of draws, and Bayes' rule as a monotone map of those draws.

Reweighting draws by a prior fails when the prior is narrow or far away, since few draws then carry
any weight. Here the draws are smoothed by a mixture of normals, the product with the prior is
integrated on a grid, and each draw moves to the same quantile of that product.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, ndtr

CORRELATIONS = frozenset({"correlation", "validity"})
# The 99.9% point of Jarque and Bera's statistic for normal draws.
_NOT_NORMAL = 13.8
_FITTED_DRAWS = 2000
_GRID = 1001
# Where the log density is this far below its peak, there is no mass worth integrating.
_NEGLIGIBLE = 25.0


@dataclass(frozen=True)
class Scale:
    """Fisher's z for a quantity between two bounds; the quantity itself if it has none."""

    bounds: tuple[float, float] | None = None

    def free(self, values: np.ndarray) -> np.ndarray:
        if self.bounds is None:
            return values
        low, high = self.bounds
        return np.arctanh(np.clip(2 * (values - low) / (high - low) - 1, -1 + 1e-12, 1 - 1e-12))

    def own(self, values: np.ndarray) -> np.ndarray:
        if self.bounds is None:
            return values
        low, high = self.bounds
        return low + (high - low) * (1 + np.tanh(values)) / 2

    def holds(self, values: np.ndarray) -> np.ndarray:
        low, high = self.bounds or (-np.inf, np.inf)
        return (low < values) & (values < high)


@dataclass(frozen=True)
class Mixture:
    """A mixture of normal distributions in one dimension."""

    shares: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray) -> "Mixture":
        """Fit one normal or, if the draws are plainly not normal, two or three by their BIC."""
        centre, spread = draws.mean(), draws.std()
        unit = np.sort(draws - centre) / spread
        shape = (unit**3).mean() ** 2 + ((unit**4).mean() - 3) ** 2 / 4
        if len(unit) * shape / 6 < _NOT_NORMAL:
            return cls(np.ones(1), np.array([centre]), np.array([spread]))
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        step = -(-len(unit) // _FITTED_DRAWS)
        some = unit[step // 2 :: step, None]
        options = {"covariance_type": "spherical", "tol": 1e-5, "reg_covar": 1e-3}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits = [GaussianMixture(k, random_state=0, **options).fit(some) for k in (2, 3)]
        best = min(fits, key=lambda fit: fit.bic(some))
        means, sds = best.means_[:, 0], np.sqrt(best.covariances_)
        return cls(best.weights_, centre + spread * means, spread * sds)

    def log_density(self, at: np.ndarray) -> np.ndarray:
        """Return the log density, up to a constant."""
        return logsumexp(-(self._units(at) ** 2) / 2, b=self.shares / self.sds, axis=1)

    def cdf(self, at: np.ndarray) -> np.ndarray:
        return ndtr(self._units(at)) @ self.shares

    def _units(self, at: np.ndarray) -> np.ndarray:
        return (at[:, None] - self.means) / self.sds


def tilt(
    values: np.ndarray, log_prior: Callable[[np.ndarray], np.ndarray], landmarks: np.ndarray
) -> np.ndarray:
    """Move an estimate and its draws to the same quantiles of their density times a prior.

    `values` holds the estimate and then the draws. `landmarks`, such as the prior's own draws, show
    the grid where the prior has mass.
    """
    data = Mixture.of(values[1:])
    body = np.linspace(*(data.means + np.outer([-8, 8], data.sds))).ravel()
    grid = np.union1d(body, landmarks)
    margin = np.ptp(grid)
    grid = np.union1d(grid, np.linspace(grid[0] - margin, grid[-1] + margin, _GRID))
    for _ in range(3):
        height = data.log_density(grid) + log_prior(grid)
        first, last = np.flatnonzero(height > height[np.isfinite(height)].max() - _NEGLIGIBLE)[
            [0, -1]
        ]
        grid = grid[max(first - 1, 0) : last + 2]
        grid = np.union1d(grid, np.linspace(grid[0], grid[-1], _GRID))
    height = data.log_density(grid) + log_prior(grid)
    possible = np.isfinite(height)
    density = np.exp(np.where(possible, height - height[possible].max(), -np.inf))
    cells = np.diff(grid) * (density[1:] + density[:-1]) * (possible[1:] & possible[:-1])
    cdf = np.r_[0, np.cumsum(cells)] / cells.sum()
    return np.interp(np.clip(data.cdf(values), 1e-9, 1 - 1e-9), cdf, grid)
