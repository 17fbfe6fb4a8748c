"""An applicant table, read for a model of who was selected and what was seen of them."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from selbias.data.assembly import build_table
from selbias.data.frames import read_numbers, rows_of
from selbias.data.table import Table
from selbias.data.variables import require_complete
from selbias.errors import DataError

if TYPE_CHECKING:
    from selbias.stories.story import Story


class Evidence(NamedTuple):
    """The columns seen on the selected rows, and those seen on the rest."""

    selected: dict[str, np.ndarray]
    rejected: dict[str, np.ndarray]


def read_pool(data: Any, selected: str) -> Table:
    """Read a table that holds the rejected as well as the selected."""
    table = build_table(data, selected=[selected])
    if table.selected.all():
        raise DataError(
            f"{selected!r} selects every row. A model of selection needs the rejected rows too."
        )
    return table


def read_evidence(story: "Story", data: Any) -> Evidence:
    """Read each random variable of the story that is not latent and has a column."""
    random, required = story.blueprint.random_columns, [story.x, story.y, story.selected]
    for name in set(required) - set(random):
        raise DataError(f"To fit a story, {name!r} must be a random variable, not a deterministic.")
    table = read_pool(data, story.selected)
    chosen = table.selected
    evidence = Evidence(*({story.selected: 1.0 * chosen[rows]} for rows in (chosen, ~chosen)))
    for name, variable in random.items():
        if name in (story.selected, *story.latent) or name not in (*required, *table.frame):
            continue
        level = table.last if name == story.y else table.measured_from(name)
        series = table.series(name, level)
        values = read_numbers(series)
        if np.isnan(values).any():
            raise DataError(
                f"{name!r} is missing in {rows_of(series, np.isnan(values))}. A story needs each "
                "column for everyone, or for all of the selected alone."
            )
        if name == story.y:
            require_complete(table, name, outcomes=[name])
        if not variable.dtype.startswith("float") and (odd := values % 1 != 0).any():
            raise DataError(f"{name!r} must be a whole number, unlike in {rows_of(series, odd)}.")
        evidence.selected[name] = values if level else values[chosen]
        if not level:
            evidence.rejected[name] = values[~chosen]
    return evidence
