import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from selbias.data.frames import Column
from selbias.errors import DataError
from selbias.outcome.raters import remove_leniency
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
    return remove_leniency(scale * data["y"].to_numpy() + shift, codes(data["rater"]), [x])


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
    adjusted = remove_leniency(fair + leniency[raters], raters, [Column("x", x)]).adjusted
    assert np.cov(x, adjusted) == pytest.approx(np.cov(x, fair), abs=0.025)


def test_the_mean_is_only_as_sure_as_the_raters_allow():
    rng = np.random.default_rng(0)
    raters = np.arange(600) // 20
    ratings = rng.normal(size=600) + rng.normal(size=30)[raters]
    fit = remove_leniency(ratings, raters, [])
    influence = fit.residuals / 600 + fit.influence(np.full((600, 1), 1 / 600))[:, 0]
    of_raters_means = ratings.reshape(30, 20).mean(axis=1).std() / np.sqrt(30)
    assert np.linalg.norm(np.bincount(raters, influence)) == pytest.approx(of_raters_means)


def test_a_rater_for_each_person_is_refused():
    with pytest.raises(DataError, match="rater of their own"):
        remove_leniency(np.arange(30.0), np.arange(30), [])
