"""The default weights: a Bayesian logistic model of selection."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from selbias.glm.design import Design, plain_design
from selbias.glm.families import BINOMIAL
from selbias.glm.fit import Fit, fit_glm
from selbias.weighting.base import Problem, Weights, ratio_from_logit
from selbias.weighting.jackknife import laplace_influence

# Typical size, in log odds per standard deviation, of each kind of term.
SCALES = {
    "linear": 1.0,
    "levels": 0.5,
    "smooth": 0.08,
    "pair": 0.04,
    "level pair": 0.04,
    "values": 0.1,
}


@dataclass(frozen=True, kw_only=True)
class Logistic:
    """Logistic regression of selection on the controls, with a Laplace posterior.

    On a pool the weights are inverse propensities; with a reference sample they are the odds that
    tell the two samples apart.

    Parameters
    ----------
    terms : str, optional
        The right-hand side of a formula, such as ``"age + I(age**2) + C(site)"``, to be fitted
        without shrinkage. By default each control gets a linear term and a spline, and each pair
        an interaction, all shrunk as far as the data suggest.
    """

    terms: str | None = None
    name: ClassVar[str] = "logistic"

    def weigh(self, problem: Problem) -> Weights:
        fit = self.fit_selection(problem)
        ratio, slope = ratio_from_logit(problem, fit.predictor[problem.selected])
        influence = laplace_influence(fit, problem.selected, slope)
        notes: tuple[str, ...] = ()
        if omitted := fit.design.omitted:
            notes = (
                f"There was no room in the models for {omitted:,} of the interactions between "
                "controls; those of the controls that most affect selection came first. The result "
                "assumes that the rest do not shape both selection and the outcome.",
            )
        return Weights(ratio=ratio, influence=influence, logit=fit.predictor, notes=notes)

    def fit_selection(self, problem: Problem) -> Fit:
        """Return the posterior of the selection model."""
        problem.require_rows("A logistic model")
        return fit_glm(
            self._design(problem),
            problem.selected.astype(float),
            BINOMIAL,
            scales=SCALES,
            weights=problem.design_weights,
            dispersion=1.0,
        )

    def _design(self, problem: Problem) -> Design:
        if self.terms is None:
            return problem.basis.design(problem.controls)
        from selbias.data.formulas import control_matrix

        matrix = control_matrix(self.terms, problem.controls)
        matrix = matrix[:, np.ptp(matrix, axis=0) > 0]
        standard = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
        return plain_design(np.column_stack([np.ones(len(matrix)), standard]))
