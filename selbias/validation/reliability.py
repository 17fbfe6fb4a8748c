"""The criterion's reliability, from people who were rated more than once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from selbias.analysis.options import as_names
from selbias.analysis.setup import Setup
from selbias.data.table import FEWEST_SELECTED, Table
from selbias.errors import DataError, listing
from selbias.outcome.variance_components import RandomIntercepts
from selbias.results.result import Method, Result

MOST_RATINGS, MOST_RATERS = 20, 500
# Columns whose means differ this surely come from different kinds of rater.
_DIFFERENT_COLUMNS = 0.01


def reliability(setup: Setup, names: Sequence[Any], raters: Any) -> Result:
    """Return the reliability of one rating among the rated."""
    table, options = setup.table, setup.options
    ratings = _read_ratings(table, names)
    # One column may be named twice, where the same person gave both ratings.
    raters = list(raters if isinstance(raters, list | tuple) else as_names(raters))
    seen = ~np.isnan(ratings)
    # Other studies with the same seed are to get other random numbers.
    agreement = np.nanmean(np.nanvar(ratings[seen.any(axis=1)], axis=1)) / np.nanvar(ratings)
    rng = np.random.default_rng([options.seed, seen.sum(), round(1e6 * agreement)])
    notes = [
        f"{np.sum(seen.sum(axis=1) > 1):,} of the selected were rated more than once. The "
        "reliability is theirs: operational validity carries it to the population. Where the "
        "criterion is the mean of these ratings, it also allows for that."
    ]
    if options.rater is not None and not raters:
        drawn = _within_raters(ratings, table.series(options.rater, table.last), options.draws, rng)
        notes.append(
            f"The study removes leniency, so this is the reliability of {names[0]!r} without it, "
            f"taking {options.rater!r} to have given that rating. Naming everyone's raters in "
            "raters= gives a sharper figure."
        )
    else:
        design = _design(ratings)
        if design.shape[1] > 1:
            notes.append("The columns' means differ, and that gap is not counted as error.")
        person = np.unique(np.nonzero(seen)[0], return_inverse=True)[1]
        who = _read_raters(table, raters, seen) if raters else None
        model = RandomIntercepts(ratings[seen], design, person, who)
        shares = np.vstack([model.shares, model.draw_shares(options.draws, rng)])
        ratios = shares / (1 - shares)
        counted = ratios if options.rater is None else ratios[:, :1]
        drawn = ratios[:, 0] / (1 + counted.sum(axis=1))
        if raters:
            fate = "counts as error" if options.rater is None else "is left out, as in the study"
            notes.append(f"Raters' leniency {fate}.")

    method = Method(
        estimator="Variance components",
        n_selected=int(seen.any(axis=1).sum()),
        seed=int(options.seed),
    )
    columns = ", ".join(map(str, names))
    single = Result(
        name="reliability",
        title=f"Reliability of one rating among the rated, from {columns}",
        estimate=drawn[0],
        uncorrected=np.nan,
        draws=drawn[None, 1:],
        method=method,
        notes=tuple(notes),
    )
    stepped = spearman_brown(drawn, len(names))
    average = replace(
        single,
        name="average",
        title=f"Reliability of the mean of {len(names)} ratings",
        estimate=stepped[0],
        draws=stepped[None, 1:],
    )
    mean = pd.Series(np.nanmean(ratings, axis=0), pd.Index(names, name="rating"), name="means")
    errors = np.nanstd(ratings, axis=0) / np.sqrt(seen.sum(axis=0))
    column_means = replace(
        single,
        name="means",
        title="Mean of each rating",
        estimate=mean,
        uncorrected=mean * np.nan,
        draws=rng.normal(mean, errors, (1, options.draws, len(names))),
    )
    return replace(single, parts={"average": average, "means": column_means})


def spearman_brown(single: np.ndarray, count: float) -> np.ndarray:
    """Return the reliability of the mean of `count` ratings."""
    return count * single / (1 + (count - 1) * single)


def ratings_averaged(table: Table, y: Any, result: Result) -> float:
    """Return how many of a result's ratings the criterion averages: 1 if it is no such mean."""
    names = result.means.estimate.index if "means" in result.parts else []
    if not len(names) or y in names or not set(names) <= set(table.frame.columns):
        return 1
    ratings = pd.DataFrame(_numbers(table, names))
    criterion, mean = _numbers(table, [y])[:, 0], ratings.mean(axis=1)
    # A sum, or a mean rounded for export, is the same criterion.
    if not mean.corr(pd.Series(criterion)) > 0.995:
        return 1
    return 1 / (1 / ratings.count(axis=1)[mean.notna()]).mean()


