import pickle
from itertools import combinations, pairwise

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selbias.graph import SelectionGraph
from selbias.graph.nodes import LazySets

seeds = st.integers(0, 2**32)


def subsets(nodes):
    nodes = sorted(nodes)
    return [set(c) for size in range(len(nodes) + 1) for c in combinations(nodes, size)]


def minimal(sets):
    return [one for one in sets if not any(other < one for other in sets)]


def valid(dag, selection, targets, controls):
    return nx.is_d_separator(dag, {selection}, set(targets) - controls, controls)


def assert_open(dag, verdict):
    path, given = verdict.open_path, verdict.conditioned
    assert path[0] in verdict.stages
    assert path[-1] in {*verdict.x, *verdict.y} - given
    assert len(set(path)) == len(path)
    assert all(dag.has_edge(a, b) or dag.has_edge(b, a) for a, b in pairwise(path))
    for before, node, after in zip(path, path[1:], path[2:], strict=False):
        if dag.has_edge(before, node) and dag.has_edge(after, node):
            assert given & (nx.descendants(dag, node) | {node})
        else:
            assert node not in given


def question(random_dag, seed):
    rng = np.random.default_rng(seed)
    dag = random_dag(rng, rng.integers(5, 11), rng.uniform(0.2, 0.5))
    selection, x, y, *_ = map(str, rng.permutation(list(dag)))
    population = [node for node in dag if node != selection and rng.random() < 0.7]
    return rng, dag, selection, x, y, population


def test_reference_cases_agree_on_every_field(reference):
    cases = reference("recoverability")["cases"]
    assert len(cases) == 320
    for case in cases:
        dag = nx.empty_graph(case["nodes"], nx.DiGraph)
        dag.add_edges_from(case["edges"])
        graph = SelectionGraph(dag, selection=case["selection"], latent=case["latent"])
        verdict = graph.check(case["x"], case["y"], population=case["population"])
        found = verdict.to_dict()
        for field in ("recoverable", "minimal_sets", "minimal_additions"):
            assert found[field] == case[field], (case["id"], field)
        assert verdict.regression_unbiased == case["y_given_x_unbiased"], case["id"]
        if verdict:
            assert list(verdict.controls) in case["minimal_sets"]
            assert verdict.open_path is None
        else:
            assert verdict.controls is None
            assert_open(dag, verdict)


@settings(max_examples=150)
@given(seeds)
def test_given_controls_agree_with_networkx(random_dag, seed):
    _, dag, selection, x, y, controls = question(random_dag, seed)
    verdict = SelectionGraph(dag, selection=selection).check(x, y, controls=controls[::2])
    assert bool(verdict) == valid(dag, selection, [x, y], set(controls[::2]))
    if not verdict:
        assert_open(dag, verdict)


@settings(max_examples=150)
@given(seeds)
def test_search_agrees_with_trying_every_subset(random_dag, seed):
    rng, dag, selection, x, y, population = question(random_dag, seed)
    graph = SelectionGraph(dag, selection=selection)
    working = [one for one in subsets(graph.measured) if valid(dag, selection, [x, y], one)]
    sets = minimal([one for one in working if one <= set(population)])
    verdict = graph.check(x, y, population=population)
    assert verdict.minimal_sets == sets
    if not sets:
        extras = [one - set(population) for one in working]
        assert verdict.minimal_additions == minimal([e for e in subsets(dag) if e in extras])
        return
    useful = [one for one in sets if one != {x, y}] or sets
    assert verdict.controls in useful
    assert len(verdict.controls) == len(useful[0])
    costs = {node: rng.choice([0, 0.001, 0.002, 1, 2.5, 1e12]) for node in population}
    cheapest = graph.check(x, y, population=population, costs=costs).controls
    assert cheapest in sets
    least = min(sum(map(costs.get, one)) for one in sets)
    assert sum(map(costs.get, cheapest)) == pytest.approx(least, rel=1e-7)


@settings(max_examples=60)
@given(seeds)
def test_insertion_order_changes_nothing(random_dag, seed):
    _, dag, selection, x, y, population = question(random_dag, seed)
    other = nx.empty_graph(list(dag)[::-1], nx.DiGraph)
    other.add_edges_from(list(dag.edges)[::-1])
    one = SelectionGraph(dag, selection=selection).check(x, y, population=population)
    two = SelectionGraph(other, selection=selection).check(x, y, population=population[::-1])
    assert one.to_dict() == two.to_dict()


def chains(number):
    edges = [f"y -> a{i} -> b{i} -> s" for i in range(number)]
    return SelectionGraph(edges, selection="s").check(y="y")


def test_a_trillion_sets_are_not_listed_to_get_the_first():
    sets = chains(40).minimal_sets
    assert sets
    assert len(set(sets[:5])) == 5
    assert len(sets[0]) == 40
    assert repr(sets).endswith("...]")


def test_every_set_is_listed_once():
    sets = chains(7).minimal_sets
    assert len(sets) == len(set(sets)) == 2**7
    assert sets[-1] == {f"b{i}" for i in range(7)}


def test_a_long_chain_needs_no_recursion():
    verdict = SelectionGraph(nx.path_graph(5000, nx.DiGraph), selection=4999).check(y=0)
    assert verdict.controls == {4998}
    assert verdict.to_dict()["truncated"]


def test_an_interrupted_listing_resumes():
    interruptions = [KeyboardInterrupt]

    def search():
        yield {"a"}
        if interruptions:
            raise interruptions.pop()
        yield {"b"}

    sets = LazySets(search)
    with pytest.raises(KeyboardInterrupt):
        len(sets)
    assert list(sets) == [{"a"}, {"b"}]


def test_a_verdict_pickles_midway_through_a_listing():
    verdict = chains(3)
    first = verdict.minimal_sets[0]
    copy = pickle.loads(pickle.dumps(verdict))
    assert (copy.controls, copy.minimal_sets[0]) == (verdict.controls, first)
