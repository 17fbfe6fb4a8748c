"""An outcome that the rejected have too, which can show that the controls are not enough."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from selbias.data.table import Table
from selbias.errors import DataError

_MOST_ROWS = 5_000


def refuse_selection_on_outcome(table: Table, name: Any, controls: Sequence[Any]) -> None:
    """Refuse to set aside outcomes of the rejected that contradict what the controls would give."""
    if not (table.nested and controls) or name in controls or table.measured_from(name):
        return
    if any(map(table.measured_from, controls)) or table.kind(name) == "category":
        return
    # It is seldom needed, and brings scipy.stats with it.
    from selbias.graph.independence import Column, independence_test

    values, selected = table.column(name).values, table.selected
    if np.isnan(values).mean() > 0.1 or not _on_one_scale(values, selected):
        return
    rng = np.random.default_rng(0)
    rows = np.flatnonzero(~np.isnan(values))
    rows = rng.permutation(rows[np.argsort(values[rows], kind="stable")])[:_MOST_ROWS]
    given = [
        Column(column.values[rows].astype(float), column.levels is not None)
        for column in table.controls(controls, 0)[0]
    ]
    pair = Column(values[rows], False), Column(selected[rows].astype(float), False)
    correlation, p_value = independence_test(*pair, given, rng)
    if p_value < 1e-4 and abs(correlation) > 0.1:
        raise DataError(
            f"{name!r} is filled in for the unselected too, and among people alike in the controls "
            f"it differs between them and the selected (partial r = {correlation:.2f}). If those "
            f"values are real, nothing needs correcting: add {name!r} to the controls, or give the "
            "graph its arrow to selection. If they are not, leave those cells empty."
        )


def _on_one_scale(values: np.ndarray, selected: np.ndarray) -> bool:
    """Tell whether the values of the rejected could be the same measurement, and not filler."""
    ours, theirs = values[selected], values[~selected & ~np.isnan(values)]
    if len(theirs) < 2:
        return False
    spread = ours.std()
    return bool(spread / 3 < theirs.std() < 3 * spread > abs(theirs.mean() - ours.mean()))
