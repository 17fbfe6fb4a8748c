"""A study's rows: who passed which stage, what each column is, and for whom it is measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from selbias.data import controls
from selbias.data.design import FEWEST_CLUSTERS
from selbias.data.frames import (
    MOST_NUMBERED_LEVELS,
    Column,
    as_numbers,
    holds_measurements,
    read_categories,
    read_flag,
    rows_error,
    series_of,
)
from selbias.data.guesses import first_measured
from selbias.data.margins import are_shares
from selbias.data.reading import Reading
from selbias.errors import DataError

FEWEST_SELECTED = 10
MOST_ROWS = 20_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """A pool, or a sample followed by its population's rows, or a sample alone.

    Level k is the rows that passed k stages: level 0 is all rows, and the last is the selected.

    Attributes
    ----------
    frame : pandas.DataFrame
        The cells as they are meant: codes for gaps are empty, and each label has one spelling.
    readings : mapping
        How each column was read, where there is anything to say.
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
    roles : mapping
        What the columns of the design are for.
    shared, unshared : frozenset
        Outside a pool, the columns that the population has too, and those that it alone has.
    margins : mapping or None
        The population's shares, means and SDs by column.
    correlations : mapping
        The population's correlations, by pair of columns that have margins.
    anchors : tuple
        The columns that selection may depend on, which put the rows in order for the draws.
    notes : tuple of str
    """

    frame: pd.DataFrame
    readings: Mapping[Any, Reading]
    stages: tuple[str, ...]
    passed: np.ndarray
    design_weights: np.ndarray
    nested: bool
    cluster: np.ndarray | None
    strata: np.ndarray | None
    exact: np.ndarray
    replicates: np.ndarray | None
    replicated: np.ndarray
    roles: Mapping[Any, str] = field(default_factory=dict)
    shared: frozenset[Any] = frozenset()
    unshared: frozenset[Any] = frozenset()
    margins: Mapping[str, Any] | None = None
    correlations: Mapping[tuple[Any, Any], float] = field(default_factory=dict)
    anchors: tuple[Any, ...] = ()
    notes: tuple[str, ...] = ()
    _columns: dict[Any, Column] = field(default_factory=dict, init=False)
    _numbers: dict[Any, np.ndarray] = field(default_factory=dict, init=False)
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
                    "are needed. If the ids start afresh in each stratum, give strata= too; "
                    "otherwise use the column as a control instead of as cluster=."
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

    def reading(self, name: Any) -> Reading:
        return self.readings.get(name) or Reading()

    def declared(self, name: Any) -> bool:
        """Return whether the user gave the column's type."""
        return self.reading(name).declared

    def column(self, name: Any, level: int = 0) -> Column:
        """Read a column on the rows of one level, as numbers or as categories."""
        series, reading = series_of(self.frame, name), self.reading(name)
        if (name, level) not in self._columns:
            if reading.kind is None:
                numeric = holds_measurements(self.series(name, self.measured_from(name)))
            else:
                numeric = series.dtype != "category"
            series = self.series(name, level)
            self._columns[name, level] = (
                Column(str(name), reading.numbers(series)) if numeric else read_categories(series)
            )
        return self._columns[name, level]

    def numbers(self, name: Any, level: int = 0) -> np.ndarray:
        """Read a predictor or outcome, refusing values that belie its type or may be codes."""
        series = self.series(name, level)
        if (name, level) not in self._numbers:
            values = self._numbers[name, level] = self.reading(name).checked_numbers(series)
            values.flags.writeable = False
        return self._numbers[name, level]

    def kind(self, name: Any, level: int | None = None) -> str:
        """Return the column's type, as declared or else as read on the rows that have it."""
        kind = self.reading(name).kind
        if kind is not None and (self.declared(name) or kind == "date"):
            return kind
        column = self.column(name, self.measured_from(name) if level is None else level)
        values = column.values[~column.missing]
        if len(np.unique(values[:100])) <= 2 and len(np.unique(values)) == 2:
            return "binary"
        return kind or ("number" if column.levels is None else "category")

    def controls(
        self,
        names: Sequence[Any],
        level: int,
        *,
        identifiers: bool = False,
        selected: np.ndarray | None = None,
    ) -> tuple[tuple[Column, ...], list[str]]:
        """Return columns as a model takes them on the rows of one level, and notes on that.

        With `identifiers` they are predictors, which are taken as they are. `selected` marks who
        passed a stage that is not the table's own.
        """
        if len(names) > controls.MOST_CONTROLS:
            raise DataError(
                f"There are {len(names)} controls; the limit is {controls.MOST_CONTROLS}. "
                "Keep those that selection depended on."
            )
        selected = self.passed[self.rows(level)] > level if selected is None else selected
        columns, notes = [], list(self.notes)
        for name in names:
            parts, said = self._control(name, level, selected, as_it_is=identifiers)
            columns += parts
            notes += [*self.reading(name).notes, *said]
        ready, said = controls.prepare_controls(columns, selected)
        return ready, notes + said

    def _control(
        self, name: Any, level: int, selected: np.ndarray, *, as_it_is: bool
    ) -> tuple[list[Column], list[str]]:
        column, reading = self.column(name, level), self.reading(name)
        if self.margins is not None:
            if column.levels is None and not are_shares(self.margins.get(name, {})):
                self.numbers(name, level)
            return [column], []
        if column.levels is None:
            if as_it_is or reading.declared:
                return [column], []
            return controls.number_and_levels(column, selected, whole=reading.settled)
        if not (as_it_is or reading.declared):
            controls.refuse_identifier(column)
        if not (as_it_is or self.nested or level):
            controls.refuse_other_labels(column, selected)
        levels = np.array(column.levels, dtype=object)
        scores = as_numbers([reading.scores.get(one, one) for one in levels])
        chosen = (self.series(name).dtype == "category" and not reading.scores) or reading.declared
        many = len(levels) > MOST_NUMBERED_LEVELS and not chosen
        if (many or reading.ordered) and len(levels) > 2 and not np.isnan(scores).any():
            return controls.levels_and_trend(column, scores, selected), []
        return [column], []

    def margins_of(self, names: Sequence[Any]) -> dict[Any, Any] | None:
        """Return the margins of some columns, with the correlations among them."""
        if self.margins is None:
            return None
        pairs = {pair: r for pair, r in self.correlations.items() if {*pair} <= {*names}}
        return {name: self.margins[name] for name in names} | pairs

    def measured_from(self, name: Any, *, trusting: bool = False) -> int:
        """Return the first level at which a column is measured, and is no placeholder.

        A value that all the rejected share with many of the rest may be real. It is taken to be if
        the column is declared, or with `trusting`.
        """
        series_of(self.frame, name)
        reading = self.reading(name)
        if not self.nested and name not in self.shared:
            return self.last
        return self._first_measured(name, trusting or reading.declared or reading.vouched)

    def shared_by_rejected(self, name: Any) -> bool:
        """Return whether the rows that were rejected hold one value, real or not, and not a gap."""
        rejected = self.series(name)[self.passed < self._first_measured(name, False)]
        return rejected.count() > 1 and rejected.nunique() == 1 and not self.reading(name).vouched

    def vouching(self, names: Sequence[Any], why: str) -> "Table":
        """Return the table with the value that the rejected share taken as real in some columns."""
        readings = dict(self.readings)
        for name in names:
            reading = self.reading(name)
            notes = (*reading.notes, f"Of {name!r}: {why}.")
            readings[name] = reading.because(why, vouched=True, notes=notes)
        return replace(self, readings=readings) if names else self

    def _first_measured(self, name: Any, trusting: bool) -> int:
        if (name, trusting) not in self._measured:
            level = first_measured(self.series(name), self.passed, self.last, trusting=trusting)
            self._measured[name, trusting] = level
        return self._measured[name, trusting]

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


def stages_passed(
    frame: pd.DataFrame, stages: Sequence[Any], readings: Mapping[Any, Reading]
) -> np.ndarray:
    """Return how many of the stages, in order, each row passed."""
    passed = np.zeros(len(frame), dtype=np.int8)
    for level, name in enumerate(stages):
        series = series_of(frame, name)
        flag, reached = read_flag(series, readings.get(name, Reading()).scores), passed == level
        if (blank := np.isnan(flag) & reached).any():
            raise rows_error(
                f"Column {name!r} is empty in {{rows}}, so it is not known whether they were "
                "selected. Fill it in, with False if empty means not selected.",
                series,
                blank,
            )
        if (skipped := (flag == 1) & ~reached).any():
            raise rows_error(
                f"Column {name!r} is true in {{rows}} that did not pass {stages[level - 1]!r}. "
                "List the stages in order, and correct rows that skip one.",
                series,
                skipped,
            )
        passed += flag == 1
    return passed
