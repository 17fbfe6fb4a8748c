"""Each query against dosearch, and each printed formula against exact enumeration."""

import json
import pickle
import re
from collections import Counter
from itertools import combinations
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from selbias.errors import GraphError
from selbias.graph import SelectionGraph
from tests.networks import Network

CASES = json.loads((Path(__file__).parents[1] / "reference/identification.json").read_text())
QUERIES = {
    "joint": "joint",
    "marginal": "marginal",
    "conditional": "conditional",
    "effect": "causal",
}


def graph_of(case):
    dag = nx.empty_graph(case["nodes"], nx.DiGraph)
    dag.add_edges_from(case["edges"])
    return SelectionGraph(dag, selection=case["selection"], latent=case["latent"])


def evaluate(text, network, verdict, joint):
    """Work a printed expression out, from nothing but what the question says is measured."""
    if "] / [" in text:
        top, bottom = (
            evaluate(part, network, verdict, joint) for part in text[1:-1].split("] / [")
        )
        return top / bottom
    value = network.ones
    for sign, body in re.findall(r"(/ )?P\(([^)]*)\)", text):
        nodes, _, given = (re.findall(r"[\w=]+", side) for side in body.partition("|"))
        chosen = [name[:-2] for name in given if name.endswith("=1")]
        given = [name for name in given if not name.endswith("=1")]
        if chosen:
            assert tuple(chosen) == verdict.stages
            assert {*nodes, *given} <= verdict.graph.measured
            source = network.among(chosen)
        elif {*nodes, *given} <= verdict.population:
            source = network.joint
        else:
            source, recovered = joint
            assert {*nodes, *given} <= recovered
        value = value * network.chance(source, nodes, given) ** (-1 if sign else 1)
    over = re.match(r"Σ_\{([^}]*)\}", text)
    return value.sum(network.axes(over[1].split(", ") if over else ()), keepdims=True)


def assert_exact(verdict, rng):
    network = Network(verdict.graph.dag, rng)
    x, y = list(verdict.x), list(verdict.y)
    nodes, given = (x + y, []) if verdict.query in ("joint", "marginal") else (y, x)
    source = network.intervened(x) if verdict.query == "effect" else network.joint
    truth = network.chance(source, nodes, given)

    formula, _, where = verdict.formula.partition(", where ")
    joint = None
    if where:
        left, right = where.split(" = ")
        joint = evaluate(right, network, verdict, None), set(left[2:-1].split(", "))
    assert np.abs(evaluate(formula.split(" = ")[1], network, verdict, joint) - truth).max() < 1e-12
    weighted = network.among(verdict.stages) * evaluate(verdict.weights, network, verdict, joint)
    given = [] if verdict.criterion == "no causal path" else given
    assert np.abs(network.chance(weighted, nodes, given) - truth).max() < 1e-12


@pytest.mark.parametrize("query", QUERIES)
def test_dosearch_agrees_and_every_formula_is_exact(query):
    rng, found = np.random.default_rng(0), []
    for case in CASES["cases"]:
        verdict = graph_of(case).check(
            case["x"], case["y"], population=case["population"], query=query
        )
        if case[QUERIES[query]]:
            found.append(bool(verdict))
        else:
            assert not verdict, case["id"]
        if verdict:
            assert_exact(verdict, rng)
    assert np.mean(found) >= 0.98


