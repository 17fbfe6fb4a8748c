"""Population moments from an outcome model, corrected by weighted residuals.

With F_k a product's expectation given what is known at level k, and w_k the share of the population
that a row of that level stands for, the estimate is Σ w_0 F_0 + Σ_k Σ w_(k+1) (F_(k+1) − F_k). At
the last level F is the product itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from selbias.data.variables import Variable
from selbias.inference.chain import Chain
from selbias.inference.moments import Groups, Moments, Products, group_totals
from selbias.inference.outcome import Conditional

# Prior scales are learned from the very rows that cannot show a misfit elsewhere, so what the
# priors leave unsettled is counted generously.
_PRIOR_DOUBT = 2.5


@dataclass(frozen=True)
class _Level:
    """Conditional moments of 1 and the variables, on some rows.

    The `unknown` variables have standard deviations `spread` and share one `correlation`.
    """

    mean: np.ndarray
    unknown: list[int]
    spread: np.ndarray
    correlation: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "_Level":
        return _Level(self.mean[rows], self.unknown, self.spread[rows], self.correlation)

    def expect(self, products: Products, mean: np.ndarray | None = None) -> np.ndarray:
        """Return each row's expectation of each product, less its estimate."""
        mean = self.mean if mean is None else mean
        total = (mean @ products.left.T) * (mean @ products.right.T) - products.expected
        for u, j in enumerate(self.unknown):
            if products.left[:, j].any():
                total += products.left[:, j] * self.covariance_with(u, products.right)
        return total

    def covariance_with(self, u: int, side: np.ndarray) -> np.ndarray:
        """Return each row's covariance of the u-th unknown variable with a side of each product."""
        return self.spread[:, u, None] * (self.spread * self.correlation[u] @ side.T[self.unknown])

    def covariances(self, j: int, others: list[int]) -> np.ndarray | float:
        """Return each row's covariance of variable j with each of `others`."""
        if j not in self.unknown:
            return 0.0
        return self.covariance_with(self.unknown.index(j), np.eye(self.mean.shape[1])[others])

    def slopes(self, u: int, products: Products) -> tuple[np.ndarray, np.ndarray]:
        """Return the derivatives of `expect` by the u-th unknown variable's mean and variance."""
        left, right = products.left[:, self.unknown[u]], products.right[:, self.unknown[u]]
        by_mean = self.mean @ (products.right.T * left + products.left.T * right)
        both = products.right * left[:, None] + products.left * right[:, None]
        return by_mean, self.covariance_with(u, both) / (2 * self.spread[:, u, None] ** 2)


