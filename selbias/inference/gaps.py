"""Gaps filled once, in such a way that any estimate gets their uncertainty.

Each gap is drawn from a normal model given the rest of its row, the outcome included. The draws are
then nudged until the rows' sums of squares and products equal their expectations, so that whatever
depends on those sums alone equals its full-information maximum-likelihood (FIML) estimate. Any
estimate's dependence on them is found by regressing its influences on the rows' products, and that
part of each influence is replaced by FIML's (after Robins and Wang, "Inference for imputation
estimators").

If those who selected never had the missing values, one model holds for all rows. If they had, then
who passed says something about a missing value, and each exit point gets a model of its own.
So does each group that the question compares, or their slopes would be drawn together.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from selbias.inference.noise import Noise
from selbias.inference.normal_gaps import NormalWithGaps
from selbias.inference.support import Support
from selbias.outcome.base import Loadings

# Readings are close if no mean or covariance of an exit point differs by over this many SEs.
_CLOSE = 2
_READINGS = {False: [False], True: [True], None: [False, True]}
_ROUNDS = 6
_BLOCK = 16_384


@dataclass(frozen=True)
class _Reading:
    """One account of the gaps: its fits, with each fit's rows, columns and exit points."""

    fits: list[tuple[NormalWithGaps, np.ndarray, int, list[int]]]

    def sums(self, group: int, width: int) -> np.ndarray:
        fit = next(fit for fit, *_, groups in self.fits if group in groups)
        return fit.sums(group)[:width, :width]


