"""The few guesses that are made about an undeclared column, from its values and never its name.

Each is safe when wrong: it ends in a richer model, or in a refusal that a declaration settles.
"""

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc

from selbias.data.frames import as_numbers

_MOST_CODES, _TAIL, _SHORT_SCALE = 30, 20, 11
_MOST_EVEN_LEVELS = 200
_CHANCE, _MOSTLY = 1e-3, 0.6


def far_values(values: np.ndarray) -> np.ndarray:
    """Return the values that stand apart from the rest, as codes for a missing value do."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    start, stop = 0, len(distinct)
    # Codes at one end can mask those at the other, and outer codes the inner ones.
    for _ in range(3):
        stop -= (high := _far_above(distinct[start:stop], counts[start:stop]))
        start += (low := _far_above(-distinct[start:stop][::-1], counts[start:stop][::-1]))
        if not (high or low):
            break
    return np.r_[distinct[:start], distinct[stop:]]


def _far_above(distinct: np.ndarray, counts: np.ndarray) -> int:
    """Count the highest distinct values that lie beyond a gap which no tail would leave."""
    below = np.cumsum(counts, dtype=float)
    ends = np.arange(max(len(distinct) - _MOST_CODES, 2), len(distinct))
    ends = ends[below[ends - 1] >= 8]
    middle, upper = distinct[np.searchsorted(below, np.outer([0.5, 0.84], below[ends - 1]))]
    wide = distinct[ends] - distinct[ends - 1] >= (upper - middle) / 2
    for end in ends[wide | ((distinct[ends - 1] <= 0) & (distinct[ends] > 0))]:
        if _stand_apart(distinct, counts, below, len(distinct) - end):
            return int(len(distinct) - end)
    return 0


def _stand_apart(distinct: np.ndarray, counts: np.ndarray, below: np.ndarray, codes: int) -> bool:
    """Tell whether the highest few values are too far out, or too piled up, to be a tail."""
    body, far, rows = distinct[:-codes], distinct[-codes:], below[-codes - 1]
    gap, piled, steps = far[0] - body[-1], below[-1] - rows, np.diff(body[-6:])
    # The low end is searched with the signs turned, so these are a column's only negative values.
    negative = body[-1] <= 0 < far[0]
    step = min(steps.min(), 1) if negative else np.median(steps)
    if gap < 1.99 * step:
        return False
    floor, middle, upper = body[np.searchsorted(below, rows * np.array([0.02, 0.5, 0.84]))]
    regular = np.ptp(steps) <= 1e-6 * step
    long_tail = body[-1] - middle > 1.5 * (middle - floor) + step
    short_scale = regular and not long_tail and len(body) <= _SHORT_SCALE
    outnumbered = len(body) <= codes and rows < piled and gap < 1.5 * np.ptp(far)
    # A rating that skips its second point still has a first.
    if outnumbered or (short_scale and far[-1] < 0):
        return False
    whole = (far % 1 == 0).all()
    # A long tail may throw a value far, though not many times its own length.
    if (whole or piled > codes) and gap >= (8 if long_tail else 1) * max(
        body[-1] - floor, 2 * step
    ):
        return True
    # A pile that the rest run up to is a ceiling, and scattered values are a tail.
    last_rows = body[-1] - body[np.searchsorted(below, rows - 7)]
    near = gap < np.ptp(far) or (gap < 0.6 * last_rows and not negative)
    if (near and not (negative and short_scale)) or (piled < 2 * codes and not short_scale):
        return False

    tail, tally = body[-_TAIL:] - middle, counts[:-codes][-_TAIL:]
    # Off a regular scale values may repeat as a rule, as a site's size does on its rows.
    usual = 1 if regular else tally.min()
    bend = (
        np.inf if short_scale or negative else max(upper - middle, step) * (1 if long_tail else 3)
    )
    chance = _chance_of_gap(tail, tally / usual, far[0] - middle, piled / usual, step, bend)
    # Were the tail to thin out, each repeat would be at least as likely to fall in the gap.
    grain = step if regular or np.median(tally) > 1 else np.diff(tail).min()
    repeat = np.clip(codes * grain / ((codes - 1) * grain + gap), 0.01, 1)
    chance *= repeat ** max(piled / usual - codes, 0)
    chance *= max(np.mean(body[-_TAIL:] % 1 == 0), 0.02) ** (codes * whole)
    return bool(chance < (0.03 if short_scale else _CHANCE))


def _chance_of_gap(
    tail: np.ndarray, tally: np.ndarray, far: float, piled: float, step: float, bend: float
) -> float:
    """Return the p-value of the gap below the far rows, were the tail exponential.

    Spacings times their ranks are then alike, so the gap is judged against those of the tail's
    last rows. Beyond `bend` the scale turns logarithmic, which allows for a power law.
    """
    used = int(np.searchsorted(np.cumsum(tally[::-1]), _TAIL)) + 1
    tail, tally = tail[-used:], tally[-used:]
    points = np.r_[tail[0] - step / 2, tail[-1] + step / 2, far - step / 2, tail]
    start, edge, end, *values = points if np.isinf(bend) else np.arcsinh(points / bend)
    exposure = tally @ (values - start) + piled * (edge - start)
    return float((1 + piled * (end - edge) / exposure) ** -tally.sum())


def may_be_labels(values: np.ndarray, selected: np.ndarray) -> bool:
    """Tell whether numbers are repeated, and might name things such as sites.

    Whole numbers are taken for a plain measurement only if they thin out towards an end, as scores
    and counts do, and the rate of selection rises or falls steadily along them. Fractions, and
    numbers that seldom repeat, are measurements unless that rate is plainly unsteady.
    """
    some = values[:: len(values) // 2000 + 1]
    if len(np.unique(some)) == len(some) and (some % 1).any():
        return False
    distinct, counts = np.unique(values, return_counts=True)
    whole = (distinct % 1 == 0).all()
    if not 2 < len(distinct) <= (_MOSTLY if whole else 0.1) * len(values):
        return False
    likely = whole and len(distinct) <= len(values) / 3
    end = max(len(distinct) // 10, 1)
    thinnest = min(counts[:end].mean(), counts[-end:].mean())
    if likely and len(distinct) <= _MOST_EVEN_LEVELS and thinnest > counts.mean() / 2:
        return True
    rates = np.bincount(np.searchsorted(distinct, values), selected) / counts
    # Copies of a row share their fate, which says nothing of what their value is.
    if np.mean(rates[counts > 1] % 1 > 0) < 0.1:
        return False
    steady = max(_steadiness(rates, counts), _steadiness(rates[::-1], counts[::-1]))
    # A few levels cost little, so they need less evidence.
    return steady < ((0.2 if len(distinct) <= 30 else 0.02) if likely else _CHANCE)


def _steadiness(rates: np.ndarray, counts: np.ndarray) -> float:
    """Return the p-value of Pearson's test of the rates against their isotonic regression."""
    fitted = isotonic_regression(rates, weights=counts).x
    free = (fitted > 0) & (fitted < 1)
    misfit = np.sum((counts * (rates - fitted) ** 2)[free] / (fitted * (1 - fitted))[free])
    freedom = free.sum() - len(np.unique(fitted[free]))
    return float(chdtrc(freedom, misfit)) if freedom else 1.0


