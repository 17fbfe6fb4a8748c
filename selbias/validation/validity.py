"""What a validation study reports of a predictor and its criterion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis import questions
from selbias.analysis.analysis import Analysis, Label
from selbias.analysis.checks import require_between
from selbias.analysis.options import require_choice
from selbias.classical.formulas import to_population
from selbias.classical.uncertainty import reliability_draws, standardized
from selbias.errors import DataError
from selbias.estimands.regression import require_estimable
from selbias.estimands.second_moments import (
    correlations,
    function_of_moments,
    partial_out,
)
from selbias.inference.moments import Draws, Quantities
from selbias.inference.population import Population
from selbias.inference.side_by_side import SideBySide
from selbias.results.result import Result


@dataclass(frozen=True)
class Reliability:
    """The criterion's reliability, its standard error, and the people on whom it was measured."""

    value: Any
    se: float
    among: str

    def __post_init__(self) -> None:
        if self.value != 1:
            require_between("reliability", self.value, 0, 1)
        if self.se != 0:
            require_between("reliability_se", self.se, 0, np.sqrt(self.value * (1 - self.value)))
        require_choice("reliability_in", self.among, ("selected", "population"))

    def draws(self, count: int, seed: int) -> np.ndarray:
        """Return the value, and then draws from the beta distribution with its mean and SE."""
        drawn = np.full(count, float(self.value))
        # A stream of its own keeps these independent of the moments' draws.
        rng = np.random.default_rng([seed, 1])
        drawn[1:] = reliability_draws(drawn[0], self.se, rng, count - 1)
        return drawn


def describe(analysis: Analysis, prob: float) -> pd.DataFrame:
    """Return r, means, SDs and SD ratios among the selected and in the population."""
    require_between("prob", prob, 0, 1)
    names = [*analysis.x, *analysis.y]
    corrected = questions.correlation(analysis, names, (), "pearson", matrix=False)
    both = _side_by_side(analysis, analysis.population).quantities
    # Each r is drawn alone, so that it has the same interval wherever it is reported.
    observed = function_of_moments(
        replace(analysis.observed, draws=analysis.options.draws),
        analysis.variables(names),
        _summary,
    )
    draws = {
        "r": [observed.quantities["r"][:, 0, 0], np.r_[corrected.estimate, corrected.draws.ravel()]]
    }
    for at, name in enumerate(names):
        means, sds = both["mean"][:, :, at].T, both["sd"][:, :, at].T
        draws |= {f"mean of {name}": [*means], f"SD of {name}": [*sds, sds[0] / sds[1]]}
    sizes = corrected.method.n_selected, corrected.method.n_population or None, None
    rows = {
        (at, side): (one[0], *np.quantile(one[1:], [(1 - prob) / 2, (1 + prob) / 2]), sizes[side])
        for at, sides in enumerate(draws.values())
        for side, one in enumerate(sides)
    }
    index = pd.MultiIndex(
        [list(draws), ["selected", "population", "ratio"]],
        np.transpose(list(rows)),
        names=["statistic", "among"],
    )
    table = pd.DataFrame(list(rows.values()), index, ["estimate", "lower", "upper", "n"])
    return table.astype({"n": "Int64"})


