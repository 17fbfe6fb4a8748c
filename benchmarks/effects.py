"""Coverage of `study.effect` where the outcome model or the weights are wrong, and NHEFS.

In every world the confounders drive the treatment, the outcome and who is lost. A model is made
wrong by terms that it lacks: ``Logistic(terms=)`` and ``outcome_model="linear"`` are straight
lines, and the truth is curved (though every outcome model also gets the fitted log odds of
treatment). The defaults can follow those curves, but not the kinked ones.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import selbias as sb

CONFOUNDERS = ["a", "b", "c"]
STRAIGHT = sb.weighting.Logistic(terms="a + b + c")


def everyone(rng, rows, *, chances="straight", outcome="straight", binary=False, kinked=False):
    """Return people with both potential outcomes, and the log odds of being kept."""
    a, b, c = *rng.normal(size=(2, rows)), rng.integers(2, size=rows)
    curve = np.tanh(a * b) + np.abs(a) - 0.8 if kinked else 0.5 * a * b + np.hypot(1, a) - 1.35
    bent = curve * (chances == "curved")
    treated = rng.random(rows) < expit(-0.3 + 0.5 * a - 0.4 * b + 0.4 * c + 0.7 * bent)
    base = 0.8 * a + 0.4 * b + 0.5 * c + curve * (outcome == "curved")
    lift = 1 + 0.5 * a + 0.5 * curve * (outcome == "curved")
    noise = rng.logistic(size=rows) if binary else rng.normal(size=rows)
    y0, y1 = base + noise, base + lift + noise
    y0, y1 = (1.0 * (y > 2) for y in (y0, y1)) if binary else (y0, y1)
    people = pd.DataFrame({"a": a, "b": b, "c": c, "t": treated * 1, "y0": y0, "y1": y1})
    return people.assign(y=np.where(treated, y1, y0), odds=0.9 - 0.6 * a + 0.3 * b - 0.5 * bent)


def drop_out(people, rng, *, odds=0.0, hidden=("y",)):
    kept = rng.random(len(people)) < expit(people.odds + odds)
    pool = people.assign(kept=kept, **{name: people[name].where(kept) for name in hidden})
    return pool.drop(columns=["y0", "y1", "odds"])


def lost(people, rng, *, weighting=None, **options):
    pool = drop_out(people, rng)
    study = sb.Study(pool, selected="kept", controls=CONFOUNDERS, weighting=weighting, **options)
    return study.effect("t", "y", adjust=CONFOUNDERS, weighting=weighting)


def side_effect(people, rng, **options):
    """The treatment brings on a symptom, which goes with the outcome and drives people out."""
    symptom = people.t + 0.5 * people.y + rng.normal(size=len(people))
    pool = drop_out(people.assign(symptom=symptom), rng, odds=0.5 - 0.5 * symptom)
    graph = "{a b c} -> {t y}; t -> {y symptom}; y -> symptom; {a b symptom} -> kept"
    return sb.Study(pool, selected="kept", graph=graph, **options).effect("t", "y")


def volunteers(people, rng, **options):
    """The treatment is known in a self-selected sample, and a reference sample has the rest."""
    pool, half = drop_out(people, rng), len(people) // 2
    sample = pool[:half].query("kept").drop(columns="kept")
    study = sb.Study(sample, population=pool[half:][CONFOUNDERS], **options)
    return study.effect("t", "y", adjust=CONFOUNDERS)


def case_control(people, rng, **options):
    """Most cases and a fifth of the rest are asked about the treatment and the confounders."""
    pool = drop_out(people.assign(odds=3 * people.y - 1.4), rng, hidden=["t", *CONFOUNDERS])
    graph = "{a b c} -> {t y}; t -> y -> kept"
    return sb.Study(pool, selected="kept", graph=graph, **options).effect("t", "y")


def nobody_lost(people, rng, **options):
    return sb.Study(people, **options).effect("t", "y", adjust=CONFOUNDERS)


CURVED = {"chances": "curved", "outcome": "curved"}
CASES = {
    "both right": ({}, lost, {}),
    "outcome model wrong": ({"outcome": "curved"}, lost, {"outcome_model": "linear"}),
    "outcome model wrong, chances curved": (CURVED, lost, {"outcome_model": "linear"}),
    "weights wrong": ({"chances": "curved"}, lost, {"weighting": STRAIGHT}),
    "weights wrong, outcome curved": (CURVED, lost, {"weighting": STRAIGHT}),
    "both wrong": (CURVED, lost, {"weighting": STRAIGHT, "outcome_model": "linear"}),
    "both curved, defaults": (CURVED, lost, {}),
    "both beyond the defaults": (CURVED | {"kinked": True}, lost, {}),
    "yes-or-no outcome": (CURVED | {"binary": True}, lost, {}),
    "drop-out by a side effect": ({"outcome": "curved"}, side_effect, {}),
    "volunteers": (CURVED, volunteers, {}),
    "case-control": ({"binary": True}, case_control, {}),
    "nobody lost": (CURVED, nobody_lost, {}),
}


def coverage(name, rows, repeats, seed):
    world, design, options = CASES[name]
    rng = np.random.default_rng([seed, list(CASES).index(name)])
    large = everyone(rng, 2_000_000, **world)
    truth, found, start = (large.y1 - large.y0).mean(), [], time.process_time()
    for _ in range(repeats):
        try:
            result = design(everyone(rng, rows, **world), rng, draws=400, **options)
        except sb.OverlapError:
            continue
        found.append(result.summary().iloc[0])
    table = pd.DataFrame(found)
    return {
        "case": name,
        "coverage": ((table.lower < truth) & (truth < table.upper)).mean(),
        "bias": table.estimate.mean() - truth,
        "RMSE": np.sqrt(((table.estimate - truth) ** 2).mean()),
        "mean SD": table.sd.mean(),
        "uncorrected bias": table.uncorrected.mean() - truth,
        "refused": repeats - len(table),
        "seconds": (time.process_time() - start) / repeats,
    }


def nhefs(path):
    """The effect of quitting smoking on weight gain, with the confounders of Hernán and Robins."""
    data = pd.read_csv(path).assign(kept=lambda frame: frame.censored == 0)
    causes = "sex race age education smokeintensity smokeyrs exercise active wt71"
    graph = f"{{{causes}}} -> {{qsmk wt82_71 kept}}; qsmk -> {{wt82_71 kept}}"
    return pd.concat(
        {
            estimator: sb.Study(data, selected="kept", graph=graph, estimator=estimator)
            .effect("qsmk", "wt82_71")
            .summary()
            for estimator in ("doubly_robust", "weights", "linear")
        }
    ).droplevel(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*CASES, []], metavar="CASE")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nhefs", type=Path, metavar="CSV", help="run on that file instead")
    args = parser.parse_args()
    if args.nhefs:
        print(nhefs(args.nhefs).round(2).to_string())
    else:
        rows = [coverage(name, args.rows, args.repeats, args.seed) for name in args.cases or CASES]
        print(pd.DataFrame(rows).round(3).to_string(index=False))
