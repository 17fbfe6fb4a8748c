"""The outcome model: a variable's mean and variance given what is known before a stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from selbias.data.frames import Column
from selbias.glm.design import Design
from selbias.glm.families import BINOMIAL, GAMMA, GAUSSIAN
from selbias.glm.fit import Fit, fit_glm
from selbias.inference.chain import Stage

# Typical size of each kind of term, per standard deviation of its variables. The mean's are in
# standard deviations of the outcome or in log odds, and the variance's in logs.
MEAN_SCALES = {
    "focus linear": 0.5,
    "linear": 0.5,
    "levels": 0.3,
    "smooth": 0.05,
    "focus smooth": 0.04,
    "focus pair": 0.04,
    "pair": 0.015,
}
BINARY_SCALES = {kind: 2 * scale for kind, scale in MEAN_SCALES.items()}
VARIANCE_SCALES = {"focus linear": 0.18, "linear": 0.06, "levels": 0.1, "focus smooth": 0.03}
# Rows count by their precision in the fit of the mean, but within this factor: were the model
# wrong where the noise is large, it would otherwise never find out.
_MOST_PRECISION = 2


@dataclass(frozen=True, eq=False)
class Conditional:
    """A variable's mean and variance on the rows of one level.

    Where it is known, the variance is None and nothing is fitted. A binary variable's variance
    follows from its mean, and has no fit.
    """

    mean: np.ndarray
    variance: np.ndarray | None = None
    mean_model: "Model | None" = None
    variance_model: "Model | None" = None


@dataclass(frozen=True, eq=False)
class Model:
    """A fit to the rows that passed a stage, and the design of all that reached it."""

    fit: Fit
    design: Design


class Predictors:
    """The designs that every variable's model shares at one stage.

    Parameters
    ----------
    stage : Stage
    known : sequence of Column
        The estimate's own variables, where they are known before the stage. Their effects may vary
        most freely, since the estimate depends on them directly.
    """

    def __init__(self, stage: Stage, known: Sequence[Column]) -> None:
        self._basis, self._known = stage.problem.basis, list(known)
        self._passed = np.flatnonzero(stage.problem.selected)
        mass = stage.problem.design_weights[self._passed]
        self._mass = mass / mass.mean()
        self._controls, self._index = stage.predictors, stage.weights.index
        self._design = self._basis.design(self._controls, focus=self._known)
        self._fitted = self._design.take(self._passed)

    def model(self, later: Conditional, *, binary: bool) -> Conditional:
        """Carry a variable back across the stage, from what the next level knows of it."""
        y, observed = later.mean, later.variance is None
        if binary:
            dispersion = 1.0 if observed else None
            fit = fit_glm(
                self._fitted,
                y,
                BINOMIAL,
                scales=BINARY_SCALES,
                weights=self._mass,
                dispersion=dispersion,
            )
            mean = BINOMIAL.mean(self._design.times(fit.coefficients))
            return Conditional(mean, BINOMIAL.variance(mean), Model(fit, self._design))

        fit = fit_glm(self._fitted, y, GAUSSIAN, scales=MEAN_SCALES, weights=self._mass)
        squares = (y - fit.mean) ** 2 / (1 - fit.leverage) + 1e-12
        squares += 0 if later.variance is None else later.variance
        variance, variance_model = self._variance(squares)
        if observed:
            precision = np.median(variance[self._passed]) / variance[self._passed]
            precision = self._mass * precision.clip(1 / _MOST_PRECISION, _MOST_PRECISION)
            fit = fit_glm(self._fitted, y, GAUSSIAN, scales=MEAN_SCALES, weights=precision)
        mean = self._design.times(fit.coefficients)
        return Conditional(mean, variance, Model(fit, self._design), variance_model)

    @cached_property
    def _variance_design(self) -> Design:
        # The log odds of selection is the direction in which the selected are unrepresentative.
        focus = [*self._index, *self._known]
        return self._basis.design(self._controls, focus=focus, flexible=False)

    def _variance(self, squares: np.ndarray) -> tuple[np.ndarray, Model]:
        design = self._variance_design
        fit = fit_glm(
            design.take(self._passed), squares, GAMMA, scales=VARIANCE_SCALES, weights=self._mass
        )
        # An exponential would explode on a far-out row, so it stops a little past what was seen.
        logs = design.times(fit.coefficients).clip(fit.predictor.min() - 1, fit.predictor.max() + 1)
        return np.exp(logs), Model(fit, design)
