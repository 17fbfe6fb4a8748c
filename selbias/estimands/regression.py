"""The linear and logistic regressions that the whole population would give."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, xlogy

from selbias.data.variables import Variable
from selbias.errors import DataError, listing
from selbias.estimands.second_moments import positive_factor
from selbias.glm.design import plain_design
from selbias.glm.families import BINOMIAL
from selbias.glm.fit import fit_glm
from selbias.inference.moments import Draws, Moments, Quantities
from selbias.inference.population import Population

_FEWEST_IN_LEVEL = 3


def linear_regression(
    population: Population, predictors: Sequence[Variable], outcome: Variable, *, intercept: bool
) -> Draws:
    """Draw the least-squares coefficients, and R² (about zero if there is no intercept)."""
    moments = population.moments([*predictors, outcome])
    second, raw = _forms(moments)
    unit = np.broadcast_to(np.eye(raw.shape[1]), raw.shape)
    # With an intercept the terms are centred, which keeps large offsets from costing precision.
    terms, y = (unit[:, :-1], unit[:, -1:]) if intercept else (raw[:, 1:-1], raw[:, -1:])
    gram = terms @ second @ terms.mT
    inverse = _inverse(gram)
    coefficients = (y @ second @ terms.mT @ inverse)[:, 0]
    fitted = coefficients[:, None] @ terms
    sides = np.concatenate([fitted, y - fitted], axis=1)
    explained, unexplained = np.abs(np.sum(sides @ second * sides, axis=2)).T + 1e-300

    def value(change: np.ndarray, mass: np.ndarray) -> Quantities:
        drawn = coefficients + _times(change[..., :-2], inverse)
        first = int(intercept)
        slopes = drawn[..., first:]
        signal = np.sum(_times(slopes, gram[:, first:, first:]) * slopes, axis=-1)
        signal = signal * positive_factor(change[..., -2] / explained)
        noise = unexplained * positive_factor(change[..., -1] / unexplained)
        if intercept:
            drawn[..., 0] += moments.mean[:, -1] - np.sum(slopes * moments.mean[:, :-1], axis=-1)
        return {"coefficient": drawn, "r_squared": (signal / (signal + noise))[..., None]}

    residuals = np.broadcast_to(y - fitted, terms.shape)
    return moments.draw(
        np.concatenate([terms, sides], axis=1), np.concatenate([residuals, sides], axis=1), value
    )


def logistic_regression(
    population: Population, predictors: Sequence[Variable], outcome: Variable, *, intercept: bool
) -> Draws:
    """Draw the coefficients that solve E[x (y - p)] = 0, and McFadden's R²."""
    if not np.isin(outcome.values, (0, 1)).all():
        raise DataError(
            f"family='binomial' needs an outcome of 0 and 1; {outcome.name!r} has other values. "
            f"Write a comparison such as I({outcome.name} > 3), or use family='gaussian'."
        )
    rows = population.rows(predictors or [outcome])
    values = rows.values[:, : len(predictors)]
    # `standardise` takes 1 and the predictors to terms of unit size.
    standardise = np.diag(np.r_[1, 1 / values.std(axis=0)])
    standardise[1:, 0] = -intercept * values.mean(axis=0) / values.std(axis=0)
    standardise = standardise[1 - intercept :]
    design = standardise[:, 0] + values @ standardise[:, 1:].T
    coefficients = _weighted_logistic(population, predictors, outcome, standardise)

    for _ in range(2 if rows.level else 10):
        predictor = np.einsum("ij,ij->i", design, coefficients[rows.codes])
        chance = expit(predictor)
        derived = [("(chance)", chance), ("(normaliser)", np.logaddexp(0, predictor))]
        moments = population.moments(
            [*predictors, outcome, *(Variable(*pair, rows.level) for pair in derived)]
        )
        second, raw = _forms(moments)
        terms, (y, p, normaliser) = standardise @ raw[:, :-3], np.split(raw[:, -3:], 3, axis=1)
        inverse = _inverse(rows.average_outer(design, chance * (1 - chance)))
        log_odds = coefficients[:, None] @ terms
        step = ((y - p) @ second @ terms.mT @ inverse)[:, 0]
        coefficients = coefficients + step
        if np.abs(step).max() < 1e-6:
            break
    _refuse_separation(coefficients, outcome)
    left = np.concatenate([terms, y, raw[:, :1], raw[:, :1]], axis=1)
    right = np.concatenate([np.broadcast_to(y - p, terms.shape), log_odds, normaliser, y], axis=1)
    expected = np.einsum("gcj,gjl,gcl->gc", left, second, right)

    def value(change: np.ndarray, mass: np.ndarray) -> Quantities:
        drawn = (coefficients + _times(change[..., :-3], inverse)) @ standardise
        cross, normalising, rate = np.moveaxis((expected + change)[..., -3:], -1, 0)
        rate = np.clip(rate, 1e-9, 1 - 1e-9)
        r_squared = 1 - (cross - normalising) / (xlogy(rate, rate) + xlogy(1 - rate, 1 - rate))
        return {
            "coefficient": drawn[..., 1 - intercept :],
            "r_squared": np.clip(r_squared, 0, 1)[..., None],
        }

    return moments.draw(left, right, value)


