"""Terms with one coefficient per level of a category, of which each row touches one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from selbias.data.frames import Column


@dataclass(frozen=True)
class ByLevel:
    """An intercept for each level or, with `values`, a slope on them."""

    name: str
    codes: np.ndarray
    size: int
    values: np.ndarray | None = None

    @classmethod
    def of(cls, column: Column) -> "ByLevel":
        return cls(column.name, column.values, len(column.levels or ()))

    def crossed(self, other: "ByLevel") -> "ByLevel":
        codes = self.codes * other.size + other.codes
        return ByLevel(f"{self.name}:{other.name}", codes, self.size * other.size)


def level_matrix(terms: Sequence[ByLevel]) -> sparse.csr_array | None:
    """Return the terms side by side, with exactly one stored entry per row and term."""
    if not terms:
        return None
    starts = np.cumsum([0, *(term.size for term in terms)])
    hot = np.column_stack([term.codes for term in terms]) + starts[:-1]
    values = np.column_stack([np.ones(len(hot)) if t.values is None else t.values for t in terms])
    row_starts = np.arange(0, hot.size + 1, len(terms))
    return sparse.csr_array((values.ravel(), hot.ravel(), row_starts), (len(hot), starts[-1]))


def level_indicators(columns: Sequence[Column]) -> sparse.csr_array | None:
    return level_matrix([ByLevel.of(column) for column in columns])
