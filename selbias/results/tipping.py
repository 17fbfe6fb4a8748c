"""An estimate and its interval as curves in the log odds ratio, and where they cross a value."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

LADDER = (1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 6.0, 10.0)
# The odds ratios at which the estimate is made anew; the outer ones only if they are needed.
_INNER = (0.25, 0.5, 1.0, 2.0, 4.0)
_FURTHEST = 10.0


@dataclass(frozen=True, eq=False)
class Curve:
    """Rows of estimate, lower end, upper end and effective size, by odds ratio.

    `exact` makes such a row, and remembers it. One with under `fewest` effective rows is not
    reliable.
    """

    exact: Callable[[float], list[float]]
    fewest: float

    def interpolated(self, odds_ratio: float) -> np.ndarray:
        """Return a row from the polynomial through the exact ones nearby."""
        nodes = list(_INNER)
        if not nodes[0] <= odds_ratio <= nodes[-1]:
            nodes = [*nodes[1:], _FURTHEST] if odds_ratio > 1 else [1 / _FURTHEST, *nodes[:-1]]
        if odds_ratio in nodes:
            return np.array(self.exact(odds_ratio))
        rows = np.array([self.exact(node) for node in nodes])
        made = np.isfinite(rows).all(axis=1)
        at, rows = np.log(nodes)[made], rows[made]
        if not at.min(initial=np.inf) < np.log(odds_ratio) < at.max(initial=-np.inf):
            return np.full(4, np.nan)
        rows[:, -1] = np.log(rows[:, -1])
        row = np.ravel(
            np.vander([np.log(odds_ratio)], len(at)) @ np.linalg.solve(np.vander(at), rows)
        )
        return np.r_[row[:-1], np.exp(row[-1])]

    def reach(self) -> tuple[float, float]:
        """Return the lowest and the highest odds ratio that are reliable."""
        return [*self._steps(-1)][-1], [*self._steps(1)][-1]

    def tipping_point(self, threshold: float, *, interval: bool) -> float | None:
        """Return the odds ratio nearest to 1 at which the estimate or its interval gets there."""
        from scipy.optimize import brentq

        above = self.exact(1.0)[0] >= threshold
        column = (1 if above else 2) * interval

        def margin(odds_ratio: float) -> float:
            return (self.interpolated(odds_ratio)[column] - threshold) * (1 if above else -1)

        if margin(1.0) <= 0:
            return 1.0
        nearest = None
        for power in (-1, 1):
            for near, far in pairwise(self._steps(power)):
                if margin(far) <= 0:
                    root = brentq(margin, near, far, rtol=1e-4)
                    nearest = min(root, nearest or root, key=lambda at: abs(np.log(at)))
                    break
        return nearest

    def _steps(self, power: int) -> "takewhile[float]":
        steps = (step**power for step in LADDER)
        return takewhile(lambda at: at == 1 or self.interpolated(at)[-1] >= self.fewest, steps)

    def __reduce__(self) -> tuple[Any, ...]:
        # The study stays behind, so every row that could be wanted goes along.
        rows = {node: self.exact(node) for node in (1 / _FURTHEST, *_INNER, _FURTHEST)}
        return Curve, (rows.__getitem__, self.fewest)
