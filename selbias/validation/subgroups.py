"""How groups differ in the population: in their means, regression lines and validity."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from selbias.analysis.analysis import Analysis, Label
from selbias.analysis.checks import require_between
from selbias.analysis.setup import Setup
from selbias.data.table import FEWEST_SELECTED
from selbias.errors import DataError, listing
from selbias.estimands.regression import require_estimable
from selbias.estimands.second_moments import correlations, function_of_moments
from selbias.inference.moments import Quantities
from selbias.results.diagnostics import effective_size
from selbias.results.result import Result
from selbias.validation.groups import Grouping, read_grouping

type Contrast = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

# Each study's fits without its small groups, which several questions share.
_WITHOUT_SMALL: WeakKeyDictionary[Setup, dict[Any, Setup]] = WeakKeyDictionary()
_FEWEST_SCORES = 4


@dataclass(frozen=True, eq=False)
class Comparison:
    """A study's groups, and which of them have enough selected rows for their outcomes to show."""

    setup: Setup
    group: Any

    @cached_property
    def known(self) -> bool:
        """Whether the groups are recorded for the population's own rows."""
        table = self.setup.table
        return table.margins is None and not table.measured_from(self.group)

    @cached_property
    def groups(self) -> Grouping:
        table = self.setup.table
        if self.known:
            return read_grouping(table, self.group)
        found = read_grouping(table, self.group, table.selected)
        codes = np.zeros(len(table.passed), dtype=np.intp)
        codes[table.selected] = found.codes
        return replace(found, codes=codes)

    @cached_property
    def testable(self) -> np.ndarray:
        return self.groups.total(self.setup.table.selected) >= FEWEST_SELECTED

    @cached_property
    def population(self) -> np.ndarray:
        """Each row's weight in the population, or among the selected if groups are unknown."""
        table = self.setup.table
        if self.known and table.nested:
            return table.design_weights
        return table.design_weights * (~table.selected if self.known else table.selected)

    def reference(self, named: Any) -> int:
        """Return the group named, or else the largest disclosed one whose outcomes show."""
        sizes = self.groups.total(self.population)
        return self.groups.reference(named, sizes / sizes.sum() + self.testable)

    def analysis(self, x: Sequence[Any], y: Any) -> Analysis:
        """Return the analysis of the testable groups; leaving one out does not bias the rest."""
        setup = self.setup
        if self.testable.all() or not self.known:
            return setup.analysis(x, [y], self.group)
        if not self.testable.any():
            return setup.analysis(x, [y])
        kept = _WITHOUT_SMALL.setdefault(setup, {})
        if self.group not in kept:
            table = setup.table.restrict(self.testable[self.groups.codes])
            kept[self.group] = Setup(table, setup.graph, setup.controls, setup.options)
        return kept[self.group].analysis(x, [y], self.group if self.testable.sum() > 1 else None)

    def notes(self, what: str) -> list[str]:
        """Name the groups that could not be tested, but for labels that only a few people hold."""
        if self.testable.all():
            return []
        named = ~self.testable & (self.groups.total() >= FEWEST_SELECTED)
        who = [listing((self.groups.labels[at] for at in np.flatnonzero(named)), most=50)]
        if rare := np.sum(~self.testable & ~named):
            who.append(f"{rare} group(s) of fewer than {FEWEST_SELECTED} people")
        return [
            f"Left out of {what}, with fewer than {FEWEST_SELECTED} selected rows: "
            f"{' and '.join(filter(None, who))}. Nothing here shows that they do not differ."
        ]


