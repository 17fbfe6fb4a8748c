"""Graphs, supplied propensities, hurdles, clusters and the ways past a cut-off."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import selbias as sb
from selbias.weighting.logistic import Logistic
from tests.pools import assert_recovers, full_pool, hide, study

FULL = full_pool(10_000)
TRUE_R = FULL["score"].corr(FULL["performance"])
EDGES = [
    *(("ability", name) for name in ("score", "interview", "performance", "sample")),
    *((name, "hired") for name in ("score", "interview", "site")),
    ("site", "performance"),
]


def graph(*extra):
    return sb.SelectionGraph(nx.DiGraph([*EDGES, *extra]), selection="hired", latent=["ability"])


def test_a_graph_picks_the_controls_and_says_so():
    result = sb.Study(hide(FULL), selected="hired", graph=graph()).correlation(
        "score", "performance"
    )
    asserted = study(hide(FULL)).correlation("score", "performance")
    assert set(result.method.controls) == {"score", "interview", "site"}
    assert result.method.checked
    assert not asserted.method.checked
    assert result.estimate == pytest.approx(asserted.estimate)


@pytest.mark.parametrize(
    "pool", [hide(FULL), hide(FULL).fillna(-99), FULL[["score", "performance", "hired"]]]
)
def test_a_failed_check_stops_the_estimate(pool):
    failing = sb.Study(pool, selected="hired", graph=graph(("ability", "hired")))
    with pytest.raises(sb.NotRecoverableError, match="ability") as error:
        failing.correlation("score", "performance")
    assert error.value.verdict.open_path[0] == "hired"


def test_given_controls_are_tested_against_the_graph():
    with pytest.raises(sb.NotRecoverableError, match="interview"):
        study(hide(FULL), graph=graph(), controls=["score", "site"]).mean("performance")


def test_the_outcome_can_be_the_control():
    rng = np.random.default_rng(0)
    pool = FULL.assign(hired=rng.random(len(FULL)) < expit(1.5 * FULL["performance"] - 1))
    prior_shift = nx.DiGraph([("performance", "score"), ("performance", "hired")])
    shifted = sb.Study(hide(pool, columns=["score"]), selected="hired", graph=prior_shift)
    result = shifted.correlation("score", "performance")
    assert result.method.controls == ("performance",)
    assert_recovers(result, TRUE_R)


def test_what_survives_without_weights():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(20_000)
    y, ill = 2 * x + rng.standard_normal(len(x)), rng.random(len(x)) < expit(x - 2)
    on_x = pd.DataFrame({"x": x, "y": y, "s": x > 0})
    direct = sb.Study(hide(on_x, "s", ["x", "y"]), selected="s", graph="x -> y; x -> s")
    assert_recovers(result := direct.regression("y ~ x"), [0, 2])
    assert "r_squared" not in result.parts
    with pytest.raises(sb.NotRecoverableError):
        direct.correlation("x", "y")

    cases = pd.DataFrame({"x": x, "y": ill * 1.0, "s": ill | (rng.random(len(x)) < 0.1)})
    case_control = sb.Study(hide(cases, "s", ["y"]), selected="s", graph="x -> y -> s")
    odds = case_control.regression("y ~ x", family="binomial")
    assert list(odds.estimate.index) == ["x"]
    assert_recovers(odds, 1)
    with pytest.raises(sb.NotRecoverableError):
        case_control.regression("y ~ x")


def test_true_propensities_inform_the_outcome_model():
    result = sb.Study(hide(FULL), selected="hired", propensity="chance").correlation(
        "score", "performance"
    )
    assert result.method.estimator == "doubly_robust"
    assert_recovers(result, TRUE_R)


def test_noisy_propensities_are_not_recalibrated():
    rng = np.random.default_rng(0)
    y = rng.standard_normal(100_000)
    pool = pd.DataFrame({"y": y, "s": rng.random(len(y)) < expit(y - 4)})
    pool["noisy"] = expit(y - 4 + rng.standard_normal(len(y)))
    result = sb.Study(pool, selected="s", propensity="noisy").mean("y")
    assert result.method.estimator == "weights"
    assert abs(result.estimate) < 0.2 < 0.9 < result.uncorrected


def test_the_selected_alone_with_their_chances():
    hires = FULL[FULL["hired"]].assign(weight=lambda d: 1 / d["chance"])
    truth = np.average(hires["performance"], weights=hires["weight"])
    for options in ({"propensity": "chance", "stabilize": "snips"}, {"sample_weights": "weight"}):
        assert sb.Study(hires, **options).mean("performance").estimate == pytest.approx(truth)


@pytest.fixture(scope="module")
def hurdles():
    rng = np.random.default_rng(1)
    pool = FULL.assign(screened=rng.random(len(FULL)) < expit(0.3 + FULL["score"]))
    pool["hired"] = pool["screened"] & (rng.random(len(pool)) < expit(1.2 * pool["interview"]))
    pool["rated"] = pool["hired"] & (rng.random(len(pool)) < expit(1 + pool["sample"]))
    pool = hide(hide(pool, "screened", ["interview"]), "hired", ["sample"])
    return hide(pool, "rated", ["performance"])


@pytest.mark.parametrize("estimator", ["doubly_robust", "weights", "model"])
def test_hurdles_use_what_is_measured_on_survivors(hurdles, estimator):
    staged = sb.Study(
        hurdles,
        selected=["screened", "hired", "rated"],
        controls=["score", "interview", "sample"],
        estimator=estimator,
    )
    assert_recovers(staged.mean("performance"), FULL["performance"].mean())
    for name in ("score", "interview", "sample"):
        result = staged.correlation(name, "performance")
        assert_recovers(result, FULL[name].corr(FULL["performance"]))
        assert result.draws.std() < 0.06


def test_hurdles_are_checked_stage_by_stage(hurdles):
    edges = [*EDGES[:4], ("score", "screened"), ("screened", "hired"), ("interview", "hired")]
    dag = nx.DiGraph([*edges, ("hired", "rated"), ("sample", "rated")])
    staged = sb.SelectionGraph(dag, selection="rated", latent=["ability"])
    stages = ["screened", "hired", "rated"]
    result = sb.Study(hurdles, selected=stages, graph=staged).correlation("score", "performance")
    assert_recovers(result, TRUE_R)
    with pytest.raises(sb.NotRecoverableError):
        sb.Study(hurdles.drop(columns="interview"), selected=stages, graph=staged).mean(
            "performance"
        )


def test_copies_of_a_row_in_one_cluster_add_nothing():
    pool = hide(FULL[:1500]).assign(person=np.arange(1500))
    single = study(pool).mean("performance").draws.std()
    copies = pd.concat([pool] * 4)
    assert study(copies, cluster="person").mean("performance").draws.std() == pytest.approx(
        single, rel=0.2
    )
    assert study(copies).mean("performance").draws.std() < 0.65 * single


def test_the_ways_past_a_cut_off():
    rng = np.random.default_rng(2)
    pool = FULL.assign(hired=(FULL["score"] > 0) & (rng.random(len(FULL)) < 0.5))
    with pytest.raises(sb.OverlapError, match="score"):
        study(hide(pool)).correlation("score", "performance")

    extrapolated = study(hide(pool), estimator="model").correlation("score", "performance")
    assert extrapolated.method.extrapolates
    assert_recovers(extrapolated, TRUE_R)

    restricted = study(hide(pool), target="overlap").correlation("score", "performance")
    above = pool[pool["score"] > 0]
    assert_recovers(restricted, above["score"].corr(above["performance"]))
    assert any("region of overlap" in note for note in restricted.notes)


def test_a_second_estimand_reuses_the_selection_model():
    class Counting:
        name, calls = "counting", 0

        def weigh(self, problem):
            self.calls += 1
            return Logistic().weigh(problem)

    counted = study(hide(FULL[:1000]), weighting=(method := Counting()))
    counted.correlation("score", "performance")
    counted.regression("performance ~ score + site")
    weights = counted.weights()
    assert method.calls == 1
    assert weights.mean() == pytest.approx(1)
    assert weights.index.equals(FULL[:1000].query("hired").index)
