"""Speed and weight error beside the peers, and KMM's time and memory at 100,000 rows a side.

Run as ``python -m benchmarks.external_speed --peers PYTHON --adapt PYTHON``, with one
BLAS thread. The first interpreter needs skada, densratio and empirical-calibration; the second
needs adapt and a NumPy that TensorFlow accepts. Both need pandas. Our times are those of
``Study(...).weights()``, checks included. Weight error is the mean squared error of weights with a
mean of 1, over the true weights' variance, so that no weighting scores 1.
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd

import selbias as sb
from benchmarks.external_designs import OUTPUT, designs
from benchmarks.external_peers import run_peer

OURS = ("logistic", "entropy", "kmm", "ulsif", "kliep")
RIVALS = {
    "skada_kmm": "kmm",
    "adapt_kmm": "kmm",
    "densratio_ulsif": "ulsif",
    "empirical_calibration": "entropy",
}


def run_ours(method, sample, reference):
    start = time.process_time()
    weights = sb.Study(sample, population=reference, weighting=method).weights()
    return weights.to_numpy(), time.process_time() - start


def weight_error(weights, truth):
    truth = truth / truth.mean()
    return np.mean((weights / weights.mean() - truth) ** 2) / truth.var()


def at_scale(design):
    sample, reference, truth = design(100_000, np.random.default_rng(0))
    weights, seconds = run_ours("kmm", sample, reference)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"KMM, 10 controls, 100,000 rows a side: {seconds:.1f} s, {megabytes:.0f} MB for the "
        f"whole process, weight error {weight_error(weights, truth):.3f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers")
    parser.add_argument("--adapt")
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    every = designs()
    at_scale(every["10 controls"])

    rows = []
    for name, design in every.items():
        draws = [design(options.rows, np.random.default_rng(s)) for s in range(options.seeds)]
        runs = {method: [run_ours(method, *draw[:2]) for draw in draws] for method in OURS}
        for peer in RIVALS:
            if python := options.adapt if peer == "adapt_kmm" else options.peers:
                runs[peer] = run_peer(python, peer, draws)
        for method, results in runs.items():
            for (weights, seconds), (*_, truth) in zip(results, draws, strict=True):
                rows.append((name, method, seconds, weight_error(weights, truth)))
    table = pd.DataFrame(rows, columns=["design", "method", "seconds", "error"])
    table = table.groupby(["design", "method"], sort=False).agg(
        {"seconds": "median", "error": "mean"}
    )
    ours = table.loc[[(name, RIVALS.get(method, method)) for name, method in table.index]]
    table[["seconds / ours", "error / ours"]] = table.to_numpy() / ours.to_numpy()
    OUTPUT.mkdir(exist_ok=True)
    table.to_csv(OUTPUT / "external_speed.csv")
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
