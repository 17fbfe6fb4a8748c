"""Biased samples with a reference sample, whose true weights and correlation are known."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.scenarios import external
from selbias.data.frames import read_column
from selbias.weighting import Problem
from selbias.weighting.registry import resolve_weighting

OUTPUT = Path(__file__).parent / "output"
# In every design, this is the population's correlation of `x0` and `y`.
TRUE_R = 0.5

type Draw = Callable[[int, np.random.Generator], tuple[pd.DataFrame, pd.DataFrame, np.ndarray]]


def payroll(n: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """A score, a skewed salary in dollars, a site and a tenure; both tails are favoured."""

    def people(size: int) -> tuple[pd.DataFrame, np.ndarray]:
        score, pay = rng.standard_normal((2, size))
        frame = pd.DataFrame(
            {
                "x0": score,
                "salary": 50_000 * np.exp(0.6 * pay),
                "site": rng.choice(["north", "south", "west"], size, p=[0.5, 0.3, 0.2]),
                "tenure": rng.uniform(0, 30, size),
            }
        )
        return frame, pay

    pool, pay = people(12 * n)
    site = pool["site"].map({"north": 0.0, "south": 0.8, "west": -0.6})
    chance = expit(-2.4 + 1.1 * pool["x0"].abs() + 0.6 * pay + site - pool["tenure"] / 60)
    pool["y"] = 0.5 * (pool["x0"] + pay) + np.sqrt(0.5) * rng.standard_normal(len(pool))
    kept = np.flatnonzero(rng.random(len(pool)) < chance)[:n]
    return pool.iloc[kept].reset_index(drop=True), people(n)[0], 1 / chance.to_numpy()[kept]


def designs() -> dict[str, Draw]:
    """Return ours, and `external` with 2 and with 10 controls."""
    return {
        "2 controls": lambda n, rng: external(n, 2, rng),
        "10 controls": lambda n, rng: external(n, 10, rng),
        "payroll": payroll,
    }


def bare_weights(sample, reference, controls, method):
    """Return a method's own weights: not truncated, and never refused for want of overlap."""
    frame = pd.concat([sample[controls], reference[controls]])
    problem = Problem(
        controls=tuple(read_column(frame[name]) for name in controls),
        selected=np.arange(len(frame)) < len(sample),
        design_weights=np.ones(len(frame)),
        nested=False,
    )
    return resolve_weighting(method).weigh(problem).ratio


def weighted_r(sample: pd.DataFrame, weights: np.ndarray) -> float:
    covariance = np.cov(sample["x0"], sample["y"], aweights=np.maximum(weights, 0))
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))
