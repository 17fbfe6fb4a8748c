"""The independences that a graph implies and a table can show, tested together.

A column's *depth* is the number of stages that a person must pass for it to be recorded. A claim
can be tested only among those who passed as many stages as its deepest column needs, and must then
follow from the graph with those stages among the conditions.
"""

from collections.abc import Iterator
from itertools import combinations
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from selbias.data.table import stages_passed
from selbias.errors import DataError, listing
from selbias.graph.independence import Column, independence_test
from selbias.graph.nodes import Node, by_name
from selbias.graph.search import Separators

if TYPE_CHECKING:
    from selbias.graph.selection_graph import SelectionGraph

MOST_COLUMNS = 60
_TABLE = {"a": object, "b": object, "given": object, "among": str, "rows": int, "incomplete": int}
_TABLE |= {"correlation": float, "p_value": float}


def check_implications(
    graph: "SelectionGraph", data: Any, alpha: float, most_rows: int, seed: int
) -> pd.DataFrame:
    """Return the table that `SelectionGraph.test` describes."""
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise DataError(f"alpha must lie between 0 and 1, such as 0.05; got {alpha!r}.")
    if not isinstance(most_rows, Integral) or most_rows < 100:
        raise DataError(f"most_rows must be a whole number from 100 up; got {most_rows!r}.")
    frame = _frame(graph, data)
    passed = _stages_passed(frame, graph.stages)
    columns = {node: _encode(frame[node]) for node in frame if node not in graph.stages}
    depth = {node: _depth(c.values, passed, len(graph.stages)) for node, c in columns.items()}
    for number, stage in enumerate(graph.stages):
        if stage in frame:
            columns[stage], depth[stage] = Column((passed > number) * 1.0, False), number

    records = []
    for a, b, given, level in _claims(graph, depth, passed.min()):
        used = [columns[node] for node in (a, b, *given)]
        values = np.array([column.values[passed >= level] for column in used])
        complete = values[:, ~np.isnan(values).any(axis=0)]
        rng = np.random.default_rng(seed)
        # Sorting first makes the draw independent of the order of the rows.
        drawn = complete[:, rng.permutation(np.lexsort(complete))[:most_rows]]
        first, second, *rest = map(Column, drawn, [column.categorical for column in used])
        among = f"{graph.stages[level - 1]} = 1" if level else "everyone"
        counts = drawn.shape[1], values.shape[1] - complete.shape[1]
        records.append((a, b, given, among, *counts, *independence_test(first, second, rest, rng)))

    table = pd.DataFrame(records, columns=list(_TABLE)).astype(_TABLE)
    table = table.sort_values("p_value", kind="stable", ignore_index=True)
    remaining = table["p_value"].count() - np.arange(len(table))
    table["p_adjusted"] = (table["p_value"] * remaining).cummax().clip(upper=1)
    table["rejected"] = table["p_adjusted"] < alpha
    table.attrs["absent"] = [node for node in graph.measured if node not in frame]
    return table


def _frame(graph: "SelectionGraph", data: Any) -> pd.DataFrame:
    if not hasattr(data, "columns"):
        raise DataError(f"data must be a DataFrame; got {type(data).__name__}.")
    names = list(data.columns)
    nodes = [node for node in [*graph.measured, *graph.stages] if node in names]
    if not 2 <= len(nodes) <= MOST_COLUMNS:
        raise DataError(
            f"Testing needs 2 to {MOST_COLUMNS} columns named after nodes; got {len(nodes)}. "
            f"The nodes are {listing(graph.measured)} and the columns are {listing(names)}."
        )
    if repeated := [node for node in nodes if names.count(node) > 1]:
        raise DataError(f"More than one column is called {listing(repeated)}. Keep one of each.")
    folded = {str(name).strip().casefold(): name for name in names if name not in graph.dag}
    for node in [*graph.measured, *graph.stages]:
        if node not in names and (near := folded.get(str(node).casefold())):
            raise DataError(f"The column {near!r} is {node!r} in the graph. Spell both alike.")
    if not len(data):
        raise DataError("The data have no rows, so there is nothing to test.")
    return pd.DataFrame({node: pd.Series(data[node]).reset_index(drop=True) for node in nodes})


def _stages_passed(frame: pd.DataFrame, stages: tuple[Node, ...]) -> np.ndarray:
    missing = [stage for stage in stages if stage not in frame]
    if len(missing) == len(stages):
        return np.full(len(frame), len(stages))
    if missing:
        raise DataError(f"The data have no column for the stage {listing(missing)}. Add it.")
    return stages_passed(frame, stages)


def _encode(column: pd.Series) -> Column:
    column = column.infer_objects()
    if column.dtype.kind in "mM":
        return Column(column.rank().to_numpy(), False)
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(dtype=float, na_value=np.nan)
        if np.isinf(values).any():
            raise DataError(f"{column.name!r} holds infinite values. Correct or remove them.")
        return Column(values, False)
    codes, _ = pd.factorize(column.astype("string"), sort=True)
    return Column(np.where(codes < 0, np.nan, codes), True)


def _depth(values: np.ndarray, passed: np.ndarray, stages: int) -> int:
    """Return the stages passed by those for whom a column is neither empty nor a placeholder."""
    for level in reversed(range(stages)):
        stopped, went_on = values[passed == level], values[passed > level]
        if not stopped.size or not went_on.size:
            continue
        empty = np.isnan(stopped).mean() > np.isnan(went_on).mean() + 0.1
        kinds = [len(np.unique(part[~np.isnan(part)])) for part in (stopped, went_on)]
        if empty or kinds[0] <= 1 < kinds[1]:
            return level + 1
    return 0


def _claims(
    graph: "SelectionGraph", depth: dict[Node, int], shallowest: int
) -> Iterator[tuple[Node, Node, tuple[Node, ...], int]]:
    """Yield, for each pair that has one, a smallest separating set among the most people."""
    stages = graph.stages
    # A table of the selected alone can show nothing about everyone.
    levels = range(shallowest, len(stages) + 1)
    for a, b in combinations(by_name(depth), 2):
        for level in levels:
            usable = {node for node in depth if depth[node] <= level and node not in stages[:level]}
            if a in usable and b in usable:
                separators = Separators(graph.ancestry, [a], [b], usable - {a, b}, stages[:level])
                if (given := separators.cheapest({})) is not None:
                    yield a, b, tuple(given), level
                    break
