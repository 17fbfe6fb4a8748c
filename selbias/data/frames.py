"""Single columns of a user's table, checked and turned into arrays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from selbias.errors import DataError, listing, suggestion

_TRUTH = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], 1.0),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n"], 0.0),
}
# Text with more distinct numbers than this is a measurement with a stray word, not a category.
_MOST_NUMBERED_LEVELS = 10


@dataclass(frozen=True)
class Column:
    """One variable as an array.

    Attributes
    ----------
    name : str
    values : numpy.ndarray
        Floats in the user's units (NaN if missing), or codes into `levels` (-1 if missing).
    levels : tuple or None
        The categories, or None for a numeric variable.
    derived : bool
        Whether this is a second reading of a column that is there already, such as a level for
        each value of a number. It is a safeguard: models shrink it, and searches pass it over.
    """

    name: str
    values: np.ndarray
    levels: tuple[Any, ...] | None = None
    derived: bool = False

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.levels is None else self.values < 0

    def take(self, rows: np.ndarray | slice) -> "Column":
        return replace(self, values=self.values[rows])


def as_frame(data: Any, role: str = "data") -> pd.DataFrame:
    """Return a pandas snapshot of `data` that later edits by the caller cannot reach."""
    if not isinstance(data, pd.DataFrame):
        if not hasattr(data, "__arrow_c_stream__") or len(getattr(data, "shape", "2D")) != 2:
            raise DataError(
                f"The {role} must be a pandas or polars DataFrame; got {type(data).__name__}. "
                "To read a file, use selbias.read_table."
            )
        data = pd.DataFrame.from_arrow(data)
    if len(data) == 0:
        raise DataError(f"The {role} has no rows.")
    return data.copy(deep=False)


def series_of(frame: pd.DataFrame, name: Any, role: str = "data") -> pd.Series:
    """Return one column, or say which name was probably meant."""
    if not types.is_hashable(name) or name not in frame.columns:
        raise DataError(f"The {role} has no column {name!r}. {suggestion(name, frame.columns)}")
    series = frame[name]
    if isinstance(series, pd.DataFrame):
        raise DataError(f"The {role} has several columns named {name!r}. Rename all but one.")
    return series


def rows_of(series: pd.Series, mask: np.ndarray) -> str:
    """Count and name the rows under `mask`, for a message."""
    count = int(mask.sum())
    return f"{count:,} row{'s' * (count != 1)} (index {listing(series.index[mask], most=3)})"


def rows_error(public: str, series: pd.Series, mask: np.ndarray, found: str = "") -> DataError:
    """Return an error that counts the rows at ``{rows}``, and names them in its detail alone."""
    count = int(mask.sum())
    where = f"See index {listing(series.index[mask], most=3)}."
    return DataError(
        public.replace("{rows}", f"{count:,} row{'s' * (count != 1)}"), f"{found} {where}".strip()
    )


def read_column(series: pd.Series) -> Column:
    """Read a column as numbers if it holds numbers or dates, and otherwise as categories."""
    if types.is_datetime64_any_dtype(series.dtype):
        series = series - series.min()
    if series.dtype.kind == "m":
        series = series.dt.total_seconds() / 86_400
    if series.dtype.kind in "biuf":
        return Column(str(series.name), _finite(series, series.to_numpy(float, na_value=np.nan)))
    codes, levels = _factorize(series)
    if not isinstance(series.dtype, pd.CategoricalDtype) and _are_measurements(series, levels):
        return Column(str(series.name), read_numbers(series))
    return Column(str(series.name), codes, tuple(levels))


def numeric_reading(series: pd.Series, column: Column) -> list[Column]:
    """Return the numbers in text that may be either many codes or a score; else nothing."""
    if (
        isinstance(series.dtype, pd.CategoricalDtype)
        or len(column.levels or ()) <= _MOST_NUMBERED_LEVELS
    ):
        return []
    numbers = _as_numbers(np.array(column.levels, dtype=object))
    if np.isnan(numbers).any():
        return []
    return [Column(f"{column.name} as a number", np.r_[numbers, np.nan][column.values])]


def read_numbers(series: pd.Series) -> np.ndarray:
    """Read a column that has to be numeric; yes and no count as 1 and 0."""
    if series.dtype.kind in "biufmM":
        return read_column(series).values
    codes, levels = _factorize(series)
    numbers = _as_numbers(levels)
    if np.isnan(numbers).any() and not np.isnan(truth := _as_truth(levels)).any():
        numbers = truth
    if (words := np.isnan(numbers)).any():
        found = f"{listing(levels[words], most=3)} in {rows_of(series, np.r_[words, False][codes])}"
        kind = "holds text where numbers are needed" if words.all() else "mixes numbers with text"
        raise DataError(
            f"Column {series.name!r} {kind}: {found}. "
            "Replace the text with numbers, or leave those cells empty."
        )
    return _finite(series, np.r_[numbers, np.nan][codes])


def read_flag(series: pd.Series) -> np.ndarray:
    """Read a yes-or-no column as 1, 0 or NaN."""
    codes, levels = _factorize(series)
    truth = _as_truth(levels)
    if (unknown := np.isnan(truth)).any():
        raise DataError(
            f"Column {series.name!r} must hold 1/0, True/False or yes/no, but has "
            f"{listing(levels[unknown], most=4)}. Recode it so that selected rows are True."
        )
    return np.r_[truth, np.nan][codes]


def _factorize(series: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Code a column by levels whose order does not depend on the rows; blank text is missing."""
    codes, found = pd.factorize(series, sort=isinstance(series.dtype, pd.CategoricalDtype))
    levels = np.asarray(found, dtype=object)
    text = np.array([str(level) for level in levels], dtype=np.dtypes.StringDType())
    ordered = isinstance(series.dtype, pd.CategoricalDtype)
    order = np.arange(len(levels)) if ordered else np.argsort(text, kind="stable")
    order = order[np.strings.strip(text[order]) != ""]
    recode = np.full(len(levels) + 1, -1, dtype=np.int32)
    recode[order] = np.arange(len(order))
    return recode[codes], levels[order]


def _as_numbers(levels: np.ndarray) -> np.ndarray:
    return pd.to_numeric(pd.Series(levels), errors="coerce").to_numpy(float, na_value=np.nan)


def _as_truth(levels: np.ndarray) -> np.ndarray:
    return np.array([_TRUTH.get(str(level).strip().casefold(), np.nan) for level in levels])


def _are_measurements(series: pd.Series, levels: np.ndarray) -> bool:
    """Tell numbers stored as objects or text from categories that have numbers for names."""
    numbers = _as_numbers(levels)
    parsed = ~np.isnan(numbers)
    if any(not isinstance(level, str) for level in levels[parsed]):
        return True
    if parsed.sum() <= _MOST_NUMBERED_LEVELS or parsed.mean() < 0.5:
        return False
    fractional = bool((numbers[parsed] != np.round(numbers[parsed])).any())
    return fractional or not parsed.all() or len(levels) > series.count() / 2


def _finite(series: pd.Series, values: np.ndarray) -> np.ndarray:
    if (infinite := np.isinf(values)).any():
        raise DataError(
            f"Column {series.name!r} is infinite in {rows_of(series, infinite)}. "
            "Correct those values or leave them empty."
        )
    return values
