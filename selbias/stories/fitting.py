"""A story fitted by NUTS, with the groups that ArviZ works on."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from selbias.analysis import questions
from selbias.errors import DataError, listing
from selbias.progress import progress
from selbias.results.diagnostics import Diagnostics
from selbias.results.result import Method, Result
from selbias.stories import groups
from selbias.stories.blueprint import POPULATION_R, Values
from selbias.stories.fit import Fit
from selbias.stories.likelihood import GRIDS, Grid, categories
from selbias.stories.marginal import Marginal
from selbias.stories.pools import Pools
from selbias.stories.predictive import CHECK, judge_misfit, summaries
from selbias.stories.replicates import replicator
from selbias.weighting.nuts import sample
from selbias.weighting.sampler_health import SamplerHealth

# The grid is fine enough once a finer one would reweight the posterior draws by less than this SD
# on the log scale, which moves no mean by more than that share of its posterior SD.
GRID_TOLERANCE = 0.1
# Comparisons of stories need the log-likelihood itself, to well within the 4 that they overlook.
ROWS_TOLERANCE = 0.5
REPLICATES, PRIOR_DRAWS, PRIOR_REPLICATES = 200, 500, 100
TIEBREAK = 1e-10


def fit(marginal: Marginal, seed: int, allow_misfit: bool, pointwise: bool, **sampling: Any) -> Fit:
    """Do the work of `Story.fit`."""
    roles, evidence, rng = marginal.roles, marginal.evidence, np.random.default_rng(seed)
    trace, draws, grid = _sample(marginal, seed, sampling)
    notes = ("The result holds only if the data arose as the story says.", *evidence.notes)
    check = summaries(roles, evidence, _spread(draws, REPLICATES), rng)
    shared: dict[str, Any] = {
        "method": Method(
            estimator=roles.name,
            extrapolates=True,
            n_population=len(evidence.chosen),
            n_selected=int(evidence.chosen.sum()),
            seed=seed,
        ),
        "diagnostics": Diagnostics(sampler=SamplerHealth.of(trace)),
        "notes": notes + judge_misfit(check, roles.name, allow_misfit),
    }
    chains = trace.posterior.sizes["chain"]
    pools = Pools(roles=roles, evidence=evidence, draws=draws, chains=chains, shared=shared)
    r, uncorrected = _population_r(pools, trace)
    trace["posterior"][POPULATION_R] = xr.DataArray(r, dims=("chain", "draw"))
    trace[CHECK] = check
    if pointwise:
        _add_groups(trace, marginal, draws, _grid_for_rows(marginal, grid, draws[0]), rng)
    return Fit(
        name=POPULATION_R,
        title=f"Correlation of {roles.x} and {roles.y}",
        estimate=float(np.median(r)),
        uncorrected=uncorrected,
        draws=r,
        parts={"parameters": _parameters(marginal, trace, shared["method"])},
        trace=trace,
        _pools=pools,
        **shared,
    )


def require_fittable(marginal: Marginal) -> None:
    """Refuse data that the story cannot produce, and a story that NUTS cannot fit row by row."""
    roles, evidence, rng = marginal.roles, marginal.evidence, np.random.default_rng(0)
    blueprint, seen = roles.blueprint, evidence.everyone | evidence.selected_only
    if whole := [name for name, v in blueprint.hyperparameters.items() if "float" not in v.dtype]:
        raise DataError(f"NUTS cannot estimate the discrete {listing(whole)}; use pm.Data.")
    for name, values in seen.items():
        column = blueprint.columns[name]
        counted = isinstance(column.owner.op, pm.Categorical | pm.Bernoulli)
        if counted and not np.isin(values, range(count := categories(column))).all():
            raise DataError(
                f"In the story {name!r} has {count} values, which PyMC counts from 0, and the data "
                "go beyond them. If their scale starts at 1, subtract 1."
            )
    logp = marginal.rows(GRIDS[0])
    for _ in range(20):
        if np.isfinite(rows := logp(draw := marginal.draw_prior(rng))).all():
            break
    else:
        raise DataError(
            f"{(~np.isfinite(rows)).sum():,} rows are impossible under {roles.name}: one of "
            f"{listing(seen)} lies outside its range in the story. Put the columns on the story's "
            "scales, or write a story for yours."
        )
    few = np.sort(np.concatenate([group[1:4] for group, _ in evidence.groups()]))
    if not np.allclose(marginal.rows(GRIDS[0], slice(1, 4))(draw), rows[few]):
        raise DataError(
            f"In {roles.name} one applicant's values depend on the others', through a mean, rank "
            "or the like. It can be simulated, but to be fitted it needs a parameter in that place."
        )


def _sample(
    marginal: Marginal, seed: int, sampling: dict[str, Any]
) -> tuple[xr.DataTree, list[Values], Grid]:
    """Run NUTS, and again on a finer grid for as long as that would change the posterior."""
    draws: list[Values] = []
    for grid, finer in pairwise(GRIDS):
        used, better = marginal.rows(grid), marginal.rows(finer)
        if draws and not _agree(used, better, draws):
            continue
        trace = sample(marginal.compiled(grid), seed=seed, **sampling)
        arrays = {name: trace.posterior[name].to_numpy() for name in marginal.parameters}
        draws = [
            marginal.evidence.given | {name: array[*at, ...] for name, array in arrays.items()}
            for at in np.ndindex(sampling["chains"], sampling["draws"])
        ]
        if _agree(used, better, draws):
            trace["posterior"].attrs["nodes"] = grid.nodes
            return trace, draws, grid
    raise DataError(
        f"The unmeasured variables of {marginal.roles.name} cannot be integrated out accurately: "
        "some column is almost an exact function of one. Give that column more noise, or drop it."
    )


def _grid_for_rows(marginal: Marginal, sampled: Grid, values: Values) -> Grid:
    """Refine further for errors that are the same in every draw, and so left the posterior be."""
    for grid, finer in pairwise(GRIDS[GRIDS.index(sampled) :]):
        try:
            errors = marginal.rows(finer)(values) - marginal.rows(grid)(values)
        except DataError:
            return grid
        if abs(errors.sum()) + np.linalg.norm(errors) < ROWS_TOLERANCE:
            return grid
    return GRIDS[-1]


def _agree(used: Callable[..., Any], better: Callable[..., Any], draws: list[Values]) -> bool:
    errors = [(better(values) - used(values)).sum() for values in _spread(draws, 12)]
    return bool(np.std(errors) < GRID_TOLERANCE)


def _spread(draws: list[Values], most: int) -> list[Values]:
    return draws[:: max(len(draws) // most, 1)][:most]


def _population_r(pools: Pools, trace: xr.DataTree) -> tuple[np.ndarray, float]:
    """Return the draws, from the story's formula if it has one, and the r of the selected."""
    names = [pools.roles.x, pools.roles.y]
    if POPULATION_R in trace.posterior:
        seen = pools.evidence.among_selected(pools.roles.blueprint)
        return trace.posterior[POPULATION_R].to_numpy(), np.corrcoef([seen[n] for n in names])[0, 1]
    found = pools.answer(
        lambda stacked: questions.correlation(stacked, names, (), "pearson", matrix=False), names
    )
    return found.draws, found.uncorrected


