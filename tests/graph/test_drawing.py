import subprocess
import sys
from itertools import combinations

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
from matplotlib.colors import to_rgba

from selbias import style
from selbias.errors import GraphError
from selbias.graph import SelectionGraph, load_graph


def parts(ax, kind):
    named = [part for part in ax.get_children() if (part.get_gid() or "").startswith(kind)]
    return {part.get_gid().removeprefix(kind): part for part in named}


@pytest.mark.parametrize("seed", range(6))
def test_nothing_overlaps(random_dag, seed):
    rng = np.random.default_rng(seed)
    dag = nx.relabel_nodes(random_dag(rng, 12, 0.3), lambda name: name * rng.integers(1, 18))
    own_axes = plt.subplots(figsize=(5, 4))[1] if seed % 2 else None
    ax = SelectionGraph(dag, selection=list(dag)[-1]).draw(ax=own_axes)
    ax.figure.canvas.draw()
    boxes = {name: shape.get_window_extent() for name, shape in parts(ax, "node:").items()}
    assert set(boxes) == set(dag)
    assert not any(a.overlaps(b) for a, b in combinations(boxes.values(), 2))
    for label in (text for text in ax.texts if text.get_text() in dag):
        assert boxes[label.get_text()].count_contains(label.get_window_extent().corners()) == 4
    edges = parts(ax, "edge:")
    assert len(edges) == dag.number_of_edges()
    for name, edge in edges.items():
        curve = ax.transData.transform_path(edge.get_path())
        points = np.vstack([piece(np.linspace(0, 1, 30)) for piece, _ in curve.iter_bezier()])
        for node in set(dag) - set(name.split("->")):
            assert not boxes[node].count_contains(points)


def test_controls_and_the_open_path_stand_out():
    ax = load_graph("hiring").check(controls="score").plot()
    for kind, colour, expected in [
        ("node:", style.GOOD, {"score"}),
        (
            "edge:",
            style.FAILURE,
            {"interview->hired", "ability->interview", "ability->performance"},
        ),
    ]:
        drawn = parts(ax, kind).items()
        assert {name for name, part in drawn if part.get_edgecolor() == to_rgba(colour)} == expected


def test_names_stay_text():
    verdict = SelectionGraph([("<b>$\\x$", "s"), ("<b>$\\x$", "y")], selection="s").check(y="y")
    page = verdict._repr_html_()
    assert "<b>" not in page
    assert "&lt;b&gt;" in page
    assert "data:image/png" in page


def test_the_notebook_display_needs_no_pyplot():
    script = (
        "import sys; from selbias.graph import load_graph; graph = load_graph('two_hurdles');"
        "assert '<img' in graph._repr_html_();"
        "assert '<img' in graph.check_stages(measured=['X', 'I'])._repr_html_();"
        "assert not {'matplotlib.pyplot', 'pymc'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_refusals():
    large = SelectionGraph(nx.path_graph(200, nx.DiGraph), selection=199)
    with pytest.raises(GraphError, match="at most 150 nodes"):
        large.draw()
    assert large._repr_html_() is None
    with pytest.raises(GraphError, match="this graph's check"):
        load_graph("berkson").draw(load_graph("hiring").check())
