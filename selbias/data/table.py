"""A study's rows: who passed which stage, what each column is, and for whom it is measured."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, Concatenate

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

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


@dataclass(frozen=True)
class _Memo:
    """What has been read from a table, and the objects that it was read from."""

    basis: tuple[Any, ...]
    found: dict[Any, Any] = field(default_factory=dict)


def _remembered[**P, R](
    read: Callable[Concatenate["Table", Any, P], R],
) -> Callable[Concatenate["Table", Any, P], R]:
    """Read a column once for each set of arguments."""

    @wraps(read)
    def recall(table: "Table", name: Any, /, *args: P.args, **options: P.kwargs) -> R:
        if table._memo is None or not is_hashable(name):
            return read(table, name, *args, **options)
        if (key := (read.__name__, name, *args, *options.items())) not in table._memo.found:
            table._memo.found[key] = read(table, name, *args, **options)
        return table._memo.found[key]

    return recall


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
    sampled : mapping
        By stratum, how many units were drawn, though some may have left the table since.
    exact : numpy.ndarray
        The rows that stand for the cells of a census, and carry no sampling noise.
    people : numpy.ndarray
        How many people each of those rows stands for; 0 on other rows.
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
    people: np.ndarray
    replicates: np.ndarray | None
    replicated: np.ndarray
    sampled: Mapping[int, int] = field(default_factory=dict)
    roles: Mapping[Any, str] = field(default_factory=dict)
    shared: frozenset[Any] = frozenset()
    unshared: frozenset[Any] = frozenset()
    margins: Mapping[str, Any] | None = None
    correlations: Mapping[tuple[Any, Any], float] = field(default_factory=dict)
    anchors: tuple[Any, ...] = ()
    notes: tuple[str, ...] = ()
    _memo: _Memo | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # What was read stays valid in a copy with other anchors or notes, but not other cells.
        basis = self.frame, self.readings, self.passed, self.nested, self.shared, self.margins
        if self._memo is None or not all(map(operator.is_, self._memo.basis, basis)):
            object.__setattr__(self, "_memo", _Memo(basis))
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

    @_remembered
    def series(self, name: Any, level: int = 0) -> pd.Series:
        return self.series(name).iloc[self.rows(level)] if level else series_of(self.frame, name)

    def reading(self, name: Any) -> Reading:
        if not is_hashable(name):
            self.series(name)
        return self.readings.get(name) or Reading()

    def declared(self, name: Any) -> bool:
        """Return whether the user gave the column's type."""
        return self.reading(name).declared

    @_remembered
    def column(self, name: Any, level: int = 0) -> Column:
        """Read a column on the rows of one level, as numbers or as categories."""
        series, reading = self.series(name, level), self.reading(name)
        if series.dtype.kind in "biufmM" or reading.kind is not None:
            numeric = series.dtype != "category"
        else:
            numeric = holds_measurements(self.series(name, self.measured_from(name)))
        return Column(str(name), reading.numbers(series)) if numeric else read_categories(series)

    @_remembered
    def numbers(self, name: Any, level: int = 0) -> np.ndarray:
        """Read a predictor or outcome, refusing values that belie its type or may be codes."""
        values = self.reading(name).checked_numbers(self.series(name, level))
        values.flags.writeable = False
        return values

    @_remembered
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
        own = selected is None
        selected = self.passed[self.rows(level)] > level if selected is None else selected
        columns, notes = [], list(self.notes)
        for name in names:
            if own:
                parts, said = self._own_control(name, level, identifiers)
            else:
                parts, said = self._control(name, level, selected, as_it_is=identifiers)
            columns += parts
            notes += [*self.reading(name).notes, *said]
        ready, said = controls.prepare_controls(columns, selected)
        return ready, notes + said

    @_remembered
    def _own_control(self, name: Any, level: int, as_it_is: bool) -> tuple[list[Column], list[str]]:
        return self._control(name, level, self.passed[self.rows(level)] > level, as_it_is=as_it_is)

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
        self.series(name)
        reading = self.reading(name)
        if not self.nested and name not in self.shared:
            return self.last
        return self._first_measured(name, trusting or reading.declared or reading.vouched)

    @_remembered
    def shared_by_rejected(self, name: Any) -> bool:
        """Return whether the rows that were rejected hold one value, real or not, and not a gap."""
        if not (level := self._first_measured(name, False)):
            return False
        rejected = self.series(name)[self.passed < level]
        return rejected.count() > 1 and rejected.nunique() == 1 and not self.reading(name).vouched

    def vouching(self, names: Sequence[Any], why: str) -> "Table":
        """Return the table with the value that the rejected share taken as real in some columns."""
        readings = dict(self.readings)
        for name in names:
            reading = self.reading(name)
            notes = (*reading.notes, f"Of {name!r}: {why}.")
            readings[name] = reading.because(why, vouched=True, notes=notes)
        return replace(self, readings=readings) if names else self

    @_remembered
    def _first_measured(self, name: Any, trusting: bool) -> int:
        # Trust can only lower the level, and only where the rejected hold a value.
        if trusting and not self.shared_by_rejected(name) and not self.reading(name).vouched:
            return self._first_measured(name, False)
        return first_measured(self.series(name), self.passed, self.last, trusting=trusting)

    def restrict(self, keep: np.ndarray) -> "Table":
        return replace(
            self,
            frame=self.frame.iloc[keep],
            passed=self.passed[keep],
            design_weights=self.design_weights[keep] / self.design_weights[keep].mean(),
            cluster=None if self.cluster is None else self.cluster[keep],
            strata=None if self.strata is None else self.strata[keep],
            exact=self.exact[keep],
            people=self.people[keep],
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
