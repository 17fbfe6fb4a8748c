"""The population as one estimator sees it; estimands ask it for moments and distributions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from selbias.data.variables import Variable
from selbias.inference.doubly_robust import ModelledMoments
from selbias.inference.models import OutcomeModels
from selbias.inference.moments import Moments, Scope, group_totals
from selbias.inference.weighted import WeightedMoments
from selbias.outcome.registry import shape_of


@dataclass(frozen=True, kw_only=True, eq=False)
class Population(Scope):
    """Weights, with or without outcome models, and the groups to report on.

    Attributes
    ----------
    models : OutcomeModels or None
        None for weights alone.
    corrected : bool
        Whether weighted residuals correct the models.
    """

    models: OutcomeModels | None = None
    corrected: bool = True

    def moments(self, variables: Sequence[Variable]) -> Moments:
        if self.models is None:
            return WeightedMoments(self, variables)
        weighed, predictions = self.corrected and self.chain.stabilize is None, []
        misfit = np.full(self.chain.last, float(self.corrected and not weighed))
        for variable in variables:
            predictions.append(self.models.predictions(variable))
            if weighed:
                misfit = np.maximum(misfit, self.models.misfit(variable))
        # One residual correlation for all rows does not suit bounded or skewed variables.
        for k in range(self.chain.last * weighed):
            unknown = [variable for variable in variables if variable.level > k]
            if len(unknown) > 1 and any(shape_of(variable) != "normal" for variable in unknown):
                misfit[k] = 1
        return ModelledMoments(self, variables, predictions, misfit.tolist())

    def asking(self, terms: Sequence[Variable]) -> "Population":
        """Return the population whose outcome models leave these terms' effects unshrunk."""
        return self if self.models is None else replace(self, models=self.models.asking(terms))

    def rows(self, variables: Sequence[Variable]) -> "Rows":
        """Return the widest set of weighted rows on which all the variables are known."""
        level = self.chain.last if self.models is None else max(v.level for v in variables)
        return Rows(
            level,
            np.column_stack([self.chain.values(variable, level) for variable in variables]),
            self.chain.shares[level],
            self.chain.descend(self.groups.codes, self.groups.level, level),
            self.groups.count,
        )


@dataclass(frozen=True)
class Rows:
    """The rows of one level: their values, the shares that they stand for, and their groups."""

    level: int
    values: np.ndarray
    shares: np.ndarray
    codes: np.ndarray
    count: int

    def members(self) -> list[np.ndarray]:
        """Return the positions of each group's rows that stand for part of the population."""
        return [np.flatnonzero((self.codes == g) & (self.shares > 0)) for g in range(self.count)]

    def average_outer(self, values: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Return each group's mean of `factor` times the outer product of a row of `values`."""
        totals = group_totals(values, self.shares * factor, self.codes, self.count)
        return totals / np.bincount(self.codes, self.shares)[:, None, None]
