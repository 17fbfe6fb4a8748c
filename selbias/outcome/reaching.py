"""Whether a modelled outcome reaches a standard, from that outcome's own model.

The chance is Φ(a + (mean − boundary) / SD). The outcome's model gives the slope, so the chance
agrees with the correlation, and is far sharper than a fit to the yes or no alone. For normal noise
a = 0; it is fitted, so that the rate among those seen is reproduced whatever the noise's shape.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from selbias.outcome.base import Prediction, Response, Slopes
from selbias.outcome.transformed import Derived
from selbias.weighting.base import Problem


@dataclass(frozen=True, eq=False, kw_only=True)
class Reaching(Derived):
    """1 where `parent` is at or above `boundary`; `problem` is the stage after which it is seen."""

    boundary: float
    problem: Problem

    def follow(self, parent: Prediction) -> Prediction:
        from scipy.optimize import brentq

        passed, sd = self.problem.selected, np.sqrt(parent.variance)
        weights = self.problem.design_weights * passed
        standard = (parent.mean - self.boundary) / sd
        seen, own, far = standard[passed], weights[passed], np.abs(standard).max() + 10
        level = brentq(lambda a: own @ (ndtr(seen + a) - self.values), -far, far)
        chance, density = ndtr(standard + level), np.exp(-((standard + level) ** 2) / 2)
        density /= np.sqrt(2 * np.pi)

        def respond(slopes: Slopes) -> Response:
            by_mean, by_variance = slopes(slice(0, len(chance)))
            by_probit = density[:, None] * (by_mean + (1 - 2 * chance[:, None]) * by_variance)
            by_rate = by_probit.sum(axis=0) / (weights @ density)
            # What moves the predictions for those seen is taken back by the fitted level.
            by_probit -= np.outer(weights * density, by_rate)
            response = parent.respond(
                lambda rows: (
                    by_probit[rows] / sd[rows, None],
                    by_probit[rows] * -(standard / (2 * parent.variance))[rows, None],
                )
            )
            errors = own * (self.values - chance[passed])
            return replace(response, rows=response.rows + np.outer(errors, by_rate))

        variance = (chance * (1 - chance)).clip(1e-12)
        return replace(parent, mean=chance, variance=variance, respond=respond)
