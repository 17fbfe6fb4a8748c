"""Does the true strength of selection on the outcome recover the true correlation?

    python -m benchmarks.sensitivity [--repeats 100] [--applicants 4000]

Hiring depends on two controls and on the outcome itself. Each pool is analysed at an odds ratio of
1, and at the true one, and both are held against the correlation in two million applicants.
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
    "hard cut-off, model alone": Design("normal", -1.0, "cutoff", {"estimator": "model"}),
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
    return pd.DataFrame({"score": score, "interview": interview, "performance": performance})


def simulate(design, n, rng):
    """Return a study and the hurdle that depends on the outcome."""
    setting = design.setting
    pool = applicants(design.outcome, 12 * n if setting == "external" else n, rng)
    own = design.log_odds * (pool["performance"] - pool["performance"].mean())
    measured = 0.9 * pool["interview"] + 0.8 * pool["score"] * (setting != "hidden")
    base = {"external": -4.5, "first": 0.3, "second": 0.3}.get(setting, -0.8)
    pool["hired"] = rng.random(len(pool)) < expit(base + measured + own)
    given, stage = {"selected": "hired", "controls": CONTROLS}, None
    if setting in ("first", "second"):
        pool["other"] = rng.random(n) < expit(0.5 + 0.6 * pool["score"])
        stages = ["hired", "other"] if setting == "first" else ["other", "hired"]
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
    if setting == "external":
        reference = applicants(design.outcome, n, rng)[CONTROLS]
        return sb.Study(pool[pool["hired"]], population=reference, draws=DRAWS), stage
    seen = pool[np.ravel(given["selected"])[-1]]
    pool["performance"] = pool["performance"].where(seen)
    return sb.Study(pool, **given, **design.options, draws=DRAWS), stage


def true_correlation(design, n=2_000_000):
    return applicants(design.outcome, n, np.random.default_rng(0)).corr().iloc[0, 2]


def trial(design, n, seed):
    """Return the true odds ratio, and the rows of the table at 1 and at that ratio."""
    study, stage = simulate(design, n, np.random.default_rng(seed))
    sd = study.describe("score", "performance")["estimate"]["SD of performance", "selected"]
    odds_ratio = np.exp(design.log_odds * sd)
    table = study.sensitivity("score", "performance", odds_ratios=odds_ratio, stage=stage).table
    return odds_ratio, table.loc[1.0], table.loc[odds_ratio]


def measure(design, n, repeats):
    truth, trials = true_correlation(design), []
    for seed in progress(range(1, repeats + 1), "Pools"):
        try:
            trials.append(trial(design, n, seed))
        except sb.OverlapError:
            continue
    odds_ratios, *tables = zip(*trials, strict=True)
    row = {"pools": len(trials), "true r": truth, "odds ratio": np.mean(odds_ratios)}
    for name, rows in zip(("at 1", "at truth"), tables, strict=True):
        table = pd.DataFrame(rows)
        row[f"bias {name}"] = table["estimate"].mean() - truth
        row[f"coverage {name}"] = ((table["lower"] <= truth) & (truth <= table["upper"])).mean()
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--applicants", type=int, default=4000)
    args = parser.parse_args()
    rows = {
        name: measure(design, args.applicants, args.repeats)
        for name, design in progress(DESIGNS.items(), "Designs")
    }
    table = pd.DataFrame.from_dict(rows, orient="index").round(3)
    output = Path(__file__).parent / "output"
    output.mkdir(exist_ok=True)
    table.to_csv(output / "sensitivity.csv")
    print(table.to_string())


if __name__ == "__main__":
    main()
