"""A document's tables as an Excel workbook, in which figures are numbers and text stays text."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from os import PathLike
from typing import Any
from zipfile import BadZipFile

from selbias.errors import DataError
from selbias.results.document import Grid, Number
from selbias.results.writing import destination, replacing

_CREATOR = "selbias"
_WIDEST = 60


def check_workbook(path: str | PathLike[str]) -> None:
    """Refuse a name that is no workbook's, or that of a workbook which selbias did not write."""
    target = destination(path)
    if target.suffix.lower() != ".xlsx":
        raise DataError(f"The workbook's name must end in .xlsx; got {str(path)!r}.")
    if find_spec("openpyxl") is None:
        raise DataError("Writing a workbook needs openpyxl: pip install 'selbias[excel]'.")
    if not target.exists():
        return
    import openpyxl

    try:
        with target.open("rb") as file:
            about = openpyxl.load_workbook(file, read_only=True).properties
    except (BadZipFile, KeyError, ValueError, OSError):
        about = None
    if about is None or not about.creator == about.lastModifiedBy == _CREATOR:
        raise DataError(
            f"{str(path)!r} exists, and was not written by selbias or has been edited since. "
            "Choose another name, or delete it."
        )


def write_workbook(path: str | PathLike[str], title: str, grids: Sequence[Grid]) -> None:
    """Write a sheet of contents, and then each table on a sheet that has its number."""
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    book.properties.creator = book.properties.lastModifiedBy = _CREATOR
    sheets = {f"Table {number}": grid for number, grid in enumerate(grids, 1)}
    contents = Grid(title, ["Sheet", "Title"], [(name, g.title) for name, g in sheets.items()])
    for name, grid in ({"Contents": contents} | sheets).items():
        _fill(book.create_sheet(name), grid)
    with replacing(path) as draft:
        book.save(draft)


def _columns(grid: Grid) -> Iterator[list[Any]]:
    """Yield each column under its heading, and the ends of any intervals as two more."""
    for heading, *cells in zip(grid.header, *grid.rows, strict=True):
        values = [cell.values if isinstance(cell, Number) else (cell,) for cell in cells]
        headings = (heading, f"{heading}: lower end", f"{heading}: upper end")
        for at in range(max(map(len, values))):
            yield [headings[at], *(one[at] if at < len(one) else "" for one in values)]


def _fill(sheet: Any, grid: Grid) -> None:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment, Font

    def put(row: int, column: int, value: Any) -> Any:
        cell = sheet.cell(row, column)
        if not isinstance(value, str):
            cell.value = value
        elif value:
            cell.value = ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", value)
            # openpyxl takes a leading "=" for a formula, as Excel would once the cell is edited.
            cell.data_type, cell.quotePrefix = "s", True
        return cell

    put(1, 1, grid.title).font = Font(bold=True, size=12)
    for column, values in enumerate(_columns(grid), 1):
        for row, value in enumerate(values, 3):
            put(row, column, value).alignment = Alignment(wrap_text=True, vertical="top")
        top = sheet.cell(3, column)
        top.font = Font(bold=True)
        width = max(14, *(len(value) + 2 for value in map(str, values[1:])))
        sheet.column_dimensions[top.column_letter].width = min(width, _WIDEST)
    put(len(grid.rows) + 5, 1, grid.note)
    sheet.freeze_panes = "A4"
