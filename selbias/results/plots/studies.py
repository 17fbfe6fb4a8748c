"""The forest plot of a meta-analysis."""

from typing import TYPE_CHECKING

import numpy as np

from selbias import style
from selbias.results import wording
from selbias.results.plots.estimate import Plottable, finish, label_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELLED = 60


def forest(result: Plottable, ax: "Axes | None", *, sort: bool = True) -> "Axes":
    """Draw each study as reported and as shrunken, then the mean and a new study's prediction."""
    table, alone = (result.parts[name].summary() for name in ("studies", "studies_alone"))
    count, columns = len(table), ["lower", "estimate", "upper"]
    order = np.argsort(-table["estimate"].to_numpy(), kind="stable") if sort else np.arange(count)
    # Many studies share the height of `_MOST_LABELLED` rows, and go without their labels.
    step = min(1, _MOST_LABELLED / count)
    rows, end = step * order.argsort(), round(step * count)
    ax = style.axes(ax, size=(6.8, 2.4 + 0.2 * end))
    for name, colour, shift, (low, middle, high) in (
        ("each study alone", style.UNCORRECTED, 0.18, alone[columns].T.to_numpy()),
        (
            "true value, shrunken",
            style.CORRECTED,
            -0.18,
            table[columns].T.to_numpy(),
        ),
    ):
        ax.hlines(rows + shift * step, low, high, color=colour, linewidth=1.4 * step**0.5)
        ax.plot(
            middle, rows + shift * step, "o", color=colour, markersize=4 * step**0.5, label=name
        )
    names = []
    for row, (name, part) in enumerate(
        (("mean", result), ("a new study", result.parts["new_study"]))
    ):
        (low, high), y, sd = part.interval(), end + 1 + row, part.draws.std()
        corners = [low, part.estimate, high, part.estimate]
        ax.fill(
            corners, y + np.array([0, -0.4, 0, 0.4]), ec=style.INK, fc="white" if row else style.INK
        )
        estimate, *ends = (wording.number(value, sd) for value in (part.estimate, low, high))
        names.append(f"{name}: {estimate} ({' to '.join(ends)})")
    ax.vlines(result.estimate, -0.5, end + 1, color=style.INK, linewidth=0.8, linestyle=":")
    labels = wording.labels(table.index[order]) if step == 1 else [""] * end
    label_rows(ax, [*labels, "", *names])
    ax.tick_params(axis="y", length=0, labelsize="small")
    ax.set_xlabel(style.plain(f"{result.name}, with 95% intervals"))
    return finish(ax, result.title)
