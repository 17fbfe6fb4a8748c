"""Tables from CSV, TSV, Excel, Parquet and SPSS files, as people really save them."""

import csv
import gzip
import importlib.util
import io
import re
import warnings
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path

import pandas as pd

from selbias.data import layout
from selbias.data.cells import log, needs_care, read_cells
from selbias.errors import DataError, listing, suggestion

_HEAD = 200
_TOTAL = re.compile(r"(?i)\s*((grand |sub)?totals?|sum|average|mean)\s*:?\s*")
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".dta", ".sas7bdat", ".rds", ".zip", ".json"}


@dataclass(frozen=True, kw_only=True)
class _Options:
    columns: Collection[str]
    sheet: str | None
    separator: str | None
    decimal: str | None
    encoding: str


def read_table(
    path: str | PathLike[str],
    *,
    columns: Collection[str] = (),
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    row_numbers: bool = False,
) -> pd.DataFrame:
    """Read a table, past any title above its header and without its empty rows.

    Parameters
    ----------
    path : str or path
        Excel (``.xlsx``, ``.xlsm``), Parquet (``.parquet``, ``.pq``), SPSS (``.sav``, ``.zsav``),
        or else delimited text, which may be gzipped (``.gz``).
    columns : collection of str, optional
        The names that you will use. Headers that differ from them only in case, spaces or
        underscores take their spelling. Other columns come back as they were found.
    sheet : str, optional
        The sheet of a workbook, needed if several could be meant.
    separator : str, optional
        By default a comma, semicolon, tab or bar, whichever fits.
    decimal : {".", ","}, optional
        Needed only if the file leaves open whether 1,234 is above or below a thousand.
    encoding : str
        The encoding of a text file.
    row_numbers : bool
        Whether to label the rows as a spreadsheet numbers them, rather than from 0.

    Raises
    ------
    DataError
        If the file cannot be read, or could be read in more than one way.
    """
    if not isinstance(path, str | PathLike):
        raise DataError(f"read_table takes the path of a file; got {type(path).__name__}.")
    if decimal not in (None, ".", ","):
        raise DataError(f"decimal must be '.' or ','; got {decimal!r}.")
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise DataError(f"separator must be one character, such as ';'; got {separator!r}.")
    file = Path(path).expanduser()
    names = [columns] if isinstance(columns, str) else list(columns)
    options = _Options(
        columns=names, sheet=sheet, separator=separator, decimal=decimal, encoding=encoding
    )
    try:
        table = _read(file, options)
        if table.empty:
            raise DataError("it has a header but no rows.")
    except FileNotFoundError:
        nearby = [one.name for one in file.parent.glob(f"*{file.suffix}") if one.is_file()]
        hint = suggestion(file.name, nearby) if nearby else "Check the path."
        raise DataError(f"There is no file {str(path)!r}. {hint}") from None
    except OSError as error:
        raise DataError(f"Cannot read {str(path)!r}: {error.strerror or error}.") from None
    except DataError as error:
        raise DataError(f"Cannot read {str(path)!r}: {error}") from error.__cause__
    return table if row_numbers else table.reset_index(drop=True)


def _read(file: Path, options: _Options) -> pd.DataFrame:
    suffix, content = file.suffix.lower(), io.BytesIO(file.read_bytes())
    if suffix in _OTHER_FORMATS:
        raise DataError(f"{suffix} files are not supported. Save it as CSV or .xlsx.")
    if suffix not in _BINARY:
        return _read_text(gzip.GzipFile(fileobj=content) if suffix == ".gz" else content, options)
    reader, module, extra = _BINARY[suffix]
    if importlib.util.find_spec(module) is None:
        raise DataError(f"{suffix} files need {module}. Install it: pip install 'selbias[{extra}]'")
    try:
        return reader(content, options)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # Each reader has its own, undocumented errors for a bad file.
        raise DataError(
            f"it is damaged, locked or not really a {suffix} file ({error})."
        ) from error


