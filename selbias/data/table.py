"""A study's rows: who passed which stage, and for whom each column is measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from selbias.data.controls import prepare_controls
from selbias.data.design import FEWEST_CLUSTERS
from selbias.data.frames import (
    Column,
    numeric_reading,
    read_column,
    read_flag,
    rows_of,
    series_of,
)
from selbias.errors import DataError

FEWEST_SELECTED = 10
MOST_ROWS = 20_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """A pool, or a sample followed by its reference sample, or a sample alone.

    Level k is the rows that passed k stages: level 0 is all rows, and the last is the selected.

    Attributes
    ----------
    frame : pandas.DataFrame
    stages : tuple of str
        The name of each stage.
    passed : numpy.ndarray
        How many stages each row passed.
    nested : bool
        Whether this is a pool, whose selected rows are part of its population.
    cluster, strata : numpy.ndarray or None
        Codes over all rows. No cluster spans two strata, and neither spans two tables.
    exact : numpy.ndarray
        The rows that stand for the cells of a census, and carry no sampling noise.
    replicates : numpy.ndarray or None
        By row and replicate, ``sqrt(scale) * (replicate weight / design weight - 1)``.
    replicated : numpy.ndarray
        The rows whose sampling noise the replicates give.
    shared : frozenset
        Outside a pool, the columns that the population has too.
    """

    frame: pd.DataFrame
    stages: tuple[str, ...]
    passed: np.ndarray
    design_weights: np.ndarray
    nested: bool
    cluster: np.ndarray | None
    strata: np.ndarray | None
    exact: np.ndarray
    replicates: np.ndarray | None
    replicated: np.ndarray
    types: Mapping[Any, str]
    notes: tuple[str, ...]
    shared: frozenset[Any] = frozenset()
    margins: Mapping[str, Any] | None = None
    _columns: dict[Any, Column] = field(default_factory=dict, init=False)
    _measured: dict[tuple[Any, bool], int] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        count = int(self.selected.sum())
        if count < FEWEST_SELECTED:
            who = f"Only {count} rows are" if count else "Nobody is"
            raise DataError(
                f"{who} selected by {self.stages[-1]!r}; at least {FEWEST_SELECTED} selected rows "
                "are needed. Check the column's coding, or gather more data."
            )
        if self.cluster is not None:
            clusters = len(np.unique(self.cluster[self.selected]))
            if clusters < FEWEST_CLUSTERS:
                raise DataError(
                    f"The selected rows fall in {clusters} cluster(s); at least {FEWEST_CLUSTERS} "
                    "are needed. With so few, use the column as a control instead of as cluster=."
                )

    @property
    def last(self) -> int:
        return len(self.stages)

    @cached_property
    def selected(self) -> np.ndarray:
        return self.passed == self.last

    def rows(self, level: int) -> np.ndarray | slice:
        return self.passed >= level if level else slice(None)

    def series(self, name: Any, level: int = 0) -> pd.Series:
        return series_of(self.frame, name).iloc[self.rows(level)]

    def column(self, name: Any, level: int = 0) -> Column:
        """Read a column on the rows of one level."""
        if (name, level) not in self._columns:
            self._columns[name, level] = read_column(self.series(name, level))
        return self._columns[name, level]

    def controls(
        self, names: Sequence[Any], level: int, *, identifiers: bool = False
    ) -> tuple[tuple[Column, ...], list[str]]:
        """Return columns as a model takes them on the rows of one level, and notes on that."""
        columns = [self.column(name, level) for name in names]
        if self.margins is None:
            for name in names:
                columns += numeric_reading(self.series(name, level), self.column(name, level))
        selected = self.passed[self.rows(level)] > level
        ready, notes = prepare_controls(columns, selected, identifiers=identifiers)
        return ready, [*self.notes, *notes]

    def declared(self, name: Any) -> bool:
        """Return whether the user gave the column's type."""
        return name in self.types

    def kind(self, name: Any) -> str:
        """Return the column's type, as declared or else as read."""
        if self.declared(name):
            return self.types[name]
        if self.series(name).dtype.kind == "M":
            return "date"
        column = self.column(name, self.measured_from(name))
        if len(np.unique(column.values[~column.missing])) == 2:
            return "binary"
        return "number" if column.levels is None else "category"

    def measured_from(self, name: Any, *, trusting: bool = False) -> int:
        """Return the first level at which a column is measured, and is no placeholder.

        One value on every rejected row is a placeholder. But if many who passed hold it too, it may
        be real, as where internal candidates always pass; `trusting` takes it to be.
        """
        series = self.series(name)
        if not self.nested and name not in self.shared:
            return self.last
        if (name, trusting) not in self._measured:
            self._measured[name, trusting] = self._first_measured(series, trusting)
        return self._measured[name, trusting]

    def _first_measured(self, series: pd.Series, trusting: bool) -> int:
        for level in reversed(range(self.last)):
            left, stayed = series[self.passed == level], series[self.passed > level]
            rejected = series[self.passed <= level]
            if _is_empty(left, stayed) or (
                len(left) and _is_placeholder(rejected, stayed, trusting)
            ):
                return level + 1
        return 0

    def restrict(self, keep: np.ndarray) -> "Table":
        return replace(
            self,
            frame=self.frame.iloc[keep],
            passed=self.passed[keep],
            design_weights=self.design_weights[keep] / self.design_weights[keep].mean(),
            cluster=None if self.cluster is None else self.cluster[keep],
            strata=None if self.strata is None else self.strata[keep],
            exact=self.exact[keep],
            replicates=None if self.replicates is None else self.replicates[keep],
            replicated=self.replicated[keep],
        )


def _is_empty(left: pd.Series, stayed: pd.Series) -> bool:
    """Tell a column that the rejected lack from one that is optional for everybody."""
    if len(left) < 3:
        return False
    missing = left.isna().mean()
    return bool(missing == 1 or (missing > 0.9 and stayed.isna().mean() < 0.5))


def _is_placeholder(rejected: pd.Series, stayed: pd.Series, trusting: bool) -> bool:
    present = rejected.dropna()
    if len(present) < 2 or (present != present.iloc[0]).any():
        return False
    held = (stayed.dropna() == present.iloc[0]).mean()
    # A handful of rejected rows can agree by chance.
    return bool(held ** len(present) < 1e-3 and not (trusting and held > 0.05))


def stages_passed(frame: pd.DataFrame, stages: Sequence[Any]) -> np.ndarray:
    """Return how many of the stages, in order, each row passed."""
    passed = np.zeros(len(frame), dtype=np.int8)
    for level, name in enumerate(stages):
        series = series_of(frame, name)
        flag, reached = read_flag(series), passed == level
        if (blank := np.isnan(flag) & reached).any():
            raise DataError(
                f"Column {name!r} is empty in {rows_of(series, blank)}, so it is not known whether "
                "they were selected. Fill it in, with False if empty means not selected."
            )
        if (skipped := (flag == 1) & ~reached).any():
            raise DataError(
                f"Column {name!r} is true in {rows_of(series, skipped)} that did not pass "
                f"{stages[level - 1]!r}. List the stages in order, and correct rows that skip one."
            )
        passed += flag == 1
    return passed


def build_table(data: Any, *, selected: Sequence[Any], **_: Any) -> Table:
    """Build a plain pool; to go once the stories import `assembly.build_table`."""
    from selbias.data import assembly

    return assembly.build_table(data, selected=selected)
