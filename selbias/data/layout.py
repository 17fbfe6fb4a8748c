"""Finding the table in a sheet or a text file: its separator, its header and its names."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from selbias.errors import DataError, listing

# In order of preference: commas are the likeliest to stand inside a cell.
_SEPARATORS = "\t;|,"
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


def tidy(name: Any) -> str:
    """Return a header cell without stray spaces and line breaks."""
    return " ".join(
        unicodedata.normalize("NFC", str(name)).replace("\ufeff", "").replace("\u200b", "").split()
    )


def _folded(name: Any) -> str:
    return tidy(name).casefold().replace(" ", "_")


def split(lines: Sequence[str], separator: str) -> list[list[str]]:
    """Return the cells of the first lines of a text file."""
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def find_separator(lines: Sequence[str]) -> str:
    """Return the separator that cuts the most lines into the same number of cells."""

    def agreement(separator: str) -> int:
        widths = Counter(len(row) for row in split(lines, separator) if len(row) > 1)
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    return best if 4 * agreement(best) > len(split(lines, best)) / 2 else ","


def count_named(row: Sequence[Any], names: Collection[str]) -> int:
    """Count how many of `names` stand in a row."""
    return len({*map(_folded, row)} & {*map(_folded, names)})


def find_header(rows: Sequence[Sequence[Any]], names: Collection[str] = ()) -> int:
    """Return the position of the header, below any title: the row with the most of `names`.

    Without one, it is the first row of words that is about as wide as the table.
    """
    cells = {at: [*filter(None, map(tidy, row))] for at, row in enumerate(rows)}
    cells = {at: filled for at, filled in cells.items() if filled}
    if not cells:
        raise DataError("it is empty.")
    named = {at: count_named(filled, names) for at, filled in cells.items()}
    if any(named.values()):
        return max(cells, key=lambda at: (named[at], len(cells[at])))
    width = max(map(len, cells.values()))
    header, *below = (at for at, filled in cells.items() if len(filled) > width / 2)
    for at in below:
        # A table that was saved with its index has no name in its first cell.
        length = len(cells[header]) + (not tidy(rows[header][0]))
        if len(cells[at]) <= length or any(map(_NUMBER.fullmatch, cells[at])):
            break
        header = at
    if sum(bool(_NUMBER.fullmatch(cell)) for cell in cells[header]) == len(cells[header]):
        raise DataError(
            f"row {header + 1} holds numbers where the names of the columns should be. "
            "Add a header row."
        )
    return header


def column_names(header: Sequence[Any], names: Collection[str] = ()) -> list[str]:
    """Return tidy names, spelt as in `names` where only case, spaces or underscores differ."""
    found = [tidy(cell) or f"column {at}" for at, cell in enumerate(header, start=1)]
    for name in names:
        if name in found:
            continue
        alike = [at for at, one in enumerate(found) if _folded(one) == _folded(name)]
        if len(alike) > 1:
            options = listing(found[at] for at in alike)
            raise DataError(f"{name!r} could mean any of {options}. Spell it exactly.")
        if alike and found[alike[0]] not in names:
            found[alike[0]] = name
    return found
