"""Does the true strength of selection on the outcome recover the true value?

    python -m benchmarks.sensitivity [--repeats 100] [--applicants 1000]

Hiring depends on two controls and on the outcome itself. Each pool is analysed at an odds ratio of
1, and at the true one, and both are held against the value in a million applicants.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import selbias as sb
from selbias.progress import progress

CONTROLS = ["score", "interview"]
DRAWS = 500


@dataclass(frozen=True)
class Design:
    """An outcome's shape, the log odds of hiring per unit of it, and how the study is set up."""

    outcome: str
    log_odds: float
    setting: str = "pool"
    options: dict = field(default_factory=dict)
    estimate: str = "r"


X, Y = "score", "performance"
LINEAR, MODEL = {"estimator": "linear"}, {"estimator": "model"}
# How to ask a study for each estimate, and its value in a whole population.
ESTIMATES = {
    "r": (lambda s: s.correlation(X, Y), lambda p: p[X].corr(p[Y])),
    "mean": (lambda s: s.mean(Y), lambda p: p[Y].mean()),
    "slope": (lambda s: s.regression(f"{Y} ~ {X}")[X], lambda p: p[X].cov(p[Y]) / p[X].var()),
    "quartile": (lambda s: s.quantile(Y, 0.25), lambda p: p[Y].quantile(0.25)),
    "Spearman": (
        lambda s: s.correlation(X, Y, method="spearman"),
        lambda p: p[X].corr(p[Y], method="spearman"),
    ),
    "battery": (
        lambda s: s.battery(CONTROLS, Y, weights="unit"),
        lambda p: p[CONTROLS].sum(axis=1).corr(p[Y]),
    ),
    "success": (
        lambda s: s.expectancy(X, Y, bands=[0], success=0)["0 or more"],
        lambda p: np.mean(p[Y][p[X] >= 0] >= 0),
    ),
    "other": (lambda s: s.mean("sales"), lambda p: p["sales"].mean()),
}


DESIGNS = {
    "normal, favoured": Design("normal", 1.0),
    "normal, disfavoured": Design("normal", -1.0),
    "binary, favoured": Design("binary", 2.0),
    "binary, disfavoured": Design("binary", -2.0),
    "skewed, favoured": Design("skewed", 1.0),
    "skewed, disfavoured": Design("skewed", -0.6),
    "five-point rating": Design("rating", -0.9),
    "weights alone": Design("normal", -1.0, options={"estimator": "weights"}),
    "supplied propensities": Design("normal", -1.0, "propensity"),
    "score known for hires alone": Design("normal", -1.0, "hidden"),
    "first of two hurdles": Design("normal", -1.0, "first"),
    "second of two hurdles": Design("normal", -1.0, "second"),
    "reference sample": Design("normal", -0.6, "external"),
    "hard cut-off, model alone": Design("normal", -1.0, "cutoff", MODEL),
    "top-down offers, declines": Design("normal", -1.0, "declines", LINEAR),
    "top-down offers, declines, model": Design("normal", -1.0, "declines", MODEL),
    "top-down offers, declines: mean": Design("normal", -1.0, "declines", LINEAR, "mean"),
    "top-down offers, declines: quartile": Design("normal", -1.0, "declines", LINEAR, "quartile"),
    "a screen, then top-down: mean": Design("normal", 1.0, "screen", LINEAR, "mean"),
    "mean": Design("normal", -1.0, estimate="mean"),
    "mean, weights alone": Design("normal", -1.0, "pool", {"estimator": "weights"}, "mean"),
    "mean of another outcome": Design("normal", -1.0, estimate="other"),
    "slope": Design("normal", -1.0, estimate="slope"),
    "quartile": Design("normal", -1.0, estimate="quartile"),
    "Spearman": Design("normal", -1.0, estimate="Spearman"),
    "battery": Design("normal", -1.0, estimate="battery"),
    "success rate": Design("normal", -1.0, estimate="success"),
}


def applicants(outcome, n, rng):
    score = rng.normal(size=n)
    interview = 0.4 * score + np.sqrt(0.84) * rng.normal(size=n)
    signal, noise = 0.35 * score + 0.3 * interview, rng.normal(size=n)
    performance = {
        "normal": signal + 0.8 * noise,
        "binary": 1.0 * (2 * signal + rng.logistic(size=n) > 0),
        "skewed": signal + 0.8 * (rng.gamma(3, size=n) - 3) / np.sqrt(3),
        "rating": np.clip(np.round(1.1 * (signal + 0.8 * noise)), -2, 2),
    }[outcome]
    pool = pd.DataFrame({"score": score, "interview": interview, "performance": performance})
    return pool.assign(sales=0.6 * performance + rng.spawn(1)[0].normal(size=n))


