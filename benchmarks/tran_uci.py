"""Table 1 of Tran and Aussem: importance-weighted SVMs on ten UCI data sets.

Run as ``python -m benchmarks.tran_uci FOLDER``, where each file's last column is its target.

Each trial draws at most 600 rows and splits them in three: a pool, from which the training rows are
selected, a reference sample of Xs, and a test set. Xs is the target and the input most correlated
with it. The paper leaves out the split, the grid, and a, b and c; ours were fixed before any run.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats
from scipy.special import expit
from sklearn import config_context
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR

from benchmarks.external_designs import OUTPUT, bare_weights
from selbias import style
from selbias.progress import progress

# On standard scores, with x1 signed to correlate positively with y.
A, B, C = 1.0, 1.0, 0.0
MOST_ROWS = 600
SHARES = (0.5, 0.25, 0.25)
GAMMAS = (0.1, 0.3, 1.0, 3.0)  # over the number of features
FOLDS = 5
METHODS = ["no weighting", "KMM", "uLSIF", "true weights", "unbiased"]
PAPER = {
    "pima_diabetes": (0.338, 0.266, 0.332, 0.287, 0.258),
    "ionosphere": (0.069, 0.066, 0.067, 0.067, 0.065),
    "breast_cancer_wisconsin": (0.044, 0.039, 0.043, 0.040, 0.038),
    "haberman": (0.264, 0.262, 0.263, 0.262, 0.262),
    "german_credit": (0.300, 0.298, 0.298, 0.298, 0.295),
    "airfoil_self_noise": (0.534, 0.470, 0.475, 0.445, 0.403),
    "abalone": (0.526, 0.484, 0.521, 0.466, 0.456),
    "computer_hardware": (0.326, 0.321, 0.321, 0.319, 0.305),
    "auto_mpg": (0.268, 0.298, 0.212, 0.203, 0.129),
    "boston_housing": (0.323, 0.327, 0.349, 0.332, 0.298),
}


def load(path):
    """Return standardised inputs, the target, Xs, and each row's chance of selection."""
    frame = pd.read_csv(path)
    inputs, y = pd.get_dummies(frame.iloc[:, :-1], dtype=float), frame.iloc[:, -1]
    inputs = inputs.loc[:, inputs.std() > 0]
    inputs = (inputs - inputs.mean()) / inputs.std()
    correlations = inputs.corrwith(y)
    leading = correlations.abs().idxmax()
    x1 = inputs[leading]
    if y.nunique() == 2:
        chance = np.where((x1 > 0) & (y == 1), 0.5, 1.0)
    else:
        y = (y - y.mean()) / y.std()
        chance = expit(A * np.sign(correlations[leading]) * x1 + B * y + C).to_numpy()
    return inputs.to_numpy(), y.to_numpy(), pd.DataFrame({"x1": x1, "y": y}), chance


def tuned_error(kernels, y, train, weights, test):
    """Tune the kernel's width by weighted cross-validation; return the error on the test rows."""
    model = (SVC if y.dtype.kind == "i" else SVR)(kernel="precomputed")
    # A row of weight zero has no say, and the solver mishandles it with a precomputed kernel.
    train, weights = train[weights > 0], weights[weights > 0] / weights.mean()

    def errors(kernel, kept, rows):
        fitted = train[kept]
        model.fit(kernel[np.ix_(fitted, fitted)], y[fitted], sample_weight=weights[kept])
        # For a target of 0 and 1, the squared error is the error rate.
        return (model.predict(kernel[np.ix_(rows, fitted)]) - y[rows]) ** 2

    def held_out(kernel):
        folds = (np.arange(len(train)) % FOLDS == fold for fold in range(FOLDS))
        return sum(weights[out] @ errors(kernel, ~out, train[out]) for out in folds)

    return errors(min(kernels, key=held_out), slice(None), test).mean()


