"""The outcome model: a variable's mean and variance given what is known before a stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from selbias.data.frames import Column
from selbias.glm.design import Design
from selbias.glm.families import BINOMIAL, GAMMA, GAUSSIAN
from selbias.glm.fit import Fit, fit_glm
from selbias.posterior.chain import Stage

# Typical size of each kind of term, per standard deviation of its variables. The mean's are in
# residual standard deviations or log odds, and the variance's in logs.
MEAN_SCALES = {
    "linear": 0.3,
    "levels": 0.3,
    "smooth": 0.04,
    "focus smooth": 0.08,
    "focus pair": 0.05,
    "pair": 0.02,
}
VARIANCE_SCALES = {"linear": 0.08, "levels": 0.1, "focus smooth": 0.04}
K = dict(tilt=0.0, index=1, logodds=2.0, varmean=1, refit=1)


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

    def predict(self) -> np.ndarray:
        return self.fit.family.mean(self.design.times(self.fit.coefficients))


class Predictors:
    """The designs that every variable's model shares at one stage.

    Parameters
    ----------
    stage : Stage
    known : sequence of Column
        The estimate's own variables, where they are known before the stage. Their effects may vary
        most freely, since the estimate depends on them directly.
    """

    def __init__(self, stage: Stage, known: Sequence[Column], shares: np.ndarray) -> None:
        self._stage = stage
        self._passed = np.flatnonzero(stage.problem.selected)
        self._focus = list(known)
        self._shares = shares
        logit = stage.weights.logit
        # The log odds of selection is the direction in which the selected are unrepresentative.
        if K["index"] and logit is not None and np.ptp(logit) > 1e-9:
            self._focus.insert(0, Column("(log odds of selection)", logit))

    @cached_property
    def _designs(self) -> tuple[Design, Design]:
        design = self._stage.problem.basis.design(self._stage.predictors, focus=self._focus)
        return design, design.take(self._passed)

    def model(self, later: Conditional, *, binary: bool) -> Conditional:
        """Carry a variable back across the stage, from what the next level knows of it."""
        design, fitted = self._designs
        y = later.mean
        tilt = (self._shares / self._shares.mean()) ** K["tilt"]
        tilt /= tilt.mean()
        if binary:
            scales = {kind: K["logodds"] * scale for kind, scale in MEAN_SCALES.items()}
            dispersion = 1.0 if later.variance is None else None
            model = Model(
                fit_glm(fitted, y, BINOMIAL, scales=scales, dispersion=dispersion), design
            )
            mean = model.predict()
            return Conditional(mean, np.maximum(mean * (1 - mean), 1e-12), model)

        scales = dict(MEAN_SCALES)
        mean_model = Model(fit_glm(fitted, y, GAUSSIAN, scales=scales, weights=tilt), design)
        first = mean_model.fit
        squares = (y - first.mean) ** 2 / (1 - first.leverage)
        squares += 1e-12 + (0 if later.variance is None else later.variance)
        variance_model = self._variance_model(squares, mean_model.predict())
        variance = variance_model.predict()
        if K["refit"] and later.variance is None:
            precision = tilt * squares.mean() / variance[self._passed]
            precision = np.minimum(precision, 10)
            mean_model = Model(
                fit_glm(fitted, y, GAUSSIAN, scales=scales, weights=precision), design
            )
        return Conditional(mean_model.predict(), variance, mean_model, variance_model)

    def _variance_model(self, squares: np.ndarray, mean: np.ndarray) -> Model:
        focus = list(self._focus)
        if K["varmean"] and np.ptp(mean) > 1e-9:
            focus.append(Column("(fitted mean)", mean))
        design = self._stage.problem.basis.design(
            self._stage.predictors, focus=focus, flexible=False
        )
        fit = fit_glm(design.take(self._passed), squares, GAMMA, scales=VARIANCE_SCALES)
        return Model(fit, design)