class FilledGaps:
    """Completed columns, and the repair of influences that took them for real.

    Parameters
    ----------
    noise : Noise
    names : sequence of str
    values : numpy.ndarray
        Shaped (row, column), and NaN in the gaps and before a column's level.
    levels : numpy.ndarray
        The level from which each column is measured, in rising order.
    leading : numpy.ndarray
        Which columns the question is about.
    recorded : numpy.ndarray
        Which columns are to be filled with values that they really take.
    strata : numpy.ndarray
        Each row's code among the groups that the question compares.
    seen : bool or None
        Whether those who selected had the missing values; None spans both readings.
    midway : bool
        Whether the estimate then lies between them even if they are close. If not, it is FIML's.
    """

    def __init__(
        self,
        noise: Noise,
        names: Sequence[str],
        values: np.ndarray,
        *,
        levels: np.ndarray,
        leading: np.ndarray,
        recorded: np.ndarray,
        strata: np.ndarray,
        seen: bool | None,
        midway: bool,
    ) -> None:
        self._noise, self._names, table = noise, names, noise.table
        self._centre, self._scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        standard = np.column_stack([np.ones(len(values)), (values - self._centre) / self._scale])
        self._weights, self._leading = table.design_weights, np.r_[False, leading]
        # A group is one stratum's rows that left at one stage. It has the first so many columns.
        self._strata, self._codes = strata, strata * (table.last + 1) + table.passed
        self._groups = {
            g: (np.flatnonzero(self._codes == g), 1 + int(np.sum(levels <= g % (table.last + 1))))
            for g in np.unique(self._codes).tolist()
        }
        self._gaps = np.isnan(standard) & (np.r_[0, levels] <= table.passed[:, None])
        self._readings = self._read(standard, seen)
        self._mix = [1.0] if seen is not None else self._blend(midway)
        self._filled = self._complete(standard, np.r_[False, recorded])

    @property
    def values(self) -> np.ndarray:
        """The columns in their own units, with every gap filled."""
        return self._filled[:, 1:] * self._scale + self._centre

    def __call__(
        self, influence: np.ndarray, means: np.ndarray
    ) -> tuple[list[Loadings], np.ndarray | float]:
        """Repair `influence` in place, and return the doubt between the readings."""
        slopes = {g: self._slopes(g, influence) for g in self._terms}
        for g, by in slopes.items():
            first, second = np.triu_indices(self._groups[g][1])
            for rows, products in self._products(g, first, second):
                influence[rows] -= self._weights[rows, None] * (products @ by)
        for reading in self._readings:
            for fit, rows, _, groups in reading.fits:
                # A group's terms are those of the fit that lie within its own columns.
                inside = {g: fit.upper[1] < self._groups[g][1] for g in groups if g in slopes}
                wide = {g: np.eye(len(own))[:, own] @ slopes[g] for g, own in inside.items()}
                if wide:
                    influence[rows] += fit.influence(wide) / len(self._readings)
        if len(self._readings) == 1:
            return [], 0.0
        apart = np.zeros(influence.shape[1])
        for g, by in slopes.items():
            one, other = (reading.sums(g, self._groups[g][1]) for reading in self._readings)
            apart += (other - one)[np.triu_indices(len(one))] @ by
        # These are the SD and the centre of an even mixture of the two answers.
        return [(np.array([zlib.crc32(b"seen")]), apart[None] / 2)], apart * (self._mix[0] - 0.5)

    def _read(self, standard: np.ndarray, seen: bool | None) -> list[_Reading]:
        # So slight a prior only keeps collinear columns solvable.
        pooled = NormalWithGaps(standard, self._weights, self._codes, np.eye(len(standard.T)), 1e-3)

        def apart(codes: np.ndarray) -> _Reading:
            fits = []
            for rows in (np.flatnonzero(codes == code) for code in np.unique(codes)):
                groups = np.unique(self._codes[rows]).tolist()
                width = max(self._groups[g][1] for g in groups)
                own = standard[rows, :width], self._weights[rows], self._codes[rows]
                everyone = len(rows) == len(codes)
                fit = pooled if everyone else NormalWithGaps(*own, pooled.theta[:width, :width], 2)
                fits.append((fit, rows, width, groups))
            return _Reading(fits)

        return [apart(self._codes if one else self._strata) for one in _READINGS[seen]]

    def _blend(self, midway: bool) -> list[float]:
        """Weigh the readings. A slope reaches from one to the other only if they are close."""
        distance = max(
            np.abs(np.subtract(*(r.sums(g, width) for r in self._readings))).max()
            / len(rows) ** 0.5
            for g, (rows, width) in self._groups.items()
        )
        share = 0.5 if midway else float(np.clip(distance / _CLOSE - 1, 0, 0.5))
        return [1 - share, share]

    def _complete(self, standard: np.ndarray, recorded: np.ndarray) -> np.ndarray:
        noise, normals = self._noise, np.zeros_like(standard)
        for j in np.flatnonzero(self._gaps.any(axis=0)).tolist():
            drawn = noise.stream(f"gaps in {self._names[j - 1]}").standard_normal(len(standard))
            normals[:, j] = drawn[noise.ranks]
        drawn, mean, sd = np.zeros((3, *standard.shape))
        for share, reading in zip(self._mix, self._readings, strict=True):
            for fit, rows, width, _ in reading.fits:
                drawn[rows, :width] += share * fit.completed(normals[rows, :width])
                mean[rows, :width] += share * fit.completed(np.zeros((len(rows), width)))
                sd[rows, :width] += share * fit.spreads()
        filled = np.where(self._gaps, drawn, standard)
        for g, (rows, width) in self._groups.items():
            if (gaps := self._gaps[rows, :width]).any():
                supports = {
                    j: Support(standard[~np.isnan(standard[:, j]), j], mean[at, j], sd[at, j])
                    for j in np.flatnonzero(recorded[:width] & gaps.any(axis=0)).tolist()
                    for at in [rows[gaps[:, j]]]
                }
                wanted = np.tensordot(self._mix, [r.sums(g, width) for r in self._readings], 1)
                own = filled[rows, :width], gaps, self._weights[rows]
                filled[rows, :width] = _balanced_on(supports, *own, wanted)
        return filled

    @cached_property
    def _terms(self) -> dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each group with gaps: the products regressed on, their Gram matrix, those filled."""
        terms = {}
        for g, (rows, width) in self._groups.items():
            gappy, (first, second) = self._gaps[rows, :width].any(axis=0), np.triu_indices(width)
            if not gappy.any():
                continue
            filled = gappy[first] | gappy[second]
            # The other products only take up noise, so they come in as far as there are rows.
            wider = filled | (first == 0) | self._leading[first] | self._leading[second]
            choices = [np.ones_like(filled), wider, filled | (second == 0)]
            used = next((one for one in choices if 4 * one.sum() <= len(rows)), choices[-1])
            gram = np.eye(used.sum()) / 2
            for at, products in self._products(g, first[used], second[used]):
                gram += (products.T * self._weights[at]) @ products
            terms[g] = used, gram, filled
        return terms

    def _slopes(self, group: int, influence: np.ndarray) -> np.ndarray:
        """Return the estimates' slopes on those of a group's sums that hold filled values."""
        used, gram, filled = self._terms[group]
        first, second = (index[used] for index in np.triu_indices(self._groups[group][1]))
        cross = sum(t.T @ influence[rows] for rows, t in self._products(group, first, second))
        slopes = np.zeros((len(used), influence.shape[1]))
        slopes[used] = np.linalg.solve(gram, cross)
        return slopes * filled[:, None]

    def _products(
        self, group: int, first: np.ndarray, second: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        members = self._groups[group][0]
        for rows in np.split(members, range(_BLOCK, len(members), _BLOCK)):
            values = self._filled[rows]
            yield rows, values[:, first] * values[:, second]


def _balanced_on(
    supports: dict[int, Support],
    values: np.ndarray,
    gaps: np.ndarray,
    weights: np.ndarray,
    wanted: np.ndarray,
) -> np.ndarray:
    """Balance normal draws, aiming off by as much as carrying them onto `supports` moves them."""
    aim, best, least = wanted.copy(), values, np.inf
    for _ in range(_ROUNDS if supports else 1):
        real = (values := _balanced(values, gaps, weights, aim, wanted)).copy()
        for j, support in supports.items():
            real[gaps[:, j], j] = support(values[gaps[:, j], j])
        short = wanted - (real.T * weights) @ real
        if (distance := np.abs(short).max()) < least:
            best, least = real, distance
        # A sum's own standard error is about the root of its number of rows.
        if distance < 0.05 * np.sqrt(weights.sum()):
            break
        aim += 0.8 * short
    return best


def _balanced(
    values: np.ndarray, gaps: np.ndarray, weights: np.ndarray, aim: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Move the filled cells a little, until the weighted sums of v v' are near `aim` in `units`."""
    touched = gaps.any(axis=1)
    rows, weight, cells = values[touched], weights[touched, None], gaps[touched]
    whole = values[~touched]
    short = aim - (whole.T * weights[~touched]) @ whole
    metric = np.linalg.inv(units / weights.sum() + 1e-3 * np.eye(len(units)))

    def distance(filled: np.ndarray) -> tuple[float, np.ndarray]:
        rows[cells] = filled
        excess = (rows * weight).T @ rows - short
        slope = metric @ excess @ metric
        return np.sum(slope * excess), 4 * (rows * weight @ slope)[cells]

    options = {"maxiter": 100, "maxcor": 5, "ftol": 1e-7, "gtol": 1e-6}
    rows[cells] = minimize(distance, rows[cells], jac=True, method="L-BFGS-B", options=options).x
    values[touched] = rows
    return values
