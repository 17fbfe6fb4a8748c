"""The correlation in ordinary hiring studies, beside Pearson-Lawley and the published recipe.

    python -m benchmarks.ordinary [--worlds 400] [--first-seed 10000] [--data FOLDER]

With FOLDER, which holds the public data sets, real records are hired from by simulated rules.
"default" falls back on estimator="model" where it refuses for lack of overlap.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import selbias as sb
from benchmarks.worlds import FAMILIES, World, lawley, recipe

X, Y = "score", "performance"
# By file: the score, the outcome, and the other controls.
RECORDS = {
    "apipop": ("meals", "api00", ["ell", "stype"]),
    "nhefs": ("wt71", "sbp", ["age", "sex"]),
    "uci/abalone": ("diameter", "rings", ["shucked_weight", "sex"]),
    "uci/auto_mpg": ("acceleration", "mpg", ["weight"]),
    "uci/pima_diabetes": ("glucose", "diabetes", ["bmi", "age"]),
    "uci/german_credit": ("duration_months", "bad_credit", ["credit_amount", "housing"]),
}


@cache
def _records(path: Path, name: str) -> pd.DataFrame:
    x, y, others = RECORDS[name]
    return pd.read_csv(path / f"{name}.csv")[[x, y, *others]].dropna().rename(columns={x: X, y: Y})


@dataclass(frozen=True)
class Records:
    """Real records, resampled; 30% are hired on the score and the first other control."""

    folder: Path
    name: str
    rule: str
    seed: int

    @property
    def family(self) -> str:
        return f"{self.name}, {self.rule}"

    @property
    def controls(self) -> list[str]:
        return [X, *RECORDS[self.name][2]]

    @cached_property
    def truth(self) -> float:
        everyone = _records(self.folder, self.name)
        return everyone[X].corr(everyone[Y])

    def observed(self) -> pd.DataFrame:
        rng = np.random.default_rng([self.seed, list(RECORDS).index(self.name)])
        size = int(np.exp(rng.uniform(np.log(300), np.log(3000))))
        pool = _records(self.folder, self.name).sample(size, replace=True, random_state=rng)
        merit = pool[self.controls[:2]].apply(lambda c: (c - c.mean()) / c.std()) @ [1, 0.5]
        merit = rng.choice([-1, 1]) * merit.to_numpy() / merit.std()
        appeal = merit + (self.rule == "by chance") * rng.logistic(size=size)
        hired = appeal > np.quantile(appeal, 0.7)
        return pool.assign(hired=hired, **{Y: pool[Y].where(hired)}).reset_index(drop=True)


def judged(world: World | Records) -> list[dict[str, Any]]:
    pool, rng = world.observed(), np.random.default_rng(world.seed)

    def ask(**options: str) -> tuple[float, float, float]:
        # Some real records code a missing score as 0, and the truth counts them as they are.
        real = {"missing": {X: [], Y: []}} if isinstance(world, Records) else {}
        study = sb.Study(pool, selected="hired", controls=world.controls, **real, **options)
        result = study.correlation(X, Y)
        return result.estimate, *result.interval()

    refused = False
    try:
        default = ask()
    except sb.OverlapError:
        default, refused = ask(estimator="model"), True
    answers = {
        "default": default,
        "linear": ask(estimator="linear"),
        "Lawley": lawley(pool, world.controls, rng),
        "recipe": recipe(pool, world.controls, rng),
    }
    if world.family.endswith(("cutoff", "top-down")):
        answers["model"] = default if refused else ask(estimator="model")
    return [
        {
            "family": world.family,
            "method": method,
            "coverage": lower <= world.truth <= upper,
            "width": upper - lower,
            "bias": estimate - world.truth,
            "MSE × 1000": 1000 * (estimate - world.truth) ** 2,
            "excludes 0": lower > 0 or upper < 0,
            "refused": refused and method == "default",
        }
        for method, (estimate, lower, upper) in answers.items()
    ]


def worlds(args: argparse.Namespace) -> Iterator[World | Records]:
    seeds = range(args.first_seed, args.first_seed + args.worlds)
    if args.data is None:
        return (World(family, seed) for family in args.families for seed in seeds)
    return (
        Records(args.data, name, rule, seed)
        for rule in args.rules
        for name in RECORDS
        for seed in seeds
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=400, help="for each family")
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--rules", nargs="+", default=["by chance", "top-down"])
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    batches = Parallel(args.jobs)(delayed(judged)(world) for world in worlds(args))
    rows = pd.DataFrame([row for batch in batches for row in batch])
    print(rows.groupby(["family", "method"], sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
