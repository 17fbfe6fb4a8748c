"""Means, correlations, and any other function of the population's means and covariances."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from selbias.data.variables import Variable
from selbias.inference.moments import Draws, Moments, Quantities
from selbias.inference.population import Population


def means(population: Population, variables: Sequence[Variable]) -> Draws:
    """Draw means; a share stays between its two values, and an amount above zero."""
    moments = population.moments(variables)
    unit = np.eye(1 + len(variables))
    amount = np.array([v.values.min() >= 0 for v in variables]) & (moments.mean > 0)
    size = np.where(amount, moments.mean, 1)

    def value(change: np.ndarray, mass: np.ndarray) -> Quantities:
        return {"mean": mass * (moments.mean + change), "mass": mass}

    draws = moments.draw(unit[[0] * len(variables)], unit[1:], value)
    mass = draws.quantities["mass"]
    drawn = draws.quantities["mean"] / mass
    found = np.where(amount, size * positive_factor(drawn / size - 1), drawn)
    for j, variable in enumerate(variables):
        if variable.binary:
            low, width = variable.values.min(), np.ptp(variable.values)
            shares = as_shares(population, variable, (drawn[..., j] - low) / width, moments)
            found[..., j] = low + width * shares
    return replace(draws, quantities={"mean": mass * found})


def as_shares(
    population: Population, variable: Variable, drawn: np.ndarray, moments: Moments
) -> np.ndarray:
    """Map draws of a proportion, shaped (1 + draw, group), onto Jeffreys' beta posterior.

    The beta has the effective sample size of Korn and Graubard, "Confidence intervals for
    proportions with small expected number of positive counts estimated from survey data". Half an
    event is added to both sides of that ratio, so a group without events has the size of its rows.
    """
    share = drawn[0].clip(0, 1)
    if len(drawn) == 1:
        return share[None]
    assert population.noise is not None
    changes, half = drawn[1:] - drawn[0], 0.5 / np.maximum(moments.effective_rows(), 1)
    low, high = np.quantile(changes, [0.025, 0.975], axis=0)
    variance = ((high - low) / 3.92) ** 2
    exact = population.noise.table.exact[population.chain.first.target > 0]
    if not variable.level and len(exact) and exact.all():
        return np.broadcast_to(share, drawn.shape)
    size = (share * (1 - share) + half) / (variance + 2 * half**2)
    tiebreak = 1e-12 * population.noise.stream(variable.name).standard_normal(changes.shape)
    order = np.argsort(np.argsort(changes + tiebreak, axis=0), axis=0)
    scores = np.linspace(-5, 5, 101)[:, None]
    levels, events = ndtr(scores), (share * size, (1 - share) * size)
    # Without any event the half is withheld from the low draws, so the interval starts at zero.
    a, b = (
        n + np.minimum(n + 2 * u, 1) / 2 for n, u in zip(events, (levels, 1 - levels), strict=True)
    )
    table, at = betaincinv(a, b, levels), ndtri((order + 0.5) / len(order))
    mapped = [np.interp(at[:, g], scores[:, 0], table[:, g]) for g in range(len(share))]
    return np.vstack([share, np.transpose(mapped)])


def function_of_moments(
    population: Population,
    variables: Sequence[Variable],
    function: Callable[[np.ndarray, np.ndarray], Quantities],
) -> Draws:
    """Draw `function` of means (draw, group, variable) and of their covariance matrices.

    Changes are applied to the Cholesky factor, as slopes and log residual variances, so every drawn
    matrix is positive definite and every correlation lies between -1 and 1.
    """
    # A fixed order makes the draws the same whichever way round the variables are given.
    order = sorted(range(len(variables)), key=lambda j: (variables[j].level, variables[j].name))
    back, size = np.argsort(order), len(variables)
    moments = population.moments([variables[j] for j in order])
    root = covariance_root(moments.covariance)
    whiten = np.pad(np.linalg.inv(root), ((0, 0), (1, 0), (1, 0)))
    whiten[:, 0, 0] = 1
    row, column = (positions[1:] for positions in np.tril_indices(1 + size))

    def value(change: np.ndarray, mass: np.ndarray) -> Quantities:
        factor = np.zeros((*change.shape[:2], 1 + size, 1 + size))
        factor[..., row, column] = change
        mean = moments.mean + (root @ factor[..., 1:, :1])[..., 0]
        factor, diagonal = factor[..., 1:, 1:], np.arange(size)
        factor[..., diagonal, diagonal] = np.sqrt(positive_factor(factor[..., diagonal, diagonal]))
        factor = root @ factor
        covariance = factor @ factor.mT
        # Weights that do not sum to 1 misplace the centre, as in the plain IPW of Bakhos et al.
        offset = (1 - mass) * mean
        covariance = mass[..., None] * (covariance + offset[..., None] * offset[..., None, :])
        return function((mass * mean)[..., back], covariance[..., back[:, None], back])

    return moments.draw(whiten[:, row], whiten[:, column], value)


def correlations(covariance: np.ndarray) -> np.ndarray:
    """Return the correlation of each pair, in the order of `itertools.combinations`."""
    first, second = np.triu_indices(covariance.shape[-1], 1)
    variance = covariance.diagonal(axis1=-2, axis2=-1)
    scale = np.sqrt(variance[..., first] * variance[..., second])
    return np.clip(covariance[..., first, second] / scale, -1, 1)


def partial_out(covariance: np.ndarray, kept: int) -> np.ndarray:
    """Return the covariance of the first `kept` variables given the rest."""
    cross = covariance[..., kept:, :kept]
    explained = cross.mT @ np.linalg.solve(covariance[..., kept:, kept:], cross)
    return covariance[..., :kept, :kept] - explained


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """Return Cholesky factors, first lifting any eigenvalue that residuals drove to 0 or below."""
    scale = np.sqrt(np.maximum(np.abs(covariance.diagonal(axis1=-2, axis2=-1)), 1e-200))[..., None]
    spectrum, directions = np.linalg.eigh(covariance / scale / scale.mT)
    lifted = directions * np.maximum(np.abs(spectrum), 1e-10)[..., None, :] @ directions.mT
    return scale * np.linalg.cholesky(lifted)


def positive_factor(change: np.ndarray) -> np.ndarray:
    """Return a positive factor that agrees with exp(change) to second order, but grows linearly."""
    return np.exp(np.arcsinh(change))
