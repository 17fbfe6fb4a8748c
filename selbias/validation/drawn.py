"""Arrays of joint draws, whose first entry is the point estimate, and their place in a result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from selbias.analysis.analysis import Analysis
from selbias.classical.uncertainty import standardized
from selbias.data.variables import Variable
from selbias.estimands.second_moments import function_of_moments, means
from selbias.inference.moments import Draws, Quantities
from selbias.inference.population import Population


class Joint(NamedTuple):
    """Draws of some variables' means, SDs and correlation matrix, and where they came from."""

    mean: np.ndarray
    sd: np.ndarray
    correlation: np.ndarray
    source: Draws

    @property
    def r(self) -> np.ndarray:
        """The correlation of the first variable with the last."""
        return self.correlation[:, 0, -1]

    @property
    def covariance(self) -> np.ndarray:
        return self.correlation * self.sd[:, :, None] * self.sd[:, None]


def joint_moments(population: Population, variables: Sequence[Variable]) -> Joint:
    """Draw the moments of the whole population; the last variable is the criterion."""

    def function(mean: np.ndarray, covariance: np.ndarray) -> Quantities:
        sd, correlation = standardized(covariance)
        flat = correlation.reshape(*mean.shape[:2], -1).clip(-1, 1)
        validities = correlation[..., -1, : max(len(variables) - 1, 1)]
        return {"validities": validities, "mean": mean, "sd": sd, "correlation": flat}

    source = function_of_moments(population, variables, function)
    mean, sd, flat = (source.quantities[name][:, 0] for name in ("mean", "sd", "correlation"))
    return Joint(mean, sd, flat.reshape(*sd.shape, -1), source)


def among_selected(analysis: Analysis) -> Population:
    """Return the selected at face value, with draws that are joint with the population's."""
    return replace(analysis.observed, draws=analysis.options.draws)


def errors_of_fit(analysis: Analysis, influence: np.ndarray) -> np.ndarray:
    """Draw the errors of estimates made on the selected, from each row's influence on them."""
    observed = among_selected(analysis)
    scaled = influence / observed.chain.shares[-1].clip(1e-300)[:, None]
    terms = [Variable("(influence)", column, observed.chain.last) for column in scaled.T]
    drawn = means(observed, terms).quantities["mean"][:, 0]
    return drawn - drawn[0]


def own_stream(analysis: Analysis, key: str) -> np.random.Generator:
    """Return random numbers that are independent of the study's other draws."""
    return analysis.fitted.noise.stream(key)


def as_draws(source: Draws, found: Mapping[str, np.ndarray]) -> Draws:
    """Return `found`, each shaped (1 + draw, ...), with the diagnostics of `source`."""
    shaped = {name: values.reshape(len(values), 1, -1) for name, values in found.items()}
    return replace(source, quantities=shaped)


def with_interval(name: str, drawn: np.ndarray, prob: float) -> dict[str, np.ndarray]:
    """Return a table's columns for one figure."""
    lower, upper = np.quantile(drawn[1:], [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return {name: drawn[0], f"{name}_lower": lower, f"{name}_upper": upper}