def operational_validity(analysis: Analysis, reliability: Reliability) -> Result:
    """Return r with the criterion's true score, whose error variance selection leaves as it is."""
    (x,), (y,) = analysis.x, analysis.y
    plain = questions.correlation(analysis, [x, y], (), "pearson", matrix=False)

    def estimand(population: Population) -> Draws:
        both = _side_by_side(analysis, population)
        r, sd = both.quantities["r"][:, 1, 0], both.quantities["sd"][:, :, 1]
        share = reliability.draws(len(r), population.seed)
        if reliability.among == "selected":
            share = to_population(share, sd[:, 0] / sd[:, 1])
        if population.draws and share[0] <= r[0] ** 2:
            raise DataError(
                f"A reliability of {reliability.value:g} is too low for these data: with a "
                f"corrected r of {r[0]:.2f}, the validity would pass 1. Check the reliability, and "
                "whether it was measured on the selected or the population (reliability_in=)."
            )
        validity = r / np.sqrt(np.maximum(share, np.maximum(r**2, 1e-300)))
        found = {"validity": validity, "reliability": np.maximum(share, 0)}
        return Draws({name: one[:, None, None] for name, one in found.items()}, both.influence)

    error = f"a standard error of {reliability.se:g}" if reliability.se else "no uncertainty"
    notes = [
        f"Corrected for selection and for a reliability of {reliability.value:g} in {y!r}, "
        f"measured on the {reliability.among} and given {error}. Unreliability in {x!r} is left "
        "in, since decisions use the observed score."
    ]
    if not analysis.population.chain.normalised:
        notes.append("The weights were scaled to a mean of 1, as an SD ratio needs.")
    labels = {
        "validity": Label(f"Operational validity of {x} for {y}"),
        "reliability": Label(f"Reliability of {y} in the population"),
    }
    result = analysis.result(estimand, labels, notes=notes)
    if (held := np.mean(np.abs(result.draws) >= 1 - 1e-12)) > 0.005:
        note = f"{held:.0%} of the draws passed 1 and were held there: the reliability barely fits."
        result = replace(result, notes=(*result.notes, note))
    return replace(result, uncorrected=plain.uncorrected)


def incremental_validity(analysis: Analysis, added: Sequence[Any], base: Sequence[Any]) -> Result:
    """Return what `added` gives to R² beyond `base`."""
    (y,) = analysis.y
    names = [y, *added, *base]
    if not added or not base or len(set(names)) < len(names):
        raise DataError("x and over= must each name one or more columns, all different, and not y.")
    if len(names) > questions.MOST_VARIABLES:
        raise DataError(f"Give at most {questions.MOST_VARIABLES} columns; got {len(names)}.")
    variables = analysis.variables(names)
    require_estimable(analysis.observed, variables, intercept=True)

    def function(means: np.ndarray, covariance: np.ndarray) -> Quantities:
        correlation = standardized(covariance)[1]
        before = 1 - partial_out(correlation, 1 + len(added))[..., 0, :1]
        precision = np.linalg.inv(correlation)
        unexplained, own = 1 / precision[..., 0, :1], np.arange(1, 1 + len(added))
        weights = -precision[..., 0, own] * unexplained
        return {
            "delta_r_squared": 1 - unexplained - before,
            "r_squared": np.concatenate([before, 1 - unexplained], axis=-1),
            "delta_r": np.sqrt(np.abs(1 - unexplained)) - np.sqrt(np.abs(before)),
            "betas": weights,
        }

    new, old = (", ".join(map(str, group)) for group in (added, base))
    labels = {
        "delta_r_squared": Label(f"ΔR² for {y} from adding {new} to {old}"),
        "r_squared": Label("R²", pd.Index(["before", "after"], name="model")),
        "delta_r": Label("ΔR"),
        "betas": Label("Standardised weights of the added", pd.Index(added, name="term")),
    }
    note = (
        "ΔR² cannot be negative, so its interval lies above 0 even for a useless predictor. To "
        "judge whether one adds anything, see whether the interval of its weight includes 0."
    )
    return analysis.result(
        lambda population: function_of_moments(population, variables, function),
        labels,
        notes=[note],
    )


def _summary(means: np.ndarray, covariance: np.ndarray) -> Quantities:
    return {"r": correlations(covariance), "mean": means, "sd": standardized(covariance)[0]}


def _side_by_side(analysis: Analysis, population: Population) -> Draws:
    variables = analysis.variables([*analysis.x, *analysis.y])
    return function_of_moments(SideBySide.of(analysis.observed, population), variables, _summary)
