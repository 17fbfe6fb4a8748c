"""Population moments if the log odds of passing one stage also rise with the outcome itself.

If they rise by γ per unit, then among people alike in all that was known, the outcome's density for
those who failed is that of those who passed times exp(−γy), renormalised. With V a product of the
variables, M₁ its modelled expectation for those who passed, M₀ the same after that tilt, and t a
row's normalised tilt, each moment moves by

    Σ_failed w (M₀ − M₁) + Σ_selected o [t (V − M₀) − (V − M₁)],

where w is the share of the population that a row stands for, and o the share of those who failed.
The sum is doubly robust, and vanishes at γ = 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from selbias.data.variables import Variable
from selbias.inference.moments import Moments, Products, standardiser
from selbias.inference.outcome import Conditional
from selbias.inference.population import OutcomeModels, Population
from selbias.weighting.stabilize import truncate

_NODES = 25
_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Tilt:
    """What every strength shares. Matrices have a column for 1, the predictor and the outcome.

    Attributes
    ----------
    population : Population
        The estimator that a strength of zero leaves as it is.
    models : OutcomeModels
    x, y : Variable
        As `models` may know them.
    stage : int
        The stage whose odds depend on the outcome.
    """

    population: Population
    models: OutcomeModels
    x: Variable
    y: Variable
    stage: int

    def at(self, log_odds: float) -> "TiltedPopulation":
        """Return the population if the log odds rise this much per unit of the outcome."""
        slope = log_odds * standardiser(self.population.chain, self.y)[1]
        base = self.population
        return TiltedPopulation(
            chain=base.chain,
            groups=base.groups,
            draws=base.draws,
            seed=base.seed,
            shift=_Shift(self, slope),
        )

    def conditionals(self, level: int) -> list[Conditional]:
        return [self.models.conditionals(variable)[level] for variable in (self.x, self.y)]

    @cached_property
    def chosen(self) -> np.ndarray:
        """The positions of the selected among the rows that reached the stage."""
        chain = self.population.chain
        return chain.descend(np.arange(len(chain.rows[self.stage])), self.stage, chain.last)

    @cached_property
    def mean(self) -> np.ndarray:
        return _with_ones(self.conditionals(self.stage))

    @cached_property
    def values(self) -> np.ndarray:
        return _with_ones(self.conditionals(self.population.chain.last))

    @cached_property
    def variance(self) -> np.ndarray:
        """The outcome's, on the rows that reached the stage."""
        variance = self.conditionals(self.stage)[1].variance
        assert variance is not None
        return variance

    @cached_property
    def passers(self) -> np.ndarray:
        """The share of those who passed the stage that each selected row stands for."""
        chain = self.population.chain
        later = np.ones(len(self.chosen))
        for k in range(self.stage + 1, chain.last):
            later *= chain.descend(chain.stages[k].weights.ratio, k + 1, chain.last)
        weights = chain.design_weights(chain.last) * truncate(later)
        return weights / weights.sum()

    @cached_property
    def residuals(self) -> np.ndarray:
        """The selected rows' outcomes, in SDs from their modelled means."""
        errors = (self.values - self.mean[self.chosen])[:, 2] / np.sqrt(self.variance[self.chosen])
        errors -= self.passers @ errors
        return errors / np.sqrt(self.passers @ errors**2)

    @cached_property
    def loading(self) -> np.ndarray:
        """How far each variable moves with the outcome, row by row; a known one stays put."""
        loading = np.zeros_like(self.mean)
        loading[:, 2] = 1
        if (variance := self.conditionals(self.stage)[0].variance) is not None:
            errors = (self.values - self.mean[self.chosen])[:, 1] / np.sqrt(variance[self.chosen])
            loading[:, 1] = self.passers @ (errors * self.residuals)
            loading[:, 1] *= np.sqrt(variance / self.variance)
        return loading

    @cached_property
    def stand_ins(self) -> np.ndarray:
        """The share of the population, all failing the stage, that each selected row stands for."""
        chain, k = self.population.chain, self.stage
        if not self.population.corrected:
            return np.zeros(len(self.chosen))
        after = np.maximum(chain.descend(chain.shares[k + 1], k + 1, chain.last), 1e-300)
        return chain.shares[-1] * np.maximum(1 - chain.shares[k][self.chosen] / after, 0)

    @cached_property
    def failed(self) -> np.ndarray:
        """Each row's share of those who failed; with weights alone, the stand-ins' share."""
        chain = self.population.chain
        if self.population.models is None:
            return np.bincount(self.chosen, self.stand_ins, len(self.mean))
        return chain.shares[self.stage] * ~chain.stages[self.stage].problem.selected


