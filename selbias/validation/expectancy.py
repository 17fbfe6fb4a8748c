"""The outcome to expect in each band of a predictor."""

from dataclasses import replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis.analysis import Analysis, Label
from selbias.analysis.checks import numbers_between, require_between
from selbias.data.table import FEWEST_SELECTED
from selbias.data.variables import Variable
from selbias.errors import DataError, listing
from selbias.estimands.second_moments import means
from selbias.inference.moments import Draws, Groups
from selbias.inference.population import Population
from selbias.results.result import Result

MOST_BANDS = 20


def expectancy(analysis: Analysis, bands: Any, success: float | None) -> Result:
    """Return the mean outcome, or the share that reaches `success`, in each band."""
    if analysis.x[0] == analysis.y[0]:
        raise DataError("x and y must be different columns.")
    x, y = analysis.variables([*analysis.x, *analysis.y])
    notes = []
    if x.level and analysis.estimator != "weights":
        if analysis.fitted.lacks_overlap:
            raise DataError(f"Without overlap, bands need {x.name!r} for the whole population.")
        analysis = replace(analysis, options=replace(analysis.options, estimator="weights"))
        notes.append(f"Weights alone were used, since {x.name!r} is not known for everyone.")
    title = f"Mean of {y.name}"
    if success is not None:
        y, title = _reaching(analysis, y, success), f"Share with {y.name} of {success:g} or more"
    edges = _edges(analysis.population, x, bands)
    shown = [f"{edge:.10g}" for edge in edges]
    inner = [f"{low} to under {high}" for low, high in pairwise(shown)]
    labels = pd.Index([f"under {shown[0]}", *inner, f"{shown[-1]} or more"], name=x.name)
    groups = Groups(np.searchsorted(edges, x.values, side="right"), tuple(labels), x.level)

    chain, rows = analysis.population.chain, analysis.population.rows([x])
    codes = chain.descend(groups.codes, x.level, chain.last)
    thin = np.bincount(codes, minlength=len(labels)) < FEWEST_SELECTED
    counted = chain.descend(groups.codes, x.level, rows.level)[rows.shares > 0]
    if (empty := np.bincount(counted, minlength=len(labels)) < FEWEST_SELECTED).any():
        raise DataError(
            f"Each band needs at least {FEWEST_SELECTED} {'selected ' * bool(rows.level)}rows; too "
            f"few are in {listing(labels[empty])}. Use fewer or wider bands."
        )
    if thin.any():
        notes.append(
            f"Fewer than {FEWEST_SELECTED} of the selected are in {listing(labels[thin])}, so the "
            "outcome model speaks for those people and no uncorrected value is given."
        )

    def estimand(population: Population) -> Draws:
        if population is analysis.observed:
            shares, values = population.chain.shares[-1], chain.values(y, chain.last)
            total, mass = (np.bincount(codes, w, len(labels)) for w in (shares * values, shares))
            return Draws({"expected": (total / np.where(thin, np.nan, mass))[None, None]})
        draws = means(replace(population, groups=groups), [y])
        return Draws({"expected": draws.quantities["mean"].mT}, draws.influence)

    label = Label(f"{title}, by band of {x.name}", labels)
    return analysis.result(estimand, {"expected": label}, notes=notes)


def read_bands(bands: Any) -> int | np.ndarray:
    """Return a number of bands, or the cut scores between them."""
    if isinstance(bands, Integral):
        require_between("bands", bands, 1, MOST_BANDS + 1)
        return int(bands)
    if np.ndim(bands) != 1:
        raise DataError(f"bands must be a whole number or a list of cut scores; got {bands!r}.")
    return numbers_between("bands", bands, -np.inf, np.inf, most=MOST_BANDS - 1)


def _reaching(analysis: Analysis, y: Variable, success: float) -> Variable:
    require_between("success", success)
    reached = Variable(f"{y.name} >= {success:g}", (y.values >= success).astype(float), y.level)
    if not np.ptp(analysis.observed.chain.values(reached, analysis.table.last)):
        raise DataError(
            f"All of the selected are on one side of success={success:g}. Choose a value within "
            f"the range of {y.name!r}."
        )
    return reached


def _edges(population: Population, x: Variable, bands: Any) -> np.ndarray:
    """Return the user's cut scores, or rounded ones that split the population about evenly."""
    if not isinstance(count := read_bands(bands), int):
        return count
    rows = population.rows([x])
    values = rows.values[:, 0]
    edges = np.quantile(
        values, np.arange(1, count) / count, weights=rows.shares, method="inverted_cdf"
    )
    spread = np.ptp(edges) / count or values.std() / count
    edges = np.unique(edges.round(1 - int(np.floor(np.log10(spread)))))
    # Ties at the lowest value would leave the first band empty.
    edges = edges[edges > values.min()]
    return edges if len(edges) else np.unique(values)[1:2]
