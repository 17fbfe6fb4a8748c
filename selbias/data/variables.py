"""The numeric variables that an estimate is about, each read where it is truly measured."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from selbias.data.controls import refuse_missing_code
from selbias.data.frames import read_numbers, rows_of
from selbias.data.table import Table
from selbias.errors import DataError, listing


@dataclass(frozen=True, eq=False)
class Variable:
    """A complete numeric column on the rows of one level of a table.

    Attributes
    ----------
    name : str
    values : numpy.ndarray
    level : int
        It is known on the rows that passed this many stages, and modelled on the others.
    sources : tuple
        For a term of a formula, the columns that it is made from.
    kind : str or None
        The column's type, as `Table.kind` gives it; None for a term or other computed variable.
    """

    name: str
    values: np.ndarray
    level: int
    sources: tuple[Any, ...] = ()
    kind: str | None = None

    @cached_property
    def binary(self) -> bool:
        low, high = self.values.min(), self.values.max()
        return bool(low < high and ((self.values == low) | (self.values == high)).all())


def known_from(table: Table, name: Any) -> int:
    """Return the first level at which a column is measured on every row."""
    level = table.measured_from(name) if table.margins is None else table.last
    while level < table.last and table.column(name, level).missing.any():
        level += 1
    return level


def require_complete(table: Table, name: Any, *, outcomes: Collection[Any]) -> None:
    """Refuse a column that has gaps, or a code for them, among the selected."""
    column, series = table.column(name, table.last), table.series(name, table.last)
    if column.missing.any():
        stages = ", ".join(map(repr, [*table.stages, "rated" if name in outcomes else "recorded"]))
        way_out = (
            f"Add a column that is true where it is present and treat that as one more of the "
            f"hurdles, as in selected=[{stages}]; the command line has --unrated-hurdle."
            if table.nested
            else "Remove those rows from the sample, if the controls also explain the gaps."
        )
        raise DataError(
            f"Column {name!r} is missing for selected rows: {rows_of(series, column.missing)}. "
            f"Dropping them would be a second selection. {way_out}"
        )
    if np.ptp(column.values) == 0:
        raise DataError(
            f"Column {name!r} is constant among the selected ({listing(series.iloc[:1])}), so they "
            "say nothing of how it varies. Check that it is the right column."
        )
    refuse_missing_code(column)
    if column.levels is None and table.nested:
        _refuse_placeholder(table, name, column.values)


def read_variables(table: Table, names: Sequence[Any], levels: dict[Any, int]) -> list[Variable]:
    return [
        Variable(
            str(name),
            read_numbers(table.series(name, levels[name])),
            levels[name],
            kind=table.kind(name),
        )
        for name in names
    ]


def _refuse_placeholder(table: Table, name: Any, values: np.ndarray) -> None:
    """Catch a code such as -99 that marks the unselected and has strayed onto selected rows."""
    low, high = values.min(), values.max()
    others = table.series(name)[~table.selected]
    if len(others) < 2:
        return
    for code in (low, high):
        if not (others == code).fillna(False).all():
            continue
        distinct, counts = np.unique(np.abs(values - code), return_counts=True)
        apart = len(distinct) > 3 and distinct[1] > np.ptp(distinct[1:])
        # On a short scale, a true end point is not far commoner than the point beside it.
        piled = 3 < len(distinct) <= 11 and min(counts[0], counts[2]) > 2 * counts[1] + 5
        if apart or piled:
            rows = rows_of(table.series(name, table.last), values == code)
            raise DataError(
                f"Column {name!r} holds {code:g} for everyone unselected, and also for selected "
                f"rows: {rows}. It looks like a code for a missing value. Leave those cells empty "
                "and treat being rated as one more of the hurdles, in selected=[...]. If it is "
                "a real value, leave the column empty for the unselected."
            )
