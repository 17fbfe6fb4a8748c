"""The posterior of population moments, from which every estimand's draws are made."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaincinv

from selbias.data.variables import Variable
from selbias.errors import DataError
from selbias.inference.chain import Chain

MOST_INFLUENCE_CELLS = 400_000_000
# Degrees of freedom are at most the reciprocal of this many times what unequal weights add to 1/n.
_UNSEEN_ROWS = 13
_FEWEST_DEGREES = 4

type Quantities = dict[str, np.ndarray]
type Value = Callable[[np.ndarray, np.ndarray], Quantities]


@dataclass(frozen=True)
class Groups:
    """A partition of the rows of one level; a single group has the label None."""

    codes: np.ndarray
    labels: tuple[Any, ...]
    level: int

    @property
    def count(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Products:
    """Moments E[(left · v)(right · v) | group], where v is 1 and the standardised variables.

    `left` and `right` are shaped (product, 1 + variable); `share` is each product's group's share
    of the population, and `expected` the moment's estimate.
    """

    left: np.ndarray
    right: np.ndarray
    group: np.ndarray
    share: np.ndarray
    expected: np.ndarray

    def within(self, codes: np.ndarray) -> np.ndarray:
        """Return the (row, product) factors that turn a sum over all rows into a group's mean."""
        return (codes[:, None] == self.group) / self.share


@dataclass(frozen=True)
class Draws:
    """Named quantities shaped (1 + draw, group, term); the first entry is the point estimate.

    `influence` is how far each selected row moves the first quantity, in its standard deviations.
    """

    quantities: Quantities
    influence: np.ndarray | None = None


