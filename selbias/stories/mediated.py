"""The toy problem of Tran and Aussem, "Correcting a Class of Complete Selection Bias with External
Data" (section 3.1).
"""

from functools import cache

import pymc as pm
import pytensor.tensor as pt

from selbias.stories.blueprint import APPLICANT, POPULATION_R, Blueprint
from selbias.stories.story import Story

PAPER = {"intercept": 1.0, "slope": -0.5, "outcome_noise": 0.5, "mediator_noise": 0.3}
UNITS = ("score", "performance", "mediator")


class MediatedSelection(Story):
    """Selection depends on performance less a mediator, which is a noisy copy of the score.

    The paper's x, y and m are ``score``, ``performance`` and ``mediator``. Its propensity is known,
    so ``estimated_propensity`` equals ``propensity``.

    Parameters
    ----------
    **fixed : float or None
        ``intercept`` (1), ``slope`` (-0.5), ``outcome_noise`` (0.5) and ``mediator_noise`` (0.3).
        The paper fixes all four. None draws one from the uniform hyperprior that `fit` uses:
        (0.5, 1.5), (-1.5, 0.5), (0.2, 0.8) and (0.1, 0.5).

    Raises
    ------
    DataError
        If a keyword is not one of these, or its value is not a number.

    References
    ----------
    Tran and Aussem, "Correcting a Class of Complete Selection Bias with External Data".

    Examples
    --------
    >>> import selbias as sb
    >>> round(sb.stories.MediatedSelection().population_r(), 3)
    -0.277
    """

    def __init__(self, **fixed: float | None) -> None:
        super().__init__(_mediated(), name="Mediated selection", units=UNITS, fixed=PAPER | fixed)


@cache
def _mediated() -> Blueprint:
    with pm.Model(coords={APPLICANT: range(2)}) as model:
        intercept = pm.Uniform("intercept", 0.5, 1.5)
        slope = pm.Uniform("slope", -1.5, 0.5)
        outcome_noise = pm.Uniform("outcome_noise", 0.2, 0.8)
        mediator_noise = pm.Uniform("mediator_noise", 0.1, 0.5)
        pm.Deterministic(POPULATION_R, slope / pt.sqrt(slope**2 + 12 * outcome_noise**2))

        score = pm.Uniform("score", 0, 1, dims=APPLICANT)
        performance = pm.Normal(
            "performance", intercept + slope * score, outcome_noise, dims=APPLICANT
        )
        mediator = pm.Normal("mediator", score, mediator_noise, dims=APPLICANT)
        # A hair short of 1, so that the log-probability of rejection keeps a gradient.
        chance = pt.minimum(pt.maximum(performance - mediator, 0.1), 1 - 1e-12)
        propensity = pm.Deterministic("propensity", chance, dims=APPLICANT)
        # Times 1, because PyMC loses the name of a bare alias when it copies a model.
        pm.Deterministic("estimated_propensity", 1.0 * propensity, dims=APPLICANT)
        pm.Bernoulli("hired", propensity, dims=APPLICANT)
    return Blueprint(model)
