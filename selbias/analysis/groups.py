"""The groups that a result is reported by."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from selbias.data.controls import MISSING_LEVEL
from selbias.data.table import FEWEST_SELECTED, Table
from selbias.data.variables import refuse_placeholder
from selbias.errors import DataError, listing
from selbias.inference.moments import Groups

MOST_GROUPS = 50


def number_groups(table: Table, by: Any, columns: Sequence[Any]) -> Groups:
    """Number the groups; rows with no value form a group of their own."""
    if by is None:
        return Groups(np.zeros(len(table.passed), dtype=np.int8), (None,), 0)
    table.series(by)
    if by in columns:
        raise DataError(
            f"{by!r} is constant within its own groups. Use it as by= or as a variable."
        )
    refuse_placeholder(table, by)
    level = table.measured_from(by) if table.margins is None else table.last
    level = table.last if level else 0
    series, column = table.series(by, level), table.column(by, level)
    _, first, codes = np.unique(column.values, return_index=True, return_inverse=True)
    found = zip(series.iloc[first].tolist(), column.missing[first], strict=True)
    named = table.reading(by).labels
    labels = tuple(
        MISSING_LEVEL if missing else named.get(label, label) for label, missing in found
    )
    return Groups(codes, labels, level)


def read_groups(table: Table, by: Any, columns: Sequence[Any]) -> Groups:
    """Number the groups, each of which must have rows enough for an estimate of its own."""
    groups = number_groups(table, by, columns)
    if by is None:
        return groups
    codes, labels, level = groups.codes, groups.labels, groups.level
    if not 2 <= len(labels) <= MOST_GROUPS:
        raise DataError(
            f"by= needs 2 to {MOST_GROUPS} groups, and {by!r} has {len(labels):,}. "
            "Use a column of a few categories, or cut this one into bands. A mean can have more, "
            "if the population has the column too."
        )
    counts = np.bincount(codes[table.selected[table.rows(level)]], minlength=len(labels))
    if not level and not table.nested:
        counts = np.minimum(counts, np.bincount(codes[~table.selected], minlength=len(labels)))
    if small := [
        label for label, count in zip(labels, counts, strict=True) if count < FEWEST_SELECTED
    ]:
        raise DataError(
            f"Each group of {by!r} needs at least {FEWEST_SELECTED} selected rows, and as many in "
            f"the population; {len(small)} fall(s) short. Merge the small groups.",
            f"Too few are in {listing(small)}.",
        )
    return groups
