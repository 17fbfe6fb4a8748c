"""Any function of the selected rows and their weights, by the Bayesian bootstrap itself."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import log_ndtr

from selbias.inference.moments import Draws
from selbias.inference.population import Population
from selbias.progress import progress


def function_of_weights(
    population: Population, function: Callable[[np.ndarray], np.ndarray]
) -> Draws:
    """Draw `function`, which takes weights of mean 1 and returns a vector.

    Each draw multiplies every row's weight by an exponential variate. The same variates also move
    the selection model; what that does to the function follows from its slope in each weight, which
    the draws themselves reveal.
    """
    chain = population.chain
    selected, shares = chain.rows[-1], chain.shares[-1]
    point = function(shares / shares.mean())
    if not population.draws:
        return Draws({"value": point[None, None]})
    values, slopes = [], np.zeros((len(selected), len(point)))
    for multipliers in progress(_multipliers(population), "Drawing", total=population.draws):
        weights = shares * multipliers[selected]
        values.append(function(weights / weights.mean()))
        slopes += np.outer(multipliers[selected] - 1, values[-1] - point) / population.draws
    if (cluster := chain.first.cluster) is not None:
        # Rows of a cluster move as one, so each has seen the whole cluster's slope.
        slopes *= (shares / np.bincount(cluster[selected], shares)[cluster[selected]])[:, None]
    through_fit = np.zeros((len(chain.rows[0]), len(point)))
    chain.add_fit_influence(slopes, chain.last, through_fit)
    influence = through_fit.copy()
    influence[selected] += slopes
    # Whatever a doubt repairs in the influences is added to them.
    through_fit -= influence
    assert population.noise is not None
    draws, rng = np.array(values), population.noise.stream("doubts")
    for doubt in population.doubts:
        sources, shift = doubt(influence, np.zeros(len(point), dtype=bool))
        for _, loadings in sources:
            draws += rng.standard_normal((len(draws), len(loadings))) @ loadings
        draws += shift
    through_fit += influence
    draws += [(one - 1) @ through_fit for one in _multipliers(population)]
    pull = slopes[:, 0] / (draws[:, 0].std() or 1)
    return Draws({"value": np.vstack([point, draws])[:, None]}, pull)


def _multipliers(population: Population) -> Iterator[np.ndarray]:
    assert population.noise is not None
    noise, cluster = population.noise, population.chain.first.cluster
    places, members = noise.ranks, np.arange(len(noise.ranks))
    if cluster is not None:
        members = np.unique(cluster, return_inverse=True)[1]
        places = np.full(members.max() + 1, len(members))
        np.minimum.at(places, members, noise.ranks)
        places = np.argsort(np.argsort(places))
    # The study's own normals, made exponential, keep these draws in step with its others.
    for normals in noise.multipliers(places, population.draws):
        yield -log_ndtr(-normals)[members]
