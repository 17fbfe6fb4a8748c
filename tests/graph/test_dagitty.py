import random
from contextlib import suppress

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from selbias.errors import GraphError
from selbias.graph import SelectionGraph
from selbias.graph.dagitty import parse

PASTED = """dag {
bb="-0.5,-0.5,0.5,0.5"
"Test score" [exposure,adjusted,pos="-0.300,0.100"]
ability [latent,pos="0,-1"]
job-fit [outcome]
hired [selected]
ability -> { "Test score" job-fit } [pos="0.1,0.2"]
"Test score" -> hired
job-fit <-> größe
}
"""


def test_pasted_text():
    graph = SelectionGraph(PASTED)
    assert (graph.selection, graph.x, graph.y) == ("hired", ("Test score",), ("job-fit",))
    assert graph.latent == {"ability", "U(größe, job-fit)"}
    assert graph.dag.nodes["Test score"]["pos"] == (-0.3, 0.1)
    assert "pos" not in graph.dag.nodes["job-fit"]
    assert graph.check().controls == {"Test score"}


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("a->b<-c", "ab cb"),
        ("dag{a->b;b->c;}", "ab bc"),
        ("DAG G {\r\n a -> b // why\r\n # more\r\n /* c -> d */ }", "ab"),
        ("{a b} -> {c, d}", "ac ad bc bd"),
        ("a -> {b -> c}", "ab ac bc"),
        ("a -> b c -> d", "ab cd"),
        ("a -> b [beta=-.5]", "ab"),
        ("digraph G { rankdir=LR; edge [color=red]; a -> b [dir=back] }", "ba"),
        ("digraph { a -> subgraph s { rank=same; b c } }", "ab ac"),
        ("dag -> a-b", "daga-b"),
        ("{" * 3000 + "a" + "}" * 3000 + " -> b", "ab"),
    ],
    ids=lambda text: text[:20],
)
def test_edges(text, edges):
    assert sorted(a + b for a, b in parse(text).edges) == edges.split()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dag {\n a -> b\n c => d\n}", "line 3, column 5"),
        ("dag {\n a -> b\n", "line 2, column 8: the text ends"),
        ("a -- b", "line 1, column 3: the edge -- has no direction"),
        ("pdag { a -> b }", "only a DAG"),
        ("a [latnet]", "Did you mean 'latent'"),
        ("a -> b [latent]", "marks a node, not an edge"),
        ("a, b -> c", "column 2"),
        ('a [pos="left"]', "two numbers"),
        ("a <-> a", "itself"),
        ("digraph { U [style=dashed]; U -> y }", "'U' is drawn as if it were not measured"),
        ('digraph { U [label="Unobserved Confounders"] }', "observed=no or observed=yes"),
        ("digraph { node [observed=no]; U }", "for many at once"),
        ("digraph { edge [dir=back]; a -> b }", "for many at once"),
        ('digraph { subgraph cluster { label="latent"; U } }', "for many at once"),
        ("digraph { a -> b [dir=none] }", "has no direction"),
        ("digraph { a -> b [style=invis] }", "meaning open"),
    ],
)
def test_errors_say_where_and_why(text, message):
    with pytest.raises(GraphError, match=message):
        parse(text)


def test_writing_keeps_roles_positions_and_common_causes():
    text = SelectionGraph(PASTED).to_dagitty()
    assert '"Test score" [exposure,adjusted,pos="-0.3,0.1"]' in text
    assert nx.utils.graphs_equal(parse(text), parse(PASTED))


@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=3, max_size=6, unique=True))
def test_any_names_survive_a_round_trip(names):
    graph = SelectionGraph([(names[0], other) for other in names[1:]], selection=names[:0:-1])
    copy = SelectionGraph(graph.to_dagitty())
    assert (set(copy.dag.edges), copy.stages) == (set(graph.dag.edges), graph.stages)


def test_fuzzed_text_raises_only_graph_errors():
    rng = random.Random(0)
    pieces = [*'{}[]"\\=,;#-<>@\n\0 é', "->", "<->", "/*", "dag {", "pos", "role=", '""', "bb="]
    survivors = 0
    for _ in range(3000):
        text = PASTED
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(["", *pieces]) + text[at + rng.choice([0, 1, 5, 40]) :]
        with suppress(GraphError):
            SelectionGraph(text).to_dagitty()
            survivors += 1
    assert 50 < survivors < 2900


def test_dot_keeps_hidden_causes_hidden_and_its_own_words_out():
    graph = SelectionGraph(
        """digraph { node [shape=box]; graph [splines=true]
        subgraph cluster_0 { label="Tests"; x [style=dashed, observed=yes] }
        U [observed="no", style=dashed]; U -> y; U -> S; x -> y; x -> S; x -> z [dir=both] }""",
        selection="S",
    )
    assert graph.latent == {"U", "U(x, z)"}
    assert graph.measured == {"x", "y", "z"}
    assert not graph.check(x="x", y="y")
    assert list(parse("node [exposure]; node -> edge")) == ["node", "edge"]


def test_the_order_of_hurdles_survives_dagittys_sorting():
    graph = SelectionGraph("x -> {screened offered y}", selection=["screened", "offered"])
    first, *lines, last = graph.to_dagitty().splitlines()
    assert SelectionGraph("\n".join([first, *sorted(lines), last])).stages == graph.stages
