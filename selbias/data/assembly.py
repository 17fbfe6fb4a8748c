"""A user's tables, checked and joined into one `Table`."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from selbias.data.design import FEWEST_CLUSTERS, Design, Sampling, join_codes, read_weights
from selbias.data.frames import as_frame, series_of
from selbias.data.table import FEWEST_SELECTED, MOST_ROWS, Table, stages_passed
from selbias.errors import DataError

_PLAIN = Sampling()


def build_table(
    data: Any,
    *,
    selected: Sequence[Any] = (),
    sampling: Sampling = _PLAIN,
    population: Any = None,
    population_sampling: Sampling = _PLAIN,
    population_counts: Any = None,
    types: Any = None,
    missing: Any = None,
) -> Table:
    """Check the user's tables and join them."""
    frame = as_frame(data)
    population = population.to_dict() if isinstance(population, pd.Series) else population
    if len(frame) > MOST_ROWS:
        raise DataError(
            f"The data has {len(frame):,} rows; the limit is {MOST_ROWS:,}. Use a random sample."
        )
    if selected and population is not None:
        raise DataError(
            "Give selected= for a pool that holds the unselected too, or population= for a sample "
            "of the selected alone, but not both."
        )
    has_rows = population is not None and not isinstance(population, Mapping)
    options = population_sampling.given + ["counts"] * (population_counts is not None)
    if options and not has_rows:
        raise DataError(
            f"population_{options[0]}= names a column of a reference sample or census table, and "
            "population= is not one. For the design of the data itself, use sample_weights=, "
            "strata= and cluster=."
        )
    frame, design = sampling.read(frame, "data")
    passed = stages_passed(frame, selected) if selected else np.ones(len(frame), dtype=np.int8)
    margins = deepcopy(dict(population)) if isinstance(population, Mapping) else None
    designs, shared = [design], frozenset(margins or ())
    if has_rows:
        reference = as_frame(population, "population")
        if population_counts is not None:
            reference, design = _census(reference, population_counts, options, len(frame))
        else:
            if population_sampling.cluster is None and sampling.cluster in reference.columns:
                population_sampling = replace(population_sampling, cluster=sampling.cluster)
            reference, design = _survey(reference, population_sampling)
        designs.append(design)
        passed = np.r_[passed, np.zeros(len(reference), dtype=np.int8)]
        frame, shared = _stack(frame, reference)
        shared -= {sampling.weights, population_sampling.weights, population_counts}
    for name, codes in (missing or {}).items():
        frame[name] = frame[name].mask(frame[name].isin(codes))
    sizes = [len(design.weights) for design in designs]
    replicated = [design.replicates is not None for design in designs]
    blocks = [
        d.replicates if d.replicates is not None else np.empty((len(d.weights), 0)) for d in designs
    ]
    return Table(
        frame=frame,
        stages=tuple(selected) or ("the sample",),
        passed=passed,
        design_weights=np.concatenate([design.weights for design in designs]),
        nested=bool(selected),
        cluster=join_codes(designs, "cluster"),
        strata=join_codes(designs, "strata"),
        exact=np.repeat([design.exact for design in designs], sizes),
        replicates=block_diag(*blocks) if any(replicated) else None,
        replicated=np.repeat(replicated, sizes),
        shared=shared,
        margins=margins,
        types=dict(types or {}),
        notes=tuple(note for design in designs for note in design.notes),
    )


def _survey(reference: pd.DataFrame, sampling: Sampling) -> tuple[pd.DataFrame, Design]:
    reference, design = sampling.read(reference, "population")
    if len(reference) < FEWEST_SELECTED:
        raise DataError(
            f"The population has {len(reference)} rows; a reference sample needs at least "
            f"{FEWEST_SELECTED}. If they are the cells of a census, name the column of counts in "
            "population_counts=; if they are shares or means, give them as a dict of margins."
        )
    if design.cluster is not None and design.cluster.max() + 1 < FEWEST_CLUSTERS:
        raise DataError(
            f"The population falls in {design.cluster.max() + 1} cluster(s) of "
            f"{sampling.cluster!r}; at least {FEWEST_CLUSTERS} are needed. If the ids start afresh "
            "in each stratum, give population_strata= too."
        )
    return reference, design


def _census(
    cells: pd.DataFrame, counts: Any, options: Sequence[str], sample_rows: int
) -> tuple[pd.DataFrame, Design]:
    """Spread each cell over rows of like weight, so that models see how much it holds."""
    if len(options) > 1:
        raise DataError(
            "population_counts= is for a census table, which has no sampling design. "
            f"Leave out population_{options[0]}=, or else population_counts=."
        )
    amounts = read_weights(series_of(cells, counts, "population"))
    worth = amounts / amounts.sum() * np.clip(4 * sample_rows, 2_000, 200_000)
    copies = np.ceil(np.round(worth, 6)).astype(int)
    rows = np.repeat(np.arange(len(cells)), copies)
    weights = worth[rows] / copies[rows]
    return cells.iloc[rows], Design(weights=weights / weights.mean(), exact=True)


def _stack(sample: pd.DataFrame, reference: pd.DataFrame) -> tuple[pd.DataFrame, frozenset[Any]]:
    """Put the reference sample under the sample, with the columns that it truly shares."""
    shared = [
        name
        for name in sample.columns
        if name in reference.columns and series_of(reference, name, "population").notna().any()
    ]
    for name in sample.columns[sample.columns.duplicated()]:
        series_of(sample, name)
    stacked = pd.concat([sample, reference[shared]])
    for name in sample.columns:
        # Joining categories that differ, or booleans with gaps, would leave bare objects.
        if isinstance(sample[name].dtype, pd.CategoricalDtype):
            stacked[name] = stacked[name].astype("category")
    return stacked, frozenset(shared)
