"""A user's tables, read by the schema and joined into one `Table`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from selbias.data.design import Design, Sampling, join_codes
from selbias.data.frames import as_frame, series_of
from selbias.data.labels import spelling
from selbias.data.populations import Census, Margins, Survey, read_population
from selbias.data.schema import Schema
from selbias.data.table import MOST_ROWS, Table, stages_passed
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
    """Check the user's tables and join them; the options are those of `Study`."""
    frame = as_frame(data)
    if len(frame) > MOST_ROWS:
        raise DataError(
            f"The data has {len(frame):,} rows; the limit is {MOST_ROWS:,}. Use a random sample."
        )
    if selected and population is not None:
        raise DataError(
            "Give selected= for a pool that holds the unselected too, or population= for a sample "
            "of the selected alone, but not both."
        )
    other = read_population(
        population, frame, population_sampling, population_counts, sampling.cluster
    )
    frames = [frame, other.frame] if isinstance(other, Survey | Census) else [frame]
    roles = (other.roles if isinstance(other, Survey | Census) else {}) | sampling.roles
    schema = Schema.of(*frames, types=types, missing=missing, exempt=[*selected, *roles])
    stated = [one.attrs.pop("selbias", {}).get("value_labels", {}) for one in frames]
    for name in sampling.roles.keys() & schema.missing.keys():
        frame[name] = schema.read(series_of(frame, name))

    frame, design = sampling.read(frame, "data")
    size, designs = len(frame), [design]
    joined: dict[str, Any] = {}
    if isinstance(other, Survey | Census):
        reference, design = other.rows(frame)
        designs.append(design)
        reference = _in_the_samples_codes(reference, *stated)
        frame, shared = _stack(frame, reference)
        shared -= {name for name, role in roles.items() if role.endswith(("weight", "counts"))}
        joined = {"shared": shared, "unshared": frozenset(reference) - {*frame, *roles}}
    frame, readings = schema.apply(frame)
    if isinstance(other, Margins):
        margins = other.by_label(stated[0], readings)
        joined = {
            "shared": frozenset(margins),
            "margins": margins,
            "correlations": other.correlations,
        }
    passed = (np.arange(len(frame)) < size).astype(np.int8)
    return Table(
        frame=frame,
        readings=readings,
        stages=tuple(selected) or ("the sample",),
        passed=stages_passed(frame, selected, readings) if selected else passed,
        nested=bool(selected),
        roles=roles,
        **joined,
        **_joined_designs(designs),
    )


def _joined_designs(designs: Sequence[Design]) -> dict[str, Any]:
    sizes = [len(design.weights) for design in designs]
    replicated = [design.replicates is not None for design in designs]
    blocks = [
        np.empty((len(d.weights), 0)) if d.replicates is None else d.replicates for d in designs
    ]
    strata, sampled = join_codes(designs, "strata"), {}
    if strata is not None:
        counts = [
            np.zeros(len(d.weights), int) if d.sampled is None else d.sampled for d in designs
        ]
        codes, first = np.unique(strata, return_index=True)
        sampled = dict(zip(codes.tolist(), np.concatenate(counts)[first].tolist(), strict=True))
    return {
        "design_weights": np.concatenate([design.weights for design in designs]),
        "cluster": join_codes(designs, "cluster"),
        "strata": strata,
        "sampled": sampled,
        "exact": np.repeat([design.exact for design in designs], sizes),
        "people": np.concatenate([d.weights * d.people / len(d.weights) for d in designs]),
        "replicates": block_diag(*blocks) if any(replicated) else None,
        "replicated": np.repeat(replicated, sizes),
        "notes": tuple(note for design in designs for note in design.notes),
    }


def _in_the_samples_codes(
    reference: pd.DataFrame, ours: Mapping[Any, Any], theirs: Mapping[Any, Any]
) -> pd.DataFrame:
    """Match the two tables by label, where both label a column and their codes may differ."""
    reference = reference.copy(deep=False)
    for name in ours.keys() & theirs.keys() & {*reference.columns}:
        code_of = {spelling(label): code for code, label in ours[name].items()}
        label_of = {spelling(code): label for code, label in theirs[name].items()}
        series = series_of(reference, name, "population")
        found = {one: label_of.get(spelling(one), one) for one in series.dropna().unique()}
        if any(spelling(label) in code_of for label in found.values()):
            reference[name] = series.map({k: code_of.get(spelling(v), v) for k, v in found.items()})
    return reference


def _stack(sample: pd.DataFrame, reference: pd.DataFrame) -> tuple[pd.DataFrame, frozenset[Any]]:
    """Put the population's rows under the sample, with the columns that it truly shares."""
    shared = [
        name
        for name in sample.columns
        if name in reference.columns and series_of(reference, name, "population").notna().any()
    ]
    for name in sample.columns[sample.columns.duplicated()]:
        series_of(sample, name)
    stacked = pd.concat([sample, reference[shared]])
    for name, dtype in sample.dtypes.items():
        # Joining categories that differ would leave bare objects, and lose their order.
        if isinstance(dtype, pd.CategoricalDtype) and stacked[name].dtype != dtype:
            more = pd.Index(stacked[name].dropna().unique()).difference(
                dtype.categories, sort=False
            )
            levels = [*dtype.categories, *sorted(more, key=str)]
            stacked[name] = pd.Categorical(stacked[name].astype(object), levels, dtype.ordered)
    return stacked, frozenset(shared)
