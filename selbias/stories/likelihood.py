"""A story's likelihood, derived from its generative model, with what was not seen summed out.

A discrete unknown, such as a cluster, is enumerated. A continuous one, such as the performance of
someone who was rejected because of it, is integrated over a grid of its own quantiles. NUTS then
meets the hyperparameters alone, however many applicants there are.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.random.op import RandomVariable
from scipy.special import log_softmax, ndtr

from selbias.errors import DataError
from selbias.graph.pymc_values import shapes_of
from selbias.stories.blueprint import Blueprint, Values, generators


@dataclass(frozen=True)
class Grid:
    """Evenly spaced normal scores, on which the trapezoid rule converges geometrically."""

    nodes: int
    reach: float

    def probabilities_and_log_weights(self, offset: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes, moved by a fraction `offset` of their spacing, and their weights."""
        scores, step = np.linspace(-self.reach, self.reach, self.nodes, retstep=True)
        scores = scores + offset * step
        return ndtr(scores), log_softmax(-(scores**2) / 2)


GRIDS = Grid(21, 5), Grid(41, 6), Grid(81, 6), Grid(181, 7), Grid(541, 7)


@dataclass(frozen=True)
class Terms:
    """Each variable's log-probability, with a row on the last axis and an unknown on each other.

    `hidden` has the values that the unknowns take, and `sizes` how many: None for the grid's.
    """

    logps: dict[str, Any]
    hidden: dict[str, Any]
    sizes: list[int | None]

    def per_row(self, grid: Grid) -> int:
        return prod(size or grid.nodes for size in self.sizes)

    def row_logp(self) -> Any:
        """Sum the unknowns out. A term's rank tells the last unknown that it involves."""
        terms = list(self.logps.values())
        for rank in range(len(self.hidden) + 1, 1, -1):
            inner = total([term for term in terms if term.ndim == rank])
            terms = [term for term in terms if term.ndim < rank] + [_log_sum(inner)]
        return total(terms)


def row_terms(
    blueprint: Blueprint,
    parameters: Values,
    features: Sequence[Any],
    seen: Values,
    size: Any,
    grid: Sequence[Any],
) -> Terms:
    """Build the terms of the log-probability of some rows, which all have the same columns.

    Every argument after the first is symbolic: the parameters, the rows' features, their observed
    columns, their number, and the grid's probabilities and log weights.
    """
    # An unknown with nothing observed downstream integrates to 1, and is left out.
    relevant = set(ancestors([blueprint.columns[name] for name in seen]))
    columns = [column for column in blueprint.random_columns.values() if column in relevant]
    values = {variable: parameters[name] for name, variable in blueprint.parameters.items()}
    values |= zip(blueprint.features, features, strict=True)
    values[blueprint.size] = size.astype(blueprint.size.dtype)

    terms = Terms({}, {}, [])
    for column in columns:
        # Each unknown adds an axis on the left.
        axes = (0,) + ("x",) * (len(terms.hidden) + 1)
        if column.name in seen:
            value = seen[column.name]
            logp = _apply(_logp, column, value, values)
        elif column.ndim > 1:
            raise DataError(
                f"{column.name!r} has several values per person, and fit cannot sum them out. Give "
                "its columns for everyone, or write one variable for each unmeasured trait."
            )
        elif "float" in column.dtype:
            value = _apply(_icdf, column, grid[0].dimshuffle(axes), values)
            logp = grid[1].dimshuffle(axes)
            terms.sizes.append(None)
        else:
            terms.sizes.append(count := categories(column))
            value = pt.constant(np.arange(count, dtype=column.dtype)).dimshuffle(axes)
            logp = _apply(_logp, column, value, values)
        values[column], terms.logps[column.name] = value, logp
        if column.name not in seen:
            terms.hidden[column.name] = value
    return terms


def total(terms: list[Any]) -> Any:
    return sum(terms[1:], terms[0])


def categories(column: Any) -> int:
    if isinstance(column.owner.op, pm.Bernoulli):
        return 2
    if isinstance(column.owner.op, pm.Categorical):
        return shapes_of(column.owner.inputs[-1:])[0][-1]
    raise DataError(
        f"{column.name!r} is not in the data, and fit can sum out only Bernoulli, Categorical and "
        "continuous variables."
    )


def _log_sum(terms: Any) -> Any:
    """Sum over the first axis on the log scale. The shift cancels, so it needs no gradient."""
    shift = disconnected_grad(terms.max(axis=0))
    return shift + pt.log(pt.exp(terms - shift).sum(axis=0))


def _logp(column: Any, distribution: Any, value: Any) -> Any:
    """Return a person's log-probability, summed over any items."""
    if isinstance(column.owner.op, pm.Categorical):
        # PyMC looks the probability up by an index, which is very slow over a grid. The floor
        # keeps a gradient at far nodes, where the probability rounds to zero.
        chosen = pt.eq(value[..., None], np.arange(categories(column)))
        chance = (distribution.owner.inputs[-1] * chosen).sum(axis=-1)
        logp = pt.log(pt.maximum(chance, 1e-100)) + pt.log(chosen.any(axis=-1) * 1.0)
    else:
        logp = pm.logp(distribution, value, warn_rvs=False)
    return logp.sum(axis=-1) if logp.ndim == 2 else logp


def _icdf(column: Any, distribution: Any, probability: Any) -> Any:
    return pm.icdf(distribution, probability, warn_rvs=False)


@node_rewriter([CheckAndRaise])
def _drop_check(fgraph: Any, node: Any) -> list[Any]:
    return node.inputs[:1]


def _apply(function: Callable[..., Any], column: Any, at: Any, values: Mapping[Any, Any]) -> Any:
    """Evaluate a column's logp or icdf, with its parents set to values of any rank."""
    blanks = {variable: variable.type() for variable in values}
    argument = pt.tensor(dtype=at.dtype, shape=(None,) * column.ndim)
    distribution: Any = clone_replace(column, blanks)
    if isinstance(op := distribution.owner.op, RandomVariable):
        # Without its size, what is the same for everyone is computed once and not for each row.
        rng, _, *parameters = distribution.owner.inputs
        distribution = op.make_node(rng, None, *parameters).default_output()
    try:
        expression = function(column, distribution, argument)
    except NotImplementedError:
        raise DataError(
            f"PyMC has no {function.__name__[1:]} for {column.name!r}, which fit needs. Give it "
            "another distribution."
        ) from None
    # The checks on parameters reduce over all rows, so they cannot be vectorised.
    unchecked: Any = rewrite_graph(expression, include=(), custom_rewrite=in2out(_drop_check))
    if generators([unchecked]):
        raise DataError(f"{column.name!r} depends on a .dist() without a name. Give that a name.")
    filled = {blanks[variable]: value for variable, value in values.items()}
    return vectorize_graph(unchecked, filled | {argument: at})
