"""A study's questions, put to a fitted story.

Each posterior draw generates a large pool with nobody missing, and the study's own estimand is
evaluated on it. Pools are finite, which adds noise to the draws. A second pool for some of the
draws measures that noise, and the draws are shrunk towards their mean by just enough to remove it.
Covariates have no distribution in a story, so each draw reweights the data's rows by a Bayesian
bootstrap (Rubin, "The Bayesian bootstrap").
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis.analysis import Analysis, Estimand, Label
from selbias.analysis.fitting import fit_stages
from selbias.analysis.identification import Identification
from selbias.analysis.options import FEWEST_DRAWS, Options, as_names
from selbias.data.assembly import build_table
from selbias.data.design import Sampling
from selbias.errors import DataError, suggestion
from selbias.glm.fit import one_blas_thread
from selbias.inference.moments import Groups
from selbias.inference.population import Population
from selbias.progress import progress
from selbias.results.result import Method, Result
from selbias.stories import units
from selbias.stories.blueprint import Columns, Values
from selbias.stories.evidence import Evidence
from selbias.stories.roles import Roles
from selbias.weighting.supplied import Unweighted

type Question = Callable[[Analysis], Result]

# Four times the data's rows keeps the noise near a fifth of the draws' variance, or less.
POOL_FACTOR, POOL_SIZES = 4, (2_000, 20_000)
TWINS, ROWS_AT_ONCE = 200, 60_000
# The noise is itself estimated, so no less than this share of the variance is kept.
LEAST_KEPT = 0.1
_WEIGHT = "(weight)"


@dataclass(frozen=True, kw_only=True, eq=False)
class _Stacked(Analysis):
    """Equal pools one after another. A result's draws are the estimand's value in each."""

    pools: int

    @cached_property
    def population(self) -> Population:
        groups, rows = self.groups, len(self.groups.codes)
        codes = np.arange(rows) // (rows // self.pools) * groups.count + groups.codes
        crossed = Groups(codes, groups.labels * self.pools, groups.level)
        return replace(self.observed, groups=crossed)

    def result(
        self, estimand: Estimand, labels: Mapping[str, Label], **for_plots_and_notes: Any
    ) -> Result:
        quantities, results = estimand(self.population).quantities, {}
        for name, label in labels.items():
            values = quantities[name].reshape(self.pools, self.groups.count, -1)
            shared = {"method": Method(estimator="")}
            results[name] = self._labelled(name, label, np.r_[values[:1], values], values, shared)
        main = results.pop(next(iter(labels)))
        return replace(main, parts={**main.parts, **results})


@dataclass(frozen=True, kw_only=True, eq=False)
class Pools:
    """The populations that a fitted story allows.

    Attributes
    ----------
    draws : sequence of mapping
        The parameters of each posterior draw, chain after chain.
    shared : mapping
        The ``method``, ``diagnostics`` and ``notes`` of every answer.
    """

    roles: Roles
    evidence: Evidence
    draws: Sequence[Values]
    chains: int
    shared: Mapping[str, Any]

    def answer(self, question: Question, names: Sequence[Any], by: Any = None) -> Result:
        """Return the posterior of a question about some columns; all answers share their pools."""
        variables = self._variables([*names, *as_names(by)])
        count, size = len(self.draws), self._copies * len(self.evidence.chosen)
        twins = np.linspace(0, count - 1, min(TWINS, count)).astype(int)
        tasks = [(at, 0) for at in range(count)] + [(at, 1) for at in twins]
        batches, found = list(batched(tasks, max(ROWS_AT_ONCE // size, 1))), []
        with one_blas_thread():
            for batch in progress(batches, "Simulating populations"):
                pools = [self._pool(variables, *task) for task in batch]
                columns = {name: np.concatenate([p[name] for p in pools]) for name in pools[0]}
                found.append(question(self._analysis(columns, len(batch), names, by)))
        return self._merged(found, twins, self.uncorrected(question, names, by))

    def uncorrected(self, question: Question, names: Sequence[Any], by: Any) -> Result | None:
        """Return the answer among the selected, if they have the columns and are enough."""
        with suppress(DataError):
            seen = self.evidence.among_selected(self.roles.blueprint)
            return question(self._analysis(seen, 1, names, by))
        return None

    def _variables(self, names: Sequence[Any]) -> list[str]:
        blueprint = self.roles.blueprint
        owners = {head: name for name in blueprint.columns for head in blueprint.headers(name)}
        for name in names:
            if name not in owners:
                hint = suggestion(name, owners)
                raise DataError(f"{self.roles.name} has no column {name!r}. {hint}")
        return list(dict.fromkeys(owners[name] for name in names))

    @property
    def _copies(self) -> int:
        rows = len(self.evidence.chosen)
        return int(np.ceil(np.clip(POOL_FACTOR * rows, *POOL_SIZES) / rows))

    @cached_property
    def _people(self) -> dict[str, Any]:
        blueprint, given = self.roles.blueprint, self.evidence.given
        people = {n: np.concatenate([given[n]] * self._copies) for n in blueprint.covariates}
        return people | {blueprint.dim: self._copies * given[blueprint.dim]}

    def _pool(self, variables: Sequence[str], at: int, twin: int) -> Columns:
        blueprint, seed = self.roles.blueprint, self.shared["method"].seed
        values = {**self.draws[at], **self._people}
        rng = np.random.default_rng([seed, at, twin])
        drawn = blueprint.draw(variables, values, rng, alike=True)
        if blueprint.covariates:
            rng = np.random.default_rng([seed, at, 2])
            drawn[_WEIGHT] = np.tile(rng.exponential(size=len(self.evidence.chosen)), self._copies)
        return units.to_data(drawn, values)

    def _analysis(self, columns: Columns, pools: int, names: Sequence[Any], by: Any) -> _Stacked:
        roles, flat = self.roles, self.roles.blueprint.flattened(columns)
        levels = {
            n: own for n, own in roles.blueprint.levels.items() if n not in (roles.x, roles.y)
        }
        frame = pd.DataFrame({n: flat[n] for n in (*names, *as_names(by), _WEIGHT) if n in flat})
        types = {name: "category" if name in levels else "number" for name in frame}
        for name in levels.keys() & set(frame):
            frame[name] = pd.Categorical.from_codes(frame[name], pd.Index(levels[name]))
        weighted = Sampling(weights=_WEIGHT if types.pop(_WEIGHT, None) else None)
        table = build_table(frame, sampling=weighted, types=types)
        return _Stacked(
            fitted=fit_stages(table, ((),), _PLAIN),
            identification=Identification(((),)),
            options=_PLAIN,
            x=names,
            y=(),
            by=by,
            pools=pools,
        )

    def _merged(self, batches: list[Result], twins: np.ndarray, plain: Result | None) -> Result:
        first, count = batches[0], len(self.draws)
        index = first.estimate.index if first.draws.ndim == 3 else None
        if index is not None and not all(index.equals(one.estimate.index) for one in batches):
            raise DataError(f"Some level in {first.title!r} is too rare to appear in every pool.")
        values = np.concatenate([one.draws[0] for one in batches])
        draws = without_noise(values[:count], values[count:] - values[twins])
        estimate, uncorrected = np.median(draws, axis=0), plain.estimate if plain else np.nan
        if index is not None:
            estimate = pd.Series(estimate, index, name=first.name)
            uncorrected = pd.Series(uncorrected, index, name=first.name)
        parts = {
            name: self._merged(
                [one.parts[name] for one in batches], twins, plain and plain.parts.get(name)
            )
            for name in first.parts
        }
        return replace(
            first,
            estimate=estimate,
            uncorrected=uncorrected,
            draws=draws.reshape(self.chains, -1, *draws.shape[1:]),
            parts=parts,
            **self.shared,
        )


_PLAIN = Options(
    weighting=Unweighted(),
    stabilize=None,
    estimator="weights",
    target="population",
    draws=FEWEST_DRAWS,
    seed=0,
)


def without_noise(draws: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Shrink draws to the variance that is left without the noise seen in gaps between twins."""
    noise, centre = np.mean(gaps**2, axis=0) / 2, draws.mean(axis=0)
    kept = 1 - noise / np.maximum(draws.var(axis=0), 1e-300)
    return centre + (draws - centre) * np.sqrt(np.maximum(kept, LEAST_KEPT))