def is_identifier(codes: np.ndarray) -> bool:
    """Tell whether labels are mostly distinct, and so can say nothing of one another's rows."""
    return len(codes) >= 20 and len(np.unique(codes)) > _MOSTLY * len(codes)


def first_measured(series: pd.Series, passed: np.ndarray, stages: int, *, trusting: bool) -> int:
    """Return how many stages were passed by those for whom a column is no blank or placeholder.

    One value on every rejected row is a placeholder. So are words, where those who passed have
    numbers. If many who passed hold the value too it may be real, as where internal candidates
    always pass, and `trusting` takes it to be.
    """
    present = series.notna().to_numpy()
    for level in reversed(range(stages)):
        left, stayed = present[passed == level], passed > level
        if not len(left) or not stayed.any():
            continue
        # A column that is optional for everybody is not one that the rejected lack.
        sparse = left.mean() < 0.1 and present[stayed].mean() > 0.5
        if len(left) >= 3 and (sparse or not left.any()):
            return level + 1
        rejected = np.flatnonzero(~stayed & present)
        if len(rejected) < 2:
            continue
        first = series.array[rejected[:200]]
        if series.dtype.kind == "O" and np.isnan(as_numbers(first)).all():
            kept = series.array[np.flatnonzero(stayed & present)[:200]]
            if len(kept) and np.isfinite(as_numbers(kept)).mean() > 0.9:
                return level + 1
        if (first == first[0]).all() and (series.array[rejected] == first[0]).all():
            held = (series[stayed & present] == first[0]).sum() / stayed.sum()
            # A handful of rejected rows can agree by chance.
            if held ** len(rejected) < _CHANCE and not (trusting and held > 0.05):
                return level + 1
    return 0


def heaped_on_the_rejected(values: np.ndarray, selected: np.ndarray) -> np.ndarray:
    """Return the values that many of the rejected hold and none of the selected, as codes would.

    They are most of the rejected between them, or else each towers over its neighbours.
    """
    distinct, counts = np.unique(values[~selected & ~np.isnan(values)], return_counts=True)
    heaped = counts >= max(counts.sum() / 10, 5)
    heaped[heaped] = ~np.isin(distinct[heaped], values[selected])
    if counts[heaped].sum() <= counts.sum() / 2:
        heaped &= counts > 5 * np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    return distinct[heaped]
