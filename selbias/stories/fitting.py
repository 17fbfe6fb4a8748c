"""A story fitted by NUTS, and the posterior of its population correlation."""

from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from selbias.errors import DataError, listing
from selbias.progress import progress
from selbias.results.diagnostics import Diagnostics
from selbias.results.result import Method, Result
from selbias.stories.blueprint import POPULATION_R, Values
from selbias.stories.evidence import read_evidence
from selbias.stories.likelihood import GRIDS
from selbias.stories.marginal import Groups, Marginal
from selbias.stories.predictive import add_predictive, judge_misfit
from selbias.weighting.nuts import check_settings, sample
from selbias.weighting.sampler_health import SamplerHealth

if TYPE_CHECKING:
    from selbias.stories.story import Story

# The grid is fine enough once a finer one would reweight the posterior draws by less than this SD
# on the log scale, which moves no mean by more than that share of its posterior SD.
GRID_TOLERANCE = 0.1
REPLICATES = 200


def fit(story: "Story", data: Any, seed: int | None, allow_misfit: bool, **sampling: int) -> Result:
    """Do the work of `Story.fit`."""
    blueprint = story.blueprint
    check_settings(**sampling)
    evidence = read_evidence(story, data)
    seed = int(np.random.SeedSequence().generate_state(1)[0]) if seed is None else seed
    rng = np.random.default_rng(seed)
    constants = {
        name: story.fixed.get(name, v.get_value()) for name, v in blueprint.constants.items()
    }
    _require_fittable(story, constants, evidence, rng)
    trace, draws = _sample(story, constants, evidence, seed, sampling)

    chosen, rest = (len(group[story.selected]) for group in evidence)
    pool = int(np.clip(20 * (chosen + rest), 20_000, 200_000))
    r = [
        blueprint.population_r(v, story.x, story.y, pool, rng)
        for v in progress(draws, "Population r")
    ]
    r_draws = np.reshape(r, (trace.posterior.sizes["chain"], -1))
    method = Method(
        estimator=story.name,
        extrapolates=True,
        n_population=chosen + rest,
        n_selected=chosen,
        seed=seed,
    )
    parameters = _parameters(story, trace, method)
    trace["posterior"][POPULATION_R] = xr.DataArray(r_draws, dims=("chain", "draw"))
    add_predictive(trace, story, evidence, _spread(draws, REPLICATES), rng)
    notes = (
        "The result holds only if the data arose as the story says.",
        f"Read for everyone: {listing(evidence.rejected, most=30)}. Read for the selected alone: "
        f"{listing((n for n in evidence.selected if n not in evidence.rejected), most=30)}.",
    )
    result = Result(
        name=POPULATION_R,
        title=f"Correlation of {story.x} and {story.y}",
        estimate=float(np.median(r_draws)),
        uncorrected=float(
            np.corrcoef(evidence.selected[story.x], evidence.selected[story.y])[0, 1]
        ),
        draws=r_draws,
        method=method,
        diagnostics=Diagnostics(sampler=SamplerHealth.of(trace)),
        parts={"parameters": parameters},
        trace=trace,
    )
    return replace(result, notes=notes + judge_misfit(result, allow_misfit))


def _sample(
    story: "Story", constants: Values, groups: Groups, seed: int, sampling: dict[str, int]
) -> tuple[xr.DataTree, list[Values]]:
    """Run NUTS, and again on a finer grid for as long as that would change the posterior."""
    for grids in pairwise(GRIDS):
        coarse, fine = (Marginal.of(story.blueprint, groups, grid) for grid in grids)
        used, better = coarse.rows(constants, groups), fine.rows(constants, groups)
        trace = sample(
            coarse.posterior(constants, groups), seed=seed, target_accept=0.9, **sampling
        )
        draws = _parameter_draws(story, constants, trace)
        errors = [(better(values) - used(values)).sum() for values in _spread(draws, 12)]
        if np.std(errors) < GRID_TOLERANCE:
            return trace, draws
    raise DataError(
        f"The unmeasured variables of {story.name} cannot be integrated out accurately: some "
        "column is almost an exact function of one. Give that column more noise, or drop it."
    )


def _require_fittable(
    story: "Story", constants: Values, groups: Groups, rng: np.random.Generator
) -> None:
    """Refuse data that the story cannot produce, and a story that NUTS cannot fit row by row."""
    hyperparameters = story.blueprint.hyperparameters
    if discrete := [name for name, v in hyperparameters.items() if not v.dtype.startswith("float")]:
        raise DataError(f"NUTS cannot estimate the discrete {listing(discrete)}; use pm.Data.")
    marginal = Marginal.of(story.blueprint, groups, GRIDS[0])
    logp = marginal.rows(constants, groups)
    for _ in range(20):
        values = story.blueprint.draw_parameters(constants, rng)
        if np.isfinite(rows := logp(values)).all():
            break
    else:
        raise DataError(
            f"{(~np.isfinite(rows)).sum():,} rows are impossible under {story.name}: one of "
            f"{listing(groups[0])} lies outside its range in the story. Put the columns on the "
            "story's scales, or write a story for yours."
        )
    first = [{name: column[:3] for name, column in group.items()} for group in groups]
    if not np.allclose(marginal.rows(constants, first)(values)[:3], rows[:3]):
        raise DataError(
            f"In {story.name} one applicant's values depend on the others', through a mean, rank "
            "or the like. It can be simulated, but to be fitted it needs a parameter in that place."
        )


def _parameter_draws(story: "Story", constants: Values, trace: xr.DataTree) -> list[Values]:
    arrays = {name: trace.posterior[name].to_numpy() for name in story.blueprint.hyperparameters}
    shape = trace.posterior.sizes["chain"], trace.posterior.sizes["draw"]
    return [
        {**constants, **{name: array[*at, ...] for name, array in arrays.items()}}
        for at in np.ndindex(shape)
    ]


def _spread(draws: list[Values], most: int) -> list[Values]:
    return draws[:: max(len(draws) // most, 1)][:most]


def _parameters(story: "Story", trace: xr.DataTree, method: Method) -> Result:
    columns = {}
    for name in story.blueprint.hyperparameters:
        array = trace.posterior[name].to_numpy()
        for at in np.ndindex(array.shape[2:]):
            columns[f"{name}{list(at) or ''}"] = array[:, :, *at]
    draws = np.stack(list(columns.values()), axis=-1)
    estimate = pd.Series(np.median(draws, axis=(0, 1)), index=list(columns))
    return Result(
        name="parameters",
        title=f"Hyperparameters of {story.name}",
        estimate=estimate,
        uncorrected=estimate * np.nan,
        draws=draws,
        method=method,
    )
