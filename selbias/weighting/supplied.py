"""Weights that come with the data: known propensities, or design weights alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import chdtri

from selbias.data.frames import read_numbers, rows_of, series_of
from selbias.errors import DataError, OverlapError
from selbias.glm.families import BINOMIAL
from selbias.weighting.base import Problem, Weights, fixed_weights


@dataclass(frozen=True)
class Unweighted:
    """Leaves each row its design weight."""

    name: ClassVar[str] = "design weights"
    reads_own_columns: ClassVar[bool] = True

    def weigh(self, problem: Problem) -> Weights:
        return fixed_weights(problem, np.ones(int(problem.selected.sum())), balanced=True)


@dataclass(frozen=True)
class Supplied:
    """Inverse propensities, used as given; `columns` maps each stage to its column.

    A noisy propensity still gives useful weights, but an outcome model that conditioned on it would
    recalibrate it and so bring the bias back. Its log odds are therefore passed on only if they
    agree with who was in fact selected.
    """

    columns: Mapping[str, str]
    name: ClassVar[str] = "supplied propensities"
    reads_own_columns: ClassVar[bool] = True

    def weigh(self, problem: Problem) -> Weights:
        chance = self.read(problem)
        inverse, mass = 1 / chance[problem.selected], problem.design_weights
        if not problem.nested:
            return fixed_weights(problem, inverse / np.average(inverse, weights=mass))
        ratio = inverse * np.average(problem.selected, weights=mass)
        if np.isnan(chance).any():
            return fixed_weights(problem, ratio)
        if _is_calibrated(chance, problem):
            return fixed_weights(problem, ratio, logit=BINOMIAL.link(chance.clip(1e-6, 1 - 1e-6)))
        note = (
            f"The propensities in {self.columns[problem.name]!r} do not match the rates at which "
            "rows were selected. They were used as given, and kept out of any outcome model."
        )
        return fixed_weights(problem, ratio, notes=(note,))

    def read(self, problem: Problem) -> np.ndarray:
        """Return every row's propensity, which may be NaN for the unselected."""
        series = series_of(problem.frame, self.columns[problem.name])
        chance, about = read_numbers(series), f"The propensity {series.name!r}"
        if (blank := np.isnan(chance) & problem.selected).any():
            raise DataError(
                f"{about} is empty for selected rows: {rows_of(series, blank)}. Fill it in."
            )
        if (outside := (chance < 0) | (chance > 1)).any():
            percent = np.nanmin(chance) >= 0 and 2 < np.nanmax(chance) <= 100
            way_out = "If it is in percent, divide it by 100." if percent else "Correct those rows."
            raise DataError(
                f"{about} must be a probability, but is below 0 or above 1 in "
                f"{rows_of(series, outside)}; it runs from {np.nanmin(chance):g} to "
                f"{np.nanmax(chance):g}. {way_out}"
            )
        if (impossible := (chance == 0) & problem.selected).any():
            raise DataError(
                f"{about} is 0 for rows that were selected: {rows_of(series, impossible)}. "
                "Give them their true chance, unrounded."
            )
        if (never := chance == 0).any():
            raise OverlapError(
                f"{about} is 0 in {rows_of(series, never)}, {never.mean():.1%} of the population, "
                "and no weight can stand for people who had no chance. Remove them to describe the "
                "rest, or use controls= with estimator='model' to extrapolate to them."
            )
        return chance


def _is_calibrated(chance: np.ndarray, problem: Problem) -> bool:
    """Score test, at the 1% level, of intercept 0 and slope 1 on the log-odds scale."""
    features = np.array([np.ones_like(chance), BINOMIAL.link(chance)]) * problem.design_weights
    score = features @ (problem.selected - chance)
    information = features * BINOMIAL.variance(chance) @ features.T
    return bool(score @ np.linalg.pinv(information) @ score < chdtri(2, 0.01))
