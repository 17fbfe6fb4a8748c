"""Heckman's selection model, for selection that depends on the outcome's own error.

A person is selected if z'γ + v > 0, and their outcome is x'β + σe, where v and e are standard
normal with correlation ρ. A variable in z that is not in x identifies ρ.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy.optimize import minimize

from selbias.classical.uncertainty import covariance_draws
from selbias.errors import DataError, listing
from selbias.results.diagnostics import Diagnostics
from selbias.results.result import Method, Result
from selbias.stories.blueprint import numpy_function
from selbias.stories.heckman_design import Equations, read_equations
from selbias.weighting.nuts import check_settings, compile_model, sample
from selbias.weighting.sampler_health import SamplerHealth

# On whitened predictors and a standardised outcome, where real coefficients seldom pass 2.
PRIOR_SD = 5.0
# Staiger and Stock's rule of thumb for the first-stage F of an instrument.
WEAK_EXCLUSION = 10
# A second peak within this many units of log-likelihood holds a real share of the posterior.
RIVAL_GAP = 4


class _Peak(NamedTuple):
    log_likelihood: float
    point: dict[str, Any]


def heckman(
    data: Any,
    *,
    outcome: str,
    selection: str,
    draws: int = 1000,
    tune: int = 500,
    chains: int = 2,
    seed: int | None = None,
) -> Result:
    """Fit Heckman's selection model by NUTS.

    Use it when the graph check fails and some variable moves selection but not the outcome. It
    replaces the graph's assumption with that one, linearity and normal errors.

    Parameters
    ----------
    data : DataFrame
        One row per applicant. The outcome is read on the selected rows alone.
    outcome : str
        A formula such as ``"performance ~ score"``.
    selection : str
        A formula such as ``"hired ~ score + vacancies"``, with a column that `outcome` lacks.
    draws, tune, chains : int
        Draws and tuning steps per chain, and the number of chains.
    seed : int, optional

    Returns
    -------
    Result
        The outcome's coefficients, with least squares on the selected as ``uncorrected``. Its parts
        are ``selection`` (probit coefficients), ``rho`` and ``sigma`` and, where the predictors are
        known for everyone, the population's ``mean`` and its ``correlation`` with each of them.
    """
    check_settings(draws=draws, tune=tune, chains=chains)
    equations = read_equations(data, outcome, selection)
    seed = int(np.random.SeedSequence().generate_state(1)[0]) if seed is None else seed
    peaks = _peaks(equations)
    compiled = compile_model(_model(equations), initial_points=peaks[0].point, jitter_rvs=set())
    trace = sample(compiled, draws=draws, tune=tune, chains=chains, seed=seed, target_accept=0.9)

    whitened = {name: values.to_numpy() for name, values in trace.posterior.data_vars.items()}
    y, x, z = equations.y, equations.outcome, equations.selection
    beta = y.std() * x.in_units(whitened["beta"])
    beta[..., 0] += y.mean()
    gamma, sigma, rho = z.in_units(whitened["gamma"]), y.std() * whitened["sigma"], whitened["rho"]
    posterior = {
        "coefficients": (("chain", "draw", "term"), beta),
        "selection": (("chain", "draw", "selection_term"), gamma),
        "sigma": (("chain", "draw"), sigma),
        "rho": (("chain", "draw"), rho),
    }
    coords = {
        "term": x.terms,
        "selection_term": z.terms,
        "chain": range(chains),
        "draw": range(draws),
    }
    trace["posterior"] = xr.Dataset(posterior, coords)

    chosen = equations.chosen
    method = Method(
        estimator="Heckman",
        extrapolates=True,
        n_population=len(chosen),
        n_selected=len(y),
        seed=seed,
    )
    diagnostics = Diagnostics(sampler=SamplerHealth.of(trace))

    def result(name: str, title: str, values: np.ndarray, plain: Any, terms: Any = None) -> Result:
        estimate = np.median(values, axis=(0, 1))
        label = float if terms is None else lambda v: pd.Series(v, index=terms)
        return Result(
            name=name,
            title=title,
            estimate=label(estimate),
            uncorrected=label(plain),
            draws=values,
            method=method,
            diagnostics=diagnostics,
        )

    least_squares = np.linalg.lstsq(x.whitened, y)[0]
    residual_sd = np.std(y - x.whitened @ least_squares, ddof=len(x.terms))
    parts = [
        result("selection", f"Probit model {selection}", gamma, np.nan, z.terms),
        result("rho", "Correlation of the selection and outcome errors", rho, np.nan),
        result("sigma", "SD of the outcome's error", sigma, residual_sd),
    ]
    if (everyone := equations.population) is not None:
        mean, r = _population_moments(everyone, beta, sigma, np.random.default_rng(seed))
        observed = np.corrcoef(y, everyone[chosen], rowvar=False)[0, 1:]
        parts += [
            result("mean", f"Mean of {equations.y_name}", mean, y.mean()),
            result(
                "correlation", f"Correlations with {equations.y_name}", r, observed, x.terms[1:]
            ),
        ]
    return replace(
        result("coefficients", f"Regression {outcome}", beta, x.in_units(least_squares), x.terms),
        notes=_notes(equations, gamma, rho, peaks),
        parts={part.name: part for part in parts},
        trace=trace,
    )


def _log_likelihood(equations: Equations, gamma: Any, beta: Any, sigma: Any, rho: Any) -> Any:
    normal = pm.Normal.dist()
    z, chosen, y = equations.selection.whitened, equations.chosen, equations.y
    error = ((y - y.mean()) / y.std() - pt.dot(equations.outcome.whitened, beta)) / sigma
    margin = (pt.dot(z[chosen], gamma) + rho * error) / pt.sqrt(1 - rho**2)
    selected = pm.logp(normal, error) - pt.log(sigma) + pm.logcdf(normal, margin)
    return selected.sum() + pm.logcdf(normal, -pt.dot(z[~chosen], gamma)).sum()


def _model(equations: Equations) -> pm.Model:
    with pm.Model() as model:
        gamma = pm.Normal("gamma", 0, PRIOR_SD, shape=len(equations.selection.terms))
        beta = pm.Normal("beta", 0, PRIOR_SD, shape=len(equations.outcome.terms))
        sigma = pm.LogNormal("sigma", 0, 2)
        rho = pm.Uniform("rho", -1, 1)
        pm.Potential("applicants", _log_likelihood(equations, gamma, beta, sigma, rho))
    return model


def _peaks(equations: Equations) -> list[_Peak]:
    """Climb the likelihood from three values of ρ, since it can have several peaks. Best first."""
    split = len(equations.selection.terms)
    free = pt.vector()
    point = {
        "gamma": free[:split],
        "beta": free[split:-2],
        "sigma": pt.exp(free[-2]),
        "rho": pt.tanh(free[-1]),
    }
    loss = -_log_likelihood(equations, **point)
    objective = numpy_function([free], [loss, pt.grad(loss, free)])
    constrained = numpy_function([free], list(point.values()))
    size = split + len(equations.outcome.terms)
    bounds = [(-4 * PRIOR_SD, 4 * PRIOR_SD)] * size + [(-8, 4), (-3, 3)]
    peaks = []
    for rho in (-0.9, 0, 0.9):
        start = np.r_[np.zeros(size + 1), np.arctanh(rho)]
        with np.errstate(all="ignore"):
            top = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds)
        peaks.append(_Peak(-top.fun, dict(zip(point, constrained(top.x), strict=True))))
    return sorted(peaks, key=lambda peak: -peak.log_likelihood)


def _population_moments(
    predictors: np.ndarray, beta: np.ndarray, sigma: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the outcome's mean and correlations, with the predictors' own sampling noise."""
    n, slopes = len(predictors), beta[..., 1:]
    covariance = covariance_draws(np.atleast_2d(np.cov(predictors.T)), n, sigma.size, rng)
    covariance = covariance.reshape(*slopes.shape, -1)
    with_outcome = np.einsum("...ij,...j->...i", covariance, slopes)
    explained = np.sum(with_outcome * slopes, axis=-1)
    variances = np.diagonal(covariance, axis1=-2, axis2=-1) * (explained + sigma**2)[..., None]
    mean = rng.normal(beta[..., 0] + slopes @ predictors.mean(axis=0), np.sqrt(explained / n))
    return mean, with_outcome / np.sqrt(variances)


