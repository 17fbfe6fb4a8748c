"""Arrays labelled as the groups of an ArviZ DataTree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

MOST_CELLS = 25_000_000


@dataclass(frozen=True)
class Layout:
    """Each variable's own dims, and their labels."""

    dims: Mapping[Any, Sequence[Any]]
    coords: Mapping[Any, Any]

    @classmethod
    def of(cls, posterior: Any) -> "Layout":
        dims = {name: array.dims[2:] for name, array in posterior.data_vars.items()}
        return cls(dims, {dim: posterior[dim].to_numpy() for own in dims.values() for dim in own})

    def data(self, arrays: Mapping[str, np.ndarray], **leading: Any) -> xr.Dataset:
        variables = {name: ([*leading, *self.dims[name]], a) for name, a in arrays.items()}
        used = {dim: self.coords[dim] for name in arrays for dim in self.dims[name]}
        return xr.Dataset(variables, leading | used)

    def draws(self, arrays: Mapping[str, np.ndarray], draws: Any = None) -> xr.Dataset:
        """Label arrays that hold the given draws of one chain after another, or a single chain."""
        count = len(next(iter(arrays.values())))
        draws = np.arange(count) if draws is None else draws
        split = {name: a.reshape(-1, len(draws), *a.shape[1:]) for name, a in arrays.items()}
        return self.data(split, chain=np.arange(count // len(draws)), draw=draws)


def affordable(posterior: Any, cells: int) -> np.ndarray:
    """Return the draws that a group with this many values in each can keep: all, or every k-th."""
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    return np.arange(0, draws, int(np.ceil(chains * draws * cells / MOST_CELLS)))


def positions(posterior: Any, kept: np.ndarray) -> np.ndarray:
    """Return where those draws are when the chains are put end to end."""
    return (np.arange(posterior.sizes["chain"])[:, None] * posterior.sizes["draw"] + kept).ravel()


def stacked(draws: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Stack each variable's draws, with yes and no as 1 and 0."""
    return {name: 1 * np.array([draw[name] for draw in draws]) for name in draws[0]}
