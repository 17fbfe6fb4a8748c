import numpy as np
import pymc as pm
import pytest

from selbias.errors import GraphError
from selbias.graph import SelectionGraph

VALUES = np.linspace(-1, 1, 20)


def edges(model):
    return set(SelectionGraph.from_pymc(model, selection="hired").dag.edges)


@pytest.mark.parametrize("size", [{"dims": "applicant"}, {"shape": 20}])
def test_parameters_are_no_confounders(size):
    with pm.Model(coords={"applicant": range(20)}) as model:
        slopes, scale = pm.Normal("slopes", shape=2), pm.Data("scale", 2.0)
        shared = pm.Deterministic("shared", slopes.sum() * scale)
        score = pm.Normal("score", shared, **size)
        pm.Normal("performance", shared * score, **size)
        chance = pm.Deterministic("chance", pm.math.sigmoid(shared * score))
        pm.Bernoulli("hired", chance, **size)
    assert edges(model) == {("score", "performance"), ("score", "chance"), ("chance", "hired")}


def test_observed_data_stand_for_their_variable():
    with pm.Model() as model:
        seen = pm.Data("seen", VALUES)
        pm.Normal("score", observed=seen)
        pm.Bernoulli("hired", logit_p=seen, observed=pm.Data("hires", VALUES > 0))
    assert edges(model) == {("score", "hired")}


def test_covariates_stay_and_may_be_related():
    with pm.Model() as model:
        site = pm.Data("site", np.arange(20) % 3)
        pm.Bernoulli("hired", logit_p=pm.Normal("effect", shape=3)[site])
        pm.Normal("performance", pm.Data("age", VALUES))
    graph = SelectionGraph.from_pymc(model, selection="hired")
    assert graph.measured == {"site", "age", "performance"}
    assert graph.check(y="performance").minimal_sets == [{"age"}, {"site"}]


def test_one_persons_story():
    with pm.Model() as model:
        pm.Bernoulli("hired", logit_p=pm.Normal("score"))
    assert edges(model) == {("score", "hired")}


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        (lambda score: pm.Normal("y", VALUES), "unnamed array"),
        (lambda score: pm.Normal("y", score[:5], observed=VALUES[:5]), "cannot show how 'y'"),
        (lambda score: pm.Potential("y", score.sum()), "cannot show how 'y'"),
    ],
)
def test_links_that_a_graph_would_lose_are_refused(addition, message):
    with pm.Model() as model:
        score = pm.Normal("score", shape=20)
        pm.Bernoulli("hired", logit_p=score)
        addition(score)
    with pytest.raises(GraphError, match=message):
        edges(model)
    with pytest.raises(GraphError, match="Did you mean 'hired'"):
        SelectionGraph.from_pymc(model, selection="hire")