def test_formulas_are_exact_for_sets_hurdles_and_given_controls(random_dag):
    rng, used = np.random.default_rng(1), Counter()
    for _ in range(700):
        dag = random_dag(rng, 8, rng.uniform(0.15, 0.4))
        names = list(map(str, rng.permutation(list(dag))))
        stages, x, y, latent = ([names.pop() for _ in range(rng.choice([1, 1, 2]))] for _ in "sxyu")
        stages = [node for node in nx.topological_sort(dag) if node in stages]
        graph = SelectionGraph(dag, selection=stages, latent=latent)
        population = [node for node in graph.measured if rng.random() < 0.7]
        for query in QUERIES:
            options = {"population": population, "query": query}
            if rng.random() < 0.3:
                options["controls"] = [node for node in population if rng.random() < 0.6]
            if query == "effect" and rng.random() < 0.3:
                after = set().union(*(nx.descendants(dag, node) for node in x + y))
                options["adjust"] = [node for node in names if node not in after]
            if verdict := graph.check(x, y, **options):
                used[verdict.criterion] += 1
                assert_exact(verdict, rng)
            elif rng.random() < 0.1:
                assert "Open path" in str(verdict)
                for extra in verdict.minimal_additions[:2]:
                    assert graph.check(x, y, population=[*population, *extra], query=query)
    assert len(used) == 6
    assert min(used.values()) >= 3


def test_every_listed_set_recovers_the_effect():
    graph = SelectionGraph("a -> b -> y; a -> x -> y; {x c} -> s; d -> {c y}", selection="s")
    known = {"population": ["a", "b", "c", "d"], "query": "effect"}
    verdict = graph.check("x", "y", **known)
    assert verdict.criterion.startswith("generalised adjustment")
    assert verdict.minimal_sets == [{"a", "c"}, {"a", "d"}, {"b", "c"}, {"b", "d"}]
    for nodes in verdict.minimal_sets:
        assert graph.check("x", "y", **known, adjust=nodes).controls == nodes
    drawn = SelectionGraph("a -> b -> y; a -> x -> y; s [selected]").check("x", "y", query="effect")
    assert drawn.adjustment_sets == [{"a"}, {"b"}]
    assert pickle.loads(pickle.dumps(verdict)).to_dict() == verdict.to_dict()


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("x -> {y s}; x <-> y", {}, "unless you measure the common cause of x and y"),
        ("u -> {x y}; x -> {y s}; u [latent]", {}, "Open path: x <- u -> y"),
        ("z -> {s y}; x -> {y s}", {}, "measured for everyone: z."),
        ("z -> {x y}; x -> {y s}", {"adjust": [], "population": "z"}, "adjust for z instead."),
        ("x -> y -> s", {"query": "conditional"}, "Open path: s <- y."),
        (
            "x -> z -> {s y}",
            {"query": "conditional", "population": "z", "controls": []},
            "Weight on z instead",
        ),
    ],
)
def test_a_failure_names_its_cause_and_the_way_out(text, options, words):
    graph = SelectionGraph(text, selection="s")
    verdict = graph.check("x", "y", **{"population": [], "query": "effect"} | options)
    assert not verdict
    assert verdict.formula is verdict.criterion is verdict.weights is None
    assert words in str(verdict)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": "effects"}, "Did you mean 'effect'"),
        ({"query": "effect", "x": []}, "needs x"),
        ({"adjust": "m"}, "query='effect'"),
        ({"query": "effect", "adjust": "m"}, "lies on a causal path"),
    ],
)
def test_options_must_suit_the_query(options, message):
    with pytest.raises(GraphError, match=message):
        SelectionGraph("x -> m -> y; x -> s", selection="s").check(**{"x": "x", "y": "y"} | options)


def test_the_walk_of_a_large_graph_lists_the_same_sets(random_dag, monkeypatch):
    rng, sizes = np.random.default_rng(2), []
    for _ in range(60):
        dag = random_dag(rng, 14, 0.25)
        far = [pair for pair in combinations(list(dag)[-5:], 2) if not dag.has_edge(*pair)]
        y, selection = far[-1]
        graph = SelectionGraph(dag, selection=selection)
        population = [node for node in graph.measured if rng.random() < 0.85]
        ordered = list(graph.check(y=y, population=population).minimal_sets)
        with monkeypatch.context() as patch:
            patch.setattr("selbias.graph.search.MOST_ORDERED", 0)
            walked = list(graph.check(y=y, population=population).minimal_sets)
        assert Counter(walked) == Counter(ordered)
        assert list(map(len, walked)) == list(map(len, ordered))
        sizes.append(len(ordered))
    assert max(sizes) > 8
