"""Groups' pass rates on a weighted sum of predictors, where it is normal within each group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from selbias.analysis.analysis import Analysis
from selbias.analysis.gaps import fill_gaps
from selbias.analysis.setup import Setup
from selbias.data.table import FEWEST_SELECTED
from selbias.errors import DataError, listing
from selbias.estimands.second_moments import means
from selbias.inference.moments import Groups
from selbias.validation.drawn import joint_moments
from selbias.validation.groups import Grouping, read_grouping
from selbias.validation.normal_theory import FAR

# The Uniform Guidelines leave groups below this share out of the comparison of rates.
_LEAST_SHARE = 0.02
_GROUP = "(group)"


def comparable(grouping: Grouping, counts: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return which groups can be compared, and a note that names the rest."""
    large = grouping.disclosed & (counts >= max(FEWEST_SELECTED, _LEAST_SHARE * counts.sum()))
    rule = f"disclosed, with {FEWEST_SELECTED} rows and {_LEAST_SHARE:.0%} of them all"
    if large.sum() < 2:
        raise DataError(f"Impact needs two groups of {grouping.name!r} that are {rule}.")
    left = [label for label, kept in zip(grouping.labels, large, strict=True) if not kept]
    note = f"Impact is compared among groups that are {rule}. That leaves out {listing(left)}."
    return large, [note] * bool(left)


def has_gaps(setup: Setup, analysis: Analysis) -> bool:
    """Return whether a predictor is blank for some of the people who were due to have it."""
    table = setup.table
    return any(table.column(name, table.measured_from(name)).missing.any() for name in analysis.x)


def _filled_by_group(setup: Setup, analysis: Analysis, codes: np.ndarray) -> Analysis:
    """Fill the predictors' gaps anew given the group; without it, they would hide some impact."""
    fitted = setup.fitted(analysis.identification.controls)
    frame = fitted.table.frame.copy(deep=False)
    frame[_GROUP] = pd.Categorical(codes).rename_categories("group {}".format)
    fitted = replace(fitted, table=replace(fitted.table, frame=frame))
    return replace(
        analysis, fitted=fill_gaps(fitted, analysis.x, analysis.y, [_GROUP], analysis.options)
    )


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """Draws of the predictors' means (draw, group, predictor) and of their pooled covariance."""

    grouping: Grouping
    compared: np.ndarray
    shares: np.ndarray
    mean: np.ndarray
    within: np.ndarray
    notes: Sequence[str]

    @classmethod
    def of(cls, setup: Setup, analysis: Analysis, group: Any) -> "GroupMeans":
        table = analysis.table
        if table.margins is not None or table.measured_from(group):
            raise DataError(f"Impact needs {group!r} for the unselected too.")
        grouping = read_grouping(table, group)
        counted = table.selected if analysis.estimator == "weights" else table.passed >= 0
        present = (counts := grouping.total(counted)) > 0
        compared, notes = comparable(grouping, counts)
        # Under weights alone, a group with none selected has no row that counts.
        codes = (np.cumsum(present) - 1).clip(0)[grouping.codes]
        labels = tuple(label for label, kept in zip(grouping.labels, present, strict=True) if kept)
        if has_gaps(setup, analysis):
            analysis = _filled_by_group(
                setup, analysis, np.where(compared[grouping.codes], codes, -1)
            )
        grouped, variables = replace(analysis, by=group), analysis.variables(analysis.x)
        # Impact concerns applicants, so a group needs no hires as it would for by=.
        vars(grouped)["groups"] = Groups(codes, labels, 0)
        mean = means(grouped.population, variables).quantities["mean"]
        shares = grouping.total(analysis.population.chain.first.target)[present]
        shares = shares / shares.sum()
        apart = mean - (shares @ mean)[:, None]
        total = joint_moments(analysis.population, variables).covariance
        within = total - apart.mT @ (shares[:, None] * apart)
        return cls(Grouping(group, codes, labels), compared[present], shares, mean, within, notes)

    def standing(self, weights: np.ndarray, draws: slice = slice(None)) -> tuple[np.ndarray, ...]:
        """Return composites' means (draw, composite, group) and pooled SDs (draw, composite, 1)."""
        variance = np.sum(weights @ self.within[draws] * weights, axis=-1, keepdims=True)
        return weights @ self.mean[draws].mT, np.sqrt(variance.clip(1e-300))

    def reference(self, named: Any, merit: np.ndarray) -> int:
        """Return the group named, or else the compared group of most merit."""
        return self.grouping.reference(named, np.where(self.compared, merit, -np.inf))

    def rates_in_top(self, standard: np.ndarray, ratio: float) -> np.ndarray:
        """Return each group's pass rate when the top share `ratio` of them all pass."""
        cut, step = (standard @ self.shares)[..., None], FAR / 2
        for _ in range(20):
            cut = cut + step * np.sign(ndtr(standard - cut) @ self.shares - ratio)[..., None]
            step /= 2
        return ndtr(standard - cut)
