"""What top-down selection on a predictor is worth, after Brogden, and Taylor and Russell."""

from dataclasses import dataclass

import numpy as np

from selbias.analysis.analysis import Analysis, Label
from selbias.analysis.checks import require_between
from selbias.data.variables import Variable
from selbias.errors import DataError
from selbias.estimands.second_moments import means
from selbias.inference.moments import Draws
from selbias.inference.population import Population
from selbias.results.result import Result
from selbias.validation import normal_theory
from selbias.validation.bands import NormalScores, Scores, Success, read_scores
from selbias.validation.drawn import as_draws, joint_moments
from selbias.validation.validity import Reliability


@dataclass(frozen=True, kw_only=True)
class Programme:
    """How a predictor would be used, and what performance is worth."""

    selection_ratio: float
    sd_y: float
    hires: float
    tenure: float
    cost: float
    success: float | None
    base_rate: float | None

    def __post_init__(self) -> None:
        require_between("selection_ratio", self.selection_ratio, 0, 1)
        for name in ("sd_y", "hires", "tenure", *["cost"] * (self.cost != 0)):
            require_between(name, getattr(self, name), 0)
        if self.base_rate is not None:
            require_between("base_rate", self.base_rate, 0, 1)
            if self.success is not None:
                raise DataError("Give success= or base_rate=, but not both.")


def utility(analysis: Analysis, plan: Programme, reliability: Reliability | None) -> Result:
    """Return the gain over choosing at random, and the share of those chosen who would succeed."""
    scores, ratio = read_scores(analysis), plan.selection_ratio
    x, (y,) = scores.x, analysis.variables(analysis.y)
    success = plan.success
    if success is None and plan.base_rate is None and y.binary:
        success = y.values.max()
    reaching = None if success is None else Success.of(analysis, y, success)
    cut = normal_theory.threshold(np.array(ratio))

    def estimand(population: Population) -> Draws:
        joint = joint_moments(population, [x, y])
        validity = joint.r
        if reliability is not None and population is not analysis.observed:
            validity = reliability.corrected(analysis, joint)[0]
        mean_z = np.full(len(validity), normal_theory.density(cut) / ratio)
        if not isinstance(scores, NormalScores):
            mean_z = _advantage(scores, ratio)[: len(validity)] / joint.sd[:, 0]
        gain = plan.tenure * plan.sd_y * validity * mean_z - plan.cost / ratio
        found = {"gain": plan.hires * gain, "validity": validity, "mean_z": mean_z}
        if reaching is not None or plan.base_rate is not None:
            given = np.full(len(validity), plan.base_rate), validity
            rate, r = given if reaching is None else reaching.latent(population, joint)
            both = normal_theory.both_above(cut, normal_theory.threshold(rate), r)
            found |= {"success_rate": (both / ratio).clip(0, 1), "base_rate": rate}
        if population is analysis.observed:
            # Only the validity and the base rate describe the selected.
            found |= {n: found[n] * np.nan for n in found.keys() - {"validity", "base_rate"}}
        return as_draws(joint.source, found)

    top = f"the top {100 * ratio:g}% on {x.name}"
    whom = "for each hire" if plan.hires == 1 else f"for {plan.hires:,g} hires"
    labels = {
        "gain": Label(f"Gain {whom} from choosing {top}, over choosing at random"),
        "validity": Label(f"{'Operational v' if reliability else 'V'}alidity for {y.name}"),
        "mean_z": Label("Mean standard score of those chosen"),
    }
    notes = [
        f"The gain is hires × (tenure × validity × SD of performance × mean standard score − cost "
        f"for each applicant / selection ratio), with a tenure of {plan.tenure:g}, an SD of "
        f"{plan.sd_y:,g} and a cost of {plan.cost:,g}, all taken as known. It assumes that value "
        "rises in a straight line with the score and that every offer is accepted."
    ]
    if isinstance(scores, NormalScores):
        notes += scores.notes
    if reaching is not None or plan.base_rate is not None:
        labels["success_rate"] = Label(f"Share who would succeed, of {top}")
        labels["base_rate"] = Label("Share who would succeed, of everyone")
        notes.append("The success rate is Taylor and Russell's, which assumes a bivariate normal.")
    if reliability is not None:
        notes += reliability.notes(analysis)
    return analysis.result(estimand, labels, notes=notes)


def _advantage(scores: Scores, ratio: float) -> np.ndarray:
    """Draw the mean score of the top share, less everyone's.

    The first is q + E[(x − q)⁺] / ratio at the quantile q. That holds with ties, and errors in q
    have no first-order effect on it.
    """
    x, (cut,) = scores.x, scores.quantiles(np.array([1 - ratio]))
    excess = cut + np.maximum(x.values - cut, 0) / ratio - x.values
    draws = means(scores.analysis.population, [Variable("(advantage)", excess, x.level)])
    return draws.quantities["mean"][:, 0, 0]
