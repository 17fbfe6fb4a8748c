"""Maximum likelihood for a multivariate normal whose rows have gaps, in any pattern.

With v a row led by a 1, the parameter is θ = E[v v'], and the estimate solves θ = M(θ), where M is
the mean of each row's expected v v' given its known cells (Dempster, Laird and Rubin, "Maximum
likelihood from incomplete data via the EM algorithm"). The derivative J of M is the fraction of
missing information, and a row's influence on θ is (I − J)⁻¹ times its own expected v v' less θ.
Symmetric matrices are flattened to their upper triangles.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from selbias.glm.normal import symmetric_root

_EM_STEPS, _MOST_STEPS, _TOLERANCE = 10, 400, 1e-9


class NormalWithGaps:
    """A fit to standardised `values`, which are NaN in the gaps.

    The `prior` is a guess at θ that counts as `prior_rows` complete rows. Each of the `groups`,
    a code for each row, has its sums kept apart.
    """

    def __init__(
        self,
        values: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray,
        prior: np.ndarray,
        prior_rows: float,
    ) -> None:
        known = ~np.isnan(values)
        keys = np.column_stack([groups.astype(np.uint8), np.packbits(known, axis=1)])
        _, first, codes = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), True, True)
        self._members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        self._values, self._weights = np.nan_to_num(values), weights
        self._known, self._group = known[first], groups[first]
        self._sums = np.array([(v.T * weights[rows]) @ v for rows, v in self._patterns()])
        self._total = weights.sum() + prior_rows
        self._prior, self.upper = prior * prior_rows, np.triu_indices(len(prior))
        self._settle(prior)

    def sums(self, group: int) -> np.ndarray:
        """Return the expected sum of a group's v v'."""
        return self._expected[self._group == group].sum(axis=0)

    def completed(self, normals: np.ndarray) -> np.ndarray:
        """Return the rows with each gap drawn from its conditional distribution."""
        filled = np.empty_like(self._values)
        for k, (rows, values) in enumerate(self._patterns()):
            gaps = np.flatnonzero(~self._known[k])
            own = values @ self._fill[k].T
            own[:, gaps] += normals[rows][:, gaps] @ symmetric_root(self._left[k][gaps][:, gaps])
            filled[rows] = own
        return filled

    def spreads(self) -> np.ndarray:
        """Return each cell's conditional SD, which is 0 where it is known."""
        sds = np.empty_like(self._values)
        for left, rows in zip(self._left, self._members, strict=True):
            sds[rows] = np.sqrt(left.diagonal().clip(0))
        return sds

    def influence(self, slopes: dict[int, np.ndarray]) -> np.ndarray:
        """Return each row's influence on q functions with these slopes on each group's `sums`."""
        pull = sum(self._jacobian(self._group == g).T @ by for g, by in slopes.items())
        through = np.linalg.solve(self._information.T, pull)
        influence = np.empty((len(self._values), through.shape[1]))
        first, second = self.upper
        for k, (rows, values) in enumerate(self._patterns()):
            by = through + slopes.get(self._group[k], 0)
            constant = self._left[k][self.upper] @ by - self.theta[self.upper] @ through
            for start in range(0, len(rows), 16_384):
                mean = values[start : start + 16_384] @ self._fill[k].T
                influence[rows[start : start + 16_384]] = mean[:, first] * mean[:, second] @ by
            influence[rows] += constant
        return influence * self._weights[:, None]

    @cached_property
    def _information(self) -> np.ndarray:
        return self._total * np.eye(len(self.upper[0])) - self._jacobian(slice(None))

    def _patterns(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((rows, self._values[rows]) for rows in self._members)

    def _settle(self, theta: np.ndarray) -> None:
        """Take steps of EM, and then Newton's wherever they leave a covariance matrix."""
        for step in range(_MOST_STEPS):
            self._expect(theta)
            change = (self._expected.sum(axis=0) + self._prior) / self._total - theta
            if np.abs(change).max() < _TOLERANCE:
                return
            if step >= _EM_STEPS and (step < 2 * _EM_STEPS or not step % _EM_STEPS):
                newton = np.zeros_like(theta)
                newton[self.upper] = np.linalg.solve(self._information, change[self.upper])
                newton = (newton + np.triu(newton, 1).T) * self._total
                if np.linalg.eigvalsh(theta / 2 + newton)[0] > 0:
                    change = newton
            theta = theta + change

    def _expect(self, theta: np.ndarray) -> None:
        """Regress each pattern's gaps on its known cells."""
        vars(self).pop("_information", None)
        both, unit = self._known[:, :, None] & self._known[:, None], np.eye(len(theta))
        self.theta, self._inverse = theta, np.linalg.inv(np.where(both, theta, unit)) * both
        self._fill = np.where(self._known[:, :, None], unit, theta @ self._inverse)
        self._left = (unit - self._fill) @ theta @ (unit - self._fill).mT
        self._expected = (
            self._fill @ self._sums @ self._fill.mT + self._sums[:, :1, :1] * self._left
        )

    def _jacobian(self, patterns: np.ndarray | slice) -> np.ndarray:
        """Return the derivatives of those patterns' expected sums by θ."""
        fill, sums = self._fill[patterns], self._sums[patterns]
        residual = np.eye(len(self.theta)) - fill
        other = 2 * fill @ sums @ self._inverse[patterns] + sums[:, :1, :1] * residual
        full = np.tensordot(residual, other, (0, 0)).transpose(0, 2, 1, 3)
        first, second = self.upper
        rows = (full[first, second] + full[second, first]) / 2
        return rows[:, first, second] + rows[:, second, first] * (first != second)
