import pickle

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import selbias as sb
from selbias.stories import Overfit, Story, plot_predictive_check, predictive_check
from selbias.stories.pools import without_noise

QUICK = {"draws": 150, "tune": 150, "seed": 1}
STORY = Overfit(effect=1.5, strong_correlation=0.9)


@pytest.fixture(scope="module")
def pool():
    """Scores and ratings in an employer's units."""
    data = STORY.simulate(800, seed=0).drop(columns="propensity")
    return data.assign(score=130 + 15 * data["score"], performance=3 + data["performance"] / 2)


@pytest.fixture(scope="module")
def fitted(pool):
    return STORY.fit(STORY.observed(pool), **QUICK)


def test_a_fit_recovers_the_population_correlation(fitted):
    lower, upper = fitted.interval(0.99)
    assert lower < STORY.population_r() < upper < fitted.uncorrected
    assert fitted.diagnostics.sampler.divergences == 0
    assert fitted.diagnostics.sampler.r_hat < 1.1
    truth = {"effect": 1.5, "strong_correlation": 0.9, "score_shift": 130, "score_scale": 15}
    truth |= {"performance_shift": 3, "performance_scale": 0.5}
    assert fitted.parameters.estimate.to_dict() == pytest.approx(truth, rel=0.15)
    np.testing.assert_array_equal(fitted.idata.posterior[fitted.name], fitted.draws)


def test_the_outcomes_of_the_rejected_are_never_read(pool):
    spoiled = pool.assign(performance=pool["performance"].where(pool["hired"], 1e6))
    seen = STORY._marginal(spoiled, None, None).evidence
    assert "performance" not in seen.everyone
    assert seen.selected_only["performance"].max() < 10


def test_a_fit_works_with_arviz(pool, fitted):
    idata, hires = fitted.idata, pool[pool["hired"]]
    loo = az.loo(idata)
    assert (loo.n_data_points, loo.p) == (800, pytest.approx(6, abs=2))
    assert idata.prior["effect"].mean() == pytest.approx(1, abs=0.1)
    np.testing.assert_array_equal(idata.observed_data["performance"], hires["performance"])
    predicted = idata.posterior_predictive["performance"].mean(["chain", "draw"]).to_pandas()
    assert predicted.corr(hires["performance"]) > 0.75
    assert predicted.mean() == pytest.approx(hires["performance"].mean(), abs=0.05)
    assert az.plot_ppc_dist(idata, var_names="performance", num_samples=3).viz["figure"].item().axes


def test_a_fit_answers_a_studys_questions_as_its_parameters_imply(fitted):
    p = fitted.idata.posterior
    exact = (p.performance_shift + p.performance_scale * 0.3 * p.effect).to_numpy()
    mean, line = fitted.mean("performance"), fitted.regression("performance ~ score")["score"]
    slope = (p.population_r * p.performance_scale / p.score_scale).to_numpy()
    for result, expected in [(mean, exact), (line, slope)]:
        assert result.draws.mean() == pytest.approx(expected.mean(), abs=0.12 * expected.std())
        assert result.draws.std() == pytest.approx(expected.std(), rel=0.1)
        assert np.corrcoef(result.draws.ravel(), expected.ravel())[0, 1] > 0.75
    within = fitted.correlation("score", "performance", by="cluster")
    strong = fitted.parameters.estimate["strong_correlation"]
    np.testing.assert_allclose(within.estimate, [0, strong], atol=0.01)
    assert within.uncorrected.isna().all()
    assert mean.uncorrected == pytest.approx(fitted.idata.observed_data["performance"].mean())
    with pytest.raises(sb.DataError, match="Did you mean 'score'"):
        fitted.mean("scor")


def test_the_noise_of_finite_pools_is_taken_out():
    signal, noise, other = np.random.default_rng(0).normal(size=(3, 4000))
    assert without_noise(signal + noise, noise - other).std() == pytest.approx(1, abs=0.05)


def test_a_fit_is_saved_and_pickled(fitted, tmp_path):
    fitted.save(tmp_path / "fit.nc")
    loaded = sb.load_result(tmp_path / "fit.nc")
    assert loaded.interval() == fitted.interval()
    assert predictive_check(loaded).equals(predictive_check(fitted))
    assert "observed_data" not in loaded.idata.children
    assert pickle.loads(pickle.dumps(fitted)).mean("hired").estimate == pytest.approx(
        0.185, abs=0.003
    )


def test_a_true_story_passes_its_predictive_check(pool, fitted):
    check = predictive_check(fitted)
    assert check.loc["selection rate", "observed"] == pool["hired"].mean()
    assert check["z"].abs().max() < 3.5
    assert len(plot_predictive_check(fitted).get_yticklabels()) == len(check)


def test_data_that_the_story_cannot_reproduce_are_refused(pool):
    lenient = pool.assign(hired=pool["hired"] | (pool.index % 3 == 0))
    with pytest.raises(sb.DataError, match="does not reproduce 'selection rate'"):
        STORY.fit(lenient, draws=50, tune=50, seed=0)


@pytest.mark.slow
def test_an_own_story_is_fitted_on_a_grid_fine_enough_for_it(own_story):
    # So exact a test falls between the nodes of the first grid.
    story = own_story.fix(validity=0.6, test_noise=0.07)
    data = story.simulate(400, seed=0)
    result = story.fit(data, draws=100, tune=100, seed=1)
    lower, upper = result.interval(0.99)
    assert lower < 0.6 / np.sqrt(1.0049 * 1.36) < upper < lower + 0.45
    assert result.idata.posterior.attrs["nodes"] > 21
    rows, test = result.idata.log_likelihood["offer"][0, 0], data["test"]
    exact = stats.norm.logpdf(test, 0, 1.0049**0.5) + stats.logistic.logsf(test - 1)
    np.testing.assert_allclose(rows[~data["offer"].to_numpy()], exact[~data["offer"]], atol=0.02)
    # The rows of the rejected do not depend on the one parameter.
    assert not az.loo(result.idata).warning
    hires, validity = data[data["offer"]], np.linspace(0, 1, 201)[:, None]
    rating = stats.norm(
        validity * hires["test"].to_numpy() / 1.0049, np.sqrt(1 + validity**2 * 0.0049 / 1.0049)
    )
    mass = special.softmax(rating.logpdf(hires["rating"]).sum(axis=1))
    drawn, mean = result.parameters.draws, mass @ validity[:, 0]
    assert drawn.mean() == pytest.approx(mean, abs=0.04)
    assert drawn.std() == pytest.approx(np.sqrt(mass @ (validity[:, 0] - mean) ** 2), rel=0.3)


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
