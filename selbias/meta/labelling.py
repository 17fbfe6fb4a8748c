"""A meta-analysis's draws as a result with its parts."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from selbias.meta.concerns import find_concerns
from selbias.meta.posterior import Posterior
from selbias.meta.studies import Studies
from selbias.results import wording
from selbias.results.diagnostics import Diagnostics
from selbias.results.result import Method, Result
from selbias.weighting.sampler_health import SamplerHealth

if TYPE_CHECKING:
    from xarray import DataTree


def meta_result(posterior: Posterior, at: Mapping[str, Any] | None, seed: int) -> Result:
    """Return the mean, with everything else as its parts."""
    studies, moderators = posterior.studies, posterior.moderators
    watched = [
        "beta",
        "tau",
        *(f"{n}_{p}" for n in studies.artefacts for p in ("centre", "spread")),
    ]
    shared: dict[str, Any] = {
        "method": Method(
            estimator=f"Hierarchical meta-analysis of {len(studies.labels):,} studies",
            extrapolates=studies.extrapolates,
            n_selected=studies.people,
            seed=seed,
        ),
        "diagnostics": Diagnostics(
            sampler=SamplerHealth.of(posterior.trace, watched),
            extra=tuple(find_concerns(posterior)),
        ),
        "notes": studies.notes,
    }

    def result(
        name: str,
        title: str,
        draws: np.ndarray,
        index: Any = None,
        uncorrected: Any = np.nan,
        **others: Any,
    ) -> Result:
        estimate = np.median(draws, axis=(0, 1))
        if index is not None:
            estimate, uncorrected = (
                pd.Series(v, index, name=name) for v in (estimate, uncorrected)
            )
        return Result(
            name=name,
            title=title,
            estimate=estimate,
            uncorrected=uncorrected,
            draws=draws,
            **shared,
            **others,
        )

    mean, sd, residual_sd = posterior.moments()
    rng = np.random.default_rng(seed)
    new, observed = posterior.new_study(at, rng)
    where = "".join(f", {name} = {value}" for name, value in (at or {}).items())
    parts = {
        "sd": result("sd", "SD of the true values between studies", sd),
        "new_study": result(studies.name, f"A new study's {studies.subject}{where}", new),
    }
    if not np.array_equal(new, observed):
        title = f"A new study's correlation of observed scores{where}"
        parts["new_study_observed"] = result(studies.name, title, observed)
    if moderators.columns:
        terms = pd.Index(["Intercept", *moderators.terms], name="term")
        title = "Meta-regression" + " on Fisher's z" * (studies.scale.bounds is not None)
        parts["coefficients"] = result("coefficient", title, posterior.coefficients(), terms)
        parts["residual_sd"] = result("residual_sd", "SD that the moderators leave", residual_sd)
    if levels := moderators.levels:
        means = np.stack([posterior.moments({name: level})[0] for name, level in levels], axis=-1)
        index = pd.MultiIndex.from_tuples(levels, names=["moderator", "level"])
        parts["means"] = result(studies.name, "The mean at each level", means, index)
    parts["studies"] = result(
        studies.name,
        "Each study, shrunken",
        posterior.shrunken,
        studies.labels,
        studies.uncorrected,
    )
    trace, alone = _trace(posterior, mean, parts), _alone(studies, mean.shape, rng)
    parts["studies_alone"] = result(
        studies.name, "Each study as it was given", alone, studies.labels, studies.uncorrected
    )
    return result(
        studies.name,
        f"Mean {studies.subject}",
        mean,
        uncorrected=np.average(studies.uncorrected, weights=studies.errors**-2),
        parts=parts,
        trace=trace,
    )


def _alone(studies: Studies, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return draws on the exact quantiles of each study's own normal error."""
    count = np.prod(shape)
    normals = np.tile(ndtri(np.arange(0.5, count) / count)[:, None], len(studies.labels))
    errors = rng.permuted(normals, axis=0).reshape(*shape, -1) * studies.errors
    return studies.own(studies.estimates + errors)


def _trace(posterior: Posterior, mean: np.ndarray, parts: Mapping[str, Result]) -> "DataTree":
    """Gather what is reported and each study's artefacts, for ArviZ."""
    from arviz_base import from_dict

    studies = posterior.studies
    dims = {"studies": ["study"], "coefficients": ["term"], "means": ["level"]}
    coords = {dims[k][0]: wording.labels(parts[k].estimate.index) for k in dims if k in parts}
    draws = {studies.name: mean, "tau": studies.unit * posterior["tau"]}
    draws |= {name: part.draws for name, part in parts.items()} | posterior.artefacts
    groups = {
        "posterior": draws,
        "sample_stats": {"diverging": posterior.trace["sample_stats"]["diverging"].to_numpy()},
        "observed_data": {"reported": studies.own(studies.estimates)},
    }
    if studies.correlation is None:
        groups["log_likelihood"] = {"reported": posterior.log_likelihood()}
    dims |= {name: ["study"] for name in ("reported", *posterior.artefacts)}
    return from_dict(groups, coords=coords, dims=dims)
