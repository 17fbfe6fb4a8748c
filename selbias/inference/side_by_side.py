"""The selected and their population as two groups of one posterior.

The same rows stand behind both, so their errors largely cancel in a ratio of standard deviations.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from selbias.data.variables import Variable
from selbias.inference.moments import Groups, Moments, Products
from selbias.inference.population import Population


@dataclass(frozen=True, kw_only=True, eq=False)
class SideBySide(Population):
    """Gives moments whose first group is `observed` and whose second is `population`."""

    observed: Population
    population: Population

    @classmethod
    def of(cls, observed: Population, population: Population) -> "SideBySide":
        return cls(
            chain=population.chain,
            groups=replace(population.groups, labels=("selected", "population")),
            draws=population.draws,
            seed=population.seed,
            observed=observed,
            population=population,
        )

    def moments(self, variables: Sequence[Variable]) -> Moments:
        sides = [side.moments(variables) for side in (self.observed, self.population)]
        return _Stacked(sides, self.groups, self.draws, self.seed)


class _Stacked(Moments):
    def __init__(self, sides: Sequence[Moments], groups: Groups, draws: int, seed: int) -> None:
        super().__init__(sides[-1].chain, sides[-1].variables, groups, draws, seed)
        self._sides = sides

    def _totals(self) -> np.ndarray:
        return np.concatenate([side._totals() for side in self._sides])

    def _influence(self, products: Products) -> tuple[np.ndarray, np.ndarray]:
        parts = [side._influence(own) for side, own in self._split(products)]
        influences, covariances = zip(*parts, strict=True)
        return np.hstack(influences), block_diag(*covariances)

    def _unseen(self, products: Products) -> np.ndarray:
        return np.concatenate([side._unseen(own) for side, own in self._split(products)])

    def _split(self, products: Products) -> Iterator[tuple[Moments, Products]]:
        for group, side in enumerate(self._sides):
            own = Products(**{k: v[products.group == group] for k, v in vars(products).items()})
            yield side, replace(own, group=own.group - group)
