"""A story's posterior over its hyperparameters, compiled once for data with the same columns."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import toposort

from selbias.errors import DataError, listing
from selbias.stories.blueprint import Blueprint, Values, numpy_function
from selbias.stories.likelihood import Grid, row_logp
from selbias.weighting.nuts import compile_model

MOST_TERMS = 50_000_000

type Groups = Sequence[Mapping[str, np.ndarray]]


class Marginal:
    """The likelihood of groups of rows, each with its own observed columns.

    Whatever depends on the data and not on the hyperparameters is computed once per data set, and
    handed to the sampler as data. In the cluster stories that is the whole integral over the
    propensity.
    """

    def __init__(self, blueprint: Blueprint, columns: Sequence[Sequence[str]], grid: Grid) -> None:
        self._blueprint = blueprint
        self._hyper = {name: v.type() for name, v in blueprint.hyperparameters.items()}
        constants = {name: v.type() for name, v in blueprint.constants.items()}
        seen = [{name: pt.vector() for name in group} for group in columns]
        self._terms = [row_logp(blueprint, constants | self._hyper, each, grid) for each in seen]
        rows = pt.concatenate([terms.logp for terms in self._terms])

        known = [*constants.values(), *(vector for group in seen for vector in group.values())]
        steady = _steady_parts(rows, known, list(self._hyper.values()))
        self._steady = [part.type(name=f"steady {i}") for i, part in enumerate(steady)]
        self._rows = clone_replace(rows, dict(zip(steady, self._steady, strict=True)))
        self._prepare = numpy_function(known, steady)
        self._evaluate = numpy_function([*self._steady, *self._hyper.values()], self._rows)
        self._compiled: dict[bytes, Any] = {}

    @staticmethod
    def of(blueprint: Blueprint, groups: Groups, grid: Grid) -> "Marginal":
        """Return the one likelihood that serves all data with these columns."""
        return _shared(blueprint, tuple(map(tuple, groups)), grid)

    def _prepared(self, constants: Values, groups: Groups) -> list[np.ndarray]:
        for terms, group in zip(self._terms, groups, strict=True):
            rows = len(next(iter(group.values())))
            if rows * terms.per_row > MOST_TERMS:
                raise DataError(
                    f"Summing {listing(terms.hidden)} out of {rows:,} rows would pass the limit "
                    f"of {MOST_TERMS:,} terms. Fit fewer rows, or a story with fewer unknowns."
                )
        with np.errstate(all="ignore"):
            return self._prepare(*constants.values(), *(v for g in groups for v in g.values()))

    def rows(self, constants: Values, groups: Groups) -> Callable[[Values], np.ndarray]:
        """Return a function from hyperparameters to every row's log-likelihood."""
        steady = self._prepared(constants, groups)

        def logp(values: Values) -> np.ndarray:
            with np.errstate(all="ignore"):
                return self._evaluate(*steady, *(values[name] for name in self._hyper))

        return logp

    def posterior(self, constants: Values, groups: Groups) -> Any:
        """Return the hyperpriors and these data's likelihood, compiled for nutpie."""
        steady = self._prepared(constants, groups)
        # A hyperprior may use a constant, so other constants need another compilation.
        key = b"".join(value.tobytes() for value in constants.values())
        if key not in self._compiled:
            self._compiled = {key: compile_model(self._model(constants, steady))}
        compiled = self._compiled[key]
        used = {variable.name for variable in compiled.shared_var_keys}
        named = zip((part.name for part in self._steady), steady, strict=True)
        return compiled.with_data(**{name: value for name, value in named if name in used})

    def _model(self, constants: Values, steady: Sequence[np.ndarray]) -> pm.Model:
        source = self._blueprint.model.copy()
        pm.set_data(dict(constants), model=source)
        dims = {name: source.named_vars_to_dims.get(name) for name in self._hyper}
        coords = {dim: source.coords[dim] for own in dims.values() for dim in own or ()}
        filled = {
            part: pytensor.shared(value, name=part.name, shape=part.type.shape)
            for part, value in zip(self._steady, steady, strict=True)
        }
        with pm.Model(coords={dim: at for dim, at in coords.items() if at is not None}) as model:
            for name, blank in self._hyper.items():
                transform = source.rvs_to_transforms[source[name]]
                filled[blank] = model.register_rv(
                    source[name], name, dims=dims[name], default_transform=transform
                )
            pm.Potential("applicants", graph_replace(self._rows, filled, strict=False).sum())
        return model


_shared = lru_cache(maxsize=16)(Marginal)


def _steady_parts(output: Any, known: Sequence[Any], hyperparameters: Sequence[Any]) -> list[Any]:
    """Find the largest subgraphs of `output` that depend on `known` and on no hyperparameter."""
    steady, moving, parts = set(known), set(hyperparameters), {}
    for node in toposort([output]):
        if moving.intersection(node.inputs):
            moving.update(node.outputs)
            parts.update(dict.fromkeys(v for v in node.inputs if v in steady))
        elif steady.intersection(node.inputs):
            steady.update(node.outputs)
    if output not in moving:
        raise DataError("No column of the data depends on the story's hyperparameters.")
    return list(parts)
