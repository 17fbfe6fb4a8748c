"""Which controls each stage uses, and what backs them: a graph's verdict or the user's word."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from selbias.analysis.options import as_names
from selbias.data.table import Table
from selbias.errors import DataError, GraphError, NotRecoverableError, listing, suggestion

if TYPE_CHECKING:
    from selbias.graph import SelectionGraph

type StageControls = tuple[tuple[Any, ...], ...]


@dataclass(frozen=True)
class Identification:
    """The controls of each stage, with the verdict on them if there is a graph."""

    controls: StageControls
    verdict: Any = None

    @property
    def all_controls(self) -> tuple[Any, ...]:
        return as_names(name for stage in self.controls for name in stage)


def stage_controls(table: Table, controls: Any) -> StageControls:
    """Give each stage its own list, or those of one list that are measured when it happens."""
    if isinstance(controls, Mapping):
        for stage in set(controls) - set(table.stages):
            raise DataError(
                f"controls names the stage {stage!r}. {suggestion(stage, table.stages)}"
            )
        controls = [list(as_names(controls.get(stage))) for stage in table.stages]
    columns = set(table.frame.columns)
    by_stage = isinstance(controls, list | tuple) and any(
        isinstance(entry, list) or (isinstance(entry, tuple) and entry not in columns)
        for entry in controls
    )
    if by_stage:
        if len(controls) != table.last:
            raise DataError(f"controls needs one list for each of {listing(table.stages)}.")
        lists = tuple(map(as_names, controls))
    else:
        names = as_names(controls)
        # A column that may or may not be measured is kept, so that the check below asks.
        first = {name: table.measured_from(name, trusting=True) for name in names}
        lists = (*(tuple(n for n in names if first[n] <= k) for k in range(table.last - 1)), names)
    for level, names in enumerate(lists):
        for name in names:
            _require_measured(table, name, level, trusting=by_stage or not table.nested)
    return lists


def identify(
    table: Table,
    graph: "SelectionGraph | None",
    controls: StageControls | None,
    x: Sequence[Any],
    y: Sequence[Any],
) -> Identification:
    """Return the controls for estimates about `x` and `y`, checked if there is a graph."""
    for name in (*x, *y):
        table.series(name)
    if graph is None:
        return Identification(controls or ((),) * table.last)
    if absent := [name for name in (*x, *y) if name not in graph.dag]:
        raise GraphError(
            f"{absent[0]!r} is not in the graph, so nothing says how it bears on selection. Add "
            f"it, with its arrows, or correct the name. {suggestion(absent[0], graph.dag)}"
        )
    x = [name for name in x if name not in y]
    levels = {
        node: table.measured_from(node) for node in table.frame.columns if node in graph.measured
    }
    verdict = _check(table, graph, controls, x, y, levels, hidden=y)
    if not verdict and any(levels[name] < table.last for name in y):
        again = _check(table, graph, controls, x, y, levels, hidden=())
        chosen = {name for stage in _controls_of(again) for name in stage} if again else set()
        # In a pool, outcomes of the unselected may serve as a control but never as the answer.
        if not (table.nested and chosen >= {*x, *y}):
            verdict = again
    if not verdict:
        raise NotRecoverableError(verdict)
    return Identification(_controls_of(verdict), verdict)


def _check(
    table: Table,
    graph: "SelectionGraph",
    controls: StageControls | None,
    x: Sequence[Any],
    y: Sequence[Any],
    levels: Mapping[Any, int],
    *,
    hidden: Sequence[Any],
) -> Any:
    measured = [
        [node for node, level in levels.items() if level <= k and node not in hidden]
        + list(controls[k] if controls else ())
        for k in range(table.last)
    ]
    if table.last == 1:
        if table.stages[0] in graph.dag and table.stages[0] != graph.selection:
            raise GraphError(
                f"The rows are selected by {table.stages[0]!r}, but the graph's selection node is "
                f"{graph.selection!r}. Build the graph with selection={table.stages[0]!r}, or "
                "change selected=."
            )
        verdict = graph.check(
            x, y, population=measured[0], controls=controls[0] if controls else None
        )
        # What never varies among the selected, such as an earlier hurdle, is a last resort.
        if not controls and any(_is_constant(table, name) for name in verdict.controls or ()):
            costs = {name: 1000 for name in measured[0] if _is_constant(table, name)}
            return graph.check(x, y, population=measured[0], costs=costs)
        return verdict
    renamed = len(graph.stages) == table.last and not set(table.stages) & set(graph.dag)
    stages = graph.stages if renamed else table.stages
    return graph.check_stages(stages, x=x, y=y, measured=measured, controls=controls)


def _is_constant(table: Table, name: Any) -> bool:
    return table.series(name, table.last).nunique(dropna=False) == 1


def _controls_of(verdict: Any) -> StageControls:
    stages = verdict.stage_controls if hasattr(verdict, "stage_controls") else [verdict.controls]
    return tuple(tuple(sorted(names, key=str)) for names in stages)


def _require_measured(table: Table, name: Any, level: int, *, trusting: bool) -> None:
    if name in table.stages:
        raise DataError(f"{name!r} marks who was selected, so it cannot be a control. Remove it.")
    if table.measured_from(name, trusting=trusting) <= level:
        return
    if table.measured_from(name, trusting=True) <= level:
        raise DataError(
            f"Control {name!r} has one value on every row that did not pass "
            f"{table.stages[level]!r}, so it may be a placeholder there. If it is, leave those "
            "cells empty. If it is real, say so by giving the controls stage by stage, as in "
            f"controls={{{table.stages[level]!r}: [{name!r}, ...], ...}}."
        )
    if table.nested:
        raise DataError(
            f"Control {name!r} is empty, or holds one placeholder value, for the rows that did not "
            f"pass {table.stages[level]!r}. A control must be known for them too. Remove it; or, "
            "if it was measured only on those who passed an earlier hurdle, list the hurdles in "
            "order, as in selected=['screened', 'hired']."
        )
    raise DataError(
        f"Control {name!r} is not measured in the population. Add it to population=, or remove it "
        f"from the controls. Shared columns: {listing(sorted(table.shared, key=str)) or 'none'}."
    )