def _add_groups(
    trace: xr.DataTree, marginal: Marginal, draws: list[Values], grid: Grid, rng: Any
) -> None:
    roles, evidence, posterior = marginal.roles, marginal.evidence, trace["posterior"]
    blueprint, late = roles.blueprint, f"selected_{roles.blueprint.dim}"
    seen = (
        evidence.everyone | {roles.selected: evidence.chosen.astype(int)} | evidence.selected_only
    )
    coords = {blueprint.dim: evidence.index, late: evidence.index[evidence.chosen]}
    coords |= dict(blueprint.items.values())
    dims = {
        name: [
            late if name in evidence.selected_only else blueprint.dim,
            *blueprint.items.get(name, ())[:1],
        ]
        for name in (*seen, *blueprint.covariates)
    }
    kept = groups.affordable(posterior, sum(values.size for values in seen.values()))
    chosen = [draws[at] for at in groups.positions(posterior, kept)]
    prior = [marginal.draw_prior(rng) for _ in range(PRIOR_DRAWS)]
    replicate, logp = replicator(roles, evidence, grid), marginal.rows(grid)

    def each(function: Callable[[Values], Values], at: Sequence[Values], label: str) -> Any:
        return groups.stacked([function(values) for values in progress(at, label)])

    def untied(values: Values) -> np.ndarray:
        # ArviZ's PSIS raises on a row that no parameter affects, as a rejected one may be.
        return logp(values) + TIEBREAK * rng.random(len(evidence.chosen))

    def named(values: Values) -> Values:
        derived = blueprint.draw(blueprint.derived, values, rng)
        return {name: values[name] for name in marginal.parameters} | derived

    rows = groups.Layout(dims, coords)
    trace["observed_data"] = rows.data(seen)
    if blueprint.covariates:
        trace["constant_data"] = rows.data({n: evidence.given[n] for n in blueprint.covariates})
    trace["log_likelihood"] = rows.draws(
        each(lambda values: {roles.selected: untied(values)}, chosen, "Log-likelihood"), kept
    )
    trace["posterior_predictive"] = rows.draws(
        each(lambda values: replicate(values, rng), chosen, "Predicting"), kept
    )
    trace["prior"] = groups.Layout.of(posterior).draws(each(named, prior, "Prior"))
    trace["prior_predictive"] = rows.draws(
        each(lambda values: replicate(values, rng), prior[:PRIOR_REPLICATES], "Predicting")
    )


def _parameters(marginal: Marginal, trace: xr.DataTree, method: Method) -> Result:
    columns = {}
    for name in marginal.parameters:
        array = trace.posterior[name]
        for at in np.ndindex(array.shape[2:]):
            labels = [str(array[dim].item(k)) for dim, k in zip(array.dims[2:], at, strict=True)]
            columns[f"{name}[{', '.join(labels)}]" if at else name] = array.to_numpy()[:, :, *at]
    draws = np.stack(list(columns.values()), axis=-1)
    estimate = pd.Series(np.median(draws, axis=(0, 1)), index=list(columns))
    return Result(
        name="parameters",
        title=f"Hyperparameters of {marginal.roles.name}",
        estimate=estimate,
        uncorrected=estimate * np.nan,
        draws=draws,
        method=method,
    )
