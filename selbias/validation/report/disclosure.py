"""Which groups the report may show, so that a small one cannot be worked out from the totals."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from selbias.errors import DataError
from selbias.validation.groups import read_grouping
from selbias.validation.impact import may_be_reference
from selbias.validation.report.phrasing import count, joined, sentences
from selbias.validation.report.request import Request


@dataclass(frozen=True)
class Disclosure:
    """What may be shown of one column of groups.

    The total less the groups shown gives the sum of the rest. Where that would be a handful of
    people in a small group, a second group's counts are withheld: complementary suppression.

    Attributes
    ----------
    shown, minor : tuple
        The disclosed groups that are large enough to name, and those of them that are too small a
        share for others to be held to their rate.
    rest : str
        What to call everyone else together, or nothing if they are too few to count.
    cover
        The group whose counts are withheld, if any.
    hides : bool
        Whether any disclosed group is too small to name.
    """

    shown: tuple[Any, ...]
    minor: tuple[Any, ...]
    rest: str
    cover: Any
    hides: bool
    smallest: int

    @classmethod
    def of(cls, request: Request, column: Any) -> "Disclosure":
        return request.recall(("disclosure", column), lambda: cls._read(request, column))

    @classmethod
    def _read(cls, request: Request, column: Any) -> "Disclosure":
        groups, smallest = read_grouping(request.table, column), request.options.smallest_group
        sizes = groups.total()
        shown = groups.disclosed & (sizes >= smallest)
        if shown.sum() < 2:
            raise DataError(f"Fewer than two groups of {column!r} have {smallest} people.")
        hides, enough = (groups.disclosed & ~shown).any(), sizes[~shown].sum() >= smallest
        rest = ["Other"] * int(hides) + ["not disclosed"] * int(not groups.disclosed.all())

        def labels(marked: np.ndarray) -> tuple[Any, ...]:
            return tuple(groups.labels[at] for at in np.flatnonzero(marked))

        return cls(
            shown=labels(shown),
            minor=labels(shown & ~may_be_reference(sizes)),
            rest=joined(rest, "or").capitalize() if enough else "",
            # One person more or less moves the figures of the largest group least.
            cover=groups.labels[sizes.argmax()] if hides and not enough else None,
            hides=bool(hides),
            smallest=smallest,
        )

    def name(self, label: Any) -> str:
        if label not in self.shown:
            return "a small group"
        if isinstance(label, bool | np.bool_):
            return "“yes”" if label else "“no”"
        return f"group {float(label):.15g}" if isinstance(label, Real) else str(label)

    def among(self, labels: Any) -> list[Any]:
        """Return the labels that may be shown."""
        return [label for label in labels if label in self.shown]

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of a table by group that may be shown."""
        return table[table.index.isin(self.shown)]

    def count(self, label: Any, value: float) -> str:
        return "withheld" if label == self.cover else count(value)

    def listed(self, labels: Any) -> str:
        """Name some groups that a finding leaves out, and mention any that cannot be named."""
        unnamed = [f"groups of fewer than {self.smallest} people"] * self.hides
        return joined(names) if (names := [*map(self.name, labels), *unnamed]) else ""

    @property
    def note(self) -> str:
        return sentences(
            self.hides and f"Groups of fewer than {self.smallest} people are not shown apart.",
            self.cover is not None
            and f"The counts of {self.name(self.cover)} are withheld, since with the totals they "
            "would reveal those groups.",
        )

    @property
    def not_compared(self) -> str:
        """The groups that a lowest impact ratio leaves out, in a sentence."""
        return (left := self.listed(self.minor)) and f"Too small to compare: {left}."
