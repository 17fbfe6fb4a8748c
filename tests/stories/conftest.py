import numpy as np
import pymc as pm
import pytest

import selbias as sb


@pytest.fixture(scope="session")
def own_story():
    """A user's story, with no formula for its correlation and no propensity."""
    with pm.Model(coords={"applicant": range(10)}) as model:
        validity = pm.Uniform("validity", 0, 1)
        ability = pm.Normal("ability", dims="applicant")
        test = pm.Normal("test", ability, pm.Data("test_noise", 0.7), dims="applicant")
        pm.Normal("rating", validity * ability, 1, dims="applicant")
        pm.Bernoulli("offer", logit_p=test - 1, dims="applicant")
    return sb.stories.Story(model, x="test", y="rating", selected="offer", latent="ability")


@pytest.fixture(scope="session")
def panel_story():
    """A covariate, effects of sites, right-or-wrong items and two ordinal ratings."""
    coords = {"who": range(300), "site": ["north", "south", "west"], "item": list("abcd")}
    with pm.Model(coords=coords | {"rater": [1, 2]}) as model:
        age = pm.Data("age", np.random.default_rng(0).uniform(20, 60, 300), dims="who")
        office = pm.Data("office", np.arange(300) % 3, dims="who")
        ability = pm.Normal("ability", dims="who")
        margin = 1.5 * ability[:, None] - np.array([-1, -0.3, 0.3, 1])
        right = pm.Bernoulli("right", logit_p=margin, dims=("who", "item"))
        score = pm.Deterministic("score", right.sum(axis=1), dims="who")
        merit = pm.Normal("validity", 0, 2) * ability + pm.Normal("effect", dims="site")[office]
        merit += 0.5 * (age - age.mean()) / age.std()
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", 0, 2, shape=2, transform=ordered, initval=[-1, 1])
        rating = pm.OrderedLogistic("rating", merit[:, None], cuts, dims=("who", "rater"))
        pm.Deterministic("performance", rating.mean(axis=1), dims="who")
        pm.Bernoulli("hired", logit_p=score - 2, dims="who")
    fixed = {"validity": 1.5, "effect": [-1, 0, 1], "cuts": [-1, 1]}
    return sb.stories.Story(model, latent="ability", fixed=fixed)
