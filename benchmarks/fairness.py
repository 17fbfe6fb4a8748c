"""Coverage of the fairness estimates, and how often their tests raise a false alarm.

python -m benchmarks.fairness impact
python -m benchmarks.fairness cleary
python -m benchmarks.fairness groups --design top-down --estimator linear
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import selbias as sb

type Trial = Iterator[tuple[str, float]]

SMALL = "c"


def impact(rng: np.random.Generator) -> Trial:
    """Groups apply unevenly to jobs of unequal odds; within each, their odds ratio is known."""
    for n, jobs in ((150, 3), (1200, 6), (1200, 100)):
        bar, share = np.linspace(-1.8, 0.2, jobs), np.linspace(0.55, 0.15, jobs)
        for odds in (0.5, 1.0):
            job = rng.integers(jobs, size=n)
            focal = rng.random(n) < share[job]
            hired = rng.random(n) < expit(bar[job] + np.log(odds) * focal)
            pool = pd.DataFrame({"job": job, "g": np.where(focal, "b", "a"), "hired": hired})
            study = sb.Study(pool, selected="hired", controls="g")
            row = study.impact_ratios("g", within="job", reference="a").loc["b"]
            where = f"{n:,} in {jobs} jobs"
            if odds == 1:
                yield f"{where}: Mantel-Haenszel, false alarm", row["mh_p"] < 0.05
                yield f"{where}: Fisher pooled across jobs, false alarm", row["fisher_p"] < 0.05
                continue
            rate = np.average(expit(bar + np.log(odds)), weights=share)
            truths = {"rate": rate, "ratio": rate / np.average(expit(bar), weights=1 - share)}
            for name, truth in (truths | {"mh_odds_ratio": odds}).items():
                yield (
                    f"{where}: {name}, covered",
                    row[f"{name}_lower"] <= truth <= row[f"{name}_upper"],
                )
            yield f"{where}: Breslow-Day, false alarm", row["homogeneity_p"] < 0.05


def cleary(rng: np.random.Generator) -> Trial:
    """One line for both groups; the raters' leniency may be confounded with the groups."""
    for n, raters in ((100, 0), (300, 0), (300, 10), (300, 30)):
        rater = rng.integers(raters or n, size=n)
        focal = rng.random(n) < (rng.beta(1, 2, raters)[rater] if raters else 0.3)
        x = rng.normal(size=n) - 0.5 * focal
        y = 0.4 * x + 0.9 * rng.normal(size=n)
        y += 0.45 * rng.normal(size=raters)[rater] if raters else 0
        hires = pd.DataFrame({"x": x, "y": y, "g": np.where(focal, "b", "a"), "rater": rater})
        for named in [None, "rater"][: 1 + bool(raters)]:
            study = sb.Study(hires, population={"x": 0.0}, rater=named)
            row = study.step_down("x", "y", group="g", reference="a").loc["b"]
            where = f", {raters} raters {'named' if named else 'ignored'}" * bool(raters)
            yield f"{n} hires{where}: false alarm", row["finding"].endswith("differ")


def applicants(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """Group b scores lower and has a flatter line; group c scores so low that few are hired."""
    g = rng.choice(["a", "b", SMALL], n, p=[0.62, 0.35, 0.03])
    x, z, noise = rng.normal(size=(3, n))
    x -= 0.5 * (g == "b") + 1.0 * (g == SMALL)
    y = (0.45 - 0.2 * (g == "b")) * x + 0.3 * z - 0.2 * (g == "b") + 0.85 * noise
    return pd.DataFrame({"g": g, "x": x, "z": z, "y": y})


def truths() -> dict[str, float]:
    groups = dict(iter(applicants(2_000_000, np.random.default_rng(0)).groupby("g")))
    a, b = groups["a"], groups["b"]

    def d(own: pd.DataFrame, name: str) -> float:
        pooled = np.average([own[name].var(), a[name].var()], weights=[len(own), len(a)])
        return (own[name].mean() - a[name].mean()) / np.sqrt(pooled)

    slope, intercept = np.polyfit(b["x"], b["y"], 1) - np.polyfit(a["x"], a["y"], 1)
    r = b["x"].corr(b["y"])
    return {
        "d on the predictor": d(b, "x"),
        "d on the predictor, few hires": d(groups[SMALL], "x"),
        "d on the criterion": d(b, "y"),
        "difference in slopes": slope,
        "difference in intercepts": intercept,
        "validity of a group": r,
        "difference in validity": r - a["x"].corr(a["y"]),
    }


def groups(rng: np.random.Generator, true: dict[str, float], design: str, estimator: Any) -> Trial:
    """A pool of 800, of whom about 240 are hired."""
    pool = applicants(800, rng)
    merit = pool["x"] + 0.6 * pool["z"] + (design == "chance") * rng.logistic(size=len(pool))
    hired = merit > merit.quantile(0.7)
    pool = pool.assign(hired=hired, y=pool["y"].where(hired))
    study = sb.Study(pool, selected="hired", controls=["x", "z"], estimator=estimator, draws=500)
    try:
        d = study.subgroup_differences("x", "y", group="g")
        lines = study.differential_prediction("x", "y", group="g", at=0)
    except sb.OverlapError:
        yield "refused", True
        return
    yield "refused", False
    results = [
        d["b", "x"],
        d[SMALL, "x"],
        d["b", "y"],
        lines["b", "slope"],
        lines["b", "intercept"],
    ]
    results += [lines.validity["b"], lines.validity_difference["b"]]
    for (name, truth), result in zip(true.items(), results, strict=True):
        lower, upper = result.interval()
        yield f"{name}, covered", lower <= truth <= upper
        yield f"{name}, width", upper - lower


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["impact", "cleary", "groups"])
    parser.add_argument("--design", choices=["chance", "top-down"], default="chance")
    parser.add_argument("--estimator")
    parser.add_argument("--pools", type=int, help="by default 1,000, or 150 for groups")
    args = parser.parse_args()
    trial: Callable[[np.random.Generator], Trial] = impact if args.part == "impact" else cleary
    if args.part == "groups":
        trial = partial(groups, true=truths(), design=args.design, estimator=args.estimator)
    found = defaultdict(list)
    for seed in range(args.pools or (150 if args.part == "groups" else 1000)):
        for name, value in trial(np.random.default_rng([1, seed])):
            found[name].append(value)
    for name, values in found.items():
        print(f"{name:<64}{np.mean(values):{'8.3f' if name.endswith('width') else '8.1%'}}")


if __name__ == "__main__":
    main()
