"""How often each story's fit covers the population correlation of its own simulated data.

python -m benchmarks.story_fits [--datasets 100] [--applicants 1000] [--draws 1000] [--jobs 1]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from selbias import SelbiasError, stories
from selbias.progress import progress

OUTPUT = Path(__file__).parent / "output"
STORIES = ["Overfit", "WellFit", "LinearMAR", "MediatedSelection"]


def one_fit(story: stories.Story, applicants: int, draws: int, seed: int) -> dict[str, float]:
    """Fit what an employer would have: no true propensity, and outcomes for the hires alone."""
    data = story.simulate(applicants, seed=seed)
    truth = story.population_r(data.attrs["parameters"])
    observed = story.observed(data).drop(columns="propensity")
    try:
        result = story.fit(
            observed, draws=draws, tune=min(draws, 400), seed=seed + 10**6, pointwise=False
        )
    except SelbiasError:
        return {"seed": seed, "refused": 1, "covers_95": 0, "covers_80": 0}
    sampler = result.diagnostics.sampler
    covers = {p: result.interval(p / 100) for p in (95, 80)}
    return {
        "seed": seed,
        "refused": 0,
        **{f"covers_{p}": int(lower <= truth <= upper) for p, (lower, upper) in covers.items()},
        "error": result.estimate - truth,
        "uncorrected_error": result.uncorrected - truth,
        "divergences": sampler.divergences,
        "r_hat": sampler.r_hat,
        "worst_z": stories.predictive_check(result)["z"].abs().max(),
    }


def summary(fits: pd.DataFrame) -> dict[str, float]:
    return {
        "datasets": len(fits),
        "refused": fits["refused"].sum(),
        "95% covers": fits["covers_95"].mean(),
        "80% covers": fits["covers_80"].mean(),
        "bias": fits["error"].mean(),
        "RMSE": np.sqrt((fits["error"] ** 2).mean()),
        "uncorrected RMSE": np.sqrt((fits["uncorrected_error"] ** 2).mean()),
        "divergences": fits["divergences"].sum(),
        "worst R-hat": fits["r_hat"].max(),
        "worst predictive z": fits["worst_z"].max(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stories", nargs="+", choices=STORIES, default=STORIES)
    parser.add_argument("--datasets", type=int, default=100)
    parser.add_argument("--applicants", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    OUTPUT.mkdir(exist_ok=True)
    for name in options.stories:
        story = getattr(stories, name)()
        tasks = [
            delayed(one_fit)(story, options.applicants, options.draws, k)
            for k in range(options.datasets)
        ]
        finished = Parallel(n_jobs=options.jobs, return_as="generator")(tasks)
        fits = pd.DataFrame(progress(finished, name, total=len(tasks)))
        fits.to_csv(OUTPUT / f"story_fits_{name}.csv", index=False)
        figures = ", ".join(f"{key} {round(value, 3):g}" for key, value in summary(fits).items())
        print(f"{story.name}: {figures}", flush=True)


if __name__ == "__main__":
    main()
