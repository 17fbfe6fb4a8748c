import numpy as np
import pandas as pd
import pytest

import selbias as sb
from selbias.stories import heckman, heckman_model
from selbias.stories.heckman_design import read_equations

WOOLDRIDGE = {
    "outcome": "log(wage) ~ educ + exper + I(exper**2)",
    "selection": "lfp ~ nwifeinc + educ + exper + I(exper**2) + age + kids5 + kids618",
}


def case(reference, name):
    return next(c["outputs"] for c in reference("heckman_mroz")["cases"] if c["id"] == name)


def pool(n=3000):
    """Selection favours a high outcome error. The population correlation is 0.5."""
    score, vacancies, error, other = np.random.default_rng(0).standard_normal((4, n))
    hired = 0.8 * score + vacancies + 0.8 * error + 0.6 * other > 0.7
    performance = np.where(hired, 50 + 10 * (0.5 * score + 0.75**0.5 * error), np.nan)
    columns = {"score": 1e4 * score + 5e4, "vacancies": vacancies, "performance": performance}
    return pd.DataFrame(columns | {"hired": hired})


def test_the_likelihood_peaks_where_sample_selection_says(reference, dataset):
    expected = case(reference, "wooldridge_ml")
    equations = read_equations(dataset("mroz87"), **WOOLDRIDGE)
    peak = heckman_model._peaks(equations)[0]
    y = equations.y
    log_likelihood = peak.log_likelihood - len(y) * np.log(y.std())
    assert log_likelihood == pytest.approx(expected["loglik"], abs=1e-4)
    assert peak.point["rho"] == pytest.approx(expected["error_terms"]["estimate"]["rho"], abs=2e-3)


def test_the_posterior_agrees_with_sample_selection(reference, dataset):
    expected = case(reference, "wooldridge_ml")
    result = heckman(dataset("mroz87"), **WOOLDRIDGE, seed=0)
    errors = np.stack([result.sigma.draws, result.rho.draws], axis=-1)
    for name, draws in [
        ("outcome", result.draws),
        ("selection", result.selection.draws),
        ("error_terms", errors),
    ]:
        estimate, se = (np.array([*expected[name][key].values()]) for key in ("estimate", "se"))
        assert np.all(np.abs(np.median(draws, axis=(0, 1)) - estimate) < 0.4 * se)
        np.testing.assert_allclose(draws.std(axis=(0, 1)), se, rtol=0.12)
    least_squares = list(reference("heckman_mroz")["uncorrected_ols"].values())
    np.testing.assert_allclose(result.uncorrected, least_squares)
    assert result.diagnostics.sampler.divergences == 0
    assert len(result.notes) == 1


def test_the_higher_of_two_peaks_is_found(reference, dataset):
    data = dataset("mroz87").eval("kids = kids5 + kids618 > 0")
    equations = read_equations(
        data,
        outcome="wage ~ exper + I(exper**2) + educ + city",
        selection="lfp ~ age + I(age**2) + faminc + kids + educ",
    )
    peaks = heckman_model._peaks(equations)
    for peak, name in [(peaks[0], "greene_ml_second_start"), (peaks[-1], "greene_ml")]:
        rho = case(reference, name)["error_terms"]["estimate"]["rho"]
        assert peak.point["rho"] == pytest.approx(rho, abs=0.005)


def test_a_peak_that_the_sampler_missed_is_noted_or_refused():
    equations = read_equations(pool(200), "performance ~ score", "hired ~ score + vacancies")
    rng = np.random.default_rng(0)
    gamma, rho = rng.normal(0.1, 0.1, (2, 200, 3)), rng.normal(0.6, 0.05, (2, 200))

    def notes(gap):
        peaks = [heckman_model._Peak(0, {"rho": 0.6}), heckman_model._Peak(-gap, {"rho": -0.5})]
        return heckman_model._notes(equations, gamma, rho, peaks)

    _, weak, rival = notes(20)
    assert "weakly" in weak
    assert "20.0 lower" in rival
    with pytest.raises(sb.DataError, match="cannot choose"):
        notes(1)


def test_selection_on_the_outcome_is_undone():
    formulas = {"outcome": "performance ~ score", "selection": "hired ~ score + vacancies"}
    result = heckman(pool(), **formulas, draws=300, tune=300, seed=0)
    lower, upper = result.correlation.interval(0.99).loc["score"]
    assert result.correlation.uncorrected["score"] < lower < 0.5 < upper
    assert result.rho.estimate == pytest.approx(0.8, abs=0.1)
    assert result.mean.estimate == pytest.approx(50, abs=1.2)


@pytest.mark.parametrize(
    ("outcome", "selection", "message"),
    [
        ("performance ~ score", "hired ~ score + I(score**2)", "exclusion restriction"),
        ("performance ~ score", "hired ~ performance + vacancies", "known for every applicant"),
        ("performance ~ score + I(2 * score)", "hired ~ vacancies", "follows from"),
        ("performance ~ score - 1", "hired ~ vacancies", "intercept"),
        ("performance ~ scor", "hired ~ vacancies", "Did you mean 'score'"),
    ],
)
def test_bad_equations_are_refused(outcome, selection, message):
    with pytest.raises(sb.DataError, match=message):
        heckman(pool(200), outcome=outcome, selection=selection)
