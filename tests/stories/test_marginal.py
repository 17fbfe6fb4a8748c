"""The derived likelihood against likelihoods worked out by hand."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import selbias as sb
from selbias.stories.compiling import numpy_function
from selbias.stories.likelihood import GRIDS
from selbias.stories.replicates import replicator


def conditioned(story, data, **units):
    """The story with its data, and the true parameters."""
    marginal = story._marginal(data, None, None)
    values = {name: np.array(value) for name, value in data.attrs["parameters"].items()}
    for name in story.units:
        values |= {f"{name}_shift": 0.0, f"{name}_scale": 1.0}
    return marginal, marginal.evidence.given | values | units


def derived(story, data, grid=GRIDS[0], **units):
    marginal, values = conditioned(story, data, **units)
    return np.exp(marginal.rows(grid)(values))


def test_the_cluster_and_its_propensity_are_summed_out():
    story = sb.stories.WellFit(effect=2, strong_correlation=0.5, weak_correlation=0.2)
    data = story.simulate(80, seed=0)[["score", "performance", "hired"]]
    expected = 0
    for shift, rho, rate in [(0, 0.2, 0.05), (2, 0.5, 0.5)]:
        pair = stats.multivariate_normal([shift - 2, shift], [[1, rho], [rho, 1]])
        hired = rate * pair.pdf(data[["score", "performance"]])
        rejected = (1 - rate) * stats.norm(shift - 2).pdf(data["score"])
        expected += 0.5 * np.where(data["hired"], hired, rejected)
    np.testing.assert_allclose(derived(story, data), expected, rtol=1e-4)
    points = data.assign(score=100 + 15 * data["score"])
    in_points = derived(story, points, score_shift=100.0, score_scale=15.0)
    np.testing.assert_allclose(in_points, expected / 15, rtol=1e-4)


def test_an_outcome_that_drives_selection_is_integrated_out():
    story = sb.stories.LinearMAR(correlation=0.6)
    data = story.simulate(120, seed=0)

    def density(y, row):
        noisy = row.estimated_propensity
        return (
            stats.norm.pdf(row.score, -2)
            * stats.norm.pdf(y, 0.6 * (row.score + 2), 0.8)
            * stats.norm.pdf(special.logit(noisy), y - 2)
            / (noisy * (1 - noisy))
            * special.expit((y - 2) * (1 if row.hired else -1))
        )

    y = np.linspace(-9, 9, 2001)
    expected = [
        density(row.performance, row) if row.hired else integrate.simpson(density(y, row), x=y)
        for row in data.itertuples()
    ]
    np.testing.assert_allclose(derived(story, data), expected, rtol=1e-3)


def test_a_latent_trait_is_integrated_out(own_story):
    data = own_story.fix(validity=0.6).simulate(60, seed=0)
    pair = stats.multivariate_normal([0, 0], [[1.49, 0.6], [0.6, 1.36]])
    chance = special.expit(data["test"] - 1)
    expected = np.where(
        data["offer"],
        chance * pair.pdf(data[["test", "rating"]]),
        (1 - chance) * stats.norm.pdf(data["test"], 0, 1.49**0.5),
    )
    np.testing.assert_allclose(derived(own_story, data, GRIDS[2]), expected, rtol=1e-6)


def test_a_categorical_class_with_vector_parameters_is_summed_out():
    with pm.Model(coords={"applicant": range(3), "kind": list("abc")}) as model:
        shares = pm.Dirichlet("shares", np.ones(3), dims="kind")
        centres = pm.Normal("centres", dims="kind")
        kind = pm.Categorical("group", shares, dims="applicant")
        pm.Normal("score", centres[kind], dims="applicant")
        pm.Normal("performance", centres[kind], dims="applicant")
        pm.Bernoulli("hired", 0.5, dims="applicant")
    shares, centres = [0.2, 0.3, 0.5], [-1, 0, 2]
    story = sb.stories.Story(model, latent=["group"]).fix(shares=shares, centres=centres)
    data = story.simulate(40, seed=0)
    outcome = np.where(data[["hired"]], stats.norm.pdf(data[["performance"]], centres), 1)
    expected = 0.5 * (stats.norm.pdf(data[["score"]], centres) * outcome) @ shares
    np.testing.assert_allclose(derived(story, data), expected)


@pytest.mark.parametrize("code", [np.nan, -99.0])
def test_a_column_can_be_known_for_the_selected_alone(code):
    story = sb.stories.MediatedSelection()
    data = story.simulate(40, seed=0)
    data.loc[~data["hired"], "mediator"] = code
    gap = np.linspace(-5, 5, 4001)[:, None]
    density = stats.norm.pdf(gap, 1 - 1.5 * data["score"].to_numpy(), np.hypot(0.5, 0.3))
    expected = integrate.simpson(density * (1 - gap.clip(0.1, 1)), x=gap[:, 0], axis=0)
    rejected = ~data["hired"].to_numpy()
    np.testing.assert_allclose(derived(story, data)[rejected], expected[rejected], rtol=0.01)


def panel_likelihood(data):
    ability, weights = np.polynomial.hermite_e.hermegauss(60)
    ability = ability[:, None]
    density = stats.bernoulli.pmf(data["hired"], special.expit(data["score"] - 2))
    for item, difficulty in zip("abcd", [-1, -0.3, 0.3, 1], strict=True):
        chance = special.expit(1.5 * ability - difficulty)
        density = density * stats.bernoulli.pmf(data[f"right_{item}"], chance)
    merit = 1.5 * ability + (data["office"] - 1 + 0.5 * stats.zscore(data["age"])).to_numpy()
    edges = np.array([-np.inf, -1, 1, np.inf])
    for rating in data[["rating_1", "rating_2"]].to_numpy().T:
        chance = special.expit(edges[rating + 1] - merit) - special.expit(edges[rating] - merit)
        density = density * np.where(data["hired"], chance, 1)
    return weights @ density / weights.sum()


def test_covariates_sites_items_and_ratings_however_they_are_written(panel_story):
    data = panel_story.simulate(90, seed=0)
    expected = panel_likelihood(data)
    np.testing.assert_allclose(derived(panel_story, data), expected, rtol=1e-4)
    export = panel_story.observed(data).drop(columns="score")
    export = export.rename(columns={f"right_{item}": item for item in "abcd"})
    export["office"] = np.array(["north", "south", "west"])[export["office"]]
    np.testing.assert_allclose(derived(panel_story, export[::-1]), expected[::-1], rtol=1e-4)


def test_the_conditioned_model_is_an_ordinary_pymc_model(panel_story):
    data = panel_story.simulate(90, seed=0)
    model = panel_story.condition(data)
    assert {variable.name for variable in model.free_RVs} == {"validity", "effect", "cuts"}
    rows = numpy_function(model.value_vars, model.logp(model["hired"], sum=False)[0])
    point = {"validity": 1.5, "effect": [-1.0, 0, 1], "cuts_ordered__": [-1, np.log(2)]}
    found = rows(*(point[variable.name] for variable in model.value_vars))
    np.testing.assert_allclose(np.exp(found), panel_likelihood(data), rtol=1e-4)
    hired = pm.draw(model["hired"], 20, random_seed=0, mode="FAST_COMPILE")
    assert hired.shape == (20, 90)
    assert hired.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.drop(columns="right_b"), "no column 'right_b'"),
        (lambda d: d.assign(office=d["office"] + 1), "groups that the story lacks"),
        (lambda d: d.assign(office=d["office"] - 1), "groups that the story lacks"),
        (lambda d: d.assign(score=d["score"] / 4), "not what the story computes"),
        (lambda d: d.drop(columns="age")[::-1], "no column for the covariate 'age'"),
        (lambda d: d.assign(age=d["age"].where(d["hired"])), "each covariate for everyone"),
        (lambda d: d.eval("rating_1 = rating_1 + 1").drop(columns="performance"), "subtract 1"),
    ],
)
def test_columns_that_do_not_suit_the_story_are_refused(panel_story, spoil, message):
    with pytest.raises(sb.DataError, match=message):
        panel_story.condition(spoil(panel_story.simulate(300, seed=0)))


def test_top_down_selection_is_ignorable_if_what_it_ranks_is_seen():
    with pm.Model(coords={"person": range(3)}) as model:
        score, interview = pm.Normal("score", dims="person"), pm.Normal("interview", dims="person")
        pm.Normal("performance", pm.Normal("slope") * score, dims="person")
        rank = pt.argsort(pt.argsort(-score - interview))
        pm.Deterministic("hired", rank < 20, dims="person")
    story = sb.stories.Story(model).fix(slope=0.5)
    data = story.simulate(60, seed=0)
    outcome = np.where(data["hired"], stats.norm.pdf(data["performance"], data["score"] / 2), 1)
    expected = stats.norm.pdf(data[["score", "interview"]]).prod(axis=1) * outcome
    np.testing.assert_allclose(derived(story, data), expected)
    with pytest.raises(sb.DataError, match="exact function of 'interview'"):
        story.condition(data.drop(columns="interview"))


def test_a_cut_off_on_a_covariate_leaves_the_rejected_nothing_to_explain():
    with pm.Model(coords={"person": range(60)}) as model:
        score = pm.Data("score", np.linspace(-2, 2, 60), dims="person")
        pm.Normal("performance", pm.Normal("slope") * score, dims="person")
        pm.Deterministic("hired", score > 0, dims="person")
    story = sb.stories.Story(model).fix(slope=0.5)
    data = story.simulate(60, seed=0)
    expected = np.where(data["hired"], stats.norm.pdf(data["performance"], data["score"] / 2), 1)
    np.testing.assert_allclose(derived(story, data), expected)
    marginal, values = conditioned(story, data)
    drawn = replicator(story, marginal.evidence, GRIDS[0])(values, np.random.default_rng(0))
    assert (drawn["hired"].sum(), len(drawn["performance"])) == (30, 30)


def test_a_hires_outcome_is_predicted_from_their_score_and_from_being_hired():
    story = sb.stories.LinearMAR(correlation=0.6)
    data = story.simulate(150, seed=0)[["score", "performance", "hired"]]
    marginal, values = conditioned(story, data)
    replicate, rng = replicator(story, marginal.evidence, GRIDS[0]), np.random.default_rng(0)
    drawn = [replicate(values, rng) for _ in range(600)]
    y = np.linspace(-8, 8, 801)[:, None]
    joint = stats.norm.pdf(y, 0.6 * (data["score"].to_numpy() + 2), 0.8) * special.expit(y - 2)
    hired, outcome = ([one[name] for one in drawn] for name in ("hired", "performance"))
    np.testing.assert_allclose(np.mean(hired, axis=0), joint.sum(axis=0) * 0.02, atol=0.07)
    expected = ((y * joint).sum(axis=0) / joint.sum(axis=0))[data["hired"]]
    np.testing.assert_allclose(np.mean(outcome, axis=0), expected, atol=0.12)
