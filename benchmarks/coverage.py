"""How often the intervals hold the truth, and the error beside the recipe of Bakhos et al.

    python -m benchmarks.coverage [--part pools designs estimands nuts]

A refusal is a miss, with the recipe's error.
"""

import argparse
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression

import selbias as sb
from benchmarks import designs
from benchmarks.scenarios import SCENARIOS, paper_recipe

X, Y = "score", "performance"
NOT_CONTROLS = {Y, "hired", "screened", "team", "work_sample"}


def slope(pool: pd.DataFrame) -> float:
    return pool[X].cov(pool[Y]) / pool[X].var()


def family_gap(pool: pd.DataFrame) -> float:
    return pool[Y][pool["referred"]].mean() - pool[Y][~pool["referred"]].mean()


# For each estimand: how to ask a study, and its value in a whole pool. The last term is scored.
ESTIMANDS: dict[str, tuple[Callable[..., Any], Callable[..., float]]] = {
    "r": (lambda s: s.correlation(X, Y), lambda p: p[X].corr(p[Y])),
    "slope": (lambda s: s.regression(f"{Y} ~ {X}"), slope),
    "mean": (lambda s: s.mean(Y), lambda p: p[Y].mean()),
    "median": (lambda s: s.quantile(Y), lambda p: p[Y].median()),
    "Spearman": (
        lambda s: s.correlation(X, Y, method="spearman"),
        lambda p: p[X].corr(p[Y], method="spearman"),
    ),
    "log odds ratio": (
        lambda s: s.regression(f"{Y} ~ {X}", family="binomial"),
        lambda p: LogisticRegression().fit(p[[X]], p[Y]).coef_[0, 0],
    ),
    "group contrast": (lambda s: s.mean(Y, by="referred").contrasts, family_gap),
    "r of a predictor seen on hires": (
        lambda s: s.correlation("work_sample", Y),
        lambda p: p["work_sample"].corr(p[Y]),
    ),
}


@dataclass(frozen=True)
class Case:
    """A pool, the estimands that share each of its studies, and the study's options."""

    pool: str
    estimands: tuple[str, ...] = ("r",)
    label: str = "default"
    options: dict[str, Any] = field(default_factory=dict)


POOLS = list(SCENARIOS)
DESIGNS = ["categorical", "both_tails", "binary", "dozen", "rating"]
BASICS = ("r", "slope", "mean")
PARTS = {
    "pools": [Case(pool) for pool in POOLS],
    "designs": [Case(pool) for pool in DESIGNS],
    "estimands": [
        *(Case(pool, ("slope", "mean")) for pool in POOLS),
        Case("one_stage", ("median", "Spearman", "r of a predictor seen on hires")),
        Case("binary", ("log odds ratio",)),
        Case("categorical", ("group contrast",)),
        Case("teams", BASICS, "cluster", {"cluster": "team"}),
        Case("hurdles", BASICS, "hurdles", {"selected": ["screened", "hired"]}),
        Case(
            "on_outcome",
            ("r of a predictor seen on hires",),
            "outcome as control",
            {"controls": [Y]},
        ),
        *(Case(pool, ("r",), "weights alone", {"estimator": "weights"}) for pool in POOLS),
    ],
    "nuts": [Case("one_stage", BASICS, "NUTS", {"weighting": "nuts"})],
}


def repetitions(case: Case, n: int, count: int, seed: int) -> list[dict[str, Any]]:
    generate = SCENARIOS.get(case.pool) or getattr(designs, case.pool)
    everyone = generate(2_000_000, np.random.default_rng(0))
    truths = {name: ESTIMANDS[name][1](everyone) for name in case.estimands}
    rng = np.random.default_rng([seed, n, zlib.crc32(case.pool.encode())])
    return [
        {"options": case.label, "pool": case.pool, "n": n, **row}
        for repetition in range(count)
        for row in scores(case, generate(n, rng), truths, repetition)
    ]


def scores(
    case: Case, pool: pd.DataFrame, truths: dict[str, float], seed: int
) -> Iterator[dict[str, Any]]:
    controls = [name for name in pool if name not in NOT_CONTROLS]
    options = {"selected": "hired", "controls": controls, **case.options}
    hidden = [
        name for name in (Y, "work_sample") if name in pool and name not in options["controls"]
    ]
    pool = pool.assign(**{name: pool[name].where(pool["hired"]) for name in hidden})
    study = sb.Study(pool, **options, draws=2000, seed=seed)
    for name, truth in truths.items():
        compared = name == "r" and case.pool in POOLS + DESIGNS
        recipe = (paper_recipe(pool, controls) - truth) ** 2 if compared else np.nan
        row = {"estimand": name, "recipe": recipe}
        try:
            result = ESTIMANDS[name][0](study)
        except sb.SelbiasError:
            yield {**row, "95%": False, "80%": False, "squared": recipe, "refused": True}
            continue
        error = np.ravel(result.estimate)[-1] - truth
        for prob in (0.95, 0.8):
            lower, upper = np.ravel(result.interval(prob))[-2:]
            row[f"{prob:.0%}"] = lower <= truth <= upper
        yield {**row, "bias": error, "squared": error**2, "refused": False}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repetitions", type=int, default=400, help="a quarter as many for NUTS")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    for part in args.part:
        count = args.repetitions // (4 if part == "nuts" else 1)
        batches = Parallel(args.jobs)(
            delayed(repetitions)(case, n, count, args.seed)
            for case in PARTS[part]
            for n in (1000, 5000)
        )
        rows = pd.DataFrame([row for batch in batches for row in batch])
        table = rows.groupby(["options", "estimand", "pool", "n"], sort=False).mean()
        table["RMSE"], table["MSE ratio"] = (
            table["squared"] ** 0.5,
            table["recipe"] / table["squared"],
        )
        print(f"\n{part}: {count} repetitions a row")
        print(table[["95%", "80%", "bias", "RMSE", "MSE ratio", "refused"]].round(3).to_string())
        print(
            f"mean coverage {table['95%'].mean():.3f} and {table['80%'].mean():.3f}; "
            f"geometric mean of the MSE ratio {np.exp(np.log(table['MSE ratio']).mean()):.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
