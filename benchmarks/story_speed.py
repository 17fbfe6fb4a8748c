"""How long a latent-ability story with ordinal ratings takes to fit, by stage.

python -m benchmarks.story_speed [--applicants 600] [--items 0] [--raters 1]
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import pymc as pm

from selbias import stories
from selbias.stories import fitting, marginal

TRUTH = {"validity": 1.2, "noise": 0.7, "bar": -0.8, "strictness": 1.3, "cuts": [-2, -0.7, 0.7, 2]}


def latent_ability(items: int, raters: int) -> stories.Story:
    """A score, or the sum of right answers, and five-point ratings all measure one ability."""
    coords = {"person": range(10), "item": range(max(items, 1)), "rater": range(raters)}
    with pm.Model(coords=coords) as model:
        ability = pm.Normal("ability", dims="person")
        if items:
            margin = ability[:, None] - pm.Normal("difficulty", dims="item")
            right = pm.Bernoulli("right", logit_p=margin, dims=("person", "item"))
            score = pm.Deterministic("score", 5 * right.mean(axis=1) - 2.5, dims="person")
        else:
            score = pm.Normal("score", ability, pm.HalfNormal("noise"), dims="person")
        cuts = pm.Normal("cuts", [-3, -1, 1, 3], 1.5, transform=pm.distributions.transforms.ordered)
        merit = pm.Normal("validity", 0, 1.5) * ability[:, None]
        ratings = pm.OrderedLogistic("rating", merit, cuts, dims=("person", "rater"))
        pm.Deterministic("performance", ratings.mean(axis=1), dims="person")
        odds = pm.Normal("bar", 0, 2) + pm.Normal("strictness", 0, 2) * score
        pm.Bernoulli("hired", logit_p=odds, dims="person")
    fixed = {name: value for name, value in TRUTH.items() if name in model.named_vars}
    return stories.Story(model, latent="ability", fixed=fixed)


@contextmanager
def timed(label: str) -> Iterator[None]:
    cpu, wall = time.process_time(), time.perf_counter()
    yield
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    print(f"{label:<28}{cpu:6.1f} s of CPU{wall:8.1f} s on the clock", flush=True)


def stage(module: Any, name: str, label: str) -> Any:
    function: Callable[..., Any] = getattr(module, name)
    return patch.object(module, name, timed(f"  {label}")(function))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--applicants", type=int, default=600)
    parser.add_argument("--items", type=int, default=0)
    parser.add_argument("--raters", type=int, default=1)
    options = parser.parse_args()
    story = latent_ability(options.items, options.raters)
    pool = story.simulate(options.applicants, seed=0)
    with (
        stage(marginal, "compile_model", "compiling"),
        stage(fitting, "sample", "sampling"),
        stage(fitting, "_population_r", "population correlation"),
        stage(fitting, "_add_groups", "ArviZ groups"),
        timed("whole fit"),
    ):
        fit = story.fit(story.observed(pool), seed=1)
    with timed("a regression"):
        fit.regression("performance ~ score")
    lower, upper = fit.interval()
    truth = story.population_r(pool.attrs["parameters"])
    print(f"r = {fit.estimate:.3f} ({lower:.3f} to {upper:.3f}); truth {truth:.3f}")
    print(f"{fit.diagnostics.sampler}; {fit.idata.posterior.attrs['nodes']} nodes")


if __name__ == "__main__":
    main()