class Moments(ABC):
    """First and second moments of some variables in each group, with their joint posterior.

    A Bayesian bootstrap reweights every row at once, and so moves the sample, the selection model
    and the outcome model together. To first order its effect is a sum of the rows' influences, so
    it is drawn from their covariance, with Student's tails where few rows dominate the sum.
    """

    def __init__(
        self, chain: Chain, variables: Sequence[Variable], groups: Groups, draws: int, seed: int
    ) -> None:
        self.chain, self.variables, self.groups = chain, variables, groups
        self._draws, self._seed = draws, seed
        self._centre, self._scale = np.array([standardiser(chain, v) for v in variables]).T

    @abstractmethod
    def _totals(self) -> np.ndarray:
        """Return E[v v' 1(group)], shaped (group, 1 + variable, 1 + variable)."""

    @abstractmethod
    def _influence(self, products: Products) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's influence on the products, and any covariance beyond the rows'."""

    def _mass(self) -> tuple[float, np.ndarray | None]:
        """Return the sum of unnormalised weights, and each row's influence on its log."""
        return 1.0, None

    @cached_property
    def _raw(self) -> tuple[np.ndarray, np.ndarray]:
        totals = self._totals()
        return totals[:, 0, 0], totals / totals[:, :1, :1]

    @cached_property
    def mean(self) -> np.ndarray:
        """Shaped (group, variable)."""
        return self._centre + self._scale * self._raw[1][:, 0, 1:]

    @cached_property
    def covariance(self) -> np.ndarray:
        """Shaped (group, variable, variable)."""
        second, first = self._raw[1][:, 1:, 1:], self._raw[1][:, 0, 1:]
        return (second - first[:, :, None] * first[:, None]) * np.outer(self._scale, self._scale)

    def draw(self, left: np.ndarray, right: np.ndarray, value: Value) -> Draws:
        """Draw quantities that depend on the data through q products in each group.

        Parameters
        ----------
        left, right : numpy.ndarray
            Coefficients on 1 and on each variable less its group's mean, shaped
            (group, q, 1 + variable) or without the first axis.
        value : callable
            Takes changes to the products' expectations, shaped (draw, group, q), and the sum of the
            weights, shaped (draw, 1, 1). Returns the named quantities.
        """
        n_groups, q = self.groups.count, left.shape[-2]
        mass, mass_influence = self._mass()

        def evaluate(changes: np.ndarray) -> Quantities:
            masses = mass * np.exp(changes[:, -1, None, None])
            return value(changes[:, :-1].reshape(-1, n_groups, q), masses)

        if not self._draws:
            return Draws(evaluate(np.zeros((1, n_groups * q + 1))))
        _refuse_too_large(len(self.chain.rows[0]), n_groups * q)
        products = self._products(left, right)
        influence, covariance = self._influence(products)
        covariance = np.pad(covariance, (0, 1))
        units = self._by_cluster(influence)
        covariance[:-1, :-1] += units.T @ units
        if mass_influence is not None:
            mass_units = self._by_cluster(mass_influence[:, None])[:, 0]
            covariance[-1] = covariance[:, -1] = np.r_[mass_units @ units, mass_units @ mass_units]

        spread = np.sqrt(covariance.diagonal())
        slopes = _slopes(evaluate, spread)
        variance = np.einsum("ct,ct->t", slopes, covariance @ slopes)
        slopes /= np.sqrt(np.maximum(variance, 1e-300))
        skewness, fourth = _shape(units, slopes[:-1])
        # Satterthwaite's rule, averaged over a group's terms, sees only the rows that were drawn.
        seen = (fourth / (3 - fourth)).reshape(n_groups, -1).mean(axis=1)[products.group]
        freedom = 1 / np.r_[seen + self._unseen(products), 0].clip(1e-6, 1 / _FEWEST_DEGREES)
        changes = _student_draws(covariance, freedom, self._draws, self._seed)
        changes = _skewed(changes, covariance, slopes, skewness)
        pull = influence[self.chain.rows[-1]] @ slopes[:-1]
        strongest = np.take_along_axis(pull, np.abs(pull).argmax(axis=1)[:, None], axis=1)[:, 0]
        return Draws(evaluate(np.vstack([np.zeros(len(covariance)), changes])), strongest)

    def _standardised(self, level: int) -> np.ndarray:
        """Return 1 and the variables on the rows of a level at which all are known."""
        values = [self.chain.values(variable, level) for variable in self.variables]
        standard = (np.column_stack(values) - self._centre) / self._scale
        return np.column_stack([np.ones(len(standard)), standard])

    def _codes(self, level: int) -> np.ndarray:
        return self.chain.descend(self.groups.codes, self.groups.level, level)

    def _products(self, left: np.ndarray, right: np.ndarray) -> Products:
        share, raw = self._raw
        group = np.repeat(np.arange(self.groups.count), left.shape[-2])

        def restate(side: np.ndarray) -> np.ndarray:
            side = np.broadcast_to(side, (len(share), *side.shape[-2:])).reshape(len(group), -1)
            slopes = side[:, 1:] * self._scale
            return np.column_stack([side[:, 0] - np.sum(slopes * raw[group, 0, 1:], 1), slopes])

        left, right = restate(left), restate(right)
        expected = np.einsum("cj,cjl,cl->c", left, raw[group], right)
        return Products(left, right, group, share[group], expected)

    def _unseen(self, products: Products) -> np.ndarray:
        """Return what unequal weights add to the reciprocal of each product's degrees of freedom.

        They mean that a heavy row with a large residual may be missing from the sample.
        """
        weights, codes = self.chain.loosened.shares[-1], self._codes(self.chain.last)
        count, total, squares = (
            np.bincount(codes, weights**power, self.groups.count).clip(1e-100) for power in range(3)
        )
        excess = np.where(count < 1, 1, squares / total**2 - 1 / count)
        return _UNSEEN_ROWS * np.maximum(excess, 0)[products.group]

    def _by_cluster(self, influence: np.ndarray) -> np.ndarray:
        cluster = self.chain.first.cluster
        if cluster is None:
            return influence
        sums = np.column_stack([np.bincount(cluster, column) for column in influence.T])
        # A cluster pulls the estimate towards itself, and so hides that share of its own error.
        shares = self.chain.shares[-1]
        held = np.bincount(cluster[self.chain.rows[-1]], shares / shares.sum(), len(sums))
        return sums / (1 - np.minimum(held, 0.5))[:, None]


