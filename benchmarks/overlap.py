"""How often the overlap check refuses designs that it should, and designs that it should not.

python -m benchmarks.overlap
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from benchmarks import scenarios
from selbias.data.controls import prepare_controls
from selbias.data.frames import read_column
from selbias.overlap.search import find_overlap
from selbias.weighting.base import Problem
from selbias.weighting.logistic import Logistic

type Design = Callable[[int, np.random.Generator], Problem]


def problem_of(controls: pd.DataFrame, selected: np.ndarray, *, nested: bool = True) -> Problem:
    columns, _ = prepare_controls([read_column(controls[name]) for name in controls], selected)
    weights = np.ones(len(selected))
    return Problem(controls=columns, selected=selected, design_weights=weights, nested=nested)


def pool(rule: Callable, *, nested: bool = True, width: int = 4, **extra: Callable) -> Design:
    """Select by `rule` among correlated normal controls a, b, ... and the `extra` ones."""

    def people(n, rng):
        normal = np.sqrt(0.7) * rng.normal(size=(n, width)) + np.sqrt(0.3) * rng.normal(size=(n, 1))
        frame = pd.DataFrame(normal).rename(columns=dict(enumerate("abc"))).rename(columns=str)
        return frame.assign(**{name: make(frame, rng) for name, make in extra.items()})

    def design(n, rng):
        frame = people(n, rng)
        selected = rng.random(n) < np.asarray(rule(frame))
        if nested:
            return problem_of(frame, selected)
        both = pd.concat([frame[selected], people(n, rng)], ignore_index=True)
        return problem_of(both, np.arange(len(both)) < selected.sum(), nested=False)

    return design


def composite(d):
    return (0.6 * d.a + 0.5 * d.b + 0.2 * d.c) / 0.985


def site(d, rng):
    return rng.choice(list("NESW"), len(d), p=[0.4, 0.3, 0.2, 0.1])


def by_site(d, *values):
    return d.site.map(dict(zip("NESW", values, strict=True)))


def rating(d, rng):
    return np.clip(np.round(3 + 1.1 * d.a), 1, 5)


def team(d, rng):
    return rng.integers(min(len(d) // 50, 2000), size=len(d)).astype(str)


def team_effect(d):
    return np.random.default_rng(0).normal(size=2000)[d.team.astype(int)]


SHOULD_PASS = {
    "no selection effect": pool(lambda d: 0.2),
    "logistic, slope 2.5": pool(lambda d: expit(-2.5 + 2.5 * composite(d))),
    "probit, noise as large as the score": pool(lambda d: ndtr(d.a - 1.2)),
    "probit, noise 0.7 of a composite": pool(lambda d: ndtr((composite(d) - 1) / 0.7)),
    "both tails favoured": pool(lambda d: expit(-3 + 1.2 * d.a**2)),
    "both tails disfavoured": pool(lambda d: expit(-0.8 * d.a**2)),
    "log-normal control": pool(lambda d: expit(0.5 - 1.2 * d.a), a=lambda d, _: np.exp(d.a)),
    "step from 3% to 60%": pool(lambda d: np.where(d.a > 0.5, 0.6, 0.03)),
    "five-point rating": pool(lambda d: expit(-6 + 1.3 * d.a), a=rating),
    "sites with unequal rates": pool(
        lambda d: expit(d.a + by_site(d, -1, -1.5, -2, -2.8)), site=site
    ),
    "categories of 50 rows": pool(lambda d: expit(-2 + d.a + team_effect(d)), team=team),
    "100 controls": pool(lambda d: expit(-2 + 1.5 * composite(d)), width=100),
    "2% selected": pool(lambda d: expit(-4.6 + 1.2 * d.a)),
}
SHOULD_REFUSE = {
    "top 30% taken": pool(lambda d: d.a > 0.52),
    "top 30% taken, with 1 in 1,000 others": pool(lambda d: np.maximum(d.a > 0.52, 0.001)),
    "cut-off at the median, then flat": pool(lambda d: 0.4 * (d.a > 0)),
    "cut-off at the median, then rising": pool(lambda d: (d.a > 0) * expit(d.a + d.b - 1.5)),
    "lowest 10% cut, then flat": pool(lambda d: 0.4 * (d.a > -1.28)),
    "highest 20% cut, then flat": pool(lambda d: 0.4 * (d.a < 0.84)),
    "gap of 20%": pool(lambda d: 0.4 * (d.a.abs() > 0.25)),
    "five-point rating under 3 cut": pool(lambda d: 0.4 * (d.a >= 3), a=rating),
    "composite, top 30% taken": pool(lambda d: composite(d) > 0.52),
    "composite cut-off, then flat": pool(lambda d: 0.4 * (composite(d) > 0)),
    "composite cut-off, then rising": pool(lambda d: (composite(d) > 0) * expit(d.a - 1)),
    "composite, lowest 20% cut": pool(lambda d: 0.4 * (composite(d) > -0.84)),
    "either of two cut-offs passed": pool(lambda d: 0.6 * ((d.a > 0.7) | (d.b > 0.7))),
    "cut-off differs by site": pool(
        lambda d: 0.5 * (d.a > by_site(d, 0.8, 0, -0.8, -3)), site=site
    ),
    "cut-off for each category of 50 rows": pool(lambda d: d.a > team_effect(d) / 2, team=team),
    "a site of 10% never selected": pool(lambda d: (d.site != "W") * expit(d.a - 1), site=site),
    "logistic, slope 8": pool(lambda d: expit(8 * (composite(d) - 0.8))),
    "cut-off, with a reference sample": pool(lambda d: 0.4 * (d.a > 0), nested=False),
    "composite cut-off, with a reference sample": pool(
        lambda d: 0.4 * (composite(d) > 0), nested=False
    ),
}
IN_BETWEEN = {
    "probit, noise 0.5 of the score": pool(lambda d: ndtr((d.a - 0.94) / 0.5)),
    "logistic, slope 4": pool(lambda d: expit(4 * (composite(d) - 0.92))),
    "logistic, slope 6": pool(lambda d: expit(6 * (composite(d) - 0.88))),
}


def scenario_designs() -> dict[str, Design]:
    def of_pool(scenario):
        def design(n, rng):
            frame = scenario(n, rng)
            return problem_of(frame[scenarios.CONTROLS], frame["hired"].to_numpy())

        return design

    def external(n, rng):
        sample, reference, _ = scenarios.external(n, 10, rng)
        both = pd.concat([sample[reference.columns], reference], ignore_index=True)
        return problem_of(both, np.arange(len(both)) < len(sample), nested=False)

    return {name: of_pool(f) for name, f in scenarios.SCENARIOS.items()} | {"external": external}


def measure(design: Design, rows: int, repetitions: int, seed: int) -> dict[str, float]:
    refused, seconds = 0, 0.0
    for repetition in range(repetitions):
        problem = design(rows, np.random.default_rng([seed, rows, repetition]))
        if problem.selected.any():
            logit = Logistic().weigh(problem).logit
            started = time.process_time()
            refused += bool(find_overlap(problem, logit).regions)
            seconds += time.process_time() - started
    return {"repetitions": repetitions, "refused": refused, "ms": 1000 * seconds / repetitions}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 1000, 5000, 100_000])
    parser.add_argument("--repetitions", type=int, default=200, help="fewer above 5,000 rows")
    parser.add_argument("--only", default="", help="run the designs whose name has this text")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    groups = {
        "pass": scenario_designs() | SHOULD_PASS,
        "refuse": SHOULD_REFUSE,
        "either": IN_BETWEEN,
    }
    records = []
    for should, designs in groups.items():
        for name, design in designs.items():
            if options.only not in f"{should}: {name}":
                continue
            cells = []
            for rows in options.rows:
                repetitions = max(1, options.repetitions * min(rows, 5000) // rows)
                cell = measure(design, rows, repetitions, options.seed)
                records.append({"should": should, "design": name, "rows": rows} | cell)
                cells.append(f"{cell['refused']:>4}/{repetitions:<4} {cell['ms']:6.1f} ms")
            print(f"{should:7}{name:43}", *cells, flush=True)
    output = Path(__file__).parent / "output"
    output.mkdir(exist_ok=True)
    pd.DataFrame(records).to_csv(output / "overlap.csv", index=False)


if __name__ == "__main__":
    main()
