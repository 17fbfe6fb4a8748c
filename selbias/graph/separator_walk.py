"""Every minimal separator of a large graph, by steps from a smallest one.

Move one vertex of a minimal separator to one side, and take the nearest minimal separator beyond
it. Such steps reach them all (Kloks and Kratsch, *Listing All Minimal Separators of a Graph*), and
each costs two breadth-first searches. Steps start from the smallest separators found so far, so
the order is close to that of size.
"""

import heapq
from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

type Cut = tuple[int, ...]

_BATCH = 50


def walk_separators(
    heads: np.ndarray, starts: np.ndarray, cuttable: int, first: frozenset[int]
) -> Iterator[Cut]:
    """Yield `first` and then all other minimal separators, in batches that are sorted by size.

    The graph is in compressed rows, with each vertex v split by the edge numbered v. The first
    `cuttable` vertices can be cut, and the last two are the ends to separate.
    """
    walk = _walk(_Network(heads, starts, cuttable), tuple(sorted(first)))
    yield next(walk)
    while batch := list(islice(walk, _BATCH)):
        yield from sorted(batch, key=lambda cut: (len(cut), cut))


class _Network:
    def __init__(self, heads: np.ndarray, starts: np.ndarray, cuttable: int) -> None:
        size = len(starts) - 1
        self._graph = csr_array((np.ones(len(heads)), heads.copy(), starts), shape=(size, size))
        self._exits = heads[:cuttable].copy()
        self._ends = size // 2 - 2, size // 2 - 1

    def steps(self, cut: Cut) -> Iterator[Cut]:
        """Yield the separators one step from `cut`, towards either end."""
        inside = np.zeros(len(self._exits), dtype=bool)
        inside[list(cut)] = True
        for near, far in (self._ends, self._ends[::-1]):
            ahead = inside | ~self._reach(near, inside)[: len(inside)]
            for vertex in cut:
                blocked = ahead.copy()
                blocked[vertex] = False
                side = self._reach(near, blocked)
                if not side[far]:
                    border = blocked & side[: len(inside)]
                    border &= self._reach(far, border)[: len(inside)]
                    yield tuple(np.flatnonzero(border).tolist())

    def _reach(self, start: int, blocked: np.ndarray) -> np.ndarray:
        """Mark the vertices that a search enters; it leaves none that is `blocked`."""
        # A blocked vertex's only edge is turned back on itself.
        self._graph.indices[: len(blocked)] = np.where(
            blocked, np.arange(len(blocked)), self._exits
        )
        reached = np.zeros(self._graph.shape[0], dtype=bool)
        reached[breadth_first_order(self._graph, start, return_predecessors=False)] = True
        return reached


def _walk(network: _Network, first: Cut) -> Iterator[Cut]:
    seen, heap = {first}, [(len(first), first)]
    yield first
    while heap:
        for cut in network.steps(heapq.heappop(heap)[1]):
            if cut not in seen:
                seen.add(cut)
                heapq.heappush(heap, (len(cut), cut))
                yield cut
