"""Means, correlations, and any other function of the population's means and covariances."""

from collections.abc import Callable, Sequence

import numpy as np

from selbias.data.variables import Variable
from selbias.inference.moments import Draws, Quantities
from selbias.inference.population import Population


def means(population: Population, variables: Sequence[Variable]) -> Draws:
    moments = population.moments(variables)
    unit = np.eye(1 + len(variables))
    binary = np.array([variable.binary for variable in variables])
    low, high = np.array([(v.values.min(), v.values.max()) for v in variables]).T

    def value(change: np.ndarray, mass: np.ndarray) -> Quantities:
        mean = moments.mean + change
        if binary.any():
            # A proportion is drawn on the log-odds scale, which keeps it between its two values.
            width = np.where(binary, high - low, 1)
            share = np.clip((moments.mean - low) / width, 1e-9, 1 - 1e-9)
            odds = share / (1 - share) * positive_factor(change / width / (share * (1 - share)))
            mean = np.where(binary, low + width * odds / (1 + odds), mean)
        return {"mean": mass * mean}

    return moments.draw(unit[[0] * len(variables)], unit[1:], value)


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
