"""Random binary Bayesian networks, as arrays with an axis for each node."""

from functools import reduce

import numpy as np


class Network:
    def __init__(self, dag, rng):
        self.nodes = list(dag)
        self.ones = np.ones([1] * len(dag))
        self.factors = {}
        for node in dag:
            family = {node, *dag.pred[node]}
            table = rng.uniform(0.1, 1, [1 + (other in family) for other in dag])
            self.factors[node] = table / table.sum(self.axes([node]), keepdims=True)
        self.joint = self.intervened(())

    def axes(self, nodes):
        return tuple(self.nodes.index(node) for node in nodes)

    def intervened(self, treatments):
        """The joint distribution, up to a constant, if the treatments were set by coin tosses."""
        kept = (table for node, table in self.factors.items() if node not in treatments)
        return reduce(np.multiply, kept, np.ones([2] * len(self.nodes)))

    def is_one(self, node):
        return np.arange(2.0).reshape([1 + (other == node) for other in self.nodes])

    def among(self, stages):
        return reduce(np.multiply, map(self.is_one, stages), self.joint)

    def chance(self, source, nodes, given=()):
        """P(nodes | given) under `source`, which need not sum to 1."""
        both = source.sum(self.axes(set(self.nodes) - {*nodes, *given}), keepdims=True)
        total = both.sum(self.axes(set(nodes) - set(given)), keepdims=True)
        return both / np.where(total > 0, total, 1)
