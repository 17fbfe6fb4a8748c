"""A forest plot of the corrections side by side."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from selbias import style
from selbias.results.plots.estimate import finish, label_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_comparison(table: pd.DataFrame, title: str, prob: float, ax: "Axes | None") -> "Axes":
    """Draw each correction's interval; a hollow dot marks an assumption that the graph rejects."""
    ax = style.axes(ax, size=(6.4, 4.2))
    for at, (label, row) in enumerate(table.iterrows()):
        if np.isnan(row["estimate"]):
            place = ax.get_yaxis_transform()
            ax.text(0.02, at, "not computed", transform=place, va="center", color=style.NEUTRAL)
            continue
        colour = {"Uncorrected": style.UNCORRECTED, "Default": style.CORRECTED}.get(
            label, style.INK
        )
        fill = "white" if row["graph"] == "not supported" else colour
        marker = "X" if row["diagnostics"] == "unreliable" else "o"
        ax.hlines(at, row["lower"], row["upper"], color=colour, linewidth=2)
        ax.plot(row["estimate"], at, marker, color=colour, markerfacecolor=fill, markersize=7)
    if np.isfinite(default := table["estimate"].iloc[-1]):
        ax.vlines(default, -0.4, len(table), color=style.CORRECTED, linewidth=0.8, linestyle=":")
    ax.plot([], [], "o-", color=style.INK, label=f"estimate, {100 * prob:g}% interval")
    shown = table.dropna(subset="estimate")
    if (shown["graph"] == "not supported").any():
        ax.plot([], [], "o", color=style.INK, mfc="white", label="not supported by the graph")
    if (shown["diagnostics"] == "unreliable").any():
        ax.plot([], [], "X", color=style.INK, label="fails its diagnostics")
    label_rows(ax, list(table.index))
    ax.set_xlabel("correlation")
    return finish(ax, title)