@dataclass(frozen=True, eq=False)
class _Shift:
    """What one strength, in log odds per unit of the standardised outcome, does to the moments."""

    tilt: Tilt
    slope: float

    @cached_property
    def _cumulants(self) -> tuple[np.ndarray, np.ndarray]:
        """At a few SDs, the tilted residuals' log normaliser, mean and variance.

        The residuals' own distribution is tilted, so no shape is assumed for it.
        """
        tilt, found = self.tilt, []
        spread = np.sqrt(tilt.variance)
        nodes = np.unique(np.quantile(spread, np.linspace(0, 1, _NODES)))
        nodes = np.r_[0.99 * nodes[0], nodes, 1.01 * nodes[-1]]
        for node in nodes:
            exponent = -self.slope * node * tilt.residuals
            weights = tilt.passers * np.exp(exponent - exponent.max())
            total = weights.sum()
            mean = weights @ tilt.residuals / total
            variance = weights @ (tilt.residuals - mean) ** 2 / total
            found.append((np.log(total) + exponent.max(), mean, variance))
        return nodes, np.transpose(found)

    def _moved(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the changes in the outcome's conditional mean and variance."""
        if self.tilt.y.binary:
            chance = expit(logit(mean.clip(1e-12, 1 - 1e-12)) - self.slope)
            return chance - mean, chance * (1 - chance) - mean * (1 - mean)
        spread, (nodes, (_, centre, width)) = np.sqrt(variance), self._cumulants
        return (
            spread * np.interp(spread, nodes, centre),
            variance * (np.interp(spread, nodes, width) - 1),
        )

    @cached_property
    def factors(self) -> np.ndarray:
        """Each selected row's normalised tilt."""
        tilt = self.tilt
        if tilt.y.binary:
            chance = tilt.mean[tilt.chosen, 2]
            logs = -self.slope * tilt.values[:, 2] - np.log1p(chance * np.expm1(-self.slope))
        else:
            spread, (nodes, (normaliser, _, _)) = (
                np.sqrt(tilt.variance[tilt.chosen]),
                self._cumulants,
            )
            logs = -self.slope * spread * tilt.residuals - np.interp(spread, nodes, normaliser)
        return np.exp(logs - logs.max()) / (tilt.passers @ np.exp(logs - logs.max()))

    def _gaps(self, left: np.ndarray, right: np.ndarray, step: tuple[float, float]) -> np.ndarray:
        """Return each row's M₀ − M₁, after a step in the two outcome models' linear predictors."""
        tilt = self.tilt
        mean = tilt.mean.copy()
        mean[:, 2] += step[0] * (tilt.variance if tilt.y.binary else 1)
        shift, widening = self._moved(mean[:, 2], tilt.variance * np.exp(step[1]))
        along_left, along_right = tilt.loading @ left.T, tilt.loading @ right.T
        crossed = along_left * (mean @ right.T) + along_right * (mean @ left.T)
        return shift[:, None] * crossed + (shift**2 + widening)[:, None] * along_left * along_right

    def _surprises(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return each selected row's V − M₁."""
        tilt = self.tilt
        mean, loading = tilt.mean[tilt.chosen], tilt.loading[tilt.chosen]
        expected = (mean @ left.T) * (mean @ right.T)
        expected += tilt.variance[tilt.chosen, None] * (loading @ left.T) * (loading @ right.T)
        if (variance := tilt.conditionals(tilt.stage)[0].variance) is not None:
            own = (variance - tilt.variance * tilt.loading[:, 1] ** 2)[tilt.chosen]
            expected += np.outer(own, left[:, 1] * right[:, 1])
        return (tilt.values @ left.T) * (tilt.values @ right.T) - expected

    @cached_property
    def _stand_ins(self) -> np.ndarray:
        before = self.tilt.stand_ins
        after = before * truncate(self.factors)
        return after * before.sum() / (after.sum() or 1)

    def terms(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the two sums' terms, over the rows that reached the stage and the selected."""
        tilt, gaps = self.tilt, self._gaps(left, right, (0, 0))
        residual = (self._stand_ins - tilt.stand_ins)[:, None] * self._surprises(left, right)
        return tilt.failed[:, None] * gaps, residual - self._stand_ins[:, None] * gaps[tilt.chosen]

    def add_influence(
        self, left: np.ndarray, right: np.ndarray, influence: np.ndarray, covariance: np.ndarray
    ) -> None:
        """Add what each row does to the shift: directly, and through the weights and fits."""
        tilt, chain, k = self.tilt, self.tilt.population.chain, self.tilt.stage
        modelled, residual = self.terms(left, right)
        if tilt.population.models is None:
            residual += modelled[tilt.chosen]
        else:
            influence[chain.rows[k]] += modelled
            chain.add_fit_influence(modelled, k, influence)
        influence[chain.rows[-1]] += residual
        chain.add_fit_influence(residual, chain.last, influence)

        here, later = tilt.conditionals(k)[1], tilt.conditionals(k + 1)[1]
        passed = chain.stages[k].problem.selected
        errors = later.mean - here.mean[passed]
        excess = (
            errors**2 - tilt.variance[passed] + (0 if later.variance is None else later.variance)
        )
        # The models matter as far as the stand-ins fall short of those who failed.
        net = tilt.failed - np.bincount(tilt.chosen, tilt.stand_ins, len(tilt.failed))
        gaps = self._gaps(left, right, (0, 0))
        for model, step, response in (
            (here.mean_model, (_STEP, 0.0), errors),
            (here.variance_model, (0.0, _STEP), excess),
        ):
            if model is not None:
                slopes = (self._gaps(left, right, step) - gaps) / _STEP
                gradient = model.design.transposed_times(net[:, None] * slopes)
                influence[chain.rows[k + 1]] += model.fit.sensitivity(gradient) * response[:, None]
                covariance += model.fit.shrinkage_covariance(gradient)


@dataclass(frozen=True, kw_only=True, eq=False)
class TiltedPopulation(Population):
    """Gives the moments of a tilt's two variables at one strength."""

    shift: _Shift

    def moments(self, variables: Sequence[Variable]) -> Moments:
        tilt = self.shift.tilt
        base = tilt.population.moments(variables)
        if not self.shift.slope:
            return base
        order = [0, *(2 if variable is tilt.y else 1 for variable in variables)]
        return _TiltedMoments(base, self, np.eye(3)[order])


class _TiltedMoments(Moments):
    def __init__(self, base: Moments, population: TiltedPopulation, layout: np.ndarray) -> None:
        super().__init__(base.chain, base.variables, base.groups, population.draws, population.seed)
        self._base, self._shift, self._layout = base, population.shift, layout

    def _totals(self) -> np.ndarray:
        left, right = self._layout[np.indices((3, 3)).reshape(2, -1)]
        change = sum(terms.sum(axis=0) for terms in self._shift.terms(left, right))
        return self._base._totals() + np.reshape(change, (3, 3))

    def _influence(self, products: Products) -> tuple[np.ndarray, np.ndarray]:
        influence, covariance = self._base._influence(products)
        left, right = products.left @ self._layout, products.right @ self._layout
        self._shift.add_influence(left, right, influence, covariance)
        return influence, covariance

    def _unseen(self, products: Products) -> np.ndarray:
        return self._base._unseen(products)

    def _mass(self) -> tuple[float, np.ndarray | None]:
        return self._base._mass()


def _with_ones(conditionals: Sequence[Conditional]) -> np.ndarray:
    means = [conditional.mean for conditional in conditionals]
    return np.column_stack([np.ones(len(means[0])), *means])
