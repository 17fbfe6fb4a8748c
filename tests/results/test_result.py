import copy
import dataclasses
import json
import pickle

import numpy as np
import pandas as pd
import pytest

from selbias.errors import DataError
from selbias.results.result import Method
from selbias.results.wording import number

GROUPS = pd.MultiIndex.from_product([[1, 2], ["Intercept", "x"]], names=["site", "term"])


def test_nothing_that_goes_in_or_comes_out_can_change_a_result(make_result):
    estimate, draws = pd.Series([1.0, 2.0], index=["a", "b"]), np.ones((4, 5, 2))
    result = make_result(estimate.index, estimate=estimate, draws=draws)
    estimate["a"] = draws[:] = 9
    for returned in (result.estimate, result.uncorrected, result.interval(), result.summary()):
        returned.iloc[:] = 9
        returned.index.name = "changed"
    result.idata["posterior"]["r"].values[:] = 9
    assert result.summary().loc["a", "estimate":"upper"].tolist() == [1, 0, 1, 1]
    assert (result.uncorrected["b"], result.estimate.index.name) == (0.5, None)
    assert result.idata["posterior"]["r"].max() == 1
    with pytest.raises(ValueError, match="read-only"):
        result.draws[0] = 9
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.estimate = 9
    with pytest.raises(TypeError):
        result.parts["new"] = result


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))])
def test_a_copy_is_whole_and_frozen(make_result, clone):
    result = make_result(GROUPS, parts={"r_squared": make_result()})
    twin = clone(result)
    assert twin.to_dict() == result.to_dict()
    assert twin.plots == result.plots
    assert twin.r_squared.estimate == 0.5
    assert not twin.draws.flags.writeable


def test_summary_and_interval_are_those_of_the_draws(make_result):
    result = make_result(draws=np.linspace(0, 1, 1001)[None])
    assert result.interval(0.9) == pytest.approx((0.05, 0.95))
    assert result.summary(0.5).loc["r"].tolist() == pytest.approx(
        [0.5, 0.2891, 0.25, 0.75, 0.3], 1e-3
    )
    assert make_result(GROUPS).summary().index.equals(GROUPS)
    for prob in (95, 0, "0.9", None):
        with pytest.raises(DataError, match="between 0 and 1"):
            result.interval(prob)


def test_arviz_summarises_every_shape_in_silence(make_result):
    from arviz_stats import summary

    matrix = make_result(GROUPS).draws.copy()
    matrix[:, :, [0, 3]] = 1
    one_chain = np.random.default_rng(0).normal(size=(1, 2001))
    for result, rows in (
        (make_result(), ["r"]),
        (make_result(draws=one_chain), ["r"]),
        (make_result(GROUPS, draws=matrix), ["r[1, x]", "r[2, Intercept]"]),
    ):
        table = summary(result.idata, round_to="none")
        assert list(table.index) == rows
        # Draws that no sampler made are one chain, and claim no R-hat.
        assert table["r_hat"].isna().all() == (len(result.draws) == 1)


def test_displays_say_what_is_taken_on_trust(make_result):
    asserted = make_result(notes=("A note.",))
    method = Method(estimator="model", controls=("a",), checked=True, extrapolates=True)
    checked = make_result(method=method)
    for show in (repr, lambda result: result._repr_html_()):
        assert "asserted, not checked" in show(asserted)
        assert "A note." in show(asserted)
        assert "stands in" not in show(asserted)
        assert "checked against the graph" in show(checked)
        assert "stands in" in show(checked)
    assert checked.diagnostics.estimator == "model"


def test_users_text_stays_text_in_a_notebook(make_result):
    tag = "<img src=x>"
    method = Method(estimator=tag, controls=(tag,))
    html = make_result(pd.Index([tag, "b"]), title=tag, notes=(tag,), method=method)._repr_html_()
    assert tag not in html
    assert html.count("&lt;img") == 5


def test_json_has_no_nan_and_keeps_the_parts(make_result):
    result = make_result(GROUPS, parts={"r_squared": make_result()})
    read = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert read["uncorrected"] == {
        "1, Intercept": None,
        "1, x": 0.5,
        "2, Intercept": 1,
        "2, x": 1.5,
    }
    assert read["parts"]["r_squared"]["estimate"] == 0.5


@pytest.mark.parametrize(
    ("value", "sd", "text"),
    [
        (0.51234, 0.03, "0.512"),
        (52_341.7, 410, "52,342"),
        (-0.00001, 0.2, "0.00"),
        (3.2e-9, 1e-10, "3.200e-09"),
        (1.0, 0.0, "1"),
        (np.nan, 1, "-"),
    ],
)
def test_numbers_show_the_digits_that_their_uncertainty_supports(value, sd, text):
    assert number(value, sd) == text
