"""Simulated pools with every outcome known, for tests to hide and recover."""

import numpy as np
import pandas as pd
from scipy.special import expit

import selbias as sb

CONTROLS = ["score", "interview", "site"]


def full_pool(n=3000, seed=0):
    """Hiring depends on CONTROLS alone; `sample` and `good` are seen on hires, like performance."""
    rng = np.random.default_rng(seed)
    ability, *noise = rng.standard_normal((5, n))
    site = rng.choice(["north", "south", "west"], n, p=[0.5, 0.3, 0.2])
    pool = pd.DataFrame(
        {
            "score": 0.7 * ability + 0.7 * noise[0],
            "interview": 0.6 * ability + 0.8 * noise[1],
            "site": site,
            "performance": 0.7 * ability + 0.3 * (site == "south") + 0.7 * noise[2],
            "sample": 0.6 * ability + 0.8 * noise[3],
        }
    )
    chance = expit(-1 + 0.9 * pool["score"] + 0.7 * pool["interview"] + 0.5 * (site == "west"))
    return pool.assign(
        good=(pool["performance"] > 0.3).astype(float), chance=chance, hired=rng.random(n) < chance
    )


def hide(pool, stage="hired", columns=("performance", "sample", "good")):
    return pool.assign(**{name: pool[name].where(pool[stage]) for name in columns})


def study(pool, **options):
    return sb.Study(pool, **{"selected": "hired", "controls": CONTROLS, **options})


def assert_recovers(result, truth):
    """The truth lies within four posterior standard deviations of each term."""
    spread = result.draws.std(axis=(0, 1))
    np.testing.assert_array_less(np.abs(np.asarray(result.estimate) - truth), 4 * spread)
