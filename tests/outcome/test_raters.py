import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import sem, t

from selbias.data.frames import Column
from selbias.errors import DataError
from selbias.outcome.raters import fit_leniency
from selbias.outcome.variance_components import RandomIntercepts

LME4 = json.loads((Path(__file__).parents[1] / "reference" / "raters.json").read_text())


def table(name):
    return pd.DataFrame(LME4["datasets"][name]["table"])


def codes(series):
    return pd.factorize(series, sort=True)[0]


@pytest.mark.parametrize("case", LME4["cases"], ids=lambda case: case["id"])
def test_reml_matches_lme4(case):
    data, wanted = table(case["inputs"]["data"]), case["outputs"]
    design = data.assign(**{"(Intercept)": 1.0})[list(wanted["estimate"])].to_numpy()
    factors = [codes(data[name]) for name in wanted["icc1"]]
    fit = RandomIntercepts(data["y"].to_numpy(), design, *factors).fit()
    assert fit.variances == pytest.approx(list(wanted["variance"].values()), abs=2e-6)
    assert fit.coefficients == pytest.approx(list(wanted["estimate"].values()), abs=1e-6)
    assert fit.covariance.diagonal() ** 0.5 == pytest.approx(list(wanted["se"].values()), abs=1e-6)
    assert fit.criterion == pytest.approx(wanted["reml_criterion"], abs=1e-6)


def nested(scale=1.0, shift=0.0, order=slice(None)):
    data = table("nested").iloc[order]
    x = Column("x", data["x"].to_numpy() / scale)
    return fit_leniency(scale * data["y"].to_numpy() + shift, codes(data["rater"]), [x])


def test_leniency_matches_lme4():
    (wanted,) = (case["outputs"] for case in LME4["cases"] if case["id"] == "nested/slope")
    assert nested().effects == pytest.approx(wanted["rater_effects"], abs=1e-5)
    assert nested().share == pytest.approx(wanted["icc1"]["rater"], abs=1e-5)


@given(st.floats(1e-3, 1e4), st.floats(-1e4, 1e4), st.integers(0, 99))
def test_units_and_row_order_do_not_matter(scale, shift, seed):
    order = np.random.default_rng(seed).permutation(len(table("nested")))
    adjusted = (nested(scale, shift, order).adjusted - shift) / scale
    assert adjusted == pytest.approx(nested().adjusted[order], abs=1e-4)


@pytest.mark.parametrize("size", [2, 10])
def test_adjusted_ratings_have_the_moments_of_one_raters(size):
    rng = np.random.default_rng(0)
    raters = np.arange(40_000) // size
    x, noise, leniency = rng.normal(size=(3, len(raters)))
    fair = 0.5 * x + noise
    adjusted = fit_leniency(fair + leniency[raters], raters, [Column("x", x)]).adjusted
    assert np.cov(x, adjusted) == pytest.approx(np.cov(x, fair), abs=0.025)


def test_the_mean_is_only_as_sure_as_the_raters_allow():
    rng = np.random.default_rng(0)
    raters = np.arange(600) // 20
    ratings = rng.normal(size=600) + rng.normal(size=30)[raters]
    fit = fit_leniency(ratings, raters, [])
    influence = fit.residuals[:, None] / 600
    error = np.hypot(np.linalg.norm(influence), np.linalg.norm(fit.loadings(influence)))
    means = ratings.reshape(30, 20).mean(axis=1)
    assert 1.96 * error == pytest.approx(t.ppf(0.975, 29) * sem(means), rel=0.005)


def test_requisitions_do_not_shelter_their_raters_leniency():
    rng = np.random.default_rng(0)
    raters = np.arange(4000) // 10
    requisition = Column("requisition", raters // 2, tuple(range(200)))
    fair = rng.normal(size=4000) + 0.5 * rng.normal(size=200)[requisition.values]
    fit = fit_leniency(fair + rng.normal(size=400)[raters], raters, [], [requisition])
    assert fit.adjusted.var() == pytest.approx(fair.var(), abs=0.15)


def test_a_rater_for_each_person_is_refused():
    with pytest.raises(DataError, match="rater of their own"):
        fit_leniency(np.arange(30.0), np.arange(30), [])
