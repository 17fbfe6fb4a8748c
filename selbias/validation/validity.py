"""What a validation study reports of a predictor and its criterion."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis import questions
from selbias.analysis.analysis import Analysis, Label
from selbias.analysis.checks import require_between
from selbias.analysis.options import require_choice
from selbias.classical.formulas import to_population
from selbias.classical.uncertainty import reliability_draws
from selbias.errors import DataError
from selbias.inference.moments import Draws
from selbias.inference.population import Population
from selbias.results.result import Result
from selbias.validation.battery import incremental_validity
from selbias.validation.drawn import Joint, among_selected, as_draws, joint_moments, own_stream
from selbias.validation.reliability import ratings_averaged, spearman_brown

__all__ = ["Reliability", "describe", "incremental_validity", "operational_validity"]


@dataclass(frozen=True)
class Reliability:
    """The criterion's reliability, as a number with its standard error or as a Result.

    `among` is the people on whom it was measured.
    """

    value: Any
    se: float
    among: str

    def __post_init__(self) -> None:
        require_choice("reliability_in", self.among, ("selected", "population"))
        if estimated := isinstance(self.value, Result):
            if self.se != 0:
                raise DataError("A Result carries its own uncertainty. Leave out reliability_se=.")
            if self.value.draws.ndim != 2:
                raise DataError(
                    "reliability= needs a Result of one number, as reliability() gives."
                )
        value = self.value.estimate if estimated else self.value
        if value != 1:
            require_between("reliability", value, 0, 1)
        if self.se != 0:
            require_between("reliability_se", self.se, 0, np.sqrt(value * (1 - value)))

    def corrected(self, analysis: Analysis, joint: Joint) -> tuple[np.ndarray, np.ndarray]:
        """Draw r with the criterion's true score, and the reliability in the population.

        Selection is taken to leave the error variance as it is.
        """
        share, r = self._draws(analysis), joint.r
        given = share[0]
        if self.among == "selected":
            selected = joint_moments(among_selected(analysis), analysis.variables(analysis.y))
            share = to_population(share, selected.sd[:, 0] / joint.sd[:, 1])
        if share[0] <= r[0] ** 2:
            raise DataError(
                f"A reliability of {given:.3g} is too low for these data: with a corrected r of "
                f"{r[0]:.2f}, the validity would pass 1. Check the reliability, and whether it was "
                "measured on the selected or the population (reliability_in=)."
            )
        return r / np.sqrt(np.maximum(share, np.maximum(r**2, 1e-300))), np.maximum(share, 0)

    def notes(self, analysis: Analysis) -> list[str]:
        (x,), (y,), drawn = analysis.x, analysis.y, self._draws(analysis)
        se = drawn[1:].std() if isinstance(self.value, Result) else self.se
        error = f"a standard error of {se:.2g}" if se else "no uncertainty"
        notes = [
            f"Corrected for selection and for a reliability of {drawn[0]:.3g} in {y!r}, measured "
            f"on the {self.among} and given {error}. Unreliability in {x!r} is left in, since "
            "decisions use the observed score."
        ]
        if not isinstance(self.value, Result):
            if analysis.options.rater is not None:
                notes.append(
                    "Leniency is already removed, so the reliability must not count it as error, "
                    "as a correlation between two raters does."
                )
        elif (count := ratings_averaged(analysis.table, y, self.value)) > 1:
            notes.append(
                f"{y!r} is the mean of {count:.3g} ratings a person, so the reliability of one "
                "was stepped up by the Spearman-Brown formula."
            )
        return notes

    def _draws(self, analysis: Analysis) -> np.ndarray:
        count, rng = analysis.options.draws, own_stream(analysis, "reliability of the criterion")
        if not isinstance(self.value, Result):
            drawn = np.full(1 + count, float(self.value))
            drawn[1:] = reliability_draws(drawn[0], self.se, rng, count)
            return drawn
        pool = self.value.draws.ravel().clip(0, 1)
        drawn = np.r_[self.value.estimate, pool if len(pool) == count else rng.choice(pool, count)]
        return spearman_brown(drawn, ratings_averaged(analysis.table, analysis.y[0], self.value))


def describe(analysis: Analysis, prob: float) -> pd.DataFrame:
    """Return r, means, SDs and SD ratios among the selected and in the population."""
    require_between("prob", prob, 0, 1)
    names = [*analysis.x, *analysis.y]
    corrected = questions.correlation(analysis, names, (), "pearson", matrix=False)
    selected, everyone = (
        joint_moments(side, analysis.variables(names))
        for side in (among_selected(analysis), analysis.population)
    )
    draws = {"r": [selected.r, np.r_[corrected.estimate, corrected.draws.ravel()]]}
    for at, name in enumerate(names):
        sds = selected.sd[:, at], everyone.sd[:, at]
        draws[f"mean of {name}"] = [selected.mean[:, at], everyone.mean[:, at]]
        draws[f"SD of {name}"] = [*sds, sds[0] / sds[1]]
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
    """Return r with the criterion's true score."""
    (x,), (y,) = analysis.x, analysis.y
    if x == y:
        raise DataError("x and y must be different columns.")
    variables = analysis.variables([x, y])

    def estimand(population: Population) -> Draws:
        joint = joint_moments(population, variables)
        validity, share = joint.r, np.array([np.nan])
        if population is not analysis.observed:
            validity, share = reliability.corrected(analysis, joint)
        return as_draws(joint.source, {"validity": validity, "reliability": share})

    labels = {
        "validity": Label(f"Operational validity of {x} for {y}"),
        "reliability": Label(f"Reliability of {y} in the population"),
    }
    result = analysis.result(estimand, labels, notes=reliability.notes(analysis))
    if (held := np.mean(np.abs(result.draws) >= 1 - 1e-12)) > 0.005:
        note = f"{held:.0%} of the draws passed 1 and were held there: the reliability barely fits."
        result = replace(result, notes=(*result.notes, note))
    return result
