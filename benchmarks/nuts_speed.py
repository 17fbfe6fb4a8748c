"""Effective draws per CPU second: `PyMCLogistic` against the same model written plainly in PyMC.

Run as ``python -m benchmarks.nuts_speed``. Both get the same features and priors, nutpie, and four
chains of 1,000 draws. The plain model is tuned for PyMC's usual 1,000 draws and for nutpie's 400,
and the better rate counts. Our time includes the Laplace fit that whitens the model.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

from benchmarks.overlap import problem_of
from selbias.glm.fit import Fit
from selbias.weighting import Problem, PyMCLogistic, nuts
from selbias.weighting.sampler_health import SamplerHealth
from selbias.weighting.whitened import whitened_model


def correlated_pool(rows: int, controls: int, correlation: float) -> Problem:
    rng = np.random.default_rng(0)
    values = np.sqrt(1 - correlation) * rng.normal(size=(rows, controls))
    values += np.sqrt(correlation) * rng.normal(size=(rows, 1))
    selected = rng.random(rows) < expit(-1.5 + values[:, :3] @ [0.6, 0.4, 0.2])
    return problem_of(pd.DataFrame(values).add_prefix("x"), selected)


def plain_model(fit: Fit, selected: np.ndarray) -> Any:
    features = np.ascontiguousarray(fit.design.expand(slice(None)).T)
    with pm.Model() as model:
        coefficients = pm.Normal("coefficients", 0, np.sqrt(fit.prior_variance))
        pm.Bernoulli("selected", logit_p=features @ coefficients, observed=selected)
    return nuts.compile_model(model)


def timed[T](work: Callable[[], T]) -> tuple[T, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def compare(method: PyMCLogistic, problem: Problem) -> str:
    def run(model: Any, tune: int) -> tuple[float, float]:
        settings = {"draws": method.draws, "tune": tune, "chains": method.chains, "seed": 0}
        trace, seconds = timed(partial(nuts.sample, model, **settings))
        return SamplerHealth.of(trace, ["coefficients"]).ess, seconds

    fit, fitting = timed(partial(method._fit_selection, problem))
    ours, our_compiling = timed(partial(whitened_model, fit, problem.selected))
    plain, plain_compiling = timed(partial(plain_model, fit, problem.selected))
    our_ess, our_seconds = run(ours, method.tune)
    our_seconds += fitting
    ess, seconds = max((run(plain, tune) for tune in (400, 1000)), key=lambda r: r[0] / r[1])
    rates = our_ess / our_seconds, ess / seconds
    cold = our_ess / (our_seconds + our_compiling) / (ess / (seconds + plain_compiling))
    return (
        f"{fit.design.width:4} coefficients: {rates[0]:7,.0f} against {rates[1]:5,.0f} a second, "
        f"{rates[0] / rates[1]:5.1f} times; {cold:5.1f} times with compiling"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--controls", type=int, default=12)
    parser.add_argument("--correlation", type=float, default=0.7)
    options = parser.parse_args()
    problem = correlated_pool(options.rows, options.controls, options.correlation)
    with pm.Model() as first:
        pm.Normal("start")
    nuts.compile_model(first)  # Neither side should pay for starting the compiler.
    linear = " + ".join(column.name for column in problem.controls)
    for label, terms in [("linear terms ", linear), ("default terms", None)]:
        print(label, compare(PyMCLogistic(terms=terms), problem), flush=True)


if __name__ == "__main__":
    main()
