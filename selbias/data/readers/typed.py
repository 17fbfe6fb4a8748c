"""Files that declare their columns' types: SPSS, Stata, SAS and Parquet."""

import io
from typing import Any

import pandas as pd

from selbias.data import layout
from selbias.data.readers.grid import Options, declare

_READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def read_statistical(content: bytes, suffix: str, options: Options) -> pd.DataFrame:
    """Keep codes as they are stored, blank those declared missing, and record the labels."""
    import pyreadstat

    asked: dict[str, Any] = {"dates_as_pandas_datetime": True}
    if _READERS[suffix] == "read_sav":
        asked["user_missing"] = True
    if options.encoding and suffix != ".por":
        asked["encoding"] = options.encoding
    table, meta = getattr(pyreadstat, _READERS[suffix])(io.BytesIO(content), **asked)
    missing = {}
    for name, spans in meta.missing_ranges.items():
        codes = table[name].dropna().unique().tolist()
        missing[name] = sorted(c for c in codes if any(s["lo"] <= c <= s["hi"] for s in spans))
        table[name] = table[name].mask(table[name].isin(missing[name]))
    text = [name for name, kind in meta.readstat_variable_types.items() if kind == "string"]
    for name in table:
        # These formats have no missing text but the empty one, and gaps turn integers to objects.
        column = table[name]
        table[name] = column.mask(column == "") if name in text else column.infer_objects()
    measures = meta.variable_measure.items()
    return _named(
        table,
        options,
        value_labels=meta.variable_value_labels,
        measures={name: m for name, m in measures if m in ("nominal", "ordinal", "scale")},
        missing=missing,
        labels={name: label for name, label in meta.column_names_to_labels.items() if label},
        text=text,
    )


def read_parquet(content: bytes, suffix: str, options: Options) -> pd.DataFrame:
    """Turn a named index into columns, and keep the declarations that the table was saved with."""
    table = pd.read_parquet(io.BytesIO(content), to_pandas_kwargs={"date_as_object": False})
    levels, table = table.index.to_frame(index=False), table.set_axis(range(len(table)))
    for name in reversed(levels.columns):
        if isinstance(name, str) and not (name in table and table[name].equals(levels[name])):
            table.insert(0, f"{name} (index)" if name in table else name, levels[name])
    text = [name for name, kind in table.dtypes.items() if isinstance(kind, pd.StringDtype)]
    return _named(table, options, **{"text": text} | table.attrs.get("selbias", {}))


def _named(
    table: pd.DataFrame, options: Options, *, text: list[str], **declared: dict[str, Any]
) -> pd.DataFrame:
    """Give the columns, and what is declared of them, the names that the user asked for."""
    tidied = layout.column_names(list(table), options.columns)
    names = dict(zip(table, tidied, strict=True))
    declared["value_labels"] = {
        name: labels if name in text else _by_number(labels)
        for name, labels in declared.get("value_labels", {}).items()
    }
    return declare(
        table.set_axis(tidied, axis=1).set_axis(pd.RangeIndex(1, len(table) + 1)),
        text=[names[name] for name in text if name in names],
        **{
            kind: {names[name]: entry for name, entry in entries.items() if name in names}
            for kind, entries in declared.items()
        },
    )


def _by_number(labels: dict[Any, str]) -> dict[float, str]:
    """Key labels by number: JSON makes text of the keys, and Stata labels its gaps by letter."""
    codes = pd.to_numeric(pd.Series(list(labels), dtype=object), errors="coerce").tolist()
    return {
        int(code) if code % 1 == 0 else code: label
        for code, label in zip(codes, labels.values(), strict=True)
        if pd.notna(code)
    }
