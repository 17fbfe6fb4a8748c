"""The built-in selection model in PyMC, on coordinates in which its posterior is nearly N(0, I).

The Laplace fit supplies the change of variables, and NUTS then samples the exact posterior in a few
steps a draw. Varying intercepts are centred and scaled on their approximate posterior given their
spread and the other coefficients, which removes the funnel for small and large groups alike.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from selbias.glm.fit import Fit
from selbias.weighting.nuts import compile_model

# Of the half-normal prior on the standard deviation of varying intercepts, in log odds.
SPREAD_PRIOR = 1.0


def whitened_model(fit: Fit, selected: np.ndarray) -> Any:
    """Return the compiled model of `fit`, with ``coefficients`` and any factors' ``spread``."""
    design, indicators = fit.design, fit.design.indicators
    features = design.expand(slice(None))
    width = len(features)
    # With the intercept last, its coordinate moves the intercept alone.
    root = np.linalg.cholesky(fit.covariance[:width, :width][::-1, ::-1])[::-1, ::-1]
    data = {
        "features": features,
        "selected": selected,
        "weights": fit.precision,
        "mode": fit.coefficients[:width],
        "root": root,
        "precision": 1 / fit.prior_variance[:width],
    }
    if indicators is None:
        return _compiled(width, ()).with_data(**data)
    curvature = indicators.T * (fit.precision * fit.family.slope(fit.mean))
    information = curvature.sum(axis=1)
    score = indicators.T @ (fit.precision * (selected - fit.mean))
    sizes = np.unique(design.terms[width:], return_counts=True)[1]
    evidence = information / (1 + information * fit.prior_variance[width:])
    return _compiled(width, tuple(sizes.tolist())).with_data(
        **data,
        levels=indicators.indices.reshape(design.n_rows, -1).T,
        information=information,
        pull=score + information * fit.coefficients[width:],
        coupling=curvature @ features.T,
        intercept_variance=(1 / np.add.reduceat(evidence, sizes.cumsum() - sizes)).sum(),
    )


@lru_cache(maxsize=16)
def _compiled(width: int, sizes: tuple[int, ...]) -> Any:
    """Compile for a number of features and of levels in each factor; rows may change later."""
    import pymc as pm
    import pytensor.tensor as pt

    def data(name: str, ndim: int = 1, dtype: type = float) -> Any:
        return pm.Data(name, np.ones((2,) * ndim, dtype))

    with pm.Model(model=None, check_bounds=False) as model:
        unit = pm.Flat("unit", shape=width)
        if sizes:
            spread = pm.HalfNormal("spread", SPREAD_PRIOR, shape=len(sizes))
            factor = np.repeat(np.arange(len(sizes)), sizes)
            information, variance = data("information"), spread[factor] ** 2
            # The wider the intercepts vary, the less the data say about their common level.
            evidence = pt.zeros(len(sizes))[factor].inc(information / (1 + information * variance))
            stretch = pt.sqrt((1 / evidence).sum() / data("intercept_variance", 0))
            unit = unit[0].set(unit[0] * stretch)
        shift = data("root", 2) @ unit
        coefficients = data("mode") + shift
        logit = coefficients @ data("features", 2)
        density = -(data("precision") * coefficients**2).sum() / 2
        if sizes:
            scale = (information + 1 / variance) ** -0.5
            centre = scale**2 * (data("pull") - data("coupling", 2) @ shift)
            intercepts = centre + scale * pm.Flat("level_unit", shape=len(factor))
            levels = data("levels", 2, np.int32)
            logit += sum(intercepts[levels[k]] for k in range(len(sizes)))
            density += pm.logp(pm.Normal.dist(0, spread[factor]), intercepts).sum()
            density += pt.log(scale).sum() + pt.log(stretch)
            coefficients = pt.concatenate([coefficients, intercepts])
        likelihood = data("weights") * (data("selected") * logit - pt.softplus(logit))
        pm.Potential("density", density + likelihood.sum())
        pm.Deterministic("coefficients", pt.specify_shape(coefficients, width + sum(sizes)))
    return compile_model(model)
