"""Error and interval coverage of the population correlation, for every method on external data.

Run as ``python -m benchmarks.external_coverage [--peers PYTHON]``, where that interpreter
has empirical-calibration. A refusal counts as a miss.
"""

import argparse

import numpy as np
import pandas as pd

import selbias as sb
from benchmarks.external_designs import OUTPUT, TRUE_R, designs, weighted_r
from benchmarks.external_peers import run_peer
from selbias.progress import progress
from selbias.weighting.registry import resolve_weighting

METHODS = ("logistic", "entropy", "raking", "kmm", "ulsif", "kliep", "margins")


class FittedOnce:
    """A method whose first fit is kept, so that both estimators share it."""

    def __init__(self, name):
        self.name, self.weights = name, None

    def weigh(self, problem):
        self.weights = self.weights or resolve_weighting(self.name).weigh(problem)
        return self.weights


def margins_of(design):
    """Return the shares, means and SDs that a census of the population would publish."""
    census = design(200_000, np.random.default_rng(0))[1]
    return {
        name: (v.mean(), v.std()) if v.dtype.kind == "f" else v.value_counts(normalize=True)
        for name, v in census.items()
    }


def attempt(sample, population, **options):
    """Return the estimate's error and whether its 95% interval holds the truth."""
    try:
        result = sb.Study(sample, population=population, **options).correlation("x0", "y")
    except sb.SelbiasError:
        return np.nan, False
    lower, upper = result.interval()
    return result.estimate - TRUE_R, lower <= TRUE_R <= upper


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers")
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options = parser.parse_args()
    rows = []
    for name, design in designs().items():
        draws = [design(options.rows, np.random.default_rng(s)) for s in range(options.seeds)]
        margins = margins_of(design)
        for sample, reference, _ in progress(draws, name):
            rows.append((name, "uncorrected", "", sample["x0"].corr(sample["y"]) - TRUE_R, np.nan))
            for method in options.methods:
                if method == "margins":
                    rows.append((name, method, "weights", *attempt(sample, margins)))
                    continue
                shared = FittedOnce(method)
                for estimator in ("doubly_robust", "weights"):
                    outcome = attempt(sample, reference, weighting=shared, estimator=estimator)
                    rows.append((name, method, estimator, *outcome))
        if options.peers:
            peer = "empirical_calibration"
            for draw, (weights, _) in zip(draws, run_peer(options.peers, peer, draws), strict=True):
                rows.append((name, peer, "weights", weighted_r(draw[0], weights) - TRUE_R, np.nan))
    runs = pd.DataFrame(rows, columns=["design", "method", "estimator", "error", "covered"])
    table = runs.groupby(["design", "method", "estimator"], sort=False).agg(
        bias=("error", "mean"),
        rmse=("error", lambda error: np.sqrt(np.mean(error**2))),
        coverage=("covered", "mean"),
        refused=("error", lambda error: error.isna().sum()),
    )
    OUTPUT.mkdir(exist_ok=True)
    table.to_csv(OUTPUT / f"external_coverage_{options.rows}.csv")
    print(table.astype(float).round(4).to_string())


if __name__ == "__main__":
    main()
