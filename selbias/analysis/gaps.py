"""Fitted stages whose predictors and controls have had their gaps filled for one question.

The weights and the check of overlap stay as they were fitted, on the recorded values with a marker
for each gap, so the outcome never feeds back into the selection model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from selbias.analysis.fitting import Fitted
from selbias.analysis.gappy_columns import (
    Source,
    asked_source,
    is_late,
    open_controls,
    source_of,
    strata_of,
    takes_recorded_values,
    to_be_filled,
    unscaled,
    within_limits,
    working_scale,
)
from selbias.analysis.options import Options
from selbias.data.controls import MARKER_SUFFIX
from selbias.data.frames import Column
from selbias.data.table import Table
from selbias.errors import listing
from selbias.glm.fit import one_blas_thread
from selbias.inference.chain import Stage
from selbias.inference.gaps import FilledGaps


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
    controls = dict(open_controls(fitted))
    gappy = {name for name, (column, _) in controls.items() if column.missing.any()}
    predictors = [name for name in x if name not in y and to_be_filled(table, name, options)]
    if not gappy and not predictors:
        return fitted
    sources = [
        asked_source(table, name, name in predictors, name in y, controls) for name in (*x, *y)
    ]
    sources += [
        source_of(table, name, table.column(name, 0), 0) for name in by if not is_late(table, name)
    ]
    asked = {str(source.name) for source in sources}
    others = sorted(controls.keys() - asked, key=lambda name: (name not in gappy, name))
    sources = within_limits(table, sources + [source_of(table, n, *controls[n]) for n in others])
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
    outcomes = [source for source in sources if source.name in y]
    scales = [
        s.values if options.estimator == "linear" else working_scale(s, outcomes) for s in sources
    ]
    gaps = FilledGaps(
        fitted.noise,
        [name for source in sources for name in source.names],
        np.column_stack(scales),
        levels=np.repeat([source.level for source in sources], widths),
        leading=np.repeat([source.asked for source in sources], widths),
        recorded=np.repeat([takes_recorded_values(s, options) for s in sources], widths),
        strata=strata_of([s for s in sources if s.name in (*x, *by) and s.name not in y], table),
        seen=seen,
        midway=options.estimator != "linear",
    )
    blocks = np.split(gaps.values, np.cumsum(widths)[:-1], axis=1)
    whole = [
        replace(source, values=unscaled(source, scale, block))
        for source, scale, block in zip(sources, scales, blocks, strict=True)
        if source.gaps.any()
    ]
    table = _with_values(table, [source for source in whole if len(source.names) == 1], options)
    stages = [_completed(stage, table, k, whole, options) for k, stage in enumerate(fitted.stages)]
    notes += _notes(whole, gappy, seen)
    return replace(
        fitted,
        table=table,
        stages=tuple(stages),
        notes=(*fitted.notes, *notes),
        doubts=(*fitted.doubts, gaps),
        gappy={s.name: s.gaps[table.rows(s.level)].mean() for s in filled},
    )


def _seen(stated: Any, controls: Sequence[Any]) -> bool | None:
    """Return the reading that the user gave for all these controls, if there is one."""
    readings = {stated.get(name) if isinstance(stated, Mapping) else stated for name in controls}
    return None if len(readings) > 1 else next(iter(readings), False)


def _with_values(table: Table, sources: Sequence[Source], options: Options) -> Table:
    frame, readings = table.frame.copy(deep=False), dict(table.readings)
    for source in sources:
        values, reading = source.values[:, 0], table.reading(source.name)
        if takes_recorded_values(source, options):
            # Each gap takes the cell of a row that has its value, so labels and dates stay so.
            known = np.flatnonzero(~source.gaps & ~np.isnan(values))
            known, rows = known[np.argsort(values[known])], np.arange(len(values))
            middles = (values[known[1:]] + values[known[:-1]]) / 2
            rows[source.gaps] = known[np.searchsorted(middles, values[source.gaps])]
            frame[source.name] = table.series(source.name).array.take(rows)
            readings[source.name] = replace(reading, settled=True, vouched=True)
        else:
            frame[source.name], readings[source.name] = values, reading.as_plain_number()
    return replace(table, frame=frame, readings=readings)


def _completed(
    stage: Stage, table: Table, level: int, sources: Sequence[Source], options: Options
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


def _notes(sources: Sequence[Source], controls: set[str], seen: bool | None) -> list[str]:
    counts = ", ".join(f"{source.name!r} ({source.gaps.sum():,} rows)" for source in sources)
    notes = [
        f"Gaps in {counts} were modelled from the other columns by maximum likelihood, and the "
        "interval allows for them. That assumes that a gap does not depend on the missing value, "
        "and flattens any curve in these columns."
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