def differential_prediction(
    comparison: Comparison, x: Any, y: Any, reference: Any, at: float | None
) -> Result:
    """Return each group's slope, and its line's height at one score, less the reference group's."""
    base = comparison.reference(reference)
    if comparison.testable.sum() < 2 or not comparison.testable[base]:
        raise DataError(
            f"Comparing lines needs {FEWEST_SELECTED} selected rows in the reference group and in "
            f"one other group of {comparison.group!r}.",
            "".join(comparison.notes("the comparison")),
        )
    analysis = comparison.analysis([x], y)
    variables = analysis.variables([x, y])
    for variable in variables:
        require_estimable(analysis.observed, [variable], intercept=True)
    shares = _shares(analysis)
    if at is None:
        at = float(shares[0] @ analysis.population.moments(variables[:1]).mean[:, 0])
    require_between("at", at)

    def function(means: np.ndarray, covariance: np.ndarray) -> Quantities:
        slope = covariance[..., 0, 1] / covariance[..., 0, 0]
        height = means[..., 1] + slope * (at - means[..., 0])
        return {"lines": np.stack([slope, height], axis=-1), "validity": correlations(covariance)}

    terms = pd.Index(["slope", "intercept"], name="term")
    lines = analysis.result(
        lambda population: function_of_moments(population, variables, function),
        {
            "lines": Label(f"Regression of {y} on {x}", terms),
            "validity": Label(f"Correlation of {x} and {y}"),
        },
        notes=[
            f"An intercept is the expected {y!r} where {x!r} is {at:.4g}.",
            *comparison.notes("the comparison"),
        ],
    )
    against = _Against(comparison.group, analysis.groups.labels, comparison.groups.labels[base])
    validity = replace(lines.validity, parts={})
    gaps = against.contrast(validity, None, "validity_difference", "Validity", _less, shares)
    found = against.contrast(lines, terms, "difference", "Slopes and intercepts", _less, shares)
    return replace(found, parts={**found.parts, "validity": validity, gaps.name: gaps})


def subgroup_differences(
    comparison: Comparison, x: Sequence[Any], y: Any, reference: Any
) -> Result:
    """Return Cohen's d of each group from the reference group, in their pooled SD."""
    names = [*x, y]
    if len(set(names)) < len(names):
        raise DataError("x and y must be different columns.")
    base, groups = comparison.reference(reference), comparison.groups
    analysis = comparison.analysis(x, y)
    variables = analysis.variables(names)
    for variable in variables:
        require_estimable(analysis.observed, [variable], intercept=True)

    def function(means: np.ndarray, covariance: np.ndarray) -> Quantities:
        sds = np.sqrt(covariance.diagonal(axis1=-2, axis2=-1))
        return {"moments": np.concatenate([means, sds], axis=-1)}

    def d(own: np.ndarray, other: np.ndarray, share: np.ndarray) -> np.ndarray:
        (mean, sd), (other_mean, other_sd) = np.split(own, 2, -1), np.split(other, 2, -1)
        return (mean - other_mean) / np.sqrt(share * sd**2 + (1 - share) * other_sd**2)

    terms = pd.MultiIndex.from_product([["mean", "sd"], names], names=["statistic", "variable"])
    moments = analysis.result(
        lambda population: function_of_moments(population, variables, function),
        {"moments": Label("Means and SDs", terms)},
        notes=comparison.notes(f"the differences in {y!r}"),
    )
    labels, shares = analysis.groups.labels, _shares(analysis)
    if not comparison.testable.all():
        moments, labels = _with_small_groups(comparison, moments, names), groups.labels
        table = comparison.setup.table
        masses = comparison.population, table.design_weights * table.selected
        shares = np.array([groups.total(mass) for mass in masses])
    against = _Against(comparison.group, labels, groups.labels[base])
    found = against.contrast(moments, pd.Index(names, name="variable"), "d", "Cohen's d", d, shares)
    return replace(_without_blanks(found), parts={"moments": _without_blanks(found.moments)})


