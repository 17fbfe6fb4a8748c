"""A document of headings, sentences, tables and pictures, written as one HTML file."""

import base64
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from selbias.results.writing import destination, replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_NAMES = rf"{_QUOTED}(?:, {_QUOTED})*(?:, \.\.\.)?"
# A number, a date or a duration.
_BOUND = r"-?\d(?:[\d,.-]*\d)?(?: days)?(?: \+?\d\d:\d\d:\d\d(?:[.+:-]\d+)*)?"
# Messages for the analyst name rows, rare levels, and boundaries that are one person's value.
_PERSONAL = (
    (re.compile(rf" \((?:index )?{_NAMES}\)"), ""),
    (re.compile(rf"(?<=too few are in ){_NAMES}"), "some of them"),
    (re.compile(rf"""(?<=['"]) (below|above) {_BOUND}"""), r" \1 a cut-off"),
    (re.compile(rf"""(?<=['"]) between {_BOUND} and {_BOUND}"""), " between two cut-offs"),
)


@dataclass(frozen=True)
class Text:
    """A paragraph; `tone` is "plain", "lead", "heading", "caption", "good", "caution" or "stop"."""

    text: str
    tone: str = "plain"


@dataclass(frozen=True)
class Bullets:
    """Sentences, each after an optional phrase in bold."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Grid:
    """A table whose first column names the rows; the next `numbers` columns are set right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: int = 0


@dataclass(frozen=True)
class Picture:
    """A PNG in base 64, which unlike SVG carries no coordinates of the data."""

    data: str
    description: str
    width: int

    @classmethod
    def of(cls, draw: Callable[..., "Axes"], description: str, height: float = 3.6) -> "Picture":
        from matplotlib.figure import Figure

        figure, image = Figure(figsize=(6.8, height), layout="constrained"), io.BytesIO()
        draw(ax=figure.add_subplot())
        figure.savefig(image, format="png", dpi=160, facecolor="white", metadata={"Software": None})
        return cls(base64.b64encode(image.getvalue()).decode(), description, 650)


type Block = Text | Bullets | Grid | Picture


def impersonal(message: str) -> str:
    """Return a note or an error's message without whatever in it could point to one person."""
    for pattern, replacement in _PERSONAL:
        message = pattern.sub(replacement, message)
    return message


def write_document(
    path: str | PathLike[str], title: str, subtitle: str, sections: dict[str, list[Block]]
) -> Path:
    """Write the page, with every text escaped, in place of any file at `path`."""
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    template = environment.from_string((files(__package__) / "document.html").read_text("utf-8"))
    with replacing(path) as draft:
        page = template.render(title=title, subtitle=subtitle, sections=sections)
        draft.write_text(page, encoding="utf-8", errors="replace")
    return destination(path)