def require_estimable(
    population: Population, predictors: Sequence[Variable], *, intercept: bool
) -> None:
    """Refuse terms that the rows of some group cannot tell apart."""
    if not predictors:
        return
    rows = population.rows(predictors)
    names = np.array([variable.name for variable in predictors])
    people = "the selected" if rows.level == population.chain.last else "the population's rows"
    for members, label in zip(rows.members(), population.groups.labels, strict=True):
        own = rows.values[members]
        who = people + (f" in group {label!r}" if label is not None else "")
        unusual = np.minimum(*((own != end).sum(axis=0) for end in (own.min(0), own.max(0))))
        if (thin := unusual < _FEWEST_IN_LEVEL).any():
            raise DataError(
                f"Among {who}, fewer than {_FEWEST_IN_LEVEL} rows differ from the rest in "
                f"{listing(names[thin])}. Merge rare levels, or leave the term out."
            )
        own = own - intercept * own.mean(axis=0)
        own /= np.linalg.norm(own, axis=0)
        spectrum, directions = np.linalg.eigh(own.T @ own)
        if (tied := (np.abs(directions[:, spectrum < 1e-11]) > 1e-4).any(axis=1)).any():
            raise DataError(
                f"Among {who}, {listing(names[tied])} are collinear, so their effects cannot be "
                "told apart. Leave one out."
            )


def _forms(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Return the second moments of (1, centred variables), and (1, variables) in those terms."""
    second = np.pad(moments.covariance, ((0, 0), (1, 0), (1, 0)))
    second[:, 0, 0] = 1
    raw = np.tile(np.eye(second.shape[1]), (len(second), 1, 1))
    raw[:, 1:, 0] = moments.mean
    return second, raw


def _times(draws: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return (draws[..., None, :] @ matrices)[..., 0, :]


def _inverse(gram: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.abs(gram.diagonal(axis1=1, axis2=2)))[..., None]
    return np.linalg.inv(gram / scale / scale.mT) / scale / scale.mT


def _weighted_logistic(
    population: Population,
    predictors: Sequence[Variable],
    outcome: Variable,
    standardise: np.ndarray,
) -> np.ndarray:
    rows = population.rows([*predictors, outcome])
    design = standardise[:, 0] + rows.values[:, :-1] @ standardise[:, 1:].T
    fits = [
        fit_glm(
            plain_design(design[own]),
            rows.values[own, -1],
            BINOMIAL,
            weights=rows.shares[own] / rows.shares[own].mean(),
            dispersion=1.0,
        )
        for own in rows.members()
    ]
    for fit in fits:
        # Separation leaves a direction in which the likelihood is all but flat.
        _refuse_separation(np.sqrt(fit.covariance.diagonal()), outcome)
    return np.array([fit.coefficients for fit in fits])


def _refuse_separation(sizes: np.ndarray, outcome: Variable) -> None:
    if not (np.abs(sizes) < 100).all():
        raise DataError(
            f"The predictors separate the two values of {outcome.name!r} perfectly, so a "
            "coefficient is infinite. Merge rare levels, or leave a term out."
        )
