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
