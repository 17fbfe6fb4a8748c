import numpy as np
import pymc as pm
import pytest

import selbias as sb
from selbias.stories import Overfit, Story, plot_predictive_check, predictive_check

QUICK = {"draws": 300, "tune": 200, "seed": 1}
STORY = Overfit(effect=1.5, strong_correlation=0.9)


@pytest.fixture(scope="module")
def pool():
    return STORY.simulate(2000, seed=0).drop(columns="propensity")


@pytest.fixture(scope="module")
def fitted(pool):
    return STORY.fit(STORY.observed(pool), **QUICK)


def test_a_fit_recovers_the_population_correlation(fitted):
    lower, upper = fitted.interval(0.99)
    assert lower < STORY.population_r() < upper < fitted.uncorrected - 0.1
    assert fitted.diagnostics.sampler.divergences == 0
    assert fitted.diagnostics.sampler.r_hat < 1.03
    truth = {"effect": 1.5, "strong_correlation": 0.9}
    assert fitted.parameters.estimate.to_dict() == pytest.approx(truth, abs=0.12)
    np.testing.assert_array_equal(fitted.idata.posterior[fitted.name], fitted.draws)


def test_the_outcomes_of_the_rejected_are_never_read(pool, fitted):
    spoiled = pool.assign(performance=pool["performance"].where(pool["hired"], 1e6))
    np.testing.assert_array_equal(STORY.fit(spoiled, **QUICK).draws, fitted.draws)


def test_a_true_story_passes_its_predictive_check(pool, fitted):
    check = predictive_check(fitted)
    assert check.loc["selection rate", "observed"] == pool["hired"].mean()
    assert check["z"].abs().max() < 3.5
    assert len(plot_predictive_check(fitted).get_yticklabels()) == len(check)


def test_data_on_another_scale_are_refused(pool):
    shifted = pool.assign(performance=pool["performance"] + 3)
    with pytest.raises(sb.DataError, match="does not reproduce 'mean of performance, selected'"):
        STORY.fit(shifted, **QUICK)
    assert "does not reproduce" in STORY.fit(shifted, allow_misfit=True, **QUICK).notes[-1]


def test_an_own_story_is_fitted_on_a_grid_fine_enough_for_it(own_story):
    # So exact a test falls between the nodes of the first grid.
    story = own_story.fix(validity=0.6, test_noise=0.15)
    result = story.fit(story.simulate(400, seed=0), draws=150, tune=150, seed=1)
    lower, upper = result.interval(0.99)
    assert lower < 0.6 / np.sqrt(1.0225 * 1.36) < upper < lower + 0.45


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d[d["hired"]], "needs the rejected"),
        (lambda d: d.drop(columns="score"), "no column 'score'"),
        (lambda d: d.assign(performance=d["performance"].mask(d.index < 50)), "missing in"),
        (lambda d: d.assign(score=d["score"].mask(d.index < 3)), "missing in 3 rows"),
        (lambda d: d.assign(estimated_propensity=100 * d["estimated_propensity"]), "impossible"),
    ],
)
def test_bad_data_are_refused(pool, spoil, message):
    with pytest.raises(sb.DataError, match=message):
        STORY.fit(spoil(pool), **QUICK)


def test_a_story_that_couples_its_applicants_is_not_fitted():
    with pm.Model(coords={"applicant": range(3)}) as model:
        score = pm.Normal("score", dims="applicant")
        pm.Normal("performance", pm.Normal("slope") * score, dims="applicant")
        pm.Bernoulli("hired", logit_p=score - score.mean(), dims="applicant")
    story = Story(model)
    with pytest.raises(sb.DataError, match="depend on the others"):
        story.fit(story.simulate(100, seed=0), **QUICK)
