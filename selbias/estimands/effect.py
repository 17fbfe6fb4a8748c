"""The average effect of a treatment: E[Y(1)] - E[Y(0)], and ratios for a yes-or-no outcome."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from selbias.data.variables import Variable
from selbias.estimands.second_moments import as_shares, function_of_moments, partial_out
from selbias.inference.arms import Arm, PotentialMeans
from selbias.inference.moments import Draws, Quantities
from selbias.inference.population import Population

# The difference and the average of the two means, as coefficients on 1 and on each.
_CONTRASTS = np.array([[0, -1, 1], [0, 0.5, 0.5]])


def average_effect(population: Population, outcome: Variable, arms: Sequence[Arm]) -> Draws:
    """Draw the effect from the untreated and the treated arm."""
    moments = PotentialMeans(population, outcome, arms)

    def value(change: np.ndarray, _: np.ndarray) -> Quantities:
        means = moments.mean + change[..., 1:] + change[..., :1] * [-0.5, 0.5]
        return {"effect": np.diff(means), "means": means}

    draws = moments.draw(np.eye(3)[[0, 0]], _CONTRASTS, value)
    means = draws.quantities["means"]
    if outcome.binary:
        low, width = outcome.values.min(), np.ptp(outcome.values)
        for t, arm in enumerate(arms):
            shares = (means[..., t] - low) / width
            means[..., t] = low + width * as_shares(population, arm.outcome, shares, arm.moments)
    return replace(draws, quantities=_compared(means, outcome))


def constant_effect(
    population: Population, treated: Variable, outcome: Variable, confounders: Sequence[Variable]
) -> Draws:
    """Draw the treatment's coefficient in the population's regression, which needs no weights."""

    def function(mean: np.ndarray, covariance: np.ndarray) -> Quantities:
        left = partial_out(covariance, 2)
        slope = left[..., 0, 1:] / left[..., 0, :1]
        means = mean[..., 1:2] + slope * ([0, 1] - mean[..., :1])
        if outcome.binary:
            means = means.clip(outcome.values.min(), outcome.values.max())
        return _compared(means, outcome)

    return function_of_moments(population, [treated, outcome, *confounders], function)


def _compared(means: np.ndarray, outcome: Variable) -> Quantities:
    found = {"effect": np.diff(means), "means": means}
    found |= {"untreated": means[..., :1], "treated": means[..., 1:]}
    if outcome.binary:
        risk = (means - outcome.values.min()) / np.ptp(outcome.values)
        # An arm without events gives an estimate of 0 or infinity, but every draw is finite.
        risk[1:] = risk[1:].clip(1e-12, 1 - 1e-12)
        with np.errstate(divide="ignore", invalid="ignore"):
            for name, scale in {"risk_ratio": risk, "odds_ratio": risk / (1 - risk)}.items():
                found[name] = scale[..., 1:] / scale[..., :1]
    return found
