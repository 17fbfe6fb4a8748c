"""A correlation traced as selection is allowed to depend on the outcome beyond the controls."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsqr

from selbias.analysis import questions
from selbias.analysis.analysis import Analysis
from selbias.analysis.checks import numbers_between, require_between, stage_number
from selbias.data.frames import Column
from selbias.data.variables import read_variables
from selbias.errors import DataError
from selbias.estimands.second_moments import correlations, function_of_moments
from selbias.glm.families import BINOMIAL
from selbias.inference.chain import Stage
from selbias.inference.population import OutcomeModels
from selbias.inference.tilted import Tilt
from selbias.progress import progress
from selbias.results.diagnostics import effective_size
from selbias.results.sensitivity import TOGETHER, Sensitivity

_LADDER = (1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 6.0, 10.0)
ODDS_RATIOS = (*(1 / step for step in _LADDER[5:0:-1]), *_LADDER[:6])
_MOST_ODDS_RATIO, _MOST_STRENGTHS = 100, 200
# A tilt can only reweight the outcomes that were seen, so one that leaves few understates itself.
_FEWEST_EFFECTIVE = 25


def sensitivity(
    analysis: Analysis, *, odds_ratios: Any, threshold: float, stage: Any, prob: float
) -> Sensitivity:
    """Return the correlation at each strength, with benchmarks and tipping points."""
    require_between("prob", prob, 0, 1)
    require_between("threshold", threshold, -1, 1)
    strengths = numbers_between(
        "odds_ratios",
        ODDS_RATIOS if odds_ratios is None else odds_ratios,
        1 / _MOST_ODDS_RATIO,
        _MOST_ODDS_RATIO,
        most=_MOST_STRENGTHS,
    )
    names = [*analysis.x, *analysis.y]
    baseline = questions.correlation(analysis, names, (), "pearson", matrix=False)
    last_unknown = max(analysis.levels[names[1]] - 1, 0)
    k = last_unknown if stage is None else stage_number(analysis.table, stage)
    tilt = _tilt(analysis, k)
    variables = [*analysis.variables(analysis.x), tilt.y]
    sd = float(np.sqrt(analysis.observed.moments([tilt.y]).covariance.item()))
    fewest = min(_FEWEST_EFFECTIVE, effective_size(tilt.passers) / 2)

    @cache
    def row(odds_ratio: float) -> dict[str, Any]:
        population = tilt.at(np.log(odds_ratio) / sd)
        r = function_of_moments(
            population, variables, lambda _, covariance: {"r": correlations(covariance)}
        ).quantities["r"][:, 0, 0]
        lower, upper = np.quantile(r[1:], [(1 - prob) / 2, (1 + prob) / 2])
        ess = effective_size(tilt.passers * population.shift.factors)
        return {"estimate": r[0], "lower": lower, "upper": upper, "ess": ess, "ok": ess >= fewest}

    index = pd.Index(np.union1d(strengths, 1.0), name="odds_ratio")
    table = pd.DataFrame([row(one) for one in progress(index, "Sensitivity")], index)
    sides = [_within_reach(row, [step**power for step in _LADDER]) for power in (-1, 1)]
    side = 1 if baseline.estimate >= threshold else -1
    near_end = "lower" if side > 0 else "upper"
    return Sensitivity(
        baseline=baseline,
        outcome=tilt.y.name,
        outcome_sd=sd,
        stage=analysis.table.stages[k] if analysis.table.nested else None,
        table=table.rename(columns={"ok": "reliable"}),
        benchmarks=_benchmarks(tilt.population.chain.stages[k]),
        threshold=float(threshold),
        prob=prob,
        tipping_point=_tipping(lambda at: side * (row(at)["estimate"] - threshold), sides),
        interval_tipping_point=_tipping(lambda at: side * (row(at)[near_end] - threshold), sides),
        searched=(sides[0][-1], sides[1][-1]),
    )


def _tilt(analysis: Analysis, k: int) -> Tilt:
    table, population = analysis.table, analysis.population
    x, y = analysis.variables([*analysis.x, *analysis.y])
    if y.level <= k:
        raise DataError(
            f"{y.name!r} is itself a control, so selection is already allowed to depend on it and "
            "there is nothing left to vary."
        )
    if table.last > 1 and analysis.fitted.lacks_overlap:
        raise DataError(
            "With hurdles, a sensitivity analysis needs weights at every stage, and one stage has "
            "none for want of overlap. Use target='overlap', or give the last hurdle alone."
        )
    if population.models is not None:
        return Tilt(population, population.models, x, y, k)
    # Weights alone hold fixed only what they were made from: the controls, or their own values.
    controlled = any(analysis.x[0] in names for names in analysis.identification.controls[: k + 1])
    (x,) = read_variables(table, analysis.x, {analysis.x[0]: k if controlled else table.last})
    known: list[list[Column]] = [[] for _ in table.stages]
    for columns, stage in zip(known, population.chain.stages, strict=True):
        logs = np.log(np.maximum(stage.weights.ratio, 1e-6))
        if not stage.predictors and stage.weights.logit is None and np.ptp(logs) > 0:
            # No prediction for the unselected is used, so any value serves for them.
            values = np.resize(logs, len(stage.problem.selected))
            values[stage.problem.selected] = logs
            columns.append(Column("(log weight)", values))
    return Tilt(population, OutcomeModels(analysis.fitted.chain(None), known), x, y, k)


def _within_reach(row: Callable[[float], dict[str, Any]], steps: Sequence[float]) -> list[float]:
    return list(steps[: next((n for n, at in enumerate(steps) if not row(at)["ok"]), None)])


def _tipping(margin: Callable[[float], float], sides: Sequence[Sequence[float]]) -> float | None:
    """Return the odds ratio nearest to 1 at which `margin` falls to zero."""
    from scipy.optimize import brentq

    if margin(1.0) <= 0:
        return 1.0
    roots = []
    for steps in sides:
        bracket = next((pair for pair in pairwise(steps) if margin(pair[1]) <= 0), None)
        if bracket is not None:
            roots.append(brentq(margin, *bracket, rtol=1e-3))
    return min(roots, key=lambda root: abs(np.log(root)), default=None)


def _benchmarks(stage: Stage) -> pd.Series:
    """Return each control's odds ratio per SD among those who passed, the others held fixed.

    The fitted log odds are projected on linear and category effects, so that one rule serves every
    method of weighting. A category's odds ratio is that of one SD of its effects.
    """
    problem, weights = stage.problem, stage.weights
    passed = problem.selected
    if weights.logit is not None:
        log_odds = weights.logit[passed]
    elif problem.nested:
        chance = problem.target[passed].sum() / np.maximum(weights.ratio, 1e-6)
        log_odds = BINOMIAL.link(np.minimum(chance, 0.99))
    else:
        log_odds = -np.log(np.maximum(weights.ratio, 1e-2))
    spreads = {}
    if np.ptp(log_odds) > 1e-9:
        columns = [column.take(passed) for column in problem.controls]
        if columns:
            blocks = [_features(column) for column in columns]
            effects = lsqr(sparse.hstack(blocks), log_odds - log_odds.mean(), atol=1e-10)[0]
            own = np.split(effects, np.cumsum([block.shape[1] for block in blocks])[:-1])
            spreads = {c.name: np.std(b @ e) for c, b, e in zip(columns, blocks, own, strict=True)}
        if len(columns) != 1:
            spreads[TOGETHER] = log_odds.std()
    ratios = np.exp(pd.Series(spreads, dtype=float, name="odds_ratio"))
    return ratios.rename_axis("control").sort_values(ascending=False)


def _features(column: Column) -> sparse.csr_array:
    values = column.values
    if column.levels is None:
        return sparse.csr_array(((values - values.mean()) / (values.std() or 1))[:, None])
    return sparse.csr_array((np.ones(len(values)), (np.arange(len(values)), values)))
