"""d-separation in linear time, with the path that defeats it.

A path is open given a set Z when each collider on it (a node where two arrowheads meet) is in Z or
has a descendant there, and no other node on it is in Z. A walk over (node, direction) pairs that
visits each pair once finds a shortest open path, or shows that there is none.
"""

from collections import deque
from collections.abc import Iterable

import networkx as nx

from selbias.graph.nodes import Node, by_name


class Ancestry:
    """A DAG's parents and children, sorted so that answers do not depend on insertion order."""

    def __init__(self, dag: nx.DiGraph) -> None:
        self.parents = {node: by_name(parents) for node, parents in dag.pred.items()}
        self.children = {node: by_name(children) for node, children in dag.succ.items()}

    def ancestors(self, nodes: Iterable[Node]) -> set[Node]:
        """Return `nodes` and all their ancestors."""
        found = set(nodes)
        stack = list(found)
        while stack:
            for parent in self.parents[stack.pop()]:
                if parent not in found:
                    found.add(parent)
                    stack.append(parent)
        return found

    def open_path(
        self, sources: Iterable[Node], targets: Iterable[Node], given: Iterable[Node]
    ) -> list[Node] | None:
        """Return a shortest open path from a source to a target outside `given`, if any."""
        given = set(given)
        targets = set(targets) - given
        opened = self.ancestors(given)
        # The flag says whether the walk arrived at the node by an arrowhead.
        previous: dict[tuple[Node, bool], tuple[Node, bool] | None]
        previous = {(source, False): None for source in by_name(sources)}
        queue = deque(previous)
        while queue:
            node, by_head = state = queue.popleft()
            if node in targets:
                path = [state]
                while before := previous[path[-1]]:
                    path.append(before)
                return [node for node, _ in reversed(path)]
            steps = []
            if node in opened if by_head else node not in given:
                steps += [(parent, False) for parent in self.parents[node]]
            if node not in given:
                steps += [(child, True) for child in self.children[node]]
            for step in steps:
                if step not in previous:
                    previous[step] = state
                    queue.append(step)
        return None
