"""The hierarchical model, in PyMC.

A study's true effect is ζ ~ Normal(moderators · β, τ). Each of its artefacts is normal across
studies on the log or log-odds scale, and is reported with error or not at all. Its estimate is
normal around what those artefacts leave of ζ.

The sampler sees each study's values as distances from their approximate conditional posterior. The
model is unchanged by that, and has no funnel whether studies are small or large.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from selbias.meta.artefacts import Attenuation, own_scale
from selbias.meta.studies import Studies
from selbias.weighting.nuts import compile_model, sample

if TYPE_CHECKING:
    from xarray import DataTree

# The priors' SDs for the mean effect and for a moderator, and the scale of τ's half-Student-t(4).
_MEAN, _MODERATOR, TAU = 1.0, 0.5, 0.15
# The mean and SD of the prior on an artefact's centre, and the scale of the half-normal on its SD.
_U, _RELIABILITY = (-0.25, 0.5, 0.2), (1.0, 1.5, 0.7)
# Studies and terms are padded to multiples of these with ones that hold no evidence, so that most
# analyses of one kind share a compiled model.
_STUDY_STEP, _TERM_STEP = 64, 4


def sample_posterior(
    studies: Studies, design: np.ndarray, tau_scale: float, **settings: Any
) -> "DataTree":
    """Sample by NUTS, and again with smaller steps if any transition diverged."""
    (count, terms), joint = design.shape, studies.correlation is not None
    rows = [studies.estimates, 1 / studies.errors, studies.bias, *studies.linearised()]
    for artefact in studies.artefacts.values():
        rows += [artefact.reported, artefact.precision, artefact.perfect]
    # Arrays travel stacked, because each separate one adds to the time that nutpie compiles.
    width, slots = count + -count % _STUDY_STEP, terms + -terms % _TERM_STEP
    data = np.zeros((len(rows) + 1 + slots + joint * width, width))
    data[: len(rows) + 1 + terms, :count] = [*rows, np.full(count, tau_scale), *design.T]
    if studies.correlation is not None:
        data[-width:][:count, :count] = np.linalg.inv(np.linalg.cholesky(studies.correlation))
    attenuation = studies.attenuation if studies.artefacts else None
    compiled = _compiled(width, slots, tuple(studies.artefacts), attenuation, joint)
    compiled = compiled.with_data(data=data)
    for target_accept in (0.85, 0.99):
        trace = sample(compiled, target_accept=target_accept, **settings)
        if not trace["sample_stats"]["diverging"].any():
            break
    padded = trace["posterior"].to_dataset()
    real = {f"{name}_dim_0": slice(count) for name in ("effect", *studies.artefacts)}
    trace["posterior"] = padded.isel({"beta_dim_0": slice(terms), **real})
    return trace


@lru_cache(maxsize=16)
def _compiled(
    count: int, terms: int, names: tuple[str, ...], attenuation: Attenuation | None, joint: bool
) -> Any:
    """Compile once for each shape of problem; the data are swapped in."""
    import pymc as pm
    import pytensor.tensor as pt

    def varying(name: str, mean: Any, sd: Any, rough: Any, precision: Any) -> Any:
        """Return Normal(mean, sd) by study."""
        shrinkage = (1 + sd**2 * precision) ** -0.5
        unit = pm.Flat(f"{name}_unit", shape=count)
        standard = shrinkage * (unit + shrinkage * sd * precision * (rough - mean))
        pm.Potential(f"{name}_prior", (pt.log(shrinkage) - standard**2 / 2).sum())
        return pm.Deterministic(name, mean + sd * standard)

    with pm.Model(model=None, check_bounds=False) as model:
        fixed = 6 + 3 * len(names)
        shape = (fixed + terms + joint * count, count)
        data = pm.Data("data", np.ones(shape), shape=shape)
        estimates, sharpness, bias, *linearised = (data[row] for row in range(5))
        beta = pm.Normal("beta", 0, np.r_[_MEAN, np.full(terms - 1, _MODERATOR)], shape=terms)
        tau = pm.Deterministic("tau", data[fixed - 1, 0] * pm.HalfStudentT("tau_unit", 4, 1))
        mean = (beta[:, None] * data[fixed : fixed + terms]).sum(axis=0)
        expected = varying("effect", mean, tau, *linearised)
        artefacts = {}
        for k, name in enumerate(names):
            reported, precision, perfect = (data[5 + 3 * k + row] for row in range(3))
            usual, doubt, spread = _U if name == "u_x" else _RELIABILITY
            centre = pm.Normal(f"{name}_centre", usual, doubt)
            sd = pm.HalfNormal(f"{name}_spread", spread)
            free = varying(name, centre, sd, reported, precision)
            pm.Potential(f"{name}_reported", -(precision * (reported - free) ** 2).sum() / 2)
            artefacts[name] = own_scale(name, free, perfect, pt)
        if attenuation is not None:
            seen = attenuation(pt.tanh(expected), artefacts).r
            expected = pt.arctanh(seen)
        residuals = (estimates - expected - bias * pt.tanh(expected)) * sharpness
        if joint:
            residuals = data[fixed + terms :] @ residuals
        pm.Potential("estimates", -(residuals**2).sum() / 2)
    return compile_model(model)
