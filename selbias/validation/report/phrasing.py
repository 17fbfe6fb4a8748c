"""Figures and lists as the report prints them, with no more decimals than the draws support."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from selbias.results.document import Number

# The ends of a 95% interval from 4,000 draws have a Monte Carlo error of about 1% of its width.
_NOISE = 0.01


def decimals(lower: float, upper: float) -> int:
    """Return the last place of an interval that another seed would mostly leave; -1 for tens."""
    width = upper - lower
    return min(-math.ceil(math.log10(_NOISE * width)), 8) if 0 < width < math.inf else 2


def common_decimals(intervals: Iterable[Sequence[float]]) -> int:
    """Return the places for a column of estimates, each with its ends: those of the typical one."""
    return statistics.median_low(decimals(*row[1:]) for row in intervals)


def places_for(sd: float) -> int:
    """Return the decimals that show an observed mean to a fortieth of its SD, or finer."""
    return decimals(0, sd / 4)


def number(value: float, places: int = 2, *, beside: float | None = None) -> Any:
    """Round a figure, with more places if it would seem to reach a threshold that it does not."""
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return "unbounded"
    short = beside is not None and (value < beside or value > beside == 0)
    while short and round(value, places) == beside and places < 6:
        places += 1
    rounded = round(float(value), places)
    return Number(f"{rounded:z,.{max(places, 0)}f}", rounded)


def count(value: float) -> Number:
    return Number(f"{value:,.0f}", int(value))


def percent(share: float, places: int = 0) -> Any:
    if math.isnan(share):
        return ""
    return Number(f"{share:.{places}%}", round(float(share), places + 2))


def p_value(p: float) -> Any:
    if p < 0.001:
        return Number("< 0.001", float(f"{p:.2g}"))
    return number(p, 3, beside=0.05)


def p_clause(p: float) -> str:
    return f"p {'= ' * (not p < 0.001)}{p_value(p)}"


def ranged(row: Iterable[float], places: int | None = None, *, beside: float | None = None) -> Any:
    """Write an estimate, its lower end and its upper end."""
    estimate, lower, upper = row
    if math.isnan(estimate):
        return ""
    places = decimals(lower, upper) if places is None else places
    parts = [number(estimate, places, beside=beside)]
    # Findings turn on which side of zero an end lies.
    parts += [number(end, places, beside=0 if lower < upper else None) for end in (lower, upper)]
    if not all(isinstance(part, Number) for part in parts) or parts[1] == parts[2]:
        return parts[0]
    return Number("{} ({} to {})".format(*parts), *(part.values[0] for part in parts))


def coefficient(row: Iterable[float]) -> Any:
    """Write a correlation or a standardised difference, to three places if the draws allow."""
    estimate, lower, upper = row
    return ranged((estimate, lower, upper), 2 + (decimals(lower, upper) > 2))


def shares(row: Iterable[float]) -> Any:
    """Write a share and its interval as percentages."""
    parts = [percent(value) for value in row]
    if not all(parts):
        return parts[0]
    return Number("{} ({} to {})".format(*parts), *(part.values[0] for part in parts))


def joined(words: Iterable[Any], joiner: str = "and") -> str:
    *most, last = [str(word) for word in words] or ["nothing"]
    return f"{', '.join(most)} {joiner} {last}" if most else last


def sentences(*parts: Any) -> str:
    """Join the parts that are not empty."""
    return " ".join(part for part in parts if part)


def ends(row: Any, name: str) -> tuple[float, float, float]:
    """Return a table's figure, with its interval from the two columns beside it."""
    return row[name], row[f"{name}_lower"], row[f"{name}_upper"]
