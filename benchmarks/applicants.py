"""Applicants whose every outcome is known, hired in four ways."""

import numpy as np
import pandas as pd
from scipy.special import expit

import selbias as sb

ERROR_SD = 0.6
LOG_HAZARDS = {"test": -0.4, "interview": -0.3}
DESIGNS = [
    ("chance", "doubly_robust"),
    ("top-down", "linear"),
    ("top-down", "model"),
    ("hurdles", "linear"),
]
STAGES = {"hurdles": ["screened", "hired"], "declines": ["offered", "hired"]}
OUTCOMES = ["y", "second", "rating", "good", "months", "quit", "boss", "other"]


def everyone(n, seed=0, *, skewed=False):
    """Group b scores 0.8 SDs lower on the test, and no lower at interview."""
    rng = np.random.default_rng(seed)
    b = rng.random(n) < 0.35
    test, own, junk, noise, *errors = rng.normal(size=(6, n))
    interview, test = 0.3 * test + 0.95 * own, test - 0.8 * b
    if skewed:
        noise = (rng.gamma(3, size=n) - 3) / np.sqrt(3)
    true = 0.35 * test + 0.25 * interview + 0.6 * noise
    y, second = true + ERROR_SD * np.array(errors)
    risk = np.exp(LOG_HAZARDS["test"] * test + LOG_HAZARDS["interview"] * interview)
    stay = np.ceil(20 * (rng.exponential(size=n) / risk) ** 0.9)
    followed = rng.integers(4, 37, n)
    return pd.DataFrame(
        {
            "group": np.where(b, "b", "a"),
            "test": test,
            "interview": interview,
            "junk": junk,
            "true": true,
            "y": y,
            "second": second,
            "rating": 1.0 + np.digitize(y, [-1.6, -0.8, 0.1, 1.1]),
            "good": (y > 0.1).astype(float),
            "stay": stay,
            "months": np.minimum(stay, followed),
            "quit": (stay <= followed).astype(float),
            "luck": rng.random(n),
        }
    )


def hire(pool, design):
    """By chance; top-down on the test, perhaps with declines; or top-down after a screen."""
    pool = pool.assign(screened=True)
    if design == "chance":
        hired = pool["luck"] < expit(0.9 * pool["test"] + 0.6 * pool["interview"] - 0.8)
    elif design == "top-down":
        hired = pool["test"].rank(pct=True) > 0.7
    elif design == "declines":
        pool = pool.assign(offered=pool["test"].rank(pct=True) > 0.6)
        hired = pool["offered"] & (
            pool["luck"] < expit(1.8 - 0.7 * pool["interview"] - 0.3 * pool["test"])
        )
    else:
        screened = pool["test"].rank(pct=True) > 0.4
        pool = pool.assign(screened=screened, interview=pool["interview"].where(screened))
        hired = (pool["test"] + pool["interview"]).rank(pct=True) > 0.5
    hidden = {name: pool[name].where(hired) for name in OUTCOMES if name in pool}
    return pool.assign(hired=hired, **hidden).drop(columns=["true", "stay", "luck"])


def study(pool, design, estimator=None, **options):
    given = {
        "selected": STAGES.get(design, "hired"),
        "controls": ["test", "interview"],
        "estimator": estimator,
        "draws": 400,
    }
    return sb.Study(hire(pool, design), **given | options)