def trial(data, seed):
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(data[1]))[:MOST_ROWS]
    inputs, y, controls, chance = (part.take(rows, axis=0) for part in data)
    cuts = (np.cumsum(SHARES[:2]) * len(rows)).astype(int)
    pool, reference, test = np.split(np.arange(len(rows)), cuts)
    train = pool[rng.random(len(pool)) < chance[pool]]
    sides = controls.iloc[train], controls.iloc[reference], ["x1", "y"]
    fits = [
        (train, np.ones(len(train))),
        (train, bare_weights(*sides, "kmm")),
        (train, bare_weights(*sides, "ulsif")),
        (train, 1 / chance[train]),
        (pool, np.ones(len(pool))),
    ]
    kernels = [rbf_kernel(inputs, gamma=gamma / inputs.shape[1]) for gamma in GAMMAS]
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return [tuned_error(kernels, y, *fit, test) for fit in fits]


def compare_ranks(means):
    """Return mean ranks, Friedman's p, and Nemenyi's critical difference and pairwise p-values."""
    sets, methods = means.shape
    ranks = means.rank(axis=1).mean().sort_values()
    error = np.sqrt(methods * (methods + 1) / (12 * sets))
    spread = stats.studentized_range(methods, np.inf)
    gaps = np.abs(ranks.to_numpy()[:, None] - ranks.to_numpy())
    pairs = pd.DataFrame(spread.sf(gaps / error), ranks.index, ranks.index)
    return (
        ranks,
        stats.friedmanchisquare(*means.to_numpy().T).pvalue,
        spread.ppf(0.95) * error,
        pairs,
    )


def draw_ranks(ranks, critical, path):
    """Draw Demšar's diagram: the best is on the right, and a bar joins what does not differ."""
    ax = style.axes(size=(6.4, 2.1))
    worst = len(ranks)
    for place, (name, rank) in enumerate(ranks.items()):
        best_half = place < worst / 2
        depth, edge = (2 + place, 0.9) if best_half else (1 + worst - place, worst + 0.1)
        ax.plot([rank, rank, edge], [0, depth, depth], color=style.INK, lw=1)
        side = "left" if best_half else "right"
        ax.text(edge, depth, f" {name} ({rank:.2f}) ", ha=side, va="center")
    ends = {ranks[ranks < rank + critical].max(): rank for rank in ranks[::-1]}
    for level, (end, start) in enumerate(ends.items()):
        ax.plot([start, end], [0.5 + 0.45 * level] * 2, color=style.CORRECTED, lw=4)
    ax.set(xlim=(worst + 0.1, 0.9), ylim=(3.5, 0), yticks=[], xticks=range(1, worst + 1))
    ax.set_title(f"Mean rank; a bar joins ranks closer than {critical:.2f}", fontsize=10)
    ax.xaxis.tick_top()
    ax.spines[["left", "bottom"]].set_visible(False)
    ax.spines["top"].set_visible(True)
    ax.figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    runs = {}
    for name in progress(PAPER, "Data sets"):
        data = load(options.folder / f"{name}.csv")
        trials = (delayed(trial)(data, seed) for seed in range(options.trials))
        runs[name] = pd.DataFrame(Parallel(options.jobs)(trials), columns=METHODS)
    errors = pd.concat(runs, names=["data", "trial"])
    OUTPUT.mkdir(exist_ok=True)
    errors.to_csv(OUTPUT / "tran_uci.csv")

    print("| data | " + " | ".join(METHODS) + " |\n" + "|---" * 6 + "|")
    for name, run in runs.items():
        cells = zip(run.mean(), run.std(), PAPER[name], strict=True)
        print(f"| {name} |", *(f"{m:.3f} ± {sd:.3f} ({paper:.3f}) |" for m, sd, paper in cells))
    means = errors.groupby("data").mean().drop(columns="unbiased")
    ranks, friedman, critical, pairs = compare_ranks(means)
    print(f"\nMean ranks\n{ranks.to_string()}\n\nFriedman p = {friedman:.3g}")
    print(f"Nemenyi critical difference {critical:.2f}; p-values\n{pairs.round(3).to_string()}")
    draw_ranks(ranks, critical, OUTPUT / "tran_ranks.png")


if __name__ == "__main__":
    main()
