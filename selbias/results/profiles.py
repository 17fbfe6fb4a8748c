"""Small tables that stand in for the rows in plots, so that plots outlive the data."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from selbias.data.frames import Column
from selbias.results.evidence import Evidence

_BINS = 30
_BANDS, _SMALLEST_BAND = 10, 10
_LINE_POINTS = 41
# Axes stop short of the extremes, which are single people.
_RANGE = (0.002, 0.998)


def overlap_profile(evidence: Evidence, balance: Callable[[], pd.DataFrame]) -> pd.DataFrame | None:
    """Bin the log odds of selection or, where a method has none, the least balanced variable."""
    column = _overlap_axis(evidence, balance) if evidence.target.any() else None
    if column is None:
        return None
    known = ~column.missing
    if column.levels is None:
        edges = _edges(*np.quantile(column.values[known], _RANGE))
        codes, index = np.searchsorted(edges[1:-1], column.values), _centres(edges)
    else:
        codes, index = np.maximum(column.values, 0), pd.Index(list(map(str, column.levels)))
    chosen, kept = codes[evidence.selected], known[evidence.selected]
    masses = {
        "population": np.bincount(codes, evidence.target * known, len(index)),
        "selected": np.bincount(chosen, evidence.design_weights * kept, len(index)),
        "weighted": np.bincount(chosen, evidence.weights * kept, len(index)),
    }
    table = pd.DataFrame(masses, index=index.rename(column.name))
    return table / table.sum()


def _overlap_axis(evidence: Evidence, balance: Callable[[], pd.DataFrame]) -> Column | None:
    logit = evidence.stages[0].logit if evidence.stages else None
    if logit is not None and len(logit) == len(evidence.selected) and logit.max() > logit.min():
        where = " at the first stage" * (len(evidence.stages) > 1)
        # A propensity of exactly 0 or 1 has infinite log odds.
        return Column(f"log odds of selection{where}", np.clip(logit, -12, 12))
    gaps = balance()["smd_before"].dropna().abs()
    columns = {column.name: column for column in (*evidence.controls, *evidence.others)}
    return columns[gaps.idxmax()[0]] if len(gaps) else None


def weight_profile(evidence: Evidence) -> pd.DataFrame:
    """Count the weights, as multiples of the raw mean, in bins of equal ratio."""
    scale = evidence.raw_weights.mean()
    sides = {"raw": evidence.raw_weights, "stabilised": evidence.weights}
    logs = {name: np.log(np.maximum(w / scale, 1e-3)) for name, w in sides.items()}
    low, high = min(map(np.min, logs.values())), max(map(np.max, logs.values()))
    edges = _edges(low - 0.05, high + 0.05)
    counts = {name: np.histogram(values, edges)[0] for name, values in logs.items()}
    return pd.DataFrame(counts, index=pd.Index(np.exp(_centres(edges)), name="weight"))


def fit_line(evidence: Evidence) -> pd.DataFrame | None:
    """Trace both lines across the population's range of the predictor, where that is known."""
    if evidence.points is None or evidence.line is None:
        return None
    name = str(evidence.points.columns[0])
    x, y = evidence.points.to_numpy(float).T
    everyone = (c for c in (*evidence.controls, *evidence.others) if c.levels is None)
    span = next((column.values for column in everyone if column.name == name), x)
    low, high = np.nanquantile(span, _RANGE)
    grid = np.linspace(low, high, _LINE_POINTS)
    heights = evidence.line[:, :1] + evidence.line[:, 1:] * grid
    lower, corrected, upper = np.quantile(heights, [0.025, 0.5, 0.975], axis=0)
    mass = evidence.design_weights / evidence.design_weights.sum()
    centred = x - mass @ x
    slope = mass @ (centred * y) / (mass @ centred**2)
    uncorrected = mass @ y + slope * (grid - mass @ x)
    columns = {"corrected": corrected, "lower": lower, "upper": upper, "uncorrected": uncorrected}
    return pd.DataFrame(columns, index=pd.Index(grid, name=name))


def fit_bands(evidence: Evidence) -> pd.DataFrame | None:
    """Average the predictor and the outcome under the weights, in bands of at least ten rows."""
    if evidence.points is None:
        return None
    x, y = evidence.points.to_numpy(float).T
    bands = int(np.clip(len(x) // (2 * _SMALLEST_BAND), 1, _BANDS))
    band = np.searchsorted(np.quantile(x, np.arange(1, bands) / bands), x)
    large = np.bincount(band) >= _SMALLEST_BAND
    mass = np.bincount(band, evidence.weights)[large]
    across, up = (np.bincount(band, evidence.weights * v)[large] / (mass + 1e-300) for v in (x, y))
    predictor, outcome = map(str, evidence.points.columns)
    return pd.DataFrame({outcome: up}, index=pd.Index(across, name=predictor))


def _edges(low: float, high: float) -> np.ndarray:
    return np.linspace(low, high if high > low else low + 1, _BINS + 1)


def _centres(edges: np.ndarray) -> pd.Index:
    return pd.Index((edges[:-1] + edges[1:]) / 2)
