from itertools import combinations

import networkx as nx
import pytest


@pytest.fixture(scope="session")
def random_dag():
    """Draw a DAG whose names say nothing of its order."""

    def draw(rng, size, density):
        names = [str(name) for name in rng.permutation(list("ABCDEFGHIJKLMNOP"[:size]))]
        dag = nx.empty_graph(names, nx.DiGraph)
        dag.add_edges_from(pair for pair in combinations(names, 2) if rng.random() < density)
        return dag

    return draw
