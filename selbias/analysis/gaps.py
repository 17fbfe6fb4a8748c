"""Fitted stages whose predictors and controls have had their gaps filled for one question.

The weights and the check of overlap stay as they were fitted, on the recorded values with a marker
for each gap, so the outcome never feeds back into the selection model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from selbias.analysis.fitting import Fitted
from selbias.analysis.options import Options
from selbias.data.controls import MARKER_SUFFIX, MISSING_LEVEL
from selbias.data.frames import Column
from selbias.data.table import FEWEST_SELECTED, Table
from selbias.data.variables import known_from, require_complete
from selbias.errors import DataError, listing
from selbias.glm.fit import one_blas_thread
from selbias.inference.chain import Stage
from selbias.inference.gaps import FilledGaps

_MOST_COLUMNS, _MOST_GAPPY, _MOST_LEVELS = 48, 12, 12


@dataclass(frozen=True)
class _Source:
    """A column as numbers on all rows, one for each level but the first if it is a category."""

    name: Any
    names: list[str]
    values: np.ndarray
    level: int
    gaps: np.ndarray
    asked: bool


def fill_gaps(
    fitted: Fitted, x: Sequence[Any], y: Sequence[Any], by: Sequence[Any], options: Options
) -> Fitted:
    """Return `fitted` itself if nothing that the question uses has gaps."""
    # Only these two estimators change what is filled.
    estimator = options.estimator if options.estimator in ("linear", "weights") else None
    if (key := (frozenset(x), frozenset(y), *by, estimator)) not in fitted.filled:
        fitted.filled[key] = _filled(fitted, x, y, by, options)
    return fitted.filled[key]


@one_blas_thread()
def _filled(
    fitted: Fitted, x: Sequence[Any], y: Sequence[Any], by: Sequence[Any], options: Options
) -> Fitted:
    table = fitted.table
    controls = dict(_controls(fitted))
    gappy = {name for name, (column, _) in controls.items() if column.missing.any()}
    predictors = [name for name in x if name not in y and _to_be_filled(table, name, options)]
    if not gappy and not predictors:
        return fitted
    sources = [_asked(table, name, name in predictors, name in y, controls) for name in (*x, *y)]
    sources += [
        _source(table, name, table.column(name, 0), 0) for name in by if not _late(table, name)
    ]
    asked = {str(source.name) for source in sources}
    others = sorted(controls.keys() - asked, key=lambda name: (name not in gappy, name))
    sources = _within_limits(table, sources + [_source(table, n, *controls[n]) for n in others])
    filled = [source for source in sources if source.gaps.any()]
    left = sorted(gappy - {str(source.name) for source in filled})
    notes = [
        f"Gaps in {listing(left)} were kept as a category of their own, there being too few "
        "values or too many columns to model them. That is right if those who selected did not "
        "have the values either; if they used them, some bias remains."
    ] * bool(left)
    if not filled:
        return replace(fitted, notes=(*fitted.notes, *notes))
    seen = _seen(options.seen, [source.name for source in filled if str(source.name) in gappy])
    sources.sort(key=lambda source: (source.level, str(source.name)))
    widths = [len(source.names) for source in sources]
    gaps = FilledGaps(
        fitted.noise,
        [name for source in sources for name in source.names],
        np.column_stack([source.values for source in sources]),
        np.repeat([source.level for source in sources], widths),
        np.repeat([source.asked for source in sources], widths),
        seen,
        midway=options.estimator != "linear",
    )
    blocks = np.split(gaps.values, np.cumsum(widths)[:-1], axis=1)
    whole = [
        replace(source, values=np.where(source.gaps[:, None], block, source.values))
        for source, block in zip(sources, blocks, strict=True)
        if source.gaps.any()
    ]
    table = _with_values(table, [source for source in whole if len(source.names) == 1])
    stages = [_completed(stage, table, k, whole, options) for k, stage in enumerate(fitted.stages)]
    notes += _notes(whole, gappy, seen)
    return replace(
        fitted,
        table=table,
        stages=tuple(stages),
        notes=(*fitted.notes, *notes),
        doubts=(*fitted.doubts, gaps),
    )


def _controls(fitted: Fitted) -> Iterator[tuple[str, tuple[Column, int]]]:
    """Yield each control with its gaps open again; that of the earliest stage comes last."""
    for level, stage in reversed(list(enumerate(fitted.stages))):
        columns = {column.name: column for column in stage.problem.controls if not column.derived}
        for name, column in columns.items():
            if (marker := columns.get(name + MARKER_SUFFIX)) is not None:
                column = replace(column, values=np.where(marker.values, np.nan, column.values))
            elif column.levels and column.levels[0] == MISSING_LEVEL:
                column = Column(name, column.values - 1, column.levels[1:])
            if not name.endswith(MARKER_SUFFIX):
                yield name, (column, level)


def _to_be_filled(table: Table, name: Any, options: Options) -> bool:
    level = known_from(table, name, gaps=True)
    missing = table.column(name, level).missing
    if not missing.any():
        return False
    if table.kind(name) == "category":
        require_complete(table, name, outcomes=(), control=True)
        return False
    selected = table.selected[table.rows(level)]
    # What most of the rejected lack and no hire does is left to the flexible outcome model.
    return (
        options.estimator == "linear" or missing[selected].any() or missing[~selected].mean() < 0.5
    )


def _late(table: Table, name: Any) -> bool:
    return known_from(table, name) > 0


def _asked(
    table: Table, name: Any, filled: bool, outcome: bool, controls: Mapping[str, tuple[Column, int]]
) -> _Source:
    level = table.last if outcome else known_from(table, name, gaps=filled)
    level = min(level, controls[str(name)][1]) if str(name) in controls else level
    if table.kind(name) == "category" or (table.column(name, level).levels and not filled):
        return _source(table, name, table.column(name, level), level, asked=True)
    return _source(table, name, Column(str(name), table.numbers(name, level)), level, asked=True)


def _source(table: Table, name: Any, column: Column, level: int, *, asked: bool = False) -> _Source:
    names, numbers = [column.name], column.values[:, None].astype(float)
    if column.levels is not None:
        counts = np.bincount(column.values + 1, minlength=1 + len(column.levels))[1:]
        codes = np.flatnonzero(counts)[1:] if np.count_nonzero(counts) <= _MOST_LEVELS else []
        names = [f"{column.name} = {column.levels[code]}" for code in codes]
        numbers = np.where(column.missing[:, None], np.nan, column.values[:, None] == codes)
    values = np.full((len(table.passed), len(names)), np.nan)
    values[table.rows(level)] = numbers
    gaps = np.isnan(values).any(axis=1) & (table.passed >= level)
    return _Source(name, names, values, level, gaps, asked)


def _within_limits(table: Table, sources: Sequence[_Source]) -> list[_Source]:
    """Keep the question's columns, and as many of the others as can be modelled."""
    kept: list[_Source] = []
    for source in {str(source.name): source for source in sources}.values():
        known = ~source.gaps & table.selected
        fits = (
            sum(len(one.names) for one in (*kept, source)) <= _MOST_COLUMNS
            and (not source.gaps.any() or sum(one.gaps.any() for one in kept) < _MOST_GAPPY)
            and known.sum() >= FEWEST_SELECTED
        )
        if source.names and (fits or source.asked) and np.nanstd(source.values, axis=0).all():
            kept.append(source)
    asked = [source for source in kept if source.asked]
    for k, one in enumerate(asked):
        for other in asked[: k + 1]:
            both = ~one.gaps & ~other.gaps & (table.passed >= max(one.level, other.level))
            if both.sum() < FEWEST_SELECTED:
                raise DataError(
                    f"Only {both.sum()} rows have {listing(dict.fromkeys([other.name, one.name]))} "
                    f"together, and modelling their gaps takes at least {FEWEST_SELECTED}. Ask "
                    "about each on its own, or fill in more rows."
                )
    return kept