def _with_small_groups(comparison: Comparison, moments: Result, names: Sequence[Any]) -> Result:
    """Add the means and SDs that a group's own scores show, however few of it were selected."""
    table, groups = comparison.setup.table, comparison.groups
    shape = (len(groups.labels), 2, len(names))
    estimate, uncorrected = np.full((2, *shape), np.nan)
    draws = np.full((*moments.draws.shape[:2], *shape), np.nan)
    if (tested := comparison.testable).any():
        estimate[tested] = moments.estimate.to_numpy().reshape(-1, *shape[1:])
        uncorrected[tested] = moments.uncorrected.to_numpy().reshape(-1, *shape[1:])
        draws[:, :, tested] = moments.draws.reshape(*draws.shape[:2], -1, *shape[1:])
    rng = np.random.default_rng([comparison.setup.options.seed, len(table.passed), *shape])
    for at, name in enumerate(names[:-1]):
        if table.measured_from(name):
            continue
        scores = table.numbers(name)
        for code in np.flatnonzero(~comparison.testable):
            own = (groups.codes == code) & ~np.isnan(scores) & (comparison.population > 0)
            if own.sum() < _FEWEST_SCORES:
                continue
            weights = comparison.population[own]
            mean = np.average(scores[own], weights=weights)
            sd = np.sqrt(np.average((scores[own] - mean) ** 2, weights=weights))
            # The normal model's posterior, whose t tails suit a group that may be small.
            size = max(effective_size(weights), 2)
            sds = sd * np.sqrt(size / rng.chisquare(size - 1, draws.shape[:2]))
            estimate[code, :, at] = mean, sd
            draws[:, :, code, :, at] = np.stack([rng.normal(mean, sds / np.sqrt(size)), sds], -1)
    index = pd.MultiIndex.from_product(
        [groups.labels, ["mean", "sd"], names], names=[comparison.group, "statistic", "variable"]
    )
    return replace(
        moments,
        estimate=pd.Series(estimate.ravel(), index, name=moments.name),
        uncorrected=pd.Series(uncorrected.ravel(), index, name=moments.name),
        draws=draws.reshape(*draws.shape[:2], -1),
    )


def _without_blanks(result: Result) -> Result:
    kept = result.estimate.notna().to_numpy()
    if not kept.any():
        raise DataError("No two groups can be compared.", "".join(result.notes[:1]))
    return replace(
        result,
        estimate=result.estimate[kept],
        uncorrected=result.uncorrected[kept],
        draws=result.draws[..., kept],
    )


def _less(own: np.ndarray, other: np.ndarray, share: np.ndarray) -> np.ndarray:
    return own - other


def _shares(analysis: Analysis) -> np.ndarray:
    """Return each group's share of the population, and then of the selected."""
    variables = analysis.variables(analysis.x[:1])
    found = [people.rows(variables) for people in (analysis.population, analysis.observed)]
    return np.array([np.bincount(rows.codes, rows.shares) / rows.shares.sum() for rows in found])


@dataclass(frozen=True)
class _Against:
    """The groups in a result, and the one that the others are compared with."""

    group: Any
    labels: Sequence[Any]
    reference: Any

    def contrast(
        self,
        by_group: Result,
        terms: pd.Index | None,
        name: str,
        title: str,
        function: Contrast,
        shares: np.ndarray,
    ) -> Result:
        """Apply `function` to each group, the reference, and the group's share of the two."""
        base = self.labels.index(self.reference)
        others = [at for at in range(len(self.labels)) if at != base]
        index = pd.Index([self.labels[at] for at in others], name=self.group)
        if terms is not None:
            index = pd.MultiIndex.from_product([index, terms])

        def apply(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
            split = values.reshape(*values.shape[:-1], len(self.labels), -1)
            share = (shares / np.maximum(shares + shares[base], 1e-300))[others, None]
            found = function(split[..., others, :], split[..., [base], :], share)
            return found.reshape(*values.shape[:-1], -1)

        return replace(
            by_group,
            name=name,
            title=f"{title}: each group of {self.group} less {self.reference}",
            estimate=pd.Series(apply(by_group.estimate.to_numpy(), shares[0]), index, name=name),
            uncorrected=pd.Series(
                apply(by_group.uncorrected.to_numpy(), shares[1]), index, name=name
            ),
            draws=apply(by_group.draws, shares[0]),
            parts={by_group.name: replace(by_group, parts={})},
        )
