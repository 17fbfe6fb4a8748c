"""Results in netCDF files.

The file is the result's ArviZ DataTree with one more group, ``selbias``. That group's ``result``
attribute describes the result in JSON, and points to its variables for arrays and to its
children for samplers' traces. Loading builds only the types listed here, and runs no code.
"""

import datetime
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from selbias.errors import DataError
from selbias.results.diagnostics import Diagnostics
from selbias.results.result import Method, Result
from selbias.results.writing import replacing
from selbias.weighting.calibration import Calibration
from selbias.weighting.sampler_health import SamplerHealth

FORMAT_VERSION = 1
_GROUP, _VERSION = "selbias", "selbias_format_version"
_RECORDS = {
    kind.__name__: kind for kind in (Result, Method, Diagnostics, SamplerHealth, Calibration)
}


def save_result(result: Result, path: str | PathLike[str]) -> None:
    """Write `result` to `path`, whole or not at all."""
    tree = _storable(result.idata)
    packer = _Packer(own_trace=result.__getstate__()["trace"])
    description = json.dumps(packer.pack(result))
    tree[_GROUP] = xr.DataTree(
        xr.Dataset(packer.arrays, attrs={"result": description}), children=packer.traces
    )
    tree.attrs[_VERSION] = FORMAT_VERSION
    with replacing(path) as draft:
        # HDF5 can crash the interpreter when a disk fills under it, so Python does the writing.
        draft.write_bytes(tree.to_netcdf(engine="h5netcdf"))


def load_result(path: str | PathLike[str]) -> Result:
    """Read a result that `Result.save` wrote, with its parts and diagnostics.

    Parameters
    ----------
    path : str or path
        A netCDF file.
    """
    name = repr(str(path))
    if not Path(path).expanduser().is_file():
        raise DataError(f"There is no file {name}.")
    try:
        with xr.open_datatree(Path(path).expanduser(), engine="h5netcdf") as opened:
            tree = opened.load()
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise DataError(f"{name} is damaged, or is not a netCDF file ({error}).") from error
    version = tree.attrs.pop(_VERSION, None)
    if version is None:
        raise DataError(f"{name} was not written by Result.save. Try arviz.from_netcdf.")
    if version != FORMAT_VERSION:
        raise DataError(
            f"{name} is in format {version}, and this selbias reads format {FORMAT_VERSION}. "
            "Upgrade selbias to load it."
        )
    try:
        return _unpack(json.loads(tree[_GROUP].attrs["result"]), tree)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"{name} is damaged: its record of the result is incomplete.") from error


def _storable(tree: xr.DataTree) -> xr.DataTree:
    """Turn into text the attributes and labels that netCDF has no type for."""
    tree = tree.copy()
    for node in tree.subtree:
        for key, value in node.attrs.items():
            if isinstance(value, bool | np.bool_ | Mapping | None):
                node.attrs[key] = json.dumps(value, default=str)
        for name, labels in node.to_dataset(inherit=False).indexes.items():
            if labels.dtype.kind == "O":
                node.coords[name] = [str(label) for label in labels]
    return tree


class _Packer:
    """Describes values as JSON: plain ones as they are, and others as ``[type, *contents]``."""

    def __init__(self, own_trace: xr.DataTree | None) -> None:
        self.own_trace = own_trace
        self.arrays: dict[str, xr.Variable] = {}
        self.traces: dict[str, xr.DataTree] = {}

    def pack(self, value: Any) -> Any:
        match value:
            case np.bool_() | np.integer() | np.floating():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case _ if type(value) in _RECORDS.values():
                return ["record", type(value).__name__, self.pack(value.__getstate__())]
            case np.ndarray():
                name = f"array{len(self.arrays)}"
                self.arrays[name] = xr.Variable([f"{name}_{i}" for i in range(value.ndim)], value)
                return ["array", name]
            case xr.DataTree() if value is self.own_trace:
                return ["trace", None]
            case xr.DataTree():
                name = f"trace{len(self.traces)}"
                self.traces[name] = _storable(value)
                return ["trace", name]
        kind, *contents = _contents(value)
        return [kind, *map(self.pack, contents)]


def _contents(value: Any) -> tuple[Any, ...]:
    match value:
        case Mapping():
            return "dict", *value.items()
        case tuple() | list():
            return "tuple", *value
        case pd.DataFrame():
            columns = {name: column.array for name, column in value.items()}
            return "frame", value.index, {name: pd.Index(a) for name, a in columns.items()}
        case pd.Series():
            return "series", value.index, value.to_numpy(float), value.name
        case pd.MultiIndex():
            # Levels are looked up by name first, and a name can be a number.
            bare = value.set_names([None] * value.nlevels)
            return "multi", tuple(value.names), *map(bare.get_level_values, range(value.nlevels))
        case pd.CategoricalIndex():
            return "categories", value.codes, value.categories, value.ordered, value.name
        case pd.Index():
            known = value.dtype.kind in "biufmM" or isinstance(value.dtype, pd.StringDtype)
            plain = "object" if value.dtype == object else None
            return "index", value.tolist(), str(value.dtype) if known else plain, value.name
        case pd.Interval():
            return "interval", value.left, value.right, value.closed
        case pd.Period():
            return "period", str(value), value.freqstr
        case _ if value is pd.NA:
            return ("missing",)
        case datetime.datetime():
            return "time", value.isoformat()
        case datetime.date():
            return "date", value.isoformat()
        case datetime.timedelta():
            return "duration", str(pd.Timedelta(value))
    return "text", str(value)


_BUILDERS: dict[str, Any] = {
    "dict": lambda *items: dict(items),
    "tuple": lambda *items: items,
    "frame": lambda index, columns: pd.DataFrame(columns).set_axis(index),
    "series": lambda index, values, name: pd.Series(values, index=index, name=name),
    "multi": lambda names, *levels: pd.MultiIndex.from_arrays(levels, names=names),
    "categories": lambda codes, levels, ordered, name: pd.CategoricalIndex(
        pd.Categorical.from_codes(codes, levels, ordered), name=name
    ),
    "index": lambda values, dtype, name: pd.Index(
        list(values), dtype=dtype, name=name, tupleize_cols=False
    ),
    "interval": pd.Interval,
    "period": pd.Period,
    "missing": lambda: pd.NA,
    "time": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "duration": pd.Timedelta,
    "text": str,
}


def _unpack(packed: Any, tree: xr.DataTree) -> Any:
    match packed:
        case ["array", name]:
            return tree[_GROUP][name].to_numpy()
        case ["trace", None]:
            return tree.drop_nodes(_GROUP)
        case ["trace", name]:
            return xr.DataTree.from_dict(
                tree.children[_GROUP].children[name].to_dict(relative=True)
            )
        case ["record", "Diagnostics", state]:
            checks = Diagnostics()
            vars(checks).update(_unpack(state, tree))
            return checks
        case ["record", name, state]:
            return _RECORDS[name](**_unpack(state, tree))
        case [kind, *contents]:
            return _BUILDERS[kind](*(_unpack(part, tree) for part in contents))
    return packed