def standardiser(chain: Chain, variable: Variable) -> tuple[float, float]:
    """Return a centre and scale; a binary variable is put on 0 and 1."""
    if variable.binary:
        return variable.values.min(), np.ptp(variable.values)
    values = chain.values(variable, chain.last)
    return values.mean(), values.std() or 1.0


def group_totals(
    values: np.ndarray, weights: np.ndarray, codes: np.ndarray, count: int
) -> np.ndarray:
    """Return the weighted sum of each group's outer products."""
    rows = [slice(None)] if count == 1 else [codes == group for group in range(count)]
    return np.array([(values[r].T * weights[r]) @ values[r] for r in rows])


def _slopes(evaluate: Callable[[np.ndarray], Quantities], spread: np.ndarray) -> np.ndarray:
    """Return the (product, term) derivatives of the first quantity, by central differences."""
    steps = np.diag(0.5 * spread)
    up, down = (next(iter(evaluate(sign * steps).values())) for sign in (1, -1))
    return (up - down).reshape(len(spread), -1) / np.maximum(spread, 1e-300)[:, None]


def _student_draws(
    covariance: np.ndarray, freedom: np.ndarray, count: int, seed: int
) -> np.ndarray:
    rng = np.random.default_rng(seed)
    spread = np.sqrt(covariance.diagonal())
    safe = np.where(spread > 0, spread, 1)
    # The symmetric root moves smoothly with the data, so equal data give equal draws.
    spectrum, directions = np.linalg.eigh(covariance / np.outer(safe, safe))
    root = directions * np.sqrt(np.where(spectrum > 1e-12, spectrum, 0)) @ directions.T
    normal = rng.standard_normal((count, len(covariance))) @ root * spread
    distinct, which = np.unique(freedom, return_inverse=True)
    chi_square = 2 * gammaincinv(distinct / 2, rng.random((count, 1)))
    return normal * np.sqrt(distinct / chi_square)[:, which]


def _shape(units: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return the sums of the cubes and of the fourth powers of the influences on each term."""
    sums = np.zeros((2, slopes.shape[1]))
    for start in range(0, len(units), 65_536):
        pull = units[start : start + 65_536] @ slopes
        square = pull * pull
        sums += np.einsum("it,it->t", square, pull), np.einsum("it,it->t", square, square)
    return sums


def _skewed(
    changes: np.ndarray, covariance: np.ndarray, slopes: np.ndarray, skewness: np.ndarray
) -> np.ndarray:
    """Give each term the skew that makes its interval right to second order.

    Rare heavy rows pull one way. A sample that has few of them errs the other way and understates
    its own spread, so the truth has a long tail on their side. By Hall's expansion, z becomes
    z + skewness (2z² + 1) / 6.
    """
    bend = 2 / 3 * skewness * (standard := changes @ slopes)
    # This equals skewness z² / 3 for small z, and keeps the draws in order for any z.
    shift = standard * bend / (1 + np.hypot(1, bend)) + skewness / 6
    along = covariance @ slopes
    return changes + shift @ np.linalg.pinv(slopes.T @ along, 1e-4, hermitian=True) @ along.T


def _refuse_too_large(rows: int, products: int) -> None:
    if rows * products > MOST_INFLUENCE_CELLS or products > 2_000:
        raise DataError(
            f"This estimate needs {products:,} moments of {rows:,} rows; the limits are 2,000 "
            f"moments and {MOST_INFLUENCE_CELLS:,} rows times moments. Ask for fewer variables or "
            "groups at a time."
        )
