"""Regressions from a formula, including those that survive selection without any weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis.analysis import Analysis, Label
from selbias.data.formulas import Regression, regression_variables
from selbias.data.variables import Variable
from selbias.errors import DataError, listing
from selbias.estimands import generalized
from selbias.estimands import regression as estimands
from selbias.inference.moments import Draws
from selbias.inference.population import Population
from selbias.results.result import Result

FAMILIES = {
    "gaussian": (estimands.linear_regression, "Regression", "R²"),
    "binomial": (generalized.logistic_regression, "Logistic regression", "McFadden's R²"),
    "poisson": (generalized.poisson_regression, "Log-linear regression", "R²"),
}

_FEW_GAPS = 0.03


def regress(
    analysis: Analysis, regression: Regression, family: str, survivors: Sequence[Any] | None = None
) -> Result:
    """Return the coefficients with R², or only those that involve the `survivors`."""
    fit, title, fit_title = FAMILIES[family]
    predictors, outcome = regression_variables(regression, analysis.table, analysis.levels)
    analysis, notes = _for_mixed_terms(analysis, predictors)
    predictors, outcome = [_typed(analysis, v) for v in predictors], _typed(analysis, outcome)
    outcome = analysis.rated.adjusted(outcome, remove=family == "gaussian")
    _refuse_curves_over_gaps(analysis, predictors)
    if family != "gaussian" and analysis.options.extrapolates and analysis.fitted.lacks_overlap:
        _refuse_unseen_predictors(analysis, predictors, family)
    intercept = regression.has_intercept
    estimands.require_estimable(analysis.observed, predictors, intercept=intercept)
    if not analysis.table.nested:
        known = [variable for variable in predictors if not variable.level]
        estimands.require_estimable(analysis.population, known, intercept=intercept)
    estimands.require_estimable(analysis.observed, [outcome], intercept=True)
    terms = pd.Index(["Intercept"] * intercept + [v.name for v in predictors], name="term")
    sources = [regression.outcomes] * intercept + [v.sources for v in predictors]
    kept = np.array([survivors is None or not set(s).isdisjoint(survivors) for s in sources])
    sloped = np.arange(len(terms)) >= intercept
    ratios = {"binomial": "odds_ratio", "poisson": "risk_ratio" if outcome.binary else "rate_ratio"}
    ratio = ratios.get(family) if (kept & sloped).any() else None

    def estimand(population: Population) -> Draws:
        draws = fit(population, predictors, outcome, intercept=intercept)
        line = draws.quantities["coefficient"]
        found = {"coefficient": line[..., kept], "line": line}
        if ratio:
            found[ratio] = np.exp(line[..., kept & sloped].clip(-700, 700))
        return replace(draws, quantities=draws.quantities | found)

    labels = {"coefficient": Label(f"{title}: {regression.text}", terms[kept])}
    if ratio:
        labels[ratio] = Label(f"{ratio.replace('_', ' ').capitalize()}s", terms[kept & sloped])
    if survivors is None:
        labels["r_squared"] = Label(f"{fit_title} of {regression.text}")
    straight = family == "gaussian" and intercept and len(predictors) == 1
    return analysis.result(
        estimand,
        labels,
        points=[*predictors, outcome] if straight else (),
        notes=notes,
    )


def _typed(analysis: Analysis, term: Variable) -> Variable:
    """Give a term the type of the column that it is, so that both get the same outcome model."""
    plain = [str(source) for source in term.sources] == [term.name]
    return replace(term, kind=analysis.table.kind(term.sources[0]) if plain else "number")


def _refuse_curves_over_gaps(analysis: Analysis, predictors: Sequence[Variable]) -> None:
    """Gaps are filled along straight lines, which would flatten a curve or a product."""
    for term in predictors:
        for name in term.sources:
            if (
                term.name == str(name)
                or term.binary
                or analysis.fitted.gappy.get(name, 0) < _FEW_GAPS
            ):
                continue
            used, values = term.values != 0, analysis.table.column(name, term.level).values
            if (
                np.ptp(values[used])
                and np.corrcoef(term.values[used], values[used])[0, 1] ** 2 < 0.999
            ):
                raise DataError(
                    f"The term {term.name!r} is no straight line in {name!r}, whose gaps are "
                    "modelled as one. Compute the term as a column, blank in the same rows, and "
                    "use that column: its gaps are then modelled in their own right."
                )


def _refuse_unseen_predictors(
    analysis: Analysis, predictors: Sequence[Variable], family: str
) -> None:
    if unseen := [term.name for term in predictors if term.level == analysis.table.last]:
        raise DataError(
            f"The unselected lack {listing(unseen, most=3)}, and estimator={analysis.estimator!r} "
            f"extrapolates only means and covariances, which family={family!r} goes beyond. Use "
            "family='gaussian', or the default estimator with target='overlap'."
        )


def _for_mixed_terms(
    analysis: Analysis, predictors: Sequence[Variable]
) -> tuple[Analysis, list[str]]:
    """Use weights alone for products of a column known for all and one seen on the selected.

    Each such product would get an outcome model of its own, and together they would not describe
    any one population.
    """
    levels = analysis.levels
    mixed = [term.name for term in predictors if len({levels[n] for n in term.sources}) > 1]
    if not mixed or analysis.estimator == "weights":
        return analysis, []
    cause = f"{listing(mixed, most=3)} mix columns that are known for different people"
    if analysis.options.extrapolates:
        raise DataError(
            f"The terms {cause}, which no outcome model here can extrapolate. Leave them out, or "
            "give the population those columns too; by= then gives a slope in each group."
        )
    options = replace(analysis.options, estimator="weights", outcome_model=None)
    return replace(analysis, options=options), [f"Weights alone were used, since {cause}."]