def simulate(design, n, rng):
    """Return a study, the hurdle that depends on the outcome, and its true odds ratio."""
    setting = design.setting
    pool = applicants(design.outcome, 12 * n if setting == "external" else n, rng)
    own = design.log_odds * (pool["performance"] - pool["performance"].mean())
    measured = 0.9 * pool["interview"] + 0.8 * pool["score"] * (setting != "hidden")
    base = {"external": -4.5, "first": 0.3, "second": 0.3, "screen": 0.3}.get(setting, -0.8)
    if setting == "declines":
        base, measured = 1.2, -0.3 * pool["interview"]
    pool["hired"] = rng.random(len(pool)) < expit(base + measured + own)
    given, stage = {"selected": "hired", "controls": CONTROLS}, None
    if setting in ("first", "second", "declines", "screen"):
        pool["other"] = rng.random(n) < expit(0.5 + 0.6 * pool["score"])
        if setting in ("declines", "screen"):
            pool["other"] = pool["score"] > 0
        stages = ["hired", "other"] if setting in ("first", "screen") else ["other", "hired"]
        pool[stages[1]] &= pool[stages[0]]
        given, stage = given | {"selected": stages}, "hired"
    elif setting == "cutoff":
        pool["hired"] &= pool["score"] > -0.8
    elif setting == "hidden":
        pool["score"], given["controls"] = pool["score"].where(pool["hired"]), ["interview"]
    elif setting == "propensity":
        # The chance given the controls alone, as an outside model of hiring would have it.
        nodes, weights = np.polynomial.hermite_e.hermegauss(20)
        signal = (0.35 * pool["score"] + 0.3 * pool["interview"]).to_numpy()[:, None]
        odds = (base + measured).to_numpy()[:, None] + design.log_odds * (signal + 0.8 * nodes)
        pool["chance"] = expit(odds) @ weights / weights.sum()
        given = {"selected": "hired", "propensity": "chance"}
    seen = pool[np.ravel(given["selected"])[-1]]
    odds_ratio = np.exp(design.log_odds * pool[Y][seen].std(ddof=0))
    if setting == "external":
        reference = applicants(design.outcome, n, rng)[CONTROLS]
        return sb.Study(pool[pool["hired"]], population=reference, draws=DRAWS), stage, odds_ratio
    pool[[Y, "sales"]] = pool[[Y, "sales"]].where(seen)
    return sb.Study(pool, **given, **design.options, draws=DRAWS), stage, odds_ratio


def true_value(design, n=1_000_000):
    return ESTIMATES[design.estimate][1](applicants(design.outcome, n, np.random.default_rng(0)))


def trial(design, n, seed):
    """Return the true odds ratio, and the rows of the table at 1 and at that ratio."""
    study, stage, odds_ratio = simulate(design, n, np.random.default_rng(seed))
    ask = ESTIMATES[design.estimate][0]
    table = study.sensitivity(ask, Y, odds_ratios=odds_ratio, stage=stage).table
    return odds_ratio, table.loc[1.0], table.loc[odds_ratio]


def measure(design, n, repeats):
    truth, trials = true_value(design), []
    for seed in progress(range(1, repeats + 1), "Pools"):
        try:
            trials.append(trial(design, n, seed))
        except sb.OverlapError:
            continue
    odds_ratios, *tables = zip(*trials, strict=True)
    row = {"pools": len(trials), "truth": truth, "odds ratio": np.mean(odds_ratios)}
    for name, rows in zip(("at 1", "at truth"), tables, strict=True):
        table = pd.DataFrame(rows)
        row[f"bias {name}"] = table["estimate"].mean() - truth
        row[f"coverage {name}"] = ((table["lower"] <= truth) & (truth <= table["upper"])).mean()
    row["width over spread"] = (
        (table["upper"] - table["lower"]).mean() / 3.92 / table["estimate"].std()
    )
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--applicants", type=int, default=1000)
    parser.add_argument("--design", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    args = parser.parse_args()
    rows = {
        name: measure(DESIGNS[name], args.applicants, args.repeats)
        for name in progress(args.design, "Designs")
    }
    table = pd.DataFrame.from_dict(rows, orient="index").round(3)
    output = Path(__file__).parent / "output"
    output.mkdir(exist_ok=True)
    table.to_csv(output / "sensitivity.csv")
    print(table.to_string())


if __name__ == "__main__":
    main()
