"""The plot of retention against time."""

from typing import TYPE_CHECKING

import numpy as np

from selbias import style
from selbias.results.plots.estimate import Plottable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def curves(
    result: Plottable, ax: "Axes | None", *, prob: float = 0.95, bands: bool = True
) -> "Axes":
    """Draw each band's corrected curve, or else everyone's beside that of the selected."""
    from matplotlib import colormaps

    ax, overall = style.axes(ax), result.parts["curve"].summary(prob)
    if bands and "band_curves" in result.parts:
        table = result.parts["band_curves"].summary(prob)
        names = table.index.unique(0)
        colours = colormaps["viridis"](np.linspace(0, 0.8, len(names)))
        for name, colour in zip(names[::-1], colours[::-1], strict=True):
            _curve(ax, table.loc[name], colour, f"{names.name} {name}")
        ax.plot(*_from_start(overall, "estimate"), ":", color=style.INK, label="everyone")
    else:
        _curve(ax, overall, style.CORRECTED, "corrected")
        observed = _from_start(overall, "uncorrected")
        ax.plot(*observed, "--", color=style.UNCORRECTED, label="the selected")
    ax.set(xlabel=style.plain(overall.index.name), ylabel="share still employed", ylim=(0, 1.02))
    ax.set_title(f"Retention, with {100 * prob:g}% intervals", loc="left", fontsize="medium")
    ax.legend(loc="lower left", frameon=False, fontsize="small")
    return ax


def _curve(ax: "Axes", table: "pd.DataFrame", colour: object, label: str) -> None:
    times, share = _from_start(table, "estimate")
    lower, upper = (_from_start(table, end)[1] for end in ("lower", "upper"))
    ax.plot(times, share, color=colour, linewidth=2, label=style.plain(label))
    ax.fill_between(times, lower, upper, color=colour, alpha=0.15, linewidth=0)


def _from_start(table: "pd.DataFrame", column: str) -> tuple[np.ndarray, np.ndarray]:
    return np.r_[0, table.index], np.r_[1, table[column]]
