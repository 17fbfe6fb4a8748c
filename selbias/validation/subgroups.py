"""How groups differ: in their means, in their regression lines, and in their rates of selection."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis.analysis import Analysis, Label
from selbias.analysis.checks import require_between, stage_number
from selbias.analysis.groups import MOST_GROUPS
from selbias.analysis.setup import Setup
from selbias.data.controls import MISSING_LEVEL
from selbias.data.frames import read_numbers
from selbias.data.table import FEWEST_SELECTED, Table
from selbias.data.variables import known_from
from selbias.errors import DataError, listing, suggestion
from selbias.estimands.regression import require_estimable
from selbias.estimands.second_moments import function_of_moments
from selbias.inference.moments import Quantities
from selbias.results.diagnostics import effective_size
from selbias.results.result import Result

# The Uniform Guidelines leave groups below this share out of the comparison of rates.
_LEAST_REFERENCE_SHARE = 0.02


def by_group(setup: Setup, x: Sequence[Any], y: Any, group: Any) -> Analysis:
    """Return the analysis of the groups that are large enough, with a note that names any others.

    Each group is estimated for itself, so leaving one out does not bias the rest.
    """
    table = setup.table
    if table.margins is not None or table.measured_from(group):
        return setup.analysis(x, [y], group)
    column = table.column(group)
    _, first, codes = np.unique(column.values, return_index=True, return_inverse=True)
    large = np.bincount(codes, table.selected) >= FEWEST_SELECTED
    if large.all() or large.sum() < 2 or len(large) > MOST_GROUPS:
        return setup.analysis(x, [y], group)
    fewer = Setup(table.restrict(large[codes]), setup.graph, setup.controls, setup.options)
    analysis = fewer.analysis(x, [y], group)
    small = _labels(table, group, first[~large])
    note = (
        f"Left out: {len(small)} group(s) of {group!r} with fewer than {FEWEST_SELECTED} selected "
        f"rows ({listing(small)})."
    )
    return replace(analysis, fitted=replace(analysis.fitted, notes=(*analysis.fitted.notes, note)))


def _labels(table: Table, group: Any, rows: np.ndarray) -> list[Any]:
    found = zip(
        table.series(group).iloc[rows].tolist(), table.column(group).missing[rows], strict=True
    )
    return [MISSING_LEVEL if missing else label for label, missing in found]


def differential_prediction(analysis: Analysis, reference: Any, at: float | None) -> Result:
    """Return each group's slope, and its line's height at one score, less the reference group's."""
    x, y = variables = analysis.variables([*analysis.x, *analysis.y])
    for variable in variables:
        require_estimable(analysis.observed, [variable], intercept=True)
    if at is None:
        at = float(_shares(analysis) @ analysis.population.moments([x]).mean[:, 0])
    require_between("at", at)

    def function(means: np.ndarray, covariance: np.ndarray) -> Quantities:
        slope = covariance[..., 0, 1] / covariance[..., 0, 0]
        return {"lines": np.stack([slope, means[..., 1] + slope * (at - means[..., 0])], axis=-1)}

    terms = pd.Index(["slope", "intercept"], name="term")
    lines = analysis.result(
        lambda population: function_of_moments(population, variables, function),
        {"lines": Label(f"Regression of {y.name} on {x.name}", terms)},
        notes=[f"An intercept is the expected {y.name!r} where {x.name!r} is {at:.4g}."],
    )
    return _against_reference(
        analysis, lines, reference, terms, "difference", "Slopes and intercepts",
        lambda own, other, _: own - other,
    )  # fmt: skip


def subgroup_differences(analysis: Analysis, reference: Any) -> Result:
    """Return Cohen's d of each group from the reference group, in their pooled SD."""
    names = [*analysis.x, *analysis.y]
    if len(set(names)) < len(names):
        raise DataError("x and y must be different columns.")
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
    )
    index = pd.Index(names, name="variable")
    return _against_reference(analysis, moments, reference, index, "d", "Cohen's d", d)


def _shares(analysis: Analysis, *, selected: bool = False) -> np.ndarray:
    population = analysis.observed if selected else analysis.population
    rows = population.rows(analysis.variables(analysis.x[:1]))
    shares = np.bincount(rows.codes, rows.shares)
    return shares / shares.sum()


