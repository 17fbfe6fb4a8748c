"""A document of headings, sentences, tables and pictures, written as one HTML file."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from selbias.results.document_chart import Chart
from selbias.results.writing import destination, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Number(str):
    """A figure as it is printed, with its value and any interval as numbers for a workbook."""

    values: tuple[float, ...]

    def __new__(cls, text: str, *values: float) -> "Number":
        made = super().__new__(cls, text)
        made.values = values
        return made


@dataclass(frozen=True)
class Text:
    """A paragraph that is "plain", a "lead", a "heading" or a "caption", or else a box.

    A box is a "remark", or a verdict of "good", "caution" or "stop".
    """

    text: str
    tone: str = "plain"


@dataclass(frozen=True)
class Bullets:
    """Sentences, each after an optional phrase in bold."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Grid:
    """A table whose first column names the rows, with a note under it."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def trimmed(self) -> "Grid":
        """Return the table without its empty rows and columns."""
        filled = [row for row in self.rows if any(row[1:])]
        kept = [at for at in range(len(self.header)) if any(row[at] for row in filled)]
        header, *rows = ([row[at] for at in kept] for row in (self.header, *filled))
        return replace(self, header=header, rows=rows)

    @property
    def runs(self) -> list[list[Sequence[str]]]:
        """The rows, gathered where neighbours have the same name."""
        return [list(rows) for _, rows in groupby(self.rows, lambda row: row[0])]

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold figures."""
        columns = zip(*self.rows, strict=True)
        return [any(isinstance(cell, Number) for cell in column) for column in columns]


@dataclass(frozen=True)
class Picture:
    """A Matplotlib figure, as a PNG in base 64."""

    data: str
    title: str
    note: str = ""

    @classmethod
    def of(cls, figure: "Figure", title: str, note: str = "") -> "Picture":
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=150, facecolor="white", metadata={"Software": None})
        return cls(base64.b64encode(image.getvalue()).decode(), title, note)


type Block = Text | Bullets | Grid | Chart | Picture


def write_document(
    path: str | PathLike[str], title: str, subtitle: str, sections: dict[str, list[Block]]
) -> Path:
    """Write the page, with every text escaped, in place of any file at `path`."""
    page = _template().render(title=title, subtitle=subtitle, sections=sections)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return destination(path)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.from_string((files(__package__) / "document.html").read_text("utf-8"))
