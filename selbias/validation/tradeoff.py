"""The composites that no other beats on both validity and impact.

This is the Pareto front of De Corte, Lievens and Sackett, *Combining predictors to achieve optimal
trade-offs between selection quality and adverse impact*. It need not be convex, so it is found by
trying every mix of round percentages.
"""

from itertools import combinations
from math import comb
from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis.analysis import Analysis, Label
from selbias.analysis.checks import require_between
from selbias.analysis.setup import Setup
from selbias.inference.moments import Draws
from selbias.inference.population import Population
from selbias.validation.battery import composite_validity, cross_validity, read_battery
from selbias.validation.charts import Tradeoff
from selbias.validation.drawn import as_draws, joint_moments, with_interval
from selbias.validation.group_means import GroupMeans

MOST_PREDICTORS = 8
_MOST_MIXES = 20_000
_REFITS = 200


def tradeoff(
    setup: Setup,
    analysis: Analysis,
    group: Any,
    reference: Any,
    ratio: float,
    points: int,
    prob: float,
) -> Tradeoff:
    """Return composites from the most valid to the one with the least impact."""
    require_between("selection_ratio", ratio, 0, 1)
    require_between("points", points, 1, 102)
    require_between("prob", prob, 0, 1)
    variables = read_battery(analysis, MOST_PREDICTORS)
    joint, groups = (
        joint_moments(analysis.population, variables),
        GroupMeans.of(setup, analysis, group),
    )
    mixes, sd, matrix = _mixes(len(analysis.x)), joint.sd[0, :-1], joint.correlation

    mean, spread = groups.standing(mixes / sd, slice(1))
    standard, validity = (mean / spread)[0], composite_validity(matrix[0], mixes)
    best = np.argmax(validity)
    # Without a named reference, whichever group does best on a composite is its reference.
    allowed = groups.compared.copy()
    if reference is not None:
        allowed = np.arange(len(allowed)) == groups.reference(reference, standard[best])
    base = np.where(allowed, standard, -np.inf).argmax(axis=1)
    others = groups.compared & (np.arange(len(allowed)) != base[:, None])
    worst = np.where(others, standard, np.inf).argmin(axis=1)
    gap = np.diff(np.take_along_axis(standard, np.column_stack([base, worst]), 1))[:, 0]

    # Each limit on d admits the first so many mixes in this order.
    order = np.argsort(-gap, kind="stable")
    limits = np.linspace(gap[best], max(min(gap.max(), 0), gap[best]), int(points))
    admitted = np.searchsorted(-gap[order], 1e-12 - limits, side="right")

    ranked, drawn = mixes[order], matrix[: 1 + _REFITS]
    pairs = (ranked[:, :, None] * ranked[:, None]).reshape(len(ranked), -1)
    variances = drawn[:, :-1, :-1].reshape(len(drawn), -1) @ pairs.T
    validities = drawn[:, -1, :-1] @ ranked.T / np.sqrt(variances)
    refits = np.column_stack([order[validities[:, :count].argmax(axis=1)] for count in admitted])
    refits = refits[:, np.sort(np.unique(refits[0], return_index=True)[1])]
    chosen, rows = refits[0], np.arange(refits.shape[1])
    mean, spread = groups.standing(mixes[chosen] / sd)
    standard, rates = mean / spread, groups.rates_in_top(mean / spread, ratio)
    low, high = (slice(None), rows, worst[chosen]), (slice(None), rows, base[chosen])
    labels = np.array(groups.grouping.labels, dtype=object)
    columns = {
        **{f"weight_{name}": w for name, w in zip(analysis.x, mixes[chosen].T, strict=True)},
        **with_interval("validity", cross_validity(matrix[:, None], mixes[refits]), prob),
        **with_interval("d", standard[low] - standard[high], prob),
        **with_interval("impact_ratio", rates[low] / rates[high].clip(1e-300), prob),
        "impact_group": labels[worst[chosen]],
        "reference_group": labels[base[chosen]],
    }
    note = (
        "Weights are on standard scores and none is negative, so a higher score must be better on "
        "every predictor. Validity is net of the optimism of choosing weights from these data. "
        "Impact ratios take each group's composite to be normal, with one standard deviation."
    )
    table = Tradeoff(columns, pd.RangeIndex(1, 1 + len(rows), name="composite"))
    notes = (note, *groups.notes, *_general_notes(analysis, variables))
    table.attrs = {"selection_ratio": ratio, "prob": prob, "notes": notes}
    return table


def _general_notes(analysis: Analysis, variables: list[Any]) -> tuple[str, ...]:
    """Return what any result about these columns would say of the study."""

    def estimand(population: Population) -> Draws:
        joint = joint_moments(population, variables)
        return as_draws(joint.source, {"r": joint.r})

    return analysis.result(estimand, {"r": Label("r")}).notes


def _mixes(count: int) -> np.ndarray:
    """Return every way to share out the finest round number of parts that is quick to search."""
    parts = next(n for n in (100, 50, 25, 20, 10) if comb(n + count - 1, n) <= _MOST_MIXES)
    bars = np.array(list(combinations(range(parts + count - 1), count - 1)))
    return (np.diff(bars, prepend=-1, append=parts + count - 1) - 1) / parts
