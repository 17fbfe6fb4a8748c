"""Coverage where the controls are known only in part: rows with gaps, and margins.

python -m benchmarks.partial [--repetitions 400]
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

import selbias as sb

X, Y = "score", "performance"
type Design = tuple[pd.DataFrame, dict[str, Any]]


def applicants(n: int, rng: np.random.Generator) -> pd.DataFrame:
    ability, *noise = rng.standard_normal((5, n))
    interview = 0.5 * ability + 0.866 * noise[1]
    return pd.DataFrame(
        {
            X: 0.7 * ability + 0.714 * noise[0],
            "interview": interview,
            "referred": np.where(0.5 * ability + noise[3] > 0.3, "yes", "no"),
            Y: 0.4 * ability
            + 0.4 * interview
            + 0.4 * (0.5 * ability + noise[3] > 0.3)
            + 0.7 * noise[2],
        }
    )


def gaps(column: str, share: float, *, seen: bool, top_down: bool = False) -> Callable[..., Design]:
    """A column is lost for some rows: after the selectors had used it, or before."""

    def design(n: int, rng: np.random.Generator) -> Design:
        pool, lost = applicants(n, rng), rng.random(n) < share
        used = pool.assign(referred=2.0 * (pool["referred"] == "yes") - 0.8)
        used.loc[lost & (not seen), column] = 0
        merit = 0.7 * used[X] + used["interview"] + 0.6 * used["referred"]
        hired = merit > merit.quantile(0.7) if top_down else rng.random(n) < expit(merit - 1.1)
        pool = pool.assign(**{column: pool[column].mask(lost), Y: pool[Y].where(hired)})
        options = {"selected": "hired", "controls": [X, "interview", "referred"]}
        return pool.assign(hired=hired), options

    return design


def margins(given: dict[Any, Any], rule: str) -> Callable[..., Design]:
    """The hires alone, chosen by chance, top-down on a sum, or by a cut score on each control."""

    def design(n: int, rng: np.random.Generator) -> Design:
        pool = applicants(n, rng)
        merit = 0.7 * pool[X] + pool["interview"] * ("interview" in given)
        hired = {
            "chance": rng.random(n) < expit(merit - 1.1),
            "interaction": rng.random(n) < expit(merit - 1 - np.tanh(pool[X] * pool["interview"])),
            "top-down": merit > merit.quantile(0.7),
            "cut scores": (pool[X] > -0.2) & (pool["interview"] > -0.2),
        }[rule]
        return pool.loc[hired, [X, "interview", Y]], {"population": given}

    return design


NORM, LINEAR = {"mean": 0, "sd": 1}, {"estimator": "linear"}
BOTH = {X: NORM, "interview": NORM}
CASES: dict[str, tuple[Callable[..., Design], dict[str, Any]]] = {
    "control half lost, seen; not stated": (gaps("interview", 0.5, seen=True), {}),
    "control half lost, seen; stated": (gaps("interview", 0.5, seen=True), {"seen": True}),
    "control half lost, unseen; not stated": (gaps("interview", 0.5, seen=False), {}),
    "control half lost, unseen; stated": (gaps("interview", 0.5, seen=False), {"seen": False}),
    "control half lost, seen; weights": (
        gaps("interview", 0.5, seen=True),
        {"estimator": "weights"},
    ),
    "category half lost, seen; not stated": (gaps("referred", 0.5, seen=True), {}),
    "predictor 30% lost, seen; not stated": (gaps(X, 0.3, seen=True), {}),
    "top-down, control 30% lost, seen; linear": (
        gaps("interview", 0.3, seen=True, top_down=True),
        LINEAR,
    ),
    "top-down, predictor 30% lost, unseen; linear": (
        gaps(X, 0.3, seen=False, top_down=True),
        LINEAR,
    ),
    "mean alone, by chance": (margins({X: 0.0}, "chance"), {}),
    "means and SDs, by chance": (margins(BOTH, "chance"), {}),
    "means and SDs, selection on an interaction": (margins(BOTH, "interaction"), {}),
    "norms, top-down; linear": (margins({X: NORM}, "top-down"), LINEAR),
    "mean alone, top-down; linear": (margins({X: 0.0}, "top-down"), LINEAR),
    "two norms, top-down; linear": (margins(BOTH, "top-down"), LINEAR),
    "two norms, cut scores; linear": (margins(BOTH, "cut scores"), LINEAR),
    "two norms and their r, top-down; linear": (
        margins({**BOTH, (X, "interview"): 0.35}, "top-down"),
        LINEAR,
    ),
}


def row(name: str, n: int, count: int, seed: int) -> dict[str, Any]:
    design, options = CASES[name]
    everyone = applicants(1_000_000, np.random.default_rng(0))
    truths = {"r": everyone[X].corr(everyone[Y]), "mean": everyone[Y].mean()}
    found = []
    for k in range(count):
        data, own = design(n, np.random.default_rng([seed, n, k]))
        study = sb.Study(data, **own, **options, draws=1000)
        try:
            results = {"r": study.correlation(X, Y), "mean": study.mean(Y)}
        except sb.OverlapError:
            found.append({"refused": 1})
            continue
        found.append({"refused": 0})
        for what, result in results.items():
            lower, upper = result.interval()
            found[-1] |= {
                f"{what}: covers": float(lower <= truths[what] <= upper),
                f"{what}: bias": result.estimate - truths[what],
                f"{what}: width": upper - lower,
            }
    return {"case": name, "applicants": n, **pd.DataFrame(found).mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=400)
    parser.add_argument("--sizes", type=int, nargs="+", default=[600, 5000])
    parser.add_argument("--only", default="", help="run the cases whose name has this text")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    rows = Parallel(args.jobs)(
        delayed(row)(name, n, args.repetitions, args.seed)
        for name in CASES
        if args.only in name
        for n in args.sizes
    )
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
