"""The population as one estimator sees it; estimands ask it for moments and distributions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from selbias.data.frames import Column
from selbias.data.variables import Variable
from selbias.inference.chain import Chain
from selbias.inference.doubly_robust import ModelledMoments
from selbias.inference.moments import Groups, Moments, group_totals, standardiser
from selbias.inference.outcome import Conditional, Predictors
from selbias.inference.weighted import WeightedMoments


@dataclass(frozen=True, eq=False)
class OutcomeModels:
    """Each variable's fitted models, kept so that later estimands reuse them.

    Attributes
    ----------
    chain : Chain
    known : sequence of sequence of Column
        For each stage, the estimate's own variables that are known before it.
    """

    chain: Chain
    known: Sequence[Sequence[Column]]
    _predictors: dict[int, Predictors] = field(default_factory=dict)
    _fitted: dict[tuple[str, int, int], list[Conditional]] = field(default_factory=dict)

    def conditionals(self, variable: Variable) -> list[Conditional]:
        """Return the standardised variable's distribution at each level."""
        key = variable.name, variable.level, hash(variable.values.tobytes())
        if key in self._fitted:
            return self._fitted[key]
        centre, scale = standardiser(self.chain, variable)
        levels = [
            Conditional((self.chain.values(variable, level) - centre) / scale)
            for level in range(variable.level, self.chain.last + 1)
        ]
        for k in reversed(range(variable.level)):
            if k not in self._predictors:
                self._predictors[k] = Predictors(self.chain.stages[k], self.known[k])
            levels.insert(0, self._predictors[k].model(levels[0], binary=variable.binary))
        if variable.level:
            self._fitted[key] = levels
        return levels


@dataclass(frozen=True, kw_only=True, eq=False)
class Population:
    """Weights, with or without outcome models, and the groups to report on.

    Attributes
    ----------
    models : OutcomeModels or None
        None for weights alone.
    corrected : bool
        Whether weighted residuals correct the models.
    draws : int
        0 for point estimates alone.
    """

    chain: Chain
    groups: Groups
    models: OutcomeModels | None = None
    corrected: bool = True
    draws: int = 0
    seed: int = 0

    def moments(self, variables: Sequence[Variable]) -> Moments:
        common = self.chain, variables, self.groups, self.draws, self.seed
        if self.models is None:
            return WeightedMoments(*common)
        conditionals = [self.models.conditionals(variable) for variable in variables]
        return ModelledMoments(*common, conditionals=conditionals, corrected=self.corrected)

    def rows(self, variables: Sequence[Variable]) -> "Rows":
        """Return the widest set of weighted rows on which all the variables are known."""
        level = self.chain.last if self.models is None else max(v.level for v in variables)
        return Rows(
            level,
            np.column_stack([self.chain.values(variable, level) for variable in variables]),
            self.chain.loosened.shares[level],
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
