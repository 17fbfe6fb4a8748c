"""Plots of what was estimated: the posterior, and the corrected line over the data."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from selbias import style
from selbias.results import wording

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TERMS = 40
_MOST_POINTS = 2_000


class Plottable(Protocol):
    """What the plots read of a result."""

    @property
    def name(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def draws(self) -> np.ndarray: ...
    @property
    def diagnostics(self) -> Any: ...
    @property
    def parts(self) -> Mapping[str, Any]: ...
    @property
    def estimate(self) -> Any: ...
    @property
    def trace(self) -> Any: ...
    def interval(self, prob: float = ...) -> Any: ...
    def summary(self, prob: float = ...) -> pd.DataFrame: ...


def posterior(
    result: Plottable, ax: "Axes | None", *, prob: float = 0.95, truth: Any = None
) -> "Axes":
    """Draw one quantity's density, or each term's interval, beside the uncorrected value."""
    table = result.summary(prob)
    table["truth"] = np.nan if truth is None else truth
    named = [("prior", "the prior", ":"), ("data_alone", "the data alone", "-")]
    sources = [(text, line, result.parts[key]) for key, text, line in named if key in result.parts]
    if result.draws.ndim == 2:
        ax = style.axes(ax)
        for label, dashes, part in sources:
            curve = _curve(part.draws.ravel())
            ax.plot(*curve, color=style.NEUTRAL, linestyle=dashes, linewidth=1.2, label=label)
        _density(ax, result.draws.ravel(), table.iloc[0], prob)
        ax.set_xlabel(style.plain(result.name.replace("_", " ")))
    else:
        ax = style.axes(ax, size=(6.4, 1.8 + 0.3 * min(len(table), _MOST_TERMS)))
        for shift, (label, dashes, part) in zip((-0.35, -0.18), sources, strict=False):
            ends = part.interval(prob).reindex(table.index[:_MOST_TERMS]).T.to_numpy()
            rows = np.arange(ends.shape[1]) + shift
            ax.hlines(rows, *ends, color=style.NEUTRAL, linestyle=dashes, label=label)
        _intervals(ax, table, prob)
    return finish(ax, result.title)


def _curve(draws: np.ndarray, *marks: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid that has the `marks`, and a kernel density on it; nothing for a constant."""
    if not (width := 0.3 * np.subtract(*np.quantile(draws, [0.84, 0.16])) / 2) > 0:
        return np.empty(0), np.empty(0)
    low, high = np.quantile(draws, [0.001, 0.999])
    grid = np.union1d(np.linspace(low - width, high + width, 200), marks)
    some = draws[:: max(1, len(draws) // 10_000)]
    return grid, np.exp(-0.5 * ((grid[:, None] - some) / width) ** 2).mean(axis=1) / width


def _density(ax: "Axes", draws: np.ndarray, row: pd.Series, prob: float) -> None:
    lower, upper, sd = row["lower"], row["upper"], row["sd"]
    grid, height = _curve(draws, lower, upper)
    if len(grid):
        inside = (lower <= grid) & (grid <= upper)
        span = f"{100 * prob:g}%: {wording.number(lower, sd)} to {wording.number(upper, sd)}"
        ax.plot(grid, height, color=style.CORRECTED)
        ax.fill_between(grid[inside], height[inside], color=style.CORRECTED, alpha=0.2, label=span)
    for name, column, colour, dashes in (
        ("corrected", "estimate", style.CORRECTED, "-"),
        ("uncorrected", "uncorrected", style.UNCORRECTED, "--"),
        ("true", "truth", style.INK, ":"),
    ):
        if np.isfinite(value := row[column]):
            label = f"{name}: {wording.number(value, sd)}"
            ax.axvline(value, color=colour, linestyle=dashes, linewidth=2, ymax=0.78, label=label)
    ax.set(ylim=(0, 1.35 * ax.get_ylim()[1]), yticks=[])
    ax.spines["left"].set_visible(False)
    ax.locator_params(axis="x", nbins=6)


def _intervals(ax: "Axes", table: pd.DataFrame, prob: float) -> None:
    if len(table) > _MOST_TERMS:
        ax.set_xlabel(f"the first {_MOST_TERMS} of {len(table):,} terms")
    table = table.head(_MOST_TERMS)
    rows = np.arange(len(table))
    ax.hlines(rows, table["lower"], table["upper"], color=style.CORRECTED, linewidth=2)
    for name, column, colour, marker, shift in (
        (f"corrected, {100 * prob:g}% interval", "estimate", style.CORRECTED, "o", 0),
        ("uncorrected", "uncorrected", style.UNCORRECTED, "D", 0.2),
        ("true", "truth", style.INK, "x", -0.2),
    ):
        if table[column].notna().any():
            ax.plot(table[column], rows + shift, marker, color=colour, markersize=5, label=name)
    if table["lower"].min() < 0 < table["upper"].max():
        ax.axvline(0, color=style.NEUTRAL, linewidth=0.8, zorder=0)
    label_rows(ax, wording.labels(table.index))


def fit(result: Plottable, ax: "Axes | None", *, points: bool = True) -> "Axes":
    """Draw the corrected and uncorrected lines over the selected rows, sized by their weights.

    A result that was pickled or saved has no rows, and shows the means of bands instead.
    """
    checks = result.diagnostics
    line, bands, evidence = checks.fit_line, checks.fit_bands, checks.evidence
    ax = style.axes(ax)
    if points and evidence is not None:
        total = len(evidence.weights)
        some = np.random.default_rng(0).choice(total, min(total, _MOST_POINTS), replace=False)
        x, y = evidence.points.iloc[some].to_numpy(float).T
        area = np.minimum(9 * evidence.weights[some] / evidence.weights.mean(), 300)
        shown = "selected" if total <= _MOST_POINTS else f"{_MOST_POINTS:,} of the selected"
        ax.scatter(x, y, s=area, color=style.NEUTRAL, alpha=0.35, linewidths=0)
        ax.plot([], [], "o", color=style.NEUTRAL, alpha=0.5, label=f"{shown}, sized by weight")
    elif len(bands):
        ax.plot(bands, "o", color=style.INK, markersize=4, label="weighted means of bands")
    ax.fill_between(line.index, line["lower"], line["upper"], color=style.CORRECTED, alpha=0.2)
    ax.plot(line["corrected"], color=style.CORRECTED, linewidth=2, label="corrected, 95% band")
    ax.plot(line["uncorrected"], "--", color=style.UNCORRECTED, linewidth=2, label="uncorrected")
    ax.set(xlabel=style.plain(line.index.name), ylabel=style.plain(bands.columns[0]))
    headroom(ax)
    return finish(ax, "The population's line over the selected")


def label_rows(ax: "Axes", labels: list[str]) -> None:
    """Name the rows of a dot plot from the top down, leaving room above them for the legend."""
    short = [text if len(text) <= 40 else f"{text[:20]}…{text[-19:]}" for text in labels]
    ax.set_yticks(range(len(labels)), map(style.plain, short))
    ax.set_ylim(len(labels) - 0.4, -1.2 - 0.04 * len(labels))


def headroom(ax: "Axes") -> None:
    """Leave room above the data for the legend."""
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.2 * (high - low))


def finish(ax: "Axes", title: str) -> "Axes":
    """Add the title and the legend."""
    ax.set_title(style.plain(title), loc="left", fontsize="medium", wrap=True)
    ax.legend(loc="upper left", ncols=2, frameon=False, fontsize="small", borderaxespad=0.1)
    return ax