def _against_reference(
    analysis: Analysis,
    by_group: Result,
    reference: Any,
    terms: pd.Index,
    name: str,
    title: str,
    contrast: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
) -> Result:
    """Apply `contrast` to each group, the reference, and the group's share of the two together."""
    labels, shares = analysis.groups.labels, _shares(analysis)
    base = _reference(labels, reference, shares)
    others = [group for group in range(len(labels)) if group != base]
    index = pd.MultiIndex.from_product(
        [[labels[group] for group in others], terms], names=[analysis.by, terms.name]
    )

    def apply(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
        split = values.reshape(*values.shape[:-1], len(labels), -1)
        share = (shares / (shares + shares[base]))[others, None]
        found = contrast(split[..., others, :], split[..., [base], :], share)
        return found.reshape(*values.shape[:-1], -1)

    uncorrected = apply(by_group.uncorrected.to_numpy(), _shares(analysis, selected=True))
    return replace(
        by_group,
        name=name,
        title=f"{title}: each group of {analysis.by} less {labels[base]}",
        estimate=pd.Series(apply(by_group.estimate.to_numpy(), shares), index, name=name),
        uncorrected=pd.Series(uncorrected, index, name=name),
        draws=apply(by_group.draws, shares),
        parts={by_group.name: replace(by_group, parts={})},
    )


def _reference(labels: Sequence[Any], reference: Any, merit: np.ndarray) -> int:
    """Return the position of the group named, or else of the recorded group of most merit."""
    if reference is None:
        return int(np.argmax(np.where([label == MISSING_LEVEL for label in labels], -2, merit)))
    require_group(reference, labels)
    return labels.index(reference)


def require_group(reference: Any, labels: Sequence[Any]) -> None:
    if reference not in labels:
        raise DataError(f"reference={reference!r} is not a group. {suggestion(reference, labels)}")


def impact_ratios(
    setup: Setup,
    group: Any,
    *,
    x: Any,
    cutoff: float | None,
    stage: Any,
    reference: Any,
    prob: float,
) -> pd.DataFrame:
    """Return each group's rate of passing over the reference's, from the population's own rows.

    Rates have Jeffreys' beta posteriors, which stay sound where a group has few passes or none.
    """
    require_between("prob", prob, 0, 1)
    table, options = setup.table, setup.options
    rows, passed = _passing(table, group, x, cutoff, stage)
    _, first, codes = np.unique(
        table.column(group).values[rows], return_index=True, return_inverse=True
    )
    if not 2 <= len(first) <= MOST_GROUPS:
        raise DataError(f"group= needs 2 to {MOST_GROUPS} groups; {group!r} has {len(first):,}.")
    labels = _labels(table, group, rows[first])
    weights = table.design_weights[rows]
    clusters = None if table.cluster is None else table.cluster[rows]
    rate, size = np.transpose(
        [_rate(passed, weights, clusters, codes == code) for code in range(len(labels))]
    )
    counts = np.bincount(codes)
    large = counts >= max(_LEAST_REFERENCE_SHARE * len(codes), FEWEST_SELECTED)
    base = _reference(labels, reference, rate - ~large)
    if not rate[base]:
        raise DataError(
            f"Nobody in the reference group {labels[base]!r} passes, so no ratio exists."
        )
    rng = np.random.default_rng(options.seed)
    draws = rng.beta(size * rate + 0.5, size * (1 - rate) + 0.5, (options.draws, len(labels)))
    ends = [(1 - prob) / 2, (1 + prob) / 2]
    columns = {"n": counts, "passed": np.bincount(codes, passed).astype(int)}
    for name, point, drawn in (
        ("rate", rate, draws),
        ("ratio", rate / rate[base], draws / draws[:, [base]]),
    ):
        lower, upper = np.quantile(drawn, ends, axis=0)
        # Where none or all passed, the interval reaches that end.
        columns |= {
            name: point,
            f"{name}_lower": np.minimum(lower, point),
            f"{name}_upper": np.maximum(upper, point),
        }
    columns["reference"] = np.arange(len(labels)) == base
    return pd.DataFrame(columns, pd.Index(labels, name=group))


def _passing(
    table: Table, group: Any, x: Any, cutoff: float | None, stage: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the rows at risk, and which of them pass."""
    if (x is None) != (cutoff is None):
        raise DataError(
            "Give both x= and cutoff= for a cut score, or neither for actual selection."
        )
    level = 0 if stage is None else stage_number(table, stage)
    rows = np.flatnonzero(table.passed >= level if table.nested else ~table.selected)
    if not len(rows) or (x is None and not table.nested):
        raise DataError(
            "Rates of selection need a pool with the unselected in it. With a reference sample, "
            "give x= and cutoff= for the impact of a cut score."
        )
    if table.measured_from(group) > level:
        raise DataError(
            f"{group!r} is not recorded for the unselected, so their rates are unknown."
        )
    if cutoff is None:
        return rows, table.passed[rows] >= (table.last if stage is None else level + 1)
    require_between("cutoff", cutoff)
    if known_from(table, x) > level:
        raise DataError(
            f"{x!r} is not recorded for everyone. Add a column that is true at or above the cut "
            f"score, and estimate its rates with study.mean(that column, by={group!r})."
        )
    return rows, read_numbers(table.series(x).iloc[rows]) >= cutoff


def _rate(
    passed: np.ndarray, weights: np.ndarray, clusters: np.ndarray | None, own: np.ndarray
) -> tuple[float, float]:
    """Return a group's rate, and the number of independent rows that would be as precise."""
    shares = weights[own] / weights[own].sum()
    rate, size = min(float(shares @ passed[own]), 1.0), effective_size(shares)
    if clusters is not None and 1e-12 < rate < 1 - 1e-12:
        variance = np.sum(np.bincount(clusters[own], shares * (passed[own] - rate)) ** 2)
        size = min(size, rate * (1 - rate) / max(variance, 1e-300))
    return rate, size
