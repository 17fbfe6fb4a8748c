"""Table 1 and Figures 1 to 4 of Bakhos et al., regenerated and set beside the paper's values.

python -m benchmarks.table1 [--datasets 1000] [--jobs 2] [--seed 0]
"""

import argparse
import sys
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from selbias import stories

OUTPUT = Path(__file__).parent / "output"
SIZES = [1_000, 10_000, 100_000]
# Bakhos et al., "Inverse Propensity Weighting for evaluating employee assessments", Table 1.
PAPER = pd.DataFrame(
    [
        [-0.021, -0.020, -0.020, 0.129, 0.130, 0.122, -0.149, -0.145, -0.151],
        [0.047, 0.014, 0.004, 0.216, 0.225, 0.216, 0.080, 0.089, 0.083],
        [-0.015, -0.015, -0.016, 0.150, 0.151, 0.143, -0.080, -0.076, -0.081],
        [0.037, 0.014, 0.003, 0.169, 0.151, 0.146, 0.002, 0.001, 0.000],
        [-0.080, -0.096, -0.101, -0.091, -0.103, -0.128, -0.160, -0.157, -0.157],
        [-0.009, -0.007, -0.004, 0.017, -0.007, -0.022, 0.001, -0.002, -0.000],
        [-0.098, -0.099, -0.101, -0.002, -0.029, -0.075, -0.055, -0.064, -0.098],
        [-0.013, -0.008, -0.004, 0.037, 0.009, -0.008, -0.006, -0.001, -0.000],
    ],
    index=stories.PAPER_CORRECTIONS,
    columns=pd.MultiIndex.from_product([["Linear MAR", "Overfit", "Well-fit"], SIZES]),
)

# The paper's rows for Cases I and V are matched with the textbook forms, which take the positive
# root. The signed forms of selbias.classical are listed after them.
SIGNED = {"Case I, signed": "Case I", "Case V, signed": "Case V"}
CORRECTIONS = {name: name for name in PAPER.index} | {
    name: f"{name} positive root" for name in SIGNED.values()
}


def side_by_side(ours: pd.DataFrame) -> str:
    """A Markdown table whose cells read "ours (the paper's)"."""
    lines = [["Correction", *(f"{story} {n:,}" for story, n in PAPER)], ["---"] * 10]
    for name in PAPER.index:
        pairs = zip(ours.loc[name], PAPER.loc[name], strict=True)
        lines.append([name, *(f"{mine:.3f} ({theirs:.3f})" for mine, theirs in pairs)])
    lines += [[name, *(f"{mine:.3f}" for mine in ours.loc[name])] for name in SIGNED]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def agreement(ours: pd.DataFrame) -> bool:
    """Print each comparison with the paper, and return whether all are within their bounds."""
    gap, clusters = (ours - PAPER).abs(), ["Overfit", "Well-fit"]
    linear = gap["Linear MAR"].max(axis=None, skipna=False)
    snips = gap.loc[["SNIPS", "Truncated SNIPS"], clusters].max(axis=None, skipna=False)
    large = PAPER[clusters].abs() >= 0.05
    opposed = (large & (np.sign(ours[clusters]) != np.sign(PAPER[clusters]))).sum(axis=None)
    print(f"Linear MAR, largest gap: {linear:.4f} (bound 0.015)")
    print(f"Cluster stories, SNIPS rows, largest gap: {snips:.4f} (bound 0.025)")
    print(f"Cluster stories, opposite signs: {opposed} of {large.sum(axis=None)} biases ≥ 0.05")
    print(f"Cluster stories, all rows, largest gap: {gap[clusters].max(axis=None):.4f}")
    return linear <= 0.015 and snips <= 0.025 and opposed == 0


def save_figures(study: stories.Simulation) -> None:
    examples = [
        stories.LinearMAR(correlation=0.6),
        stories.Overfit(effect=1.5, strong_correlation=0.9),
        stories.WellFit(effect=2.5, strong_correlation=0.4, weak_correlation=0.2),
    ]
    figure, panels = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    for story, ax in zip(examples, panels, strict=True):
        story.plot(story.simulate(1500, seed=0), ax=ax)
    figures = [figure, *(study.plot(story.name) for story in examples)]
    for number, figure in enumerate(figures, 1):
        figure.savefig(OUTPUT / f"table1_figure{number}.png", dpi=80)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    start = time.perf_counter()
    study = stories.simulation_study(
        [stories.LinearMAR(), stories.Overfit(), stories.WellFit()],
        sizes=SIZES,
        corrections=CORRECTIONS | SIGNED,
        datasets=options.datasets,
        intervals=False,
        seed=options.seed,
        n_jobs=options.jobs,
    )
    OUTPUT.mkdir(exist_ok=True)
    table = study.table
    table.to_csv(OUTPUT / "table1.csv", index=False)
    ours = table.pivot(index="correction", columns=["story", "n"], values="bias")[PAPER.columns]
    print(side_by_side(ours), end="\n\n")
    agrees = agreement(ours.loc[PAPER.index])
    print(f"Largest Monte Carlo standard error: {table['bias_se'].max():.4f}")
    print(
        table.loc[table["failures"] > 0, ["story", "n", "correction", "failures"]].to_string(
            index=False
        )
    )
    save_figures(stories.Simulation(study.runs[study.runs["correction"].isin(PAPER.index)]))
    print(f"{time.perf_counter() - start:.0f} s; table and figures are in {OUTPUT}")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
