"""A document's line charts, laid out for its template to draw as SVG.

Matplotlib would take longer to import than the rest of a small report takes to compute.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from selbias import style

_COLOURS = (style.CORRECTED, style.FAILURE, style.GOOD, "#CC79A7", style.UNCORRECTED, style.INK)
_DASHES = ("none", "7 4", "9 3 2 3", "2 3")
# A circle, a square, a diamond and two triangles, each drawn from its centre.
_MARKERS = (
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.5-3.5h7v7h-7z",
    "m0-5l5 5l-5 5l-5-5z",
    "m0-5l4.5 8h-9z",
    "m0 5l4.5-8h-9z",
)
_WIDTH, _HEIGHT, _ACROSS = 720, 260, 3
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 14, 8, 42

type Points = tuple[Any, Any]


@dataclass(frozen=True)
class Series:
    """A line, the outline of a band around it, and markers, each as its x and its y."""

    label: str
    line: Points = ((), ())
    band: Points = ((), ())
    marks: Points = ((), ())


class Look(NamedTuple):
    colour: str
    dashes: str
    marker: str


class Axis:
    """A scale that holds some values, with round ticks."""

    def __init__(self, values: np.ndarray, start: float, end: float) -> None:
        low, high = values.min(), values.max()
        margin = 0.04 * (high - low) or 0.5
        self.limits, self.start, self.end = (low - margin, high + margin), start, end

    def __call__(self, values: Any) -> np.ndarray:
        return np.interp(values, self.limits, (self.start, self.end)).round(1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        low, high = self.limits
        least = (high - low) / min(abs(self.end - self.start) / 32, 8)
        power = math.floor(math.log10(least))
        step = next(s for m in (1, 2, 5, 10) if (s := m * 10.0**power) >= least)
        places = max(-math.floor(math.log10(step) + 1e-9), 0)
        values = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
        return [(float(self(value)), f"{value:z,.{places}f}") for value in values]


class Panel(NamedTuple):
    label: str
    x: Axis
    y: Axis
    series: Sequence[Series]

    def at(self, points: Points) -> list[str]:
        return [f"{x},{y}" for x, y in zip(self.x(points[0]), self.y(points[1]), strict=True)]


@dataclass(frozen=True)
class Chart:
    """Panels that share a vertical axis and a legend, each with its own horizontal label."""

    title: str
    vertical: str
    panels: Sequence[tuple[str, Sequence[Series]]]
    note: str = ""

    @cached_property
    def legend(self) -> dict[str, tuple[Series, Look]]:
        series = {one.label: one for _, own in self.panels for one in own}
        looks = map(Look, cycle(_COLOURS), cycle(_DASHES), cycle(_MARKERS))
        return {label: (one, next(looks)) for label, one in series.items()}

    @property
    def size(self) -> tuple[int, int]:
        """Each panel's width and height."""
        return _WIDTH // min(len(self.panels), _ACROSS), _HEIGHT

    def laid_out(self) -> Iterator[Panel]:
        def along(axis: int, series: Sequence[Series]) -> np.ndarray:
            return np.concatenate([p[axis] for s in series for p in (s.line, s.band, s.marks)])

        everything = [one for _, own in self.panels for one in own]
        y = Axis(along(1, everything), _HEIGHT - _BOTTOM, _TOP)
        for label, own in self.panels:
            yield Panel(label, Axis(along(0, own), _LEFT, self.size[0] - _RIGHT), y, own)
