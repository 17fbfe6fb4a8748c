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
from selbias.posterior.chain import Chain
from selbias.posterior.moments import Groups, Moments, Products, group_totals
from selbias.posterior.outcome import Conditional

K = dict(hc=1.0, prior=1.0, pool=0.0, top=300)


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
        """Return each row's covariance of the u-th unknown variable with one side of the products."""
        return self.spread[:, u, None] * (self.spread * self.correlation[u] @ side.T[self.unknown])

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
        own = [chain.descend(chain.first.target, 0, level) for level in range(chain.last + 1)]
        self._shares = chain.shares if corrected else own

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
        """Return the weight of F_k on each row: what it stands for, less what the next level does."""
        net = self._shares[k].copy()
        if k < self.chain.last:
            net[self.chain.stages[k].problem.selected] -= self._shares[k + 1]
        return net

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
            covariance += K["prior"] * model.fit.shrinkage_covariance(gradient)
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

        def contributions(rows, e):
            h, l = here.take(rows), later.take(rows)
            direct = weights[rows] * (l.expect(products, h.mean + e) - h.expect(products))
            fitted = 0
            for u, j in enumerate(here.unknown):
                excess = e[:, j] ** 2 - h.spread[:, u] ** 2
                if j in later.unknown:
                    excess += l.spread[:, later.unknown.index(j)] ** 2
                by_mean, by_variance = sensitivities[j]
                fitted = (
                    fitted + by_mean[rows] * e[:, j, None] + by_variance[rows] * excess[:, None]
                )
            return direct, fitted

        direct, fitted = contributions(slice(None), residuals / (1 - leverage) ** K["hc"])
        if self._corrected:
            if self.chain.normalised:
                direct -= self._shares[k + 1][:, None] * direct.sum(axis=0)
            self.chain.add_fit_influence(direct, k + 1, influence)
        total = direct + fitted
        if K["pool"] and k + 1 == self.chain.last:
            top = np.argsort(-self.chain.shares[k + 1])[: K["top"]]
            standard = (residuals / np.sqrt(1 - leverage))[:, here.unknown] / here.spread
            standard = standard[np.argsort(standard[:, 0])]
            standard = standard[(np.arange(0.5, 100) / 100 * len(standard)).astype(int)]
            rows = np.repeat(top, 100)
            e = np.zeros((len(rows), residuals.shape[1]))
            e[:, here.unknown] = here.spread[rows] * np.tile(standard, (len(top), 1))
            simulated = sum(contributions(rows, e))
            covariance += K["pool"] * simulated.T @ simulated / 100
            total[top] *= np.sqrt(1 - K["pool"])
        influence[self.chain.rows[k + 1]] += total
