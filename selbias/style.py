"""The look that all plots share."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay distinct under colour blindness.
CORRECTED = "#0072B2"
UNCORRECTED = "#E69F00"
FAILURE = "#D55E00"
GOOD = "#009E73"
NEUTRAL = "#7F7F7F"
INK = "#222222"


def axes(ax: "Axes | None" = None, *, size: tuple[float, float] = (6.4, 3.8)) -> "Axes":
    """Return `ax`, or the axes of a new pyplot figure, in the shared style."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(text: Any) -> str:
    """Escape a user's label, so that matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")