def _read_text(content: io.BytesIO | gzip.GzipFile, options: _Options) -> pd.DataFrame:
    try:
        with io.TextIOWrapper(content, options.encoding) as text:
            return _parse_text(text, options)
    except UnicodeError:
        raise DataError(
            f"it is not {options.encoding} text. Save it as CSV UTF-8, or name its encoding: "
            "encoding='cp1252' for Windows, or encoding='utf-16' for Excel's Unicode Text."
        ) from None
    except LookupError:
        raise DataError(f"there is no encoding called {options.encoding!r}.") from None
    except (EOFError, zlib.error):
        raise DataError("the archive is damaged or cut short.") from None
    except (csv.Error, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        cause = str(error).rpartition("error: ")[2].strip().rstrip(".")
        raise DataError(
            f"its rows do not line up ({cause}). Look there for an unclosed quote, or for a "
            "separator inside a cell that is not in quotes."
        ) from None


def _parse_text(text: io.TextIOWrapper, options: _Options) -> pd.DataFrame:
    lines = [line.removeprefix("\ufeff") for line in islice(text, _HEAD)]
    if any("\0" in line for line in lines):
        raise DataError(
            "it holds NUL bytes, so it is damaged or is not plain text. If it is Excel's Unicode "
            "Text, add encoding='utf-16-le'."
        )
    separator = options.separator or layout.find_separator(lines)
    rows = layout.split(lines, separator)
    top = layout.find_header(rows, options.columns)
    header, body = rows[top], rows[top + 1 :]
    filled = {at: row for at, row in enumerate(body, start=top + 2) if "".join(row).strip()}
    if not filled:
        return pd.DataFrame()
    # Some programs end every row but the header with a separator.
    width = max(len(header), min(map(len, filled.values())))
    for number, row in filled.items():
        if len(row) > width or "".join(row[len(header) :]).strip():
            raise csv.Error(f"Expected {len(header)} fields in line {number}, saw {len(row)}")
    # Where the decimal mark may be a comma, 1.234 must stay text until the file has been seen.
    doubt = separator == ";" or options.decimal == "," or any(map(needs_care, body))
    text.seek(0)
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        table = pd.read_csv(
            text,
            sep=separator,
            skiprows=top + 1,
            names=range(width),
            dtype=str if doubt else None,
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    table = table.set_axis(pd.RangeIndex(top + 2, top + 2 + len(table)))
    return _finish(table, header, options, usual=None if separator == ";" else ".")


def _read_excel(content: io.BytesIO, options: _Options) -> pd.DataFrame:
    # openpyxl warns of styles and extensions that it skips, none of which hold data.
    with warnings.catch_warnings(action="ignore"), pd.ExcelFile(content, "openpyxl") as book:
        sheet = _choose_sheet(book, options)
        cells = book.parse(sheet, header=None, dtype=object, keep_default_na=False, na_values=[""])
    rows = cells.head(_HEAD).fillna("").to_numpy().tolist()
    top = layout.find_header(rows, options.columns)
    table = cells.set_axis(cells.index + 1).iloc[top + 1 :].infer_objects()
    return _finish(table, rows[top], options, usual=".")


def _choose_sheet(book: pd.ExcelFile, options: _Options) -> str:
    if options.sheet is not None:
        if options.sheet not in book.sheet_names:
            hint = suggestion(options.sheet, book.sheet_names)
            raise DataError(f"it has no sheet {options.sheet!r}. {hint}")
        return options.sheet
    heads = book.parse(None, header=None, nrows=_HEAD, dtype=object, na_filter=False)
    named = {
        sheet: max(layout.count_named(row, options.columns) for row in head.to_numpy())
        for sheet, head in heads.items()
        if not head.empty
    }
    if not named:
        raise DataError("it is empty.")
    best = [sheet for sheet, count in named.items() if count == max(named.values())]
    if len(best) > 1:
        raise DataError(f"it has several sheets, {listing(best)}. Choose one: sheet={best[0]!r}.")
    return best[0]


def _read_parquet(content: io.BytesIO, options: _Options) -> pd.DataFrame:
    table = pd.read_parquet(content)
    return _typed(table.reset_index(drop=not any(table.index.names)), options)


def _read_spss(content: io.BytesIO, options: _Options) -> pd.DataFrame:
    """Keep codes as numbers, but mark those that only name categories."""
    import pyreadstat

    table, meta = pyreadstat.read_sav(content)
    for name, labels in meta.variable_value_labels.items():
        codes = set(table[name].dropna())
        if not codes <= labels.keys():
            continue
        if {labels[code].strip().casefold() for code in codes} == {"yes", "no"}:
            table[name] = table[name].map(labels)
        elif len(codes) > 2 and meta.variable_measure[name] not in ("scale", "ordinal"):
            table[name] = _whole_numbers(table[name]).astype("category")
    return _typed(table, options)


def _typed(table: pd.DataFrame, options: _Options) -> pd.DataFrame:
    names = layout.column_names(list(table.columns), options.columns)
    return table.set_axis(names, axis=1).set_axis(pd.RangeIndex(1, len(table) + 1))


def _finish(
    table: pd.DataFrame, header: list, options: _Options, *, usual: str | None
) -> pd.DataFrame:
    """Name the columns, drop what is wholly empty, and give the cells their types."""
    header = header + [""] * (table.shape[1] - len(header))
    names = layout.column_names(header, options.columns)
    blank = table.apply(lambda c: c.isna() | (c.dtype.kind == "O" and c.astype(str).str.isspace()))
    kept = [at for at, cell in enumerate(header) if layout.tidy(cell) or not blank[at].all()]
    table = table.loc[~blank.all(axis=1), kept].set_axis([names[at] for at in kept], axis=1)
    if table.empty:
        return table
    table = _without_footer(table)
    used = [at for at, name in enumerate(table) if name in options.columns or not options.columns]
    columns = [table.iloc[:, at] for at in used]
    for at, cells in zip(
        used, read_cells(columns, decimal=options.decimal, usual=usual), strict=True
    ):
        table.isetitem(at, _whole_numbers(cells))
    return table


def _without_footer(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out lone remarks under the table, and refuse a row of totals."""
    while table.shape[1] > 2 < len(table) and table.iloc[-1, 1:].isna().all():
        remark = table.iloc[-1, 0]
        if (
            not isinstance(remark, str)
            or remark.isdigit()
            or (table.iloc[:, 0] == remark).sum() > 1
        ):
            break
        log.warning(
            f"Row {table.index[-1]} holds only the remark {remark!r:.60}, and was left out."
        )
        table = table.iloc[:-1]
    for number, row in table.tail(3).iterrows():
        at = int(row.notna().argmax())
        word = row.iloc[at]
        if _TOTAL.fullmatch(str(word)) and (table.iloc[:, at] == word).sum() == 1:
            raise DataError(f"row {number} is a summary ({word!r}), not a person. Delete that row.")
    return table


def _whole_numbers(cells: pd.Series) -> pd.Series:
    """Undo the widening that an empty row causes, so that it leaves no trace."""
    if cells.dtype == "boolean" and cells.notna().all():
        return cells.astype(bool)
    if cells.dtype.kind == "f" and ((cells == cells.round()) & (cells.abs() < 2**53)).all():
        return cells.astype("int64")
    return cells


_EXCEL = (_read_excel, "openpyxl", "excel")
_PARQUET = (_read_parquet, "pyarrow", "parquet")
_SPSS = (_read_spss, "pyreadstat", "spss")
_BINARY = {
    **dict.fromkeys([".xlsx", ".xlsm"], _EXCEL),
    **dict.fromkeys([".parquet", ".pq"], _PARQUET),
    **dict.fromkeys([".sav", ".zsav"], _SPSS),
}
