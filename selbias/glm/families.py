"""Likelihoods, each as what a Newton step needs from a linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

type _Map = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Family:
    """A quasi-likelihood.

    Attributes
    ----------
    link, mean : callable
        From the mean to the linear predictor, and back.
    slope, variance : callable
        Of the mean: its derivative by the linear predictor, and the response's relative variance.
    loss : callable
        Of the response and the linear predictor: minus the log-likelihood, up to a constant.
    """

    link: _Map
    mean: _Map
    slope: _Map
    variance: _Map
    loss: Callable[[np.ndarray, np.ndarray], np.ndarray]


def _bernoulli_variance(mean: np.ndarray) -> np.ndarray:
    return np.maximum(mean * (1 - mean), 1e-12)


def _bounded_exp(predictor: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(predictor, -50, 50))


GAUSSIAN = Family(
    link=np.positive,
    mean=np.positive,
    slope=np.ones_like,
    variance=np.ones_like,
    loss=lambda y, predictor: (y - predictor) ** 2 / 2,
)
BINOMIAL = Family(
    link=lambda mean: logit(np.clip(mean, 1e-9, 1 - 1e-9)),
    mean=expit,
    slope=_bernoulli_variance,
    variance=_bernoulli_variance,
    loss=lambda y, predictor: np.logaddexp(0, predictor) - y * predictor,
)
GAMMA = Family(
    link=np.log,
    mean=_bounded_exp,
    slope=np.positive,
    variance=np.square,
    loss=lambda y, predictor: y / _bounded_exp(predictor) + predictor,
)
