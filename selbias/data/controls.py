"""Controls made ready for a model: complete, varying, and with a note of all that was done."""

import re
from collections.abc import Sequence

import numpy as np

from selbias.data.frames import Column
from selbias.errors import DataError, listing

MOST_CONTROLS = 300
MOST_LEVELS = 4_000
MISSING_LEVEL = "(missing)"
MARKER_SUFFIX = " is missing"
_RARE_LEVEL = 5
_MISSING_CODE = re.compile(r"-[1789]|-?(9+|77+|88+|9+[78])")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|key|number|no|index)$|^id[\W_])|[a-z](ID|Id)$")


def prepare_controls(
    columns: Sequence[Column], selected: np.ndarray, *, identifiers: bool = False
) -> tuple[tuple[Column, ...], list[str]]:
    """Return columns with no missing value and no unused level, and notes on what that took.

    A numeric control with gaps becomes two columns: itself with the median in the gaps, and a
    category, named ``"<name> is missing"``, that marks them. A column that looks like an ID is
    refused unless `identifiers` allows it.
    """
    if len(columns) > MOST_CONTROLS:
        raise DataError(
            f"There are {len(columns)} controls; the limit is {MOST_CONTROLS}. "
            "Keep those that selection depended on."
        )
    ready: list[Column] = []
    notes: list[str] = []
    for column in columns:
        if not identifiers:
            _refuse_identifier(column)
        refuse_missing_code(column)
        varying = [part for part in _complete(column) if np.ptp(part.values) > 0]
        ready += varying
        if not varying:
            notes.append(f"Control {column.name!r} is constant, so it was left out.")
        elif gaps := int(column.missing.sum()):
            notes.append(
                f"Control {column.name!r} is missing in {gaps:,} rows, which were kept as a "
                "category of their own. That is right if those who selected did not have the "
                "value either; if they used it, some bias remains."
            )
    _refuse_too_many_levels(ready)
    for column in ready:
        notes += _level_notes(column, selected)
    return tuple(ready), notes + _collinearity_notes(ready)


def _complete(column: Column) -> list[Column]:
    missing = column.missing
    if column.levels is not None:
        used, codes = np.unique(column.values, return_inverse=True)
        levels = tuple((*column.levels, MISSING_LEVEL)[code] for code in used)
        return [Column(column.name, codes, levels)]
    if not missing.any():
        return [column]
    if missing.all():
        return []
    filled = np.where(missing, np.nanmedian(column.values), column.values)
    marker = Column(column.name + MARKER_SUFFIX, missing.astype(np.intp), (False, True))
    return [Column(column.name, filled), marker]


def refuse_missing_code(column: Column) -> None:
    """Refuse a customary code for a missing value, such as -99, that lies far from all the rest."""
    if column.levels is not None or column.missing.all():
        return
    values = column.values
    for code in (np.nanmin(values), np.nanmax(values)):
        if not _MISSING_CODE.fullmatch(f"{code:.15g}"):
            continue
        rest, count = np.unique(values[(values != code) & ~column.missing]), np.sum(values == code)
        # A lone 9 or 99 may well be real, so it has to lie further out.
        reach = 0.5 if count >= 3 and code != 9 else 1 if count >= 3 or abs(code) > 9 else np.inf
        if len(rest) > 2 and np.abs(rest - code).min() >= max(reach * np.ptp(rest), 2):
            raise DataError(
                f"Column {column.name!r} is {code:.0f} in {count:,} row(s), and else runs from "
                f"{rest[0]:.4g} to {rest[-1]:.4g}. That looks like a code for a missing value: "
                "leave those cells empty. If it is real, store the column as a category or in "
                "other units."
            )


def _refuse_identifier(column: Column) -> None:
    rows = len(column.values)
    if rows < 20:
        return
    if column.levels is not None:
        distinct = int(np.count_nonzero(np.bincount(column.values + 1)))
        if distinct <= 0.6 * rows:
            return
    else:
        first = column.values[:1000]
        if not np.array_equal(first, np.round(first)) or "rank" in column.name.casefold():
            return
        distinct = len(np.unique(column.values))
        counts_up = np.ptp(column.values) < 1.5 * rows
        if distinct < 0.99 * rows or not (counts_up or _ID_NAME.search(column.name)):
            return
    raise DataError(
        f"Column {column.name!r} looks like an ID: it has {distinct:,} distinct values in "
        f"{rows:,} rows. Remove it from the controls. If it is a measurement, store it as "
        "decimal numbers; if it is a ranking, put 'rank' in its name."
    )


def _refuse_too_many_levels(columns: Sequence[Column]) -> None:
    counts = {column.name: len(column.levels) for column in columns if column.levels}
    if (total := sum(counts.values())) > MOST_LEVELS:
        largest = max(counts, key=counts.__getitem__)
        raise DataError(
            f"The categorical controls have {total:,} levels in all ({counts[largest]:,} in "
            f"{largest!r}); the limit is {MOST_LEVELS:,}. Group the levels more coarsely."
        )


def _level_notes(column: Column, selected: np.ndarray) -> list[str]:
    if column.levels is None:
        return []
    notes = []
    levels = np.array(column.levels, dtype=object)
    rare = np.bincount(column.values[selected], minlength=len(levels)) < _RARE_LEVEL
    if rare.any():
        notes.append(
            f"Control {column.name!r} has {rare.sum():,} rare level(s) with fewer than "
            f"{_RARE_LEVEL} selected rows ({listing(levels[rare], most=4)}). They were kept "
            "apart, and borrow strength from the other levels."
        )
    _, spelling, counts = np.unique(
        [str(level).strip().casefold() for level in levels], return_inverse=True, return_counts=True
    )
    if (alike := counts[spelling] > 1).any():
        notes.append(
            f"Control {column.name!r} has levels that differ only in case or spaces "
            f"({listing(levels[alike], most=4)}). They were kept apart; recode any that are one."
        )
    return notes


def _collinearity_notes(columns: Sequence[Column]) -> list[str]:
    numeric = [column for column in columns if column.levels is None]
    if len(numeric) < 2 or len(numeric[0].values) <= len(numeric):
        return []
    step = max(1, len(numeric[0].values) // 20_000)
    values = np.array([column.values[::step] for column in numeric])
    varies = np.ptp(values, axis=1) > 0
    if varies.sum() < 2:
        return []
    spectrum, directions = np.linalg.eigh(np.corrcoef(values[varies]))
    tied = (np.abs(directions[:, spectrum < 1e-9]) > 1e-4).any(axis=1)
    if not tied.any():
        return []
    names = np.array([column.name for column in numeric])[varies][tied]
    return [f"Controls {listing(names)} are collinear. All were kept, and share their effect."]
