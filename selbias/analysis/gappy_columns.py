"""Which columns enter the model of the gaps, and on what scale."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from selbias.analysis.fitting import Fitted
from selbias.analysis.options import Options
from selbias.data.controls import MARKER_SUFFIX, MISSING_LEVEL
from selbias.data.frames import Column
from selbias.data.table import FEWEST_SELECTED, Table
from selbias.data.variables import known_from, require_complete
from selbias.errors import DataError, listing

_MOST_COLUMNS, _MOST_GAPPY, _MOST_LEVELS = 48, 12, 12


@dataclass(frozen=True)
class Source:
    """A column as numbers on all rows, one for each level but the first if it is a category."""

    name: Any
    names: list[str]
    values: np.ndarray
    level: int
    gaps: np.ndarray
    asked: bool


def open_controls(fitted: Fitted) -> Iterator[tuple[str, tuple[Column, int]]]:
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


def to_be_filled(table: Table, name: Any, options: Options) -> bool:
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


def is_late(table: Table, name: Any) -> bool:
    return known_from(table, name) > 0


def asked_source(
    table: Table, name: Any, filled: bool, outcome: bool, controls: Mapping[str, tuple[Column, int]]
) -> Source:
    level = table.last if outcome else known_from(table, name, gaps=filled)
    level = min(level, controls[str(name)][1]) if str(name) in controls else level
    if table.kind(name) == "category" or (table.column(name, level).levels and not outcome):
        return source_of(table, name, table.column(name, level), level, asked=True)
    return source_of(table, name, Column(str(name), table.numbers(name, level)), level, asked=True)


def source_of(
    table: Table, name: Any, column: Column, level: int, *, asked: bool = False
) -> Source:
    names, numbers = [column.name], column.values[:, None].astype(float)
    if column.levels is not None:
        counts = np.bincount(column.values + 1, minlength=1 + len(column.levels))[1:]
        codes = (
            np.flatnonzero(counts)[1:] if np.count_nonzero(counts) <= _MOST_LEVELS else counts[:0]
        )
        names = [f"{column.name} = {column.levels[code]}" for code in codes]
        numbers = np.where(column.missing[:, None], np.nan, column.values[:, None] == codes)
    values = np.full((len(table.passed), len(names)), np.nan)
    values[table.rows(level)] = numbers
    gaps = np.isnan(values).any(axis=1) & (table.passed >= level)
    return Source(name, names, values, level, gaps, asked)


def within_limits(table: Table, sources: Sequence[Source]) -> list[Source]:
    """Keep the question's columns, and as many of the others as can be modelled."""
    kept: list[Source] = []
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


def takes_recorded_values(source: Source, options: Options) -> bool:
    """Leave FIML's normal draws only under the linear estimator, in a column that suits them."""
    if len(source.names) > 1 or not source.gaps.any():
        return False
    values = source.values[~np.isnan(source.values) & ~source.gaps[:, None]]
    return options.estimator != "linear" or _is_skewed(values) or not (values % 1).any()


def _is_skewed(values: np.ndarray) -> bool:
    return bool(abs(np.mean((values - values.mean()) ** 3)) > values.std() ** 3)


def working_scale(source: Source, outcomes: Sequence[Source]) -> np.ndarray:
    """Return a column as it is, or as normal scores if it is skewed and those fit the outcome."""
    known = ~np.isnan(source.values).any(axis=1)
    if len(source.names) > 1 or not source.gaps.any() or not _is_skewed(source.values[known]):
        return source.values
    _, codes, counts = np.unique(source.values[known, 0], return_inverse=True, return_counts=True)
    scores = np.full_like(source.values, np.nan)
    scores[known, 0] = ndtri((counts.cumsum() - counts / 2) / counts.sum())[codes]
    rows = pd.DataFrame(np.column_stack([source.values, scores, *(y.values for y in outcomes)]))
    fits = (rows.corr().to_numpy()[:2, 2:] ** 2).sum(axis=1)
    return scores if len(counts) > 2 and fits[1] >= fits[0] else source.values


def unscaled(source: Source, scale: np.ndarray, filled: np.ndarray) -> np.ndarray:
    if scale is not source.values:
        known = ~np.isnan(scale)
        filled = np.interp(filled, np.sort(scale[known]), np.sort(source.values[known]))
    return np.where(source.gaps[:, None], filled, source.values)


def strata_of(sources: Sequence[Source], table: Table) -> np.ndarray:
    """Cross the question's categories that everyone has, as far as that leaves few groups."""
    codes = np.zeros(len(table.passed), dtype=np.intp)
    for source in sources:
        if not np.isnan(source.values).any() and len(np.unique(source.values)) == 2:
            own = (source.values == source.values.max()) @ np.arange(1, 1 + len(source.names))
            crossed = np.unique(codes * (1 + len(source.names)) + own, return_inverse=True)[1]
            codes = crossed if crossed.max() < _MOST_LEVELS else codes
    return codes
