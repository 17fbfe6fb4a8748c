"""Each question that a study answers, as an estimand with its labels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis.analysis import Analysis, Label
from selbias.data.variables import Variable
from selbias.errors import DataError
from selbias.estimands import ranks, second_moments
from selbias.estimands.regression import require_estimable
from selbias.estimands.reweighted import function_of_weights
from selbias.inference.moments import Draws, Quantities
from selbias.inference.population import Population
from selbias.results.result import Result

CORRELATIONS = {"pearson": "Correlation", "spearman": "Spearman correlation"}
MOST_VARIABLES = 40


def mean(analysis: Analysis, name: Any) -> Result:
    variables = analysis.variables([name])
    return analysis.result(
        lambda population: second_moments.means(population, variables),
        {"mean": Label(f"Mean of {name}")},
    )


def quantile(analysis: Analysis, name: Any, q: Any) -> Result:
    probs = np.atleast_1d(np.asarray(q))
    if probs.dtype.kind != "f" or not len(probs) or not ((probs > 0) & (probs < 1)).all():
        raise DataError(f"q must lie strictly between 0 and 1, such as 0.5; got {q!r}.")
    _refuse_unseen_ranks(analysis)
    (variable,) = analysis.variables([name])
    label = Label(f"Quantiles of {name}", pd.Index(probs, name="q"))
    return analysis.result(
        lambda population: ranks.quantiles(population, variable, probs),
        {"quantile": label if np.ndim(q) else Label(f"Quantile {q:g} of {name}")},
    )


def correlation(
    analysis: Analysis, names: Sequence[Any], given: Sequence[Any], method: str, *, matrix: bool
) -> Result:
    """Return the correlation of two columns, or with `matrix` of every pair of several."""
    if len(names) < 2 or len({*names, *given}) < len(names) + len(given):
        raise DataError(
            "A correlation needs two or more different columns, none of them in given=."
        )
    variables = _few_variables(analysis, [*names, *given])
    for variable in variables[: len(names)]:
        require_estimable(analysis.observed, [variable, *variables[len(names) :]], intercept=True)
    if method == "spearman":
        _refuse_unseen_ranks(analysis)

    def function(means: np.ndarray, covariance: np.ndarray) -> Quantities:
        slope = covariance[..., 0, 1] / covariance[..., 0, 0]
        return {
            "correlation": second_moments.correlations(
                second_moments.partial_out(covariance, len(names))
            ),
            "line": np.stack([means[..., 1] - slope * means[..., 0], slope], axis=-1),
        }

    def estimand(population: Population) -> Draws:
        used = (
            [ranks.ranks(population, v) for v in variables] if method == "spearman" else variables
        )
        return second_moments.function_of_moments(population, used, function)

    held = f", given {', '.join(map(str, given))}" if given else ""
    label = Label(f"{CORRELATIONS[method]} of {names[0]} and {names[1]}{held}")
    if matrix:
        pairs = pd.MultiIndex.from_tuples(list(combinations(names, 2)), names=["first", "second"])
        label = Label(f"{CORRELATIONS[method]}s{held}", pairs)
    plain = method == "pearson" and not matrix and not given
    return analysis.result(estimand, {"correlation": label}, points=variables if plain else ())


def from_moments(analysis: Analysis, names: Sequence[Any], function: Callable[..., Any]) -> Result:
    variables, index = _few_variables(analysis, names), pd.Index(names)

    def call(means: np.ndarray, covariance: np.ndarray) -> Any:
        return function(pd.Series(means, index), pd.DataFrame(covariance, index, index))

    def over_draws(means: np.ndarray, covariance: np.ndarray) -> Quantities:
        values = [_as_vector(call(means[at], covariance[at])) for at in np.ndindex(means.shape[:2])]
        return {"value": np.reshape(values, (*means.shape[:2], -1))}

    observed = analysis.observed.moments(variables)
    return analysis.result(
        lambda population: second_moments.function_of_moments(population, variables, over_draws),
        {"value": _label_of(function, call(observed.mean[0], observed.covariance[0]))},
    )


def from_weights(analysis: Analysis, names: Sequence[Any], function: Callable[..., Any]) -> Result:
    if analysis.options.extrapolates:
        raise DataError(
            f"from_weights needs weights, and estimator={analysis.estimator!r} has none. Use "
            "from_moments."
        )
    analysis = replace(
        analysis, options=replace(analysis.options, estimator="weights", outcome_model=None)
    )
    rows = analysis.table.frame.loc[analysis.table.selected, list(names)]
    if analysis.options.rater is not None:
        for name, rating in zip(analysis.y, analysis.variables(analysis.y), strict=True):
            rows[name] = analysis.population.chain.values(rating, analysis.table.last)

    def call(weights: np.ndarray) -> Any:
        return function(rows.copy(deep=False), pd.Series(weights, rows.index, name="weight"))

    return analysis.result(
        lambda population: function_of_weights(population, lambda w: _as_vector(call(w))),
        {"value": _label_of(function, call(np.ones(len(rows))))},
    )


def _few_variables(analysis: Analysis, names: Sequence[Any]) -> list[Variable]:
    if not 0 < len(names) <= MOST_VARIABLES:
        raise DataError(f"Give 1 to {MOST_VARIABLES} columns at a time; got {len(names)}.")
    return analysis.variables(names)


def _refuse_unseen_ranks(analysis: Analysis) -> None:
    unseen = any(analysis.levels.values())
    if analysis.fitted.lacks_overlap and analysis.estimator != "linear" and unseen:
        raise DataError(
            "Quantiles and ranks need the whole distribution, and a model extrapolates only means "
            "and covariances. Use estimator='linear', which assumes normal noise; or "
            "target='overlap'; or ask for a mean or a Pearson correlation."
        )


def _as_vector(value: Any) -> np.ndarray:
    vector = np.ravel(list(value.values()) if isinstance(value, dict) else value)
    if vector.dtype.kind not in "biuf" or not np.isfinite(vector).all() or not len(vector):
        raise DataError(
            f"Your function must return finite numbers (one, a Series or a dict); got {value!r}."
        )
    return vector.astype(float)


def _label_of(function: Callable[..., Any], example: Any) -> Label:
    title = getattr(function, "__name__", "").strip("<>").replace("lambda", "") or "Your function"
    if isinstance(example, pd.Series | dict):
        return Label(title, pd.Series(example).index)
    return Label(title, pd.RangeIndex(np.size(example)) if np.ndim(example) else None)
