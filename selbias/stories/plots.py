"""Plots of a simulated pool and of a simulation study."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from selbias import style
from selbias.stories.roles import Roles

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LOWESS_SPAN, LOWESS_POINTS, FEWEST_FOR_LOWESS = 0.4, 40, 20


def plot_pool(story: Roles, data: pd.DataFrame, ax: "Axes | None") -> "Axes":
    """Scatter the selected over everyone."""
    ax = style.axes(ax)
    groups = (
        ("Everyone", data, style.NEUTRAL),
        ("Selected", data[data[story.selected]], style.CORRECTED),
    )
    for label, rows, colour in groups:
        x, y = rows[story.x], rows[story.y]
        ax.scatter(
            x, y, s=7, color=colour, alpha=0.6, linewidths=0, label=f"{label}: r = {x.corr(y):.2f}"
        )
    ax.set(xlabel=style.plain(story.x), ylabel=style.plain(story.y), title=style.plain(story.name))
    ax.legend(frameon=False, markerscale=2)
    return ax


def lowess(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Local lines under tricube weights. There is no robustness step, since bias is a mean."""
    at = np.linspace(np.quantile(x, 0.005), np.quantile(x, 0.995), LOWESS_POINTS)
    fitted = []
    for offset in x - at[:, None]:
        distance = np.abs(offset) / np.quantile(np.abs(offset), LOWESS_SPAN)
        weights = np.maximum(1 - distance**3, 0) ** 3
        fitted.append(np.polyfit(offset, y, 1, w=np.sqrt(weights))[1])
    return at, np.array(fitted)


def plot_runs(runs: pd.DataFrame) -> "Figure":
    """One panel per size and correction. Failures have no estimate, and sit along the bottom."""
    import matplotlib.pyplot as plt

    sizes, names = list(runs["n"].unique()), list(runs["correction"].unique())
    figure, panels = plt.subplots(
        len(sizes),
        len(names),
        figsize=(1.2 + 1.65 * len(names), 1.2 + 1.65 * len(sizes)),
        sharex=True,
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for (n, name), cell in runs.groupby(["n", "correction"]):
        ax = style.axes(panels[sizes.index(n), names.index(name)])
        failed = (cell["cause"] != "").to_numpy()
        truth, estimate = cell["full_sample_r"].to_numpy(), cell["estimate"].to_numpy()
        ax.scatter(truth, estimate, s=4, color=style.NEUTRAL, alpha=0.35, linewidths=0)
        middle = float(np.median(truth))
        ax.axline((middle, middle), slope=1, color=style.INK, linewidth=0.8)
        if (~failed).sum() >= FEWEST_FOR_LOWESS:
            ax.plot(
                *lowess(truth[~failed], estimate[~failed]), color=style.CORRECTED, linewidth=1.8
            )
        if failed.any():
            floor = np.full(failed.sum(), 0.03)
            ax.plot(truth[failed], floor, "|", color="red", transform=ax.get_xaxis_transform())
            ax.text(
                0.97,
                0.09,
                f"{failed.sum()} failed",
                color="red",
                ha="right",
                size=8,
                transform=ax.transAxes,
            )
    for ax, name in zip(panels[0], names, strict=True):
        ax.set_title(style.plain(name), size=10)
    for ax, n in zip(panels[:, 0], sizes, strict=True):
        ax.set_ylabel(f"n = {n:,}")
    figure.suptitle(style.plain(runs["story"].iloc[0]))
    figure.supxlabel("Full-sample r", size=11)
    figure.supylabel("Corrected r", size=11)
    return figure
