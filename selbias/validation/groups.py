"""The groups of people that a fairness analysis compares, and the choice of a reference."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from selbias.analysis.groups import MOST_GROUPS
from selbias.data.controls import MISSING_LEVEL
from selbias.data.labels import spelling
from selbias.data.table import Table
from selbias.errors import DataError, suggestion

# The answers that application forms offer to those who will not say. A wrong match costs a group
# only its turn as the default reference.
_NO_ANSWER = re.compile(
    r"(not|un|non|no)[\s_-]*(disclos|specif|stated|report|provid|given|known|answer|respon|record"
    r"|declar|availab|(self.?)?identified)|(prefer|choose|chose|rather)\w*[\s_-]not|declin|refus"
    r"|(not|n.t) (wish|want|know|say|self.?identify)|withheld|opt(ed)?.out|^\W*(n/a|missing)?\W*$",
    re.IGNORECASE,
)


def is_disclosed(label: Any) -> bool:
    """Return whether a label names a group, and is neither a blank nor a refusal to say."""
    return label != MISSING_LEVEL and not (isinstance(label, str) and _NO_ANSWER.search(label))


@dataclass(frozen=True, eq=False)
class Grouping:
    """A column of groups: each row's number, and each number's label."""

    name: Any
    codes: np.ndarray
    labels: tuple[Any, ...]

    @property
    def disclosed(self) -> np.ndarray:
        return np.array([is_disclosed(label) for label in self.labels])

    def total(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return each group's number of rows, or its sum of `weights`."""
        return np.bincount(self.codes, weights, len(self.labels))

    def reference(self, named: Any, merit: np.ndarray) -> int:
        """Return the position of the group named, or else of the disclosed group of most merit."""
        if named is None:
            if not self.disclosed.any():
                raise DataError(f"Nobody disclosed {self.name!r}, so no groups can be compared.")
            return int(np.argmax(np.where(self.disclosed, merit, -np.inf)))
        spelt = {spelling(label): at for at, label in enumerate(self.labels)}
        at = self.labels.index(named) if named in self.labels else spelt.get(spelling(named))
        if at is None:
            raise DataError(
                f"reference={named!r} is not a group of {self.name!r}.",
                suggestion(named, self.labels),
            )
        if self.labels[at] == MISSING_LEVEL:
            raise DataError("People with no recorded group cannot be the reference. Name a group.")
        return at


def read_grouping(table: Table, group: Any, rows: np.ndarray | slice = slice(None)) -> Grouping:
    """Number the groups on `rows`; those with no value form a group of their own."""
    column = table.column(group)
    values, first, codes = np.unique(column.values[rows], return_index=True, return_inverse=True)
    if not 2 <= len(values) <= MOST_GROUPS:
        raise DataError(f"group= needs 2 to {MOST_GROUPS} groups; {group!r} has {len(values):,}.")
    first = np.arange(len(column.values))[rows][first]
    found = zip(table.series(group).iloc[first].tolist(), column.missing[first], strict=True)
    named = table.reading(group).labels
    labels = tuple(MISSING_LEVEL if blank else named.get(one, one) for one, blank in found)
    return Grouping(group, codes, labels)
