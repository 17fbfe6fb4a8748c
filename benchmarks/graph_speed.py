"""How fast a graph is checked and, with --claims, how often `graph.test` rejects one."""

import argparse
import time
from functools import partial
from itertools import pairwise, product

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import expit

from selbias.graph import SelectionGraph


def sparse_dag(nodes, parents, window, seed):
    """Each node draws its parents from the `window` nodes before it."""
    rng = np.random.default_rng(seed)
    return nx.DiGraph(
        (f"v{parent}", f"v{child}")
        for child in range(1, nodes)
        for parent in rng.integers(max(child - window, 0), child, parents)
    )


def layered_dag(layers, width):
    """Fully joined layers that lead from the predictor to selection."""
    tiers = [["x"], *([f"v{i}_{j}" for j in range(width)] for i in range(layers)), ["s"]]
    return nx.DiGraph([("x", "y"), *(e for pair in pairwise(tiers) for e in product(*pair))])


def cpu_ms(work, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * np.median(times)


def parallel_dag(paths):
    """Separate paths from the outcome to selection, each of which has to be blocked."""
    edges = (edge for i in range(paths) for edge in pairwise(["y", f"a{i}", f"b{i}", "s"]))
    return nx.DiGraph([("x", "y"), *edges])


def time_case(name, dag, selection, x, y, repeats):
    """Yield a row for each query; "blind" is a check with nothing measured for everyone."""
    population = [node for node in dag if node not in (selection, y)]
    graph = SelectionGraph(dag, selection=selection)
    build = cpu_ms(lambda: SelectionGraph(dag, selection=selection), 1)
    for query in ("joint", "marginal", "conditional", "effect"):
        check = partial(graph.check, x, y, population=population, query=query)
        verdict = check()
        yield {
            "graph": name,
            "query": query,
            "holds": bool(verdict),
            "set size": len(verdict.conditioned),
            "build ms": build,
            "check ms": cpu_ms(check, repeats),
            "and ten sets ms": cpu_ms(lambda check=check: check().minimal_sets[:10], repeats),
            "blind, with text ms": cpu_ms(lambda check=check: str(check(population=[])), repeats),
        }


def speed(repeats):
    ends, layered = ("v9999", "v9000", "v9500"), layered_dag(18, 2)
    cases = [
        ("10,000, shallow", sparse_dag(10_000, 2, 10_000, 0), *ends),
        ("10,000, deep", sparse_dag(10_000, 3, 200, 0), *ends),
        ("10,003, parallel", parallel_dag(5000), "s", "x", "y"),
        (f"{len(layered)}, layered", layered, "s", "x", "y"),
    ]
    networkx = cpu_ms(lambda: nx.is_d_separator(layered, "s", "y", "x"), 1)
    print(f"nx.is_d_separator on the layered graph: {networkx:.0f} ms")
    return pd.DataFrame(row for case in cases for row in time_case(*case, repeats)).round(1)


CLAIMED = "{a b site} -> {u v y hired}; a -> b; v -> hired; hired [selected]"
SHAPES = {
    "linear": lambda a, b, site: a + 0.5 * b + 0.3 * site,
    "curved": lambda a, b, site: a**2 + 2 * np.sin(2 * b),
    "interacting": lambda a, b, site: a * b + (site - 1) * a,
    "stepped": lambda a, b, site: 2.0 * (a > 0.3) + 2.0 * (a + b > 1),
    "skewed": lambda a, b, site: np.exp(0.6 * (a + b)),
}


def pool(shape, rows, rng, *, missed=0.0):
    """Draw from the claimed graph, plus an arrow u -> y of strength `missed`.

    u, v and y all follow one function of their parents, so whatever a test fails to fit of it
    looks like dependence. The noise is heavy-tailed, and its spread varies.
    """
    a, site = rng.normal(size=rows), rng.integers(3, size=rows)
    b = 0.5 * a + rng.normal(size=rows)
    signal = SHAPES[shape](a, b, site)
    noise = rng.standard_t(5, size=(3, rows)) * (0.5 + expit(a))
    u, v, y = signal + noise
    hired = rng.random(rows) < expit(np.clip(0.5 * (signal + v - 2 * signal.mean()), -4, 4))
    y = np.where(hired, y + missed * noise[0], np.nan)
    site = np.array(["north", "south", "west"])[site]
    return pd.DataFrame({"a": a, "b": b, "site": site, "u": u, "v": v, "y": y, "hired": hired})


def claims(repeats):
    graph, rng = SelectionGraph(CLAIMED), np.random.default_rng(1)

    def rate(shape, rows, times, missed=0.0):
        tables = (graph.test(pool(shape, rows, rng, missed=missed)) for _ in range(times))
        return np.mean([table["rejected"].any() for table in tables])

    return pd.DataFrame(
        {
            "relations": shape,
            **{f"true, {rows}": rate(shape, rows, repeats) for rows in (300, 1000, 5000)},
            "arrow missed, 1000": rate(shape, 1000, repeats // 2, missed=0.3),
        }
        for shape in SHAPES
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--claims", type=int, metavar="REPEATS", help="data sets per cell")
    parser.add_argument("--repeats", type=int, default=3, help="timings per cell")
    args = parser.parse_args()
    table = claims(args.claims) if args.claims else speed(args.repeats)
    print(table.round(3).to_string(index=False))
