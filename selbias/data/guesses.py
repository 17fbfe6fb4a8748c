"""The few guesses that are made about an undeclared column, from its values and never its name.

Each is safe when wrong: it ends in a richer model, or in a refusal that a declaration settles.
"""

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc

_MOST_CODES = 12
_MOST_EVEN_LEVELS = 200
_CHANCE = 1e-3


def far_values(values: np.ndarray) -> np.ndarray:
    """Return the values that stand apart from the rest, as codes for a missing value do."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    high = _far_above(distinct, counts)
    rest = len(distinct) - high
    low = _far_above(-distinct[:rest][::-1], counts[:rest][::-1])
    return np.r_[distinct[:low], distinct[rest:]]


def _far_above(distinct: np.ndarray, counts: np.ndarray) -> int:
    """Count the highest distinct values that lie beyond a gap which no tail would leave."""
    below = np.cumsum(counts)
    for codes in range(min(_MOST_CODES, len(distinct) - 2), 0, -1):
        body, rows = distinct[:-codes], below[-codes - 1]
        piled = below[-1] - rows
        if rows < 8 or (len(body) <= codes and rows < piled):
            continue
        at = np.searchsorted(below, rows * np.array([0.02, 0.16, 0.5, 0.84]))
        floor, lower, middle, upper = body[at]
        steps, gap = np.diff(body[-6:]), distinct[-codes] - body[-1]
        step = np.median(steps)
        # A long tail may throw a value far, though not many times its own length.
        reach = 8 if body[-1] - middle >= 1.5 * (middle - floor) else 1
        typed = (distinct[-codes:] % 1 == 0).all() or piled > 2 * codes
        if typed and gap >= reach * max(body[-1] - floor, 2 * step):
            return codes
        if gap < max(1.99 * step, 0.375 * (upper - lower)):
            continue
        if np.ptp(steps) > 1e-6 * step:
            # Off a regular scale values may repeat as a rule, as a site's size does on its rows.
            piled, step = piled / np.median(counts[:-codes][-6:]), steps.mean()
        # Were the tail to thin out, each repeat would be at least as likely to fall in the gap.
        if (codes * step / ((codes - 1) * step + max(gap, step))) ** max(
            piled - codes, 0
        ) < _CHANCE:
            return codes
    return 0


def may_be_labels(values: np.ndarray, selected: np.ndarray) -> bool:
    """Tell whether numbers are whole, repeated, and might name things such as sites.

    They are taken for a plain measurement only if they thin out towards an end, as scores and
    counts do, and the rate of selection rises or falls steadily along them.
    """
    if (values[:1000] % 1 != 0).any():
        return False
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if not 2 < len(distinct) <= len(values) / 3 or (distinct % 1 != 0).any():
        return False
    end = max(len(distinct) // 10, 1)
    thinnest = min(counts[:end].mean(), counts[-end:].mean())
    if len(distinct) <= _MOST_EVEN_LEVELS and thinnest > counts.mean() / 2:
        return True
    rates = np.bincount(codes, selected) / counts
    return max(_steadiness(rates, counts), _steadiness(rates[::-1], counts[::-1])) < 0.02


def _steadiness(rates: np.ndarray, counts: np.ndarray) -> float:
    """Return the p-value of Pearson's test of the rates against their isotonic regression."""
    fitted = isotonic_regression(rates, weights=counts).x
    free = (fitted > 0) & (fitted < 1)
    misfit = np.sum((counts * (rates - fitted) ** 2)[free] / (fitted * (1 - fitted))[free])
    freedom = free.sum() - len(np.unique(fitted[free]))
    return float(chdtrc(freedom, misfit)) if freedom else 1.0


def is_identifier(codes: np.ndarray) -> bool:
    """Tell whether labels are mostly distinct, and so can say nothing of one another's rows."""
    return len(codes) >= 20 and len(np.unique(codes)) > 0.6 * len(codes)


def first_measured(series: pd.Series, passed: np.ndarray, stages: int, *, trusting: bool) -> int:
    """Return how many stages were passed by those for whom a column is no blank or placeholder.

    One value on every rejected row is a placeholder. If many who passed hold it too it may be
    real, as where internal candidates always pass, and `trusting` takes it to be.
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
        rejected = series[~stayed & present]
        if len(rejected) > 1 and (rejected == rejected.iloc[0]).all():
            held = (series[stayed & present] == rejected.iloc[0]).sum() / stayed.sum()
            # A handful of rejected rows can agree by chance.
            if held ** len(rejected) < _CHANCE and not (trusting and held > 0.05):
                return level + 1
    return 0