def _seen(stated: Any, controls: Sequence[Any]) -> bool | None:
    """Return the reading that the user gave for all these controls, if there is one."""
    readings = {stated.get(name) if isinstance(stated, Mapping) else stated for name in controls}
    return None if len(readings) > 1 else next(iter(readings), False)


def _with_values(table: Table, sources: Sequence[_Source]) -> Table:
    frame, readings = table.frame.copy(deep=False), dict(table.readings)
    for source in sources:
        if source.asked or source.names == [source.name]:
            frame[source.name] = source.values[:, 0]
            readings[source.name] = table.reading(source.name).as_plain_number()
    return replace(table, frame=frame, readings=readings)


def _completed(
    stage: Stage, table: Table, level: int, sources: Sequence[_Source], options: Options
) -> Stage:
    """Put the filled values in a stage's predictors; a marker stays, as a gap may be telling."""
    rows, by_name = table.rows(level), {str(source.name): source for source in sources}

    def completed(columns: Sequence[Column]) -> Iterator[Column]:
        for column in columns:
            if (source := by_name.get(column.name)) is None:
                yield replace(column, derived=column.derived or column.name.endswith(MARKER_SUFFIX))
                continue
            yield from map(Column, source.names, np.ascontiguousarray(source.values[rows].T))
            if column.levels is not None and (gaps := source.gaps[rows]).any():
                yield Column(column.name + MARKER_SUFFIX, gaps.astype(np.intp), (False, True), True)

    problem = replace(stage.problem, frame=table.frame.iloc[rows])
    stage = replace(stage, problem=problem, predictors=tuple(completed(stage.predictors)))
    stated = options.seen is False or not by_name.keys() & {c.name for c in problem.controls}
    if options.estimator == "weights" and not stated and np.ptp(stage.weights.ratio) > 0:
        # With no outcome model, only the weights can take account of what the selectors saw.
        controls = tuple(
            replace(c, derived=False) if c.name.endswith(MARKER_SUFFIX) else c
            for c in completed(problem.controls)
        )
        problem = replace(problem, controls=controls)
        stage = replace(stage, problem=problem, weights=options.weighting.weigh(problem))
    return stage


def _notes(sources: Sequence[_Source], controls: set[str], seen: bool | None) -> list[str]:
    counts = ", ".join(f"{source.name!r} ({source.gaps.sum():,} rows)" for source in sources)
    notes = [
        f"Gaps in {counts} were modelled from the other columns by maximum likelihood, and the "
        "interval allows for them. That assumes that a gap does not depend on the missing value."
    ]
    if names := [source.name for source in sources if str(source.name) in controls]:
        reading = {
            True: "had them, as stated.",
            False: "did not have them either, as stated.",
            None: "may or may not have had them, so the interval spans both readings. Saying "
            "which (seen=) narrows it.",
        }[seen]
        notes.append(f"Where {listing(names)} has gaps, those who selected {reading}")
    return notes
