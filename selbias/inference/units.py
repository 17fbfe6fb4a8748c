"""From rows' influences to those of the units that were sampled independently.

The variance of a total is the sum of the units' squared influences: rows, clusters less their
stratum's mean, or replicates (Wolter, "Introduction to variance estimation").
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from selbias.errors import DataError
from selbias.inference.noise import Noise


@dataclass(frozen=True)
class Units:
    """Independent contributions to q estimates.

    Attributes
    ----------
    influence : numpy.ndarray
        Shaped (unit, q).
    places : numpy.ndarray
        Numbers for the units, which do not depend on the order of the rows.
    single : numpy.ndarray or slice
        The units that are single rows.
    blocks : list of tuple
        The other units, table by table: a mask, and their degrees of freedom in each group.
    """

    influence: np.ndarray
    places: np.ndarray
    single: np.ndarray | slice
    blocks: list[tuple[np.ndarray, np.ndarray]]


def sampling_units(
    noise: Noise, influence: np.ndarray, shares: sparse.csr_array, group: np.ndarray
) -> Units:
    """Sum `influence`, which is overwritten, as the design of the table says.

    `shares` has the weight of each row in each group, and `group` each column's group.
    """
    table, ranks = noise.table, noise.ranks
    influence[table.exact] = 0
    if table.cluster is None and table.strata is None and table.replicates is None:
        return Units(influence, ranks, slice(None), [])
    replicated = np.empty((0, influence.shape[1]))
    if table.replicates is not None:
        replicated = table.replicates.T @ influence
        influence[table.replicated] = 0
    codes = np.arange(len(ranks)) if table.cluster is None else table.cluster
    _, first, codes, sizes = np.unique(codes, True, True, True)
    members = _membership(codes)
    sums, places = members @ influence, np.full(len(first), len(ranks))
    np.minimum.at(places, codes, ranks)
    held = (members @ shares).toarray()
    # In a pool all rows are one table; otherwise the sample and the reference are two.
    source = table.selected[first] & (not table.nested)
    strata = source if table.strata is None else table.strata[first]
    strata = np.unique(strata, return_inverse=True)[1]
    blocks, single = [], np.ones(len(first), dtype=bool)
    for side in np.unique(source):
        own = (source == side) & ~table.replicated[first] & ~table.exact[first]
        if not own.any():
            continue
        layers = np.unique(strata[own], return_inverse=True)[1]
        if layers.max():
            count = np.bincount(layers)[layers, None]
            centred = sums[own] - (_membership(layers) @ sums[own])[layers] / count
            # A stratum of one unit is measured from the overall mean, which errs on the safe side.
            sums[own] = np.where(
                count > 1, centred * np.sqrt(count / (count - 1).clip(1)), sums[own]
            )
        elif sizes[own].max() > 1:
            # A cluster pulls the estimate towards itself, and hides that share of its error (CR2).
            share = held[own] / held[own].sum(axis=0).clip(1e-300)
            sums[own] /= np.sqrt(1 - np.minimum(share[:, group], 0.75))
        if sizes[own].max() > 1:
            present = _membership(layers) @ (held[own] > 0).astype(float)
            _refuse_lone_cluster(present.sum(axis=0), sizes[own] @ (held[own] > 0))
            freedom = present.sum(axis=0) - (present > 0).sum(axis=0)
            freedom = np.where(present.any(axis=0), freedom.clip(1), own.sum() - 1)
            blocks.append((np.r_[own, np.zeros(len(replicated), bool)], freedom))
            single &= ~own
    extra = np.arange(len(sums) + len(replicated)) >= len(sums)
    if len(replicated):
        blocks.append((extra, np.full(held.shape[1], max(len(replicated) - 1, 1))))
    places = np.r_[np.argsort(np.argsort(places)), np.flatnonzero(extra)]
    return Units(np.r_[sums, replicated], places, np.flatnonzero(single), blocks)


def _membership(codes: np.ndarray) -> sparse.csc_array:
    return sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def _refuse_lone_cluster(clusters: np.ndarray, rows: np.ndarray) -> None:
    if ((clusters == 1) & (rows > 1)).any():
        raise DataError(
            "All the selected rows of one group lie in a single cluster, so nothing shows how much "
            "that group's estimate could vary. Merge it with another group, or use finer clusters."
        )
