"""A story's likelihood, derived from its generative model, with what was not seen summed out.

A discrete unknown, such as a cluster, is enumerated. A continuous one, such as the performance of
someone who was rejected because of it, is integrated over a grid of its own quantiles. NUTS then
meets the hyperparameters alone, however many applicants there are.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.utils import local_remove_check_parameter
from pytensor.gradient import disconnected_grad
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from scipy.special import ndtr, softmax

from selbias.errors import DataError
from selbias.stories.blueprint import Blueprint, Values


@dataclass(frozen=True)
class Grid:
    """Evenly spaced normal scores, on which the trapezoid rule converges geometrically."""

    nodes: int
    reach: float

    def probabilities_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        scores = np.linspace(-self.reach, self.reach, self.nodes)
        return ndtr(scores), softmax(-(scores**2) / 2)


GRIDS = Grid(21, 5), Grid(61, 6), Grid(181, 7), Grid(541, 7)


class Terms(NamedTuple):
    """Each row's log-probability, what was summed out of it, and over how many terms."""

    logp: Any
    hidden: list[str]
    per_row: int


def row_logp(blueprint: Blueprint, parameters: Values, seen: Values, grid: Grid) -> Terms:
    """Build the log-probability of each of some rows, which all have the same columns.

    `parameters` has a symbolic value for every parameter, and `seen` a symbolic vector for each
    observed column.
    """
    # An unknown with nothing observed downstream integrates to 1, and is left out.
    relevant = set(ancestors([blueprint.columns[name] for name in seen]))
    columns = [column for column in blueprint.random_columns.values() if column in relevant]
    values = {variable: parameters[name] for name, variable in blueprint.parameters.items()}
    values[blueprint.size] = next(iter(seen.values())).shape[0].astype(blueprint.size.dtype)

    # Each unknown adds an axis on the left, so a term's rank tells the last unknown it involves.
    terms, hidden = [], dict[str, int]()
    for column in columns:
        shape = (-1,) + (1,) * (len(hidden) + 1)
        if column.name in seen:
            value = seen[column.name].astype(column.dtype)
            terms.append(_apply(pm.logp, column, value, values))
        elif column.dtype.startswith("float"):
            probabilities, weights = grid.probabilities_and_weights()
            value = _apply(pm.icdf, column, pt.constant(probabilities.reshape(shape)), values)
            terms.append(pt.constant(np.log(weights).reshape(shape)))
            hidden[column.name] = grid.nodes
        else:
            value = pt.constant(_support(column).reshape(shape))
            # Categorical's logp cannot broadcast over rows, so it gets a value for each.
            repeated = pt.broadcast_to(value, (*value.data.shape[:-1], values[blueprint.size]))
            terms.append(_apply(pm.logp, column, repeated, values))
            hidden[column.name] = value.data.size
        values[column] = value

    for rank in range(len(hidden) + 1, 1, -1):
        inner = _total([term for term in terms if term.ndim == rank])
        terms = [term for term in terms if term.ndim < rank] + [_log_sum(inner)]
    return Terms(_total(terms), list(hidden), prod(hidden.values()))


def _total(terms: list[Any]) -> Any:
    return sum(terms[1:], terms[0])


def _log_sum(terms: Any) -> Any:
    """Sum over the first axis on the log scale. The shift cancels, so it needs no gradient."""
    shift = disconnected_grad(terms.max(axis=0))
    return shift + pt.log(pt.exp(terms - shift).sum(axis=0))


def _apply(function: Callable[..., Any], column: Any, at: Any, values: Mapping[Any, Any]) -> Any:
    """Evaluate a column's logp or icdf, with its parents set to values of any rank."""
    blanks = {variable: variable.type() for variable in values}
    argument = pt.vector(dtype=at.dtype)
    try:
        expression = function(clone_replace(column, blanks), argument, warn_rvs=False)
    except NotImplementedError:
        raise DataError(
            f"PyMC has no {function.__name__} for {column.name!r}, which fit needs. Give it "
            "another distribution."
        ) from None
    # The checks on parameters reduce over all rows, so they cannot be vectorised.
    unchecked: Any = rewrite_graph(
        expression, include=(), custom_rewrite=in2out(local_remove_check_parameter)
    )
    filled = {blanks[variable]: value for variable, value in values.items()}
    return vectorize_graph(unchecked, filled | {argument: at})


def _support(column: Any) -> np.ndarray:
    if isinstance(column.owner.op, pm.Bernoulli):
        return np.arange(2, dtype=column.dtype)
    if isinstance(column.owner.op, pm.Categorical):
        return np.arange(
            column.owner.inputs[-1].shape[-1].eval(mode="FAST_COMPILE"), dtype=column.dtype
        )
    raise DataError(
        f"{column.name!r} is not in the data, and fit can sum out only Bernoulli, Categorical and "
        "continuous variables."
    )
