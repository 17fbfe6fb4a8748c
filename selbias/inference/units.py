"""From rows' influences to those of the units that were sampled independently.

The variance of a total is the sum of the units' squared influences: rows, clusters less their
stratum's mean, or replicates (Wolter, "Introduction to variance estimation").
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from selbias.data.table import Table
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
    members = membership(codes)
    sums, places = members @ influence, np.full(len(first), len(ranks))
    np.minimum.at(places, codes, ranks)
    held = members @ shares
    # In a pool all rows are one table; otherwise the sample and the reference are two.
    source = table.selected[first] & (not table.nested)
    drawn = ~table.replicated[first] & ~table.exact[first]
    blocks, single = [], np.ones(len(first), dtype=bool)
    for own in (drawn & source, drawn & ~source):
        if not own.any():
            continue
        strata = np.zeros(own.sum(), int) if table.strata is None else table.strata[first[own]]
        labels, strata, found = np.unique(strata, return_inverse=True, return_counts=True)
        sampled = np.maximum(found, [table.sampled.get(label, 0) for label in labels.tolist()])
        if len(labels) > 1:
            sums[own] = _within_strata(sums[own], strata, sampled)
        if sizes[own].max() > 1:
            weight = held[own].toarray()
            if len(labels) == 1:
                sums[own] *= _small_sample_factor(weight, table)[:, group]
            freedom = _freedom(weight > 0, sizes[own], strata, sampled)
            blocks.append((np.r_[own, np.zeros(len(replicated), bool)], freedom))
            single &= ~own
    extra = np.arange(len(sums) + len(replicated)) >= len(sums)
    if table.replicates is not None:
        blocks.append((extra, np.full(shares.shape[1], _rank(table.replicates))))
    places = np.r_[np.argsort(np.argsort(places)), np.flatnonzero(extra)]
    return Units(np.r_[sums, replicated], places, np.flatnonzero(single), blocks)


def _within_strata(sums: np.ndarray, strata: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """Return terms whose squares sum to m / (m - 1) * sum((z - mean z)²) in each stratum.

    Of a stratum's m units, those that are not among `sums` have z = 0. A lone unit is given such
    a partner, which measures it from the overall mean (R's ``survey.lonely.psu = "adjust"``).
    """
    found, sampled = np.bincount(strata)[:, None], np.maximum(sampled, 2)[:, None]
    centre = (1 - np.sqrt(1 - found / sampled)) * (membership(strata) @ sums) / found
    return (sums - centre[strata]) * np.sqrt(sampled / (sampled - 1))[strata]


def _small_sample_factor(weight: np.ndarray, table: Table) -> np.ndarray:
    """Undo the pull of each cluster on the estimate, which hides that share of its error (CR2).

    A survey that is analysed by its design weights alone gets the m / (m - 1) that its published
    standard errors have, which takes the clusters to be of one size.
    """
    share = weight / weight.sum(axis=0).clip(1e-300)
    if table.margins is None and table.selected.all() and "design weight" in table.roles.values():
        share = np.full_like(share, 1 / len(share))
    return 1 / np.sqrt(1 - np.minimum(share, 0.75))


def _freedom(
    present: np.ndarray, sizes: np.ndarray, strata: np.ndarray, sampled: np.ndarray
) -> np.ndarray:
    """Return, for each group, the clusters less the strata among those that it reaches."""
    clusters = present.sum(axis=0)
    _refuse_lone_cluster(clusters, sizes @ present)
    reached = membership(strata) @ present.astype(float) > 0
    freedom = np.minimum(np.maximum(sampled - 1, 1) @ reached, clusters - 1)
    return np.where(clusters > 0, freedom.clip(1), len(present) - 1)


def _rank(replicates: np.ndarray) -> int:
    """Return how many independent contrasts the replicates hold: their degrees of freedom."""
    rows = replicates[:: len(replicates) // 20_000 + 1]
    return max(int(np.linalg.matrix_rank(rows.T @ rows, hermitian=True, rtol=1e-6)), 1)


def membership(codes: np.ndarray) -> sparse.csc_array:
    """Return the matrix that sums rows by their codes."""
    return sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def _refuse_lone_cluster(clusters: np.ndarray, rows: np.ndarray) -> None:
    if ((clusters == 1) & (rows > 1)).any():
        raise DataError(
            "All the selected rows of one group lie in a single cluster, so nothing shows how much "
            "that group's estimate could vary. Merge it with another group, or use finer clusters."
        )