def _notes(
    equations: Equations, gamma: np.ndarray, rho: np.ndarray, peaks: list[_Peak]
) -> tuple[str, ...]:
    excluded = listing(equations.excluded)
    notes = [
        f"The result assumes normal errors, and that {excluded} can move selection but has no "
        "bearing on the outcome given the other predictors. The data cannot confirm this."
    ]
    if (strength := _exclusion_strength(equations, gamma)) < WEAK_EXCLUSION:
        notes.append(
            f"The excluded terms predict selection weakly (F = {strength:.1f}), so the correction "
            "rests mostly on the normality of the errors."
        )
    if abs(np.median(rho)) > 0.95:
        notes.append(
            "The errors' correlation is near ±1, which a skewed outcome can cause with no "
            "selection bias at all. Try the outcome on another scale, such as its logarithm."
        )
    unvisited = [
        peak for peak in peaks[1:] if not rho.min() - 0.05 < peak.point["rho"] < rho.max() + 0.05
    ]
    for rival in unvisited[:1]:
        gap = peaks[0].log_likelihood - rival.log_likelihood
        finding = (
            f"The likelihood peaks at rho = {peaks[0].point['rho']:.2f} and again, {gap:.1f} lower "
            f"on the log scale, at rho = {rival.point['rho']:.2f}."
        )
        if gap < RIVAL_GAP:
            raise DataError(
                f"{finding} The data cannot choose between them, and the sampler saw only one. "
                "Find a stronger excluded variable, or use Study.sensitivity."
            )
        notes.append(f"{finding} The result describes the first.")
    return tuple(notes)


def _exclusion_strength(equations: Equations, gamma: np.ndarray) -> float:
    """Wald's F for the excluded terms, from their posterior."""
    draws = gamma.reshape(-1, gamma.shape[-1])[:, equations.excluded_terms]
    scores = draws / draws.std(axis=0)
    centre = scores.mean(axis=0)
    return float(centre @ np.linalg.pinv(np.atleast_2d(np.cov(scores.T))) @ centre / len(centre))
