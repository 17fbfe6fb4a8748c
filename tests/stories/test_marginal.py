"""The derived likelihood against likelihoods worked out by hand."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import selbias as sb
from selbias.stories.evidence import read_evidence
from selbias.stories.likelihood import GRIDS
from selbias.stories.marginal import Marginal


def derived(story, data, grid=GRIDS[0]):
    """Each row's likelihood at the true parameters, in the order of the data."""
    values = {name: np.array(value) for name, value in data.attrs["parameters"].items()}
    constants = {name: values[name] for name in story.blueprint.constants}
    evidence = read_evidence(story, data)
    rows = Marginal.of(story.blueprint, evidence, grid).rows(constants, evidence)(values)
    return np.exp(rows)[np.argsort(np.argsort(~data[story.selected].to_numpy(), kind="stable"))]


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
    np.testing.assert_allclose(derived(own_story, data, GRIDS[1]), expected, rtol=1e-6)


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
