from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest

from selbias.errors import GraphError
from selbias.graph import SelectionGraph, load_graph


def joint(dag, rng):
    """The exact distribution of a random binary network, with one axis per node."""
    values = dict(zip(dag, np.indices((2,) * len(dag)), strict=True))
    table = np.ones((2,) * len(dag))
    for node in dag:
        chances = rng.uniform(0.1, 0.9, (2,) * dag.in_degree(node))
        chance = chances[tuple(values[parent] for parent in dag.pred[node])]
        table *= np.where(values[node], chance, 1 - chance)
    return table, values


def weighting_error(dag, rng, stages, targets, controls):
    table, values = joint(dag, rng)

    def margin(mass, keep):
        return mass.sum(tuple(i for i, node in enumerate(dag) if node not in keep), keepdims=True)

    reached, weight = table, 1
    for stage, given in zip(stages, controls, strict=True):
        passed = reached * values[stage]
        weight = weight * margin(reached, given) / margin(passed, given)
        reached = passed
    return np.abs(margin(reached * weight, targets) - margin(table, targets)).max()


def test_verdicts_hold_in_exact_distributions(random_dag):
    rng = np.random.default_rng(0)
    errors = {True: [], False: []}
    for _ in range(400):
        dag = random_dag(rng, 8, 0.3)
        stages = [list(dag)[i] for i in sorted(rng.choice(8, rng.integers(2, 4), replace=False))]
        others = [str(node) for node in rng.permutation([n for n in dag if n not in stages])]
        graph, (x, y) = SelectionGraph(dag, selection=stages[-1]), others[:2]
        measured = [[node for node in others if rng.random() < 0.5] for _ in stages]
        for controls in (None, measured):
            verdict = graph.check_stages(stages, x=x, y=y, measured=measured, controls=controls)
            if used := (verdict.stage_controls if verdict else controls):
                errors[bool(verdict)].append(weighting_error(dag, rng, stages, [x, y], used))
    assert len(errors[True]) > 100
    assert max(errors[True]) < 1e-12
    # The condition is only sufficient, but it is seldom stricter than it needs to be.
    assert np.mean(np.array(errors[False]) > 1e-9) > 0.9


def test_choosing_stage_by_stage_misses_no_solution(random_dag):
    rng = np.random.default_rng(1)
    outcomes = set()
    for _ in range(60):
        dag = random_dag(rng, 7, 0.35)
        stages = [list(dag)[i] for i in sorted(rng.choice(7, 2, replace=False))]
        y, *others = map(str, rng.permutation([node for node in dag if node not in stages]))
        first, second = (
            [set(c) for size in range(5) for c in combinations(known, size)]
            for known in (others[:3], others)
        )
        possible = any(
            nx.is_d_separator(dag, stages[0], y, one)
            and nx.is_d_separator(dag, stages[1], one - two | {y}, two | {stages[0]})
            for one, two in product(first, second)
        )
        graph = SelectionGraph(dag, selection=stages)
        assert bool(graph.check_stages(y=y, measured=[others[:3], others[3:]])) == possible
        outcomes.add(possible)
    assert outcomes == {True, False}


def test_an_interview_of_survivors_needs_stages():
    graph = load_graph("two_hurdles")
    assert not graph.check()
    verdict = graph.check_stages(measured=[["X"], ["I"]])
    assert verdict.stage_controls == (("X",), ("I",))
    assert "Stage 2 (S): weight on I." in str(verdict)
    failed = graph.check_stages(measured=[["X"], []])
    assert (failed.failed_stage, failed.remedy) == ("S", {"I"})
    assert failed.to_dict()["open_path"] == ["S", "I", "U", "Y"]


def test_a_later_stage_must_also_ignore_earlier_controls():
    graph = SelectionGraph("y -> a -> s1; z -> {s1 s2}", selection=["s1", "s2"])
    known = [["a", "z"], []]
    assert not graph.check_stages(y="y", measured=known, controls=[["a", "z"], ["a"]])
    assert graph.check_stages(y="y", measured=known, controls=[["a", "z"], ["a", "z"]])


def test_one_set_of_weights_must_undo_every_stage():
    graph = SelectionGraph("y -> s1; x -> {y s2}; s1 [selected]; s2 [selected]", selection="s2")
    assert graph.stages == ("s1", "s2")
    assert graph.check("x", "y", population="x").open_path == ["s1", "y"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measured": [["X"]]}, "one list for each"),
        ({"stages": ["S"]}, "also selects on 'S1'"),
        ({"controls": [["I"], ["I"]]}, "'I', but measured does not"),
    ],
)
def test_bad_stages(options, message):
    with pytest.raises(GraphError, match=message):
        load_graph("two_hurdles").check_stages(**{"measured": [["X"], ["I"]]} | options)
