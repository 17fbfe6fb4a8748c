"""A sampler's output as a result keeps it, with the groups that ArviZ needs for LOO."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from xarray import DataTree

# Draws times rows. A result copies its trace whenever it is read, so this stays modest.
_MOST_CELLS = 10_000_000
_FEWEST_DRAWS = 100


def kept_draws(trace: "DataTree", rows: int, cells: int = _MOST_CELLS) -> slice:
    """Return evenly spaced draws of each chain, at most `cells` over all rows if 100 allow it."""
    sizes = trace["posterior"].sizes
    step = -(-sizes["chain"] * sizes["draw"] * rows // cells)
    return slice(None, None, max(1, min(step, sizes["draw"] // _FEWEST_DRAWS)))


def points(trace: "DataTree", names: Sequence[str], kept: slice = slice(None)) -> list[tuple]:
    """Return the values of the named variables at each kept draw, chain after chain."""
    arrays = [trace["posterior"][name].to_numpy()[:, kept] for name in names]
    return list(zip(*(a.reshape(-1, *a.shape[2:]) for a in arrays), strict=True))


def reported_names(model: Any, rows: int) -> list[str]:
    """Return the parameters, and the deterministics that do not have a value for every row."""
    import pytensor
    from pymc.pytensorf import rvs_in_graph

    derived = model.deterministics
    shapes = pytensor.function([], [v.shape for v in derived], mode="FAST_COMPILE")()
    fixed = model.replace_rvs_by_values(derived)
    return [variable.name for variable in model.free_RVs] + [
        variable.name
        for variable, shape, value in zip(derived, shapes, fixed, strict=True)
        if rows not in shape and not rvs_in_graph(value)
    ]


def labels_of(model: Any, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the dims and coordinates that a model gives to the named variables."""
    dims = {name: list(model.named_vars_to_dims.get(name) or ()) for name in names}
    used = {dim for own in dims.values() for dim in own}
    coords = {d: list(values) for d, values in model.coords.items() if d in used and values}
    return {"dims": {name: own for name, own in dims.items() if all(own)}, "coords": coords}


def with_rows(
    trace: "DataTree",
    posterior: Mapping[str, np.ndarray],
    name: str,
    index: pd.Index,
    observed: np.ndarray,
    by_draw: Mapping[str, np.ndarray],
    *,
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any],
) -> "DataTree":
    """Return the draws in `posterior` with the variable `name`, observed on the rows of `index`.

    `by_draw` holds groups such as ``log_likelihood``, shaped (chain, draw, row). A parameter's axis
    of as many entries as there are rows is called "row" too, so that saving leaves it out.
    """
    from arviz_base import from_dict

    dims = {**dims, name: ["row"]}
    for key, values in posterior.items():
        if len(index) in (shape := values.shape[2:]):
            own = [*dims.get(key, ())] or [f"{key}_dim_{k}" for k in range(len(shape))]
            own[shape.index(len(index))] = "row"
            dims[key] = own
    labels = index.to_flat_index() if index.is_unique else pd.RangeIndex(len(index))
    groups = {"posterior": posterior, "observed_data": {name: observed}}
    tree = from_dict(
        groups | {group: {name: values} for group, values in by_draw.items()},
        dims=dims,
        coords={**coords, "row": labels.to_numpy()},
    )
    tree["sample_stats"] = trace["sample_stats"].to_dataset().drop_attrs()
    return tree
