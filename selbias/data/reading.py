"""How one column was read, and the numbers that follow from that."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from selbias.data.frames import read_numbers, rows_error
from selbias.data.outlying import far_values
from selbias.errors import DataError

KINDS = ("number", "category", "ordinal", "binary", "count", "positive", "date")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How one column was read. No sentence in it quotes a cell.

    Attributes
    ----------
    kind : str or None
        One of `KINDS`, or None if the values are to decide.
    declared, settled : bool
        Whether the user gave its type; and its type or its own codes for missing values.
    vouched : bool
        Whether a value that all the rejected share is known to be real.
    scores : mapping
        The number behind each label, if labels have numbers.
    ordered : bool
        Whether those numbers may put the labels in order.
    labels : mapping
        The label of each number, for a column that stays numeric.
    suspects : tuple of float
        Values that the source sets apart by giving them alone a label.
    origin : pandas.Timestamp or None
        The date that counts as day 0.
    why, notes : tuple of str
        The grounds, and the changes that results should mention.
    """

    kind: str | None = None
    declared: bool = False
    settled: bool = False
    vouched: bool = False
    scores: Mapping[Any, float] = field(default_factory=dict)
    ordered: bool = False
    labels: Mapping[Any, str] = field(default_factory=dict)
    suspects: tuple[float, ...] = ()
    origin: Any = None
    why: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def because(self, why: str, **changes: Any) -> "Reading":
        return replace(self, why=(*self.why, why), **changes)

    def as_plain_number(self) -> "Reading":
        """Return the reading of the same column once `numbers` have replaced its cells."""
        return replace(self, kind="number", declared=True, settled=True, scores={}, origin=None)

    def numbers(self, series: pd.Series) -> np.ndarray:
        """Return rows of the column as numbers: dates in days, and labels by their scores."""
        if self.origin is not None:
            series = series - self.origin
        elif self.scores:
            series = series.map(self.scores).astype(float)
        return read_numbers(series)

    def checked_numbers(self, series: pd.Series) -> np.ndarray:
        """Return `numbers`, refusing values that belie a declared type or that may be codes."""
        name = series.name
        if self.declared and self.kind == "category" and series.nunique() > 2:
            raise DataError(
                f"{name!r} is declared a category, so it has no mean or correlation. Use it in "
                "by= or in a formula, or declare it 'ordinal'."
            )
        values = self.numbers(series)
        if self.declared and (odd := self._misfits(values) & ~np.isnan(values)).any():
            raise rows_error(
                f"Column {name!r} is declared {self.kind!r}, which does not fit {{rows}}. List any "
                f"codes for gaps in missing={{{name!r}: [...]}}, or declare it a 'number'.",
                series,
                odd,
                quote=True,
            )
        if not self.settled:
            self.refuse_codes(series, values, far_values(values), "values far from the rest")
            self.refuse_codes(series, values, self.suspects, "labels for a few values alone")
        return values

    def refuse_codes(self, series: pd.Series, values: np.ndarray, codes: Any, finding: str) -> None:
        """Ask, if the column's `values` hold any of these `codes`, whether they are real."""
        if len(codes) and (odd := np.isin(values, codes)).any():
            name, kind = series.name, "number" if self.origin is None else "date"
            raise rows_error(
                f"Column {name!r} has {finding}, in {{rows}}. If they are codes for a missing "
                f"value, list them in missing={{{name!r}: [...]}}. If they are real, say so with "
                f"types={{{name!r}: {kind!r}}}.",
                series,
                odd,
                quote=True,
            )

    def _misfits(self, values: np.ndarray) -> np.ndarray:
        if self.kind == "binary":
            distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            return ~np.isin(values, distinct[np.argsort(-counts)[:2]])
        if self.kind == "count":
            return (values < 0) | (values % 1 != 0)
        return (values <= 0) & (self.kind == "positive")
