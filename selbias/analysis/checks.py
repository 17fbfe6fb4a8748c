"""Checks of the numbers and names that a single question takes as options."""

from numbers import Real
from typing import Any

import numpy as np

from selbias.data.table import Table
from selbias.errors import DataError, suggestion


def require_between(option: str, value: Any, low: float = -np.inf, high: float = np.inf) -> None:
    """Refuse anything but a number strictly between two ends."""
    if not isinstance(value, Real) or isinstance(value, bool) or not low < float(value) < high:
        ends = [
            f"{word} {end:g}" for word, end in (("above", low), ("below", high)) if np.isfinite(end)
        ]
        wanted = f"a number {' and '.join(ends)}" if ends else "a finite number"
        raise DataError(f"{option} must be {wanted}; got {value!r}.")


def numbers_between(option: str, values: Any, low: float, high: float, *, most: int) -> np.ndarray:
    """Return one number or several, sorted and without repeats; the ends are allowed."""
    array = np.ravel(values)
    usable = array.dtype.kind in "iuf" and 0 < len(array) <= most and np.isfinite(array).all()
    if not usable or array.min() < low or array.max() > high:
        span = f"numbers from {low:g} to {high:g}" if np.isfinite(low) else "finite numbers"
        raise DataError(f"{option} must be 1 to {most} {span}; got {values!r}.")
    return np.unique(array.astype(float))


def stage_number(table: Table, stage: Any) -> int:
    """Return a hurdle's position."""
    if not table.nested:
        raise DataError("stage= names one of the columns in selected=, and this study has none.")
    if stage not in table.stages:
        raise DataError(f"There is no stage {stage!r}. {suggestion(stage, table.stages)}")
    return table.stages.index(stage)