def _numbers(table: Table, names: Sequence[Any]) -> np.ndarray:
    return np.column_stack([table.numbers(name, table.last) for name in names])


def _read_ratings(table: Table, names: Sequence[Any]) -> np.ndarray:
    if not 2 <= len(names) <= MOST_RATINGS:
        raise DataError(
            f"Give 2 to {MOST_RATINGS} different columns of ratings; got {listing(names)}."
        )
    ratings = _numbers(table, names)
    seen = ~np.isnan(ratings)
    if (again := int(np.sum(seen.sum(axis=1) > 1))) < FEWEST_SELECTED:
        raise DataError(
            f"Only {again} of the selected have two or more of {listing(names)}; reliability needs "
            f"at least {FEWEST_SELECTED}. Gather more double ratings, or give reliability= a "
            "published figure."
        )
    for name, column, kept in zip(names, ratings.T, seen.T, strict=True):
        if len(np.unique(column[kept])) < 2:
            raise DataError(f"{name!r} does not vary among the selected. Leave it out.")
    spread = np.nanstd(ratings[:, seen.sum(axis=0) >= FEWEST_SELECTED], axis=0)
    if len(spread) and spread.max() > 3 * spread.min():
        raise DataError(
            f"The SDs of {listing(names)} differ more than threefold, so they are not on one "
            "scale. Put them on the same scale first."
        )
    return ratings


def _design(ratings: np.ndarray) -> np.ndarray:
    """Return an intercept, or one for each column where their means clearly differ."""
    seen = ~np.isnan(ratings)
    person, column = np.nonzero(seen)
    stacked = np.column_stack([np.eye(ratings.shape[1])[column], ratings[seen]])
    within = stacked - pd.DataFrame(stacked).groupby(person).transform("mean").to_numpy()
    gaps, _, rank, _ = np.linalg.lstsq(within[:, :-1], within[:, -1], 1e-9)
    explained = np.sum((within[:, :-1] @ gaps) ** 2)
    freedom = len(person) - len(np.unique(person)) - rank
    noise = max(np.sum(within[:, -1] ** 2) - explained, 1e-300) / freedom
    differ = fdtrc(rank, freedom, explained / rank / noise) < _DIFFERENT_COLUMNS
    return stacked[:, :-1] if differ else np.ones((len(person), 1))


def _read_raters(table: Table, raters: Sequence[Any], seen: np.ndarray) -> np.ndarray:
    if len(raters) != seen.shape[1]:
        raise DataError(f"raters= needs a column for each of the {seen.shape[1]} ratings.")
    who = np.column_stack([table.series(name, table.last).to_numpy(object) for name in raters])
    codes, found = pd.factorize(who[seen])
    if gaps := int(np.sum(codes < 0)):
        raise DataError(f"{gaps:,} ratings have no rater in {listing(raters)}. Fill those in.")
    if not 2 <= len(found) <= min(MOST_RATERS, len(codes) - FEWEST_SELECTED):
        raise DataError(
            f"raters= needs 2 to {MOST_RATERS} raters, many of whom rated several people; there "
            f"are {len(found):,} for {len(codes):,} ratings. Check the columns, or leave it out."
        )
    return codes


def _within_raters(
    ratings: np.ndarray, rater: pd.Series, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the slope of the other ratings on the first's distance from its rater's mean.

    That is true variance over true and error variance, whoever gave the other ratings.
    """
    first, others = pd.Series(ratings[:, 0]), pd.DataFrame(ratings[:, 1:]).mean(axis=1)
    team = first.groupby(rater.to_numpy()).transform("mean")
    pairs = pd.DataFrame({"own": first - team, "team": team, "one": 1.0, "rest": others}).dropna()
    design, rest = pairs.to_numpy()[:, :-1], pairs["rest"].to_numpy()
    if np.count_nonzero(pairs["own"]) < FEWEST_SELECTED:
        raise DataError(
            "Too few of those rated twice share a rater to tell leniency from error. Name who gave "
            "each rating in raters=."
        )
    # The rater's mean takes up any leniency that the other ratings have in common with the first.
    weights, freedom = np.linalg.pinv(design), len(rest) - design.shape[1]
    noise = np.sum((rest - design @ (weights @ rest)) ** 2) / freedom
    slope, error = weights[0] @ rest, np.sqrt(noise * weights[0] @ weights[0])
    return np.r_[slope, slope + error * rng.standard_t(freedom, count)].clip(0, 1)