class ModelledMoments(Moments):
    """Moments from each variable's conditional distributions, level by level.

    Parameters
    ----------
    conditionals : sequence of sequence of Conditional
        For each variable, standardised, its distribution at each level.
    corrected : bool
        Whether weighted residuals correct the model. If not, a row stands for itself alone.
    """

    def __init__(
        self,
        chain: Chain,
        variables: Sequence[Variable],
        groups: Groups,
        draws: int,
        seed: int,
        *,
        conditionals: Sequence[Sequence[Conditional]],
        corrected: bool,
    ) -> None:
        super().__init__(chain, variables, groups, draws, seed)
        self._conditionals, self._corrected = conditionals, corrected

    @cached_property
    def _shares(self) -> list[np.ndarray]:
        """For each level, the share of the population that each row stands for."""
        chain, levels = self.chain, range(1, self.chain.last + 1)
        if not self._corrected:
            return [chain.descend(chain.first.target, 0, k) for k in (0, *levels)]
        return [
            chain.shares[0],
            *(chain.shares[k] + self._misfit[k - 1] * self._capped(k) for k in levels),
        ]

    def _capped(self, level: int) -> np.ndarray:
        """Return what loosening the cap would add to each row's share."""
        return self.chain.loosened.shares[level] - self.chain.shares[level]

    @cached_property
    def _misfit(self) -> list[float]:
        """For each stage, how far to loosen the cap.

        It is 0 while the capped rows' residuals look like noise, and nears 1 as they show that the
        model is wrong about such people: James and Stein's factor for the largest squared z.
        """
        misfit = []
        for k, stage in enumerate(self.chain.stages):
            here, later = self._levels[k].take(stage.problem.selected), self._levels[k + 1]
            capped, codes, count = self._capped(k + 1), self._codes(k + 1), self.groups.count
            residuals = (later.mean - here.mean)[:, here.unknown]
            largest, tests = 0.0, 1
            for u, j in enumerate(here.unknown):
                excess = residuals * residuals[:, u, None] - here.covariances(j, here.unknown)
                excess += later.covariances(j, here.unknown)
                terms = (
                    np.column_stack([here.mean * residuals[:, u, None], excess]) * capped[:, None]
                )
                for column in terms.T:
                    noise = np.bincount(codes, column**2, count) + 1e-24
                    largest = max(largest, np.max(np.bincount(codes, column, count) ** 2 / noise))
                    tests += count
            chance = 2 + 2 * np.log(tests / 2.5)
            misfit.append(1 - chance / largest if largest > chance else 0.0)
        return misfit

    @cached_property
    def _levels(self) -> list[_Level]:
        levels: list[_Level] = []
        for k in reversed(range(self.chain.last + 1)):
            here = [conditionals[k] for conditionals in self._conditionals]
            mean = np.column_stack([np.ones(len(self.chain.rows[k])), *(c.mean for c in here)])
            variances = {1 + j: c.variance for j, c in enumerate(here) if c.variance is not None}
            spread = np.sqrt(np.reshape(list(variances.values()), (-1, len(mean))).T)
            level = _Level(mean, list(variances), spread, np.eye(len(variances)))
            if len(variances) > 1:
                level.correlation[:] = self._residual_correlation(k, level, levels[0])
            levels.insert(0, level)
        return levels

    def _residual_correlation(self, k: int, level: _Level, later: _Level) -> np.ndarray:
        weights = self.chain.shares[k + 1]
        residuals = later.mean - level.mean[self.chain.stages[k].problem.selected]
        total = (residuals.T * weights) @ residuals
        total[np.ix_(later.unknown, later.unknown)] += (
            (later.spread.T * weights) @ later.spread * later.correlation
        )
        total = total[np.ix_(level.unknown, level.unknown)]
        size = np.sqrt(np.maximum(total.diagonal(), 1e-300))
        return np.where(np.eye(len(size)), 1, total / np.outer(size, size))

    def _net_shares(self, k: int) -> np.ndarray:
        """Return the weight of F_k on each row: its share, less its share at the next level."""
        net = self._shares[k].copy()
        if k < self.chain.last:
            net[self.chain.stages[k].problem.selected] -= self._shares[k + 1]
        return net

    def _unseen(self, products: Products) -> np.ndarray:
        sides = np.abs(products.left) + np.abs(products.right)
        modelled = sides[:, self._levels[0].unknown].sum(axis=1) > 1e-9 * sides.sum(axis=1)
        return super()._unseen(products) * modelled

    def _totals(self) -> np.ndarray:
        count, size = self.groups.count, 1 + len(self.variables)
        totals = np.zeros((count, size, size))
        for k, level in enumerate(self._levels):
            net, codes = self._net_shares(k), self._codes(k)
            totals += group_totals(level.mean, net, codes, count)
            totals[np.ix_(range(count), level.unknown, level.unknown)] += (
                group_totals(level.spread, net, codes, count) * level.correlation
            )
        return totals

    def _influence(self, products: Products) -> tuple[np.ndarray, np.ndarray]:
        size = len(products.group)
        influence, covariance = np.empty((len(self.chain.rows[0]), size)), np.zeros((size, size))
        for start in range(0, len(influence), 16_384):
            rows = slice(start, start + 16_384)
            weights = self._shares[0][rows, None] * products.within(self.groups.codes[rows])
            influence[rows] = weights * self._levels[0].take(rows).expect(products)
        carried: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for k in range(self.chain.last):
            carried = {
                j: self._sensitivities(k, u, products, carried.get(j), covariance)
                for u, j in enumerate(self._levels[k].unknown)
            }
            if carried:
                self._add_residuals(k, products, carried, influence, covariance)
        return influence, covariance

    def _sensitivities(
        self,
        k: int,
        u: int,
        products: Products,
        carried: tuple[np.ndarray, np.ndarray] | None,
        covariance: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how each next-level row's mean and variance move the estimate through the fits.

        What the priors leave unsettled is added to `covariance`.
        """
        level, net, codes = self._levels[k], self._net_shares(k), self._codes(k)
        conditional = self._conditionals[level.unknown[u] - 1][k]
        models = [m for m in (conditional.mean_model, conditional.variance_model) if m is not None]
        gradients = [np.zeros((model.design.width, len(products.group))) for model in models]
        for blocks in zip(*(model.design.blocks() for model in models), strict=True):
            rows = blocks[0].rows
            here = level.take(rows)
            weights = net[rows, None] * products.within(codes[rows])
            by_mean, by_variance = (weights * slope for slope in here.slopes(u, products))
            if carried is not None:
                by_mean, by_variance = by_mean + carried[0][rows], by_variance + carried[1][rows]
            mean, variance = conditional.mean[rows, None], here.spread[:, u, None] ** 2
            if conditional.variance_model is None:
                by_mean = (by_mean + (1 - 2 * mean) * by_variance) * variance
            else:
                gradients[1] += blocks[1].transposed_times(by_variance * variance)
            gradients[0] += blocks[0].transposed_times(by_mean)
        moved = []
        for model, gradient in zip(models, gradients, strict=True):
            covariance += _PRIOR_DOUBT * model.fit.shrinkage_covariance(gradient)
            moved.append(model.fit.sensitivity(gradient))
        return moved[0], moved[1] if len(moved) > 1 else np.zeros_like(moved[0])

    def _add_residuals(
        self,
        k: int,
        products: Products,
        sensitivities: dict[int, tuple[np.ndarray, np.ndarray]],
        influence: np.ndarray,
        covariance: np.ndarray,
    ) -> None:
        """Add what the rows that passed a stage contribute, directly and through the fits."""
        here = self._levels[k].take(self.chain.stages[k].problem.selected)
        later = self._levels[k + 1]
        weights = self._shares[k + 1][:, None] * products.within(self._codes(k + 1))
        residuals = later.mean - here.mean
        leverage = np.zeros_like(residuals)
        for j in here.unknown:
            model = self._conditionals[j - 1][k].mean_model
            assert model is not None
            leverage[:, j] = model.fit.leverage

        # A row has pulled the fit towards itself; its residual from the other rows' fit has not.
        residuals /= 1 - leverage
        errors = later.expect(products, here.mean + residuals) - here.expect(products)
        total = weights * errors
        if self._corrected:
            if self.chain.normalised:
                total -= self._shares[k + 1][:, None] * total.sum(axis=0)
            self.chain.add_fit_influence(total, k + 1, influence)
            # Until a misfit is shown, either cap may be the right one: the variance of a coin toss.
            gap = self._capped(k + 1) @ (errors * products.within(self._codes(k + 1)))
            covariance += (1 - self._misfit[k]) / 4 * np.outer(gap, gap)
        for j, (by_mean, by_variance) in sensitivities.items():
            excess = residuals[:, [j]] ** 2 + later.covariances(j, [j]) - here.covariances(j, [j])
            total += by_mean * residuals[:, [j]] + by_variance * excess
        influence[self.chain.rows[k + 1]] += total
