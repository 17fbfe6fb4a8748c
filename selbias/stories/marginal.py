"""A story's posterior over its hyperparameters, compiled once for data with the same columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import ancestors

from selbias.errors import DataError, listing
from selbias.stories import units
from selbias.stories.blueprint import Blueprint, Columns, Values, steady_parts
from selbias.stories.compiling import numpy_function
from selbias.stories.evidence import Evidence
from selbias.stories.likelihood import Grid, row_terms
from selbias.stories.roles import Roles
from selbias.weighting.nuts import compile_model

MOST_TERMS = 50_000_000


class _Likelihood:
    """The likelihood of groups of rows, each with its own observed columns.

    Whatever depends on the data and not on the hyperparameters is computed once per data set, and
    handed to the sampler as data. In the cluster stories that is the whole integral over the
    propensity.
    """

    def __init__(
        self, blueprint: Blueprint, columns: Sequence[Sequence[str]], rescaled: Sequence[str]
    ) -> None:
        self.hyper = {name: v.type() for name, v in blueprint.hyperparameters.items()}
        scales = {name: pt.scalar() for name in units.parameter_names(rescaled)}
        constants = {name: v.type() for name, v in blueprint.constants.items()}
        grid, order = [pt.vector(), pt.vector()], pt.lvector()
        known, self.terms, logps = [*constants.values(), *grid, order], [], []
        for group in columns:
            features = [feature.type() for feature in blueprint.features]
            seen = {name: blueprint.columns[name].type() for name in group}
            known += [size := pt.lscalar(), *features, *seen.values()]
            standard, given = units.to_story(seen, scales), constants | self.hyper
            self.terms.append(row_terms(blueprint, given, features, standard, size, grid))
            stretch = sum(pt.log(scales[f"{name}_scale"]) for name in rescaled if name in group)
            logps.append(self.terms[-1].row_logp() - stretch if group else pt.zeros(size))
        self.hyper |= scales
        rows = pt.concatenate(logps)[order]
        if not {*self.hyper.values()} & {*ancestors([rows])}:
            raise DataError("No column of the data depends on the story's hyperparameters.")
        steady = steady_parts([rows], known, self.hyper.values())
        self.steady = [part.type() for part in steady]
        self.rows = clone_replace(rows, dict(zip(steady, self.steady, strict=True)))
        self.prepare = numpy_function(known, steady)
        self.evaluate = numpy_function([*self.steady, *self.hyper.values()], self.rows)
        self.compiled: dict[Any, Any] = {}


_likelihood = lru_cache(maxsize=16)(_Likelihood)


@dataclass(frozen=True, eq=False)
class Marginal:
    """A story with its data: the priors, and each row's likelihood."""

    roles: Roles
    evidence: Evidence

    @cached_property
    def anchors(self) -> Columns:
        """What places the priors of each seen column's units."""
        seen = self.evidence.everyone | self.evidence.selected_only
        names = [name for name in self.roles.units if name in seen]
        return {name: units.anchors(self.roles, self.evidence, name) for name in names}

    @property
    def parameters(self) -> list[str]:
        return [*self.roles.blueprint.hyperparameters, *units.parameter_names([*self.anchors])]

    @property
    def likelihood(self) -> _Likelihood:
        columns = tuple(tuple(seen) for _, seen in self.evidence.groups())
        return _likelihood(self.roles.blueprint, columns, tuple(self.anchors))

    def draw_prior(self, rng: np.random.Generator) -> dict[str, Any]:
        """Return a draw of the parameters, with all else that a draw of the columns needs."""
        given = self.evidence.given
        values = given | self.roles.blueprint.draw_parameters(given, rng)
        for name, anchor in self.anchors.items():
            drawn = units.shift_and_scale(rng.standard_normal(2), anchor)
            values |= zip(units.parameter_names([name]), drawn, strict=True)
        return values

    def rows(self, grid: Grid, part: slice = slice(None)) -> Callable[[Values], np.ndarray]:
        """Return a function from the parameters to each row's log-likelihood.

        `part` keeps a slice of the selected and of the rejected.
        """
        steady, likelihood = self._steady(grid, part), self.likelihood

        def logp(values: Values) -> np.ndarray:
            with np.errstate(all="ignore"):
                return likelihood.evaluate(*steady, *(values[name] for name in likelihood.hyper))

        return logp

    def _steady(self, grid: Grid, part: slice = slice(None)) -> list[np.ndarray]:
        blueprint, given = self.roles.blueprint, self.evidence.given
        groups = [
            (rows[part], {name: values[part] for name, values in seen.items()})
            for rows, seen in self.evidence.groups()
        ]
        for terms, (rows, seen) in zip(self.likelihood.terms, groups, strict=True):
            cells = max((values.size for values in seen.values()), default=0)
            if cells * terms.per_row(grid) > MOST_TERMS:
                raise DataError(
                    f"Summing {listing(terms.hidden)} out of {len(rows):,} rows would pass the "
                    f"limit of {MOST_TERMS:,} terms. Fit fewer rows, or sum out fewer unknowns."
                )
        known = [given[name] for name in blueprint.constants]
        known += grid.probabilities_and_log_weights()
        known.append(np.argsort(np.concatenate([rows for rows, _ in groups])))
        for rows, seen in groups:
            known += [len(rows), *blueprint.features_of(given, rows), *seen.values()]
        with np.errstate(all="ignore"):
            return self.likelihood.prepare(*known)

    def _data(self, grid: Grid) -> Columns:
        """Pack all that the model needs of the data, as nutpie is slow to compile many arrays."""
        arrays = [*self._steady(grid), *self.anchors.values()]
        sizes = [array.size for array in arrays]
        return {
            "packed": np.concatenate([array.ravel() for array in arrays], dtype=float),
            "layout": np.concatenate([sizes, *(a.shape for a in arrays)]).astype("int64"),
        }

    def compiled(self, grid: Grid) -> Any:
        """Return `model`, compiled for nutpie; other data and grids reuse the compilation."""
        blueprint, cache = self.roles.blueprint, self.likelihood.compiled
        priors = {*ancestors([*blueprint.hyperparameters.values(), *blueprint.derived.values()])}
        data = blueprint.constants | blueprint.covariates
        key = tuple(self.evidence.given[n].tobytes() for n, v in data.items() if v in priors)
        if key not in cache:
            cache.clear()
            model = self.model(grid)
            # A chain that starts with the wrong units can settle on the wrong cluster.
            jittered = {model[name] for name in blueprint.hyperparameters}
            # Off zero, where the gradient may vanish: nutpie refuses such a start.
            starts = {f"{name}_units": np.full(2, 0.01) for name in self.anchors}
            cache[key] = compile_model(model, jitter_rvs=jittered, initial_points=starts)
        return cache[key].with_data(**self._data(grid))

    def model(self, grid: Grid) -> pm.Model:
        """Return the priors, and one observed variable whose logp is each whole row's."""
        blueprint, evidence, likelihood = self.roles.blueprint, self.evidence, self.likelihood
        source = blueprint.model.copy()
        for name in (*blueprint.constants, *blueprint.covariates):
            source[name].set_value(evidence.given[name])
        anchors = {name: pt.vector() for name in self.anchors}
        data = [pytensor.shared(values, name=name) for name, values in self._data(grid).items()]
        filled = _unpacked([*likelihood.steady, *anchors.values()], *data)
        dims = source.named_vars_to_dims
        with pm.Model(coords={blueprint.dim: evidence.index}) as model:
            for dim in source.coords.keys() - {blueprint.dim}:
                model.add_coord(dim, source.coords[dim], length=int(source.dim_lengths[dim].eval()))
            for name in blueprint.hyperparameters:
                model.register_rv(
                    source[name],
                    name,
                    dims=dims.get(name),
                    default_transform=source.rvs_to_transforms[source[name]],
                    initval=blueprint.starts.get(name),
                )
            for name in blueprint.derived:
                pm.Deterministic(name, source[name], dims=dims.get(name))
            for name, anchor in anchors.items():
                both = units.shift_and_scale(pm.Normal(f"{name}_units", shape=2), filled[anchor])
                for part, value in zip(units.parameter_names([name]), both, strict=True):
                    pm.Deterministic(part, value)
            filled |= {blank: model[name] for name, blank in likelihood.hyper.items()}
            pm.CustomDist(
                self.roles.selected,
                graph_replace(likelihood.rows, filled, strict=False),
                pt.concatenate([model[name].ravel() for name in self.parameters]),
                logp=lambda flags, rows, parameters: rows,
                random=self._draw_selection,
                signature="(),(p)->()",
                dtype="int64",
                observed=pytensor.shared(evidence.chosen.astype("int64")),
                dims=blueprint.dim,
            )
        return model

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        example = self.draw_prior(np.random.default_rng(0))
        return {name: np.shape(example[name]) for name in self.parameters}

    def _draw_selection(self, rows: Any, flat: np.ndarray, rng: Any, size: Any) -> np.ndarray:
        """Draw who would be selected from a new pool, for PyMC's predictive functions."""
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes.values()])
        pieces = zip(self._shapes.items(), np.split(flat.ravel(), ends[:-1]), strict=True)
        values = self.evidence.given | {n: piece.reshape(shape) for (n, shape), piece in pieces}
        selected, fresh = self.roles.selected, np.random.default_rng(rng.integers(2**63))
        return self.roles.blueprint.draw([selected], values, fresh)[selected].astype("int64")


def _unpacked(blanks: Sequence[Any], packed: Any, layout: Any) -> dict[Any, Any]:
    """Read arrays of the blanks' types from a vector, given their sizes and then their shapes."""
    filled, at = {}, len(blanks)
    for blank, flat in zip(blanks, pt.split(packed, layout[:at], n_splits=at), strict=True):
        shape = [size or layout[at + axis] for axis, size in enumerate(blank.type.shape)]
        # Every look-up is one more function to compile, so a length that follows is left open.
        if None in blank.type.shape:
            shape[blank.type.shape.index(None)] = -1
        filled[blank] = flat.reshape(shape).astype(blank.dtype)
        at += blank.ndim
    return filled
