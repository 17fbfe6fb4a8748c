"""Columns that the data give on a scale of their own: shift + scale × the story's value.

Shift and scale are estimated with the hyperparameters. Their priors are wide, and are placed by the
column's mean and SD, so a change of units changes nothing else in a fit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from selbias.errors import DataError
from selbias.stories.blueprint import Values
from selbias.stories.evidence import Evidence
from selbias.stories.roles import Roles

# The prior SD of the log scale, and of the column's centre in its own SDs.
PRIOR_SD = 1.0
_POOLS = 40


def parameter_names(columns: Sequence[str]) -> list[str]:
    return [f"{name}_{part}" for name in columns for part in ("shift", "scale")]


def to_story(columns: Values, values: Values) -> dict[str, Any]:
    """Put the data's columns on the story's scales; arrays and tensors alike."""
    return {
        name: (column - values[f"{name}_shift"]) / values[f"{name}_scale"]
        if f"{name}_scale" in values
        else column
        for name, column in columns.items()
    }


def to_data(columns: Values, values: Values) -> dict[str, Any]:
    """Put the story's columns on the data's scales."""
    return {
        name: values[f"{name}_shift"] + values[f"{name}_scale"] * column
        if f"{name}_scale" in values
        else column
        for name, column in columns.items()
    }


def anchors(roles: Roles, evidence: Evidence, name: str) -> np.ndarray:
    """Return a column's centre and spread in the data and in the story, and the priors' SD."""
    blueprint, rng = roles.blueprint, np.random.default_rng(0)
    seen = (evidence.everyone | evidence.selected_only)[name]
    if not np.ptp(seen):
        raise DataError(f"{name!r} is constant, so it has no scale. Check that column.")
    pools = []
    for _ in range(_POOLS):
        values = blueprint.draw_parameters(evidence.given, rng) | blueprint.people(2000, rng)
        pool = blueprint.draw([name, roles.selected], values, rng)
        pools.append(pool[name][(pool[roles.selected] == 1) | (name in evidence.everyone)])
    if isinstance(blueprint.columns[name].owner.op, pm.Uniform):
        # The ends of a uniform column give its units to within 1/n, and NUTS cannot climb a wall.
        own, room = np.concatenate(pools), (len(seen) + 1) / (len(seen) - 1)
        middles = [(values.min() + values.max()) / 2 for values in (seen, own)]
        return np.array([middles[0], room * np.ptp(seen), middles[1], np.ptp(own), 0])
    typical = np.median([(pool.mean(), pool.std()) for pool in pools if len(pool) > 1], axis=0)
    return np.array([seen.mean(), seen.std(), *typical, PRIOR_SD])


def shift_and_scale(standard: Any, anchor: Any) -> tuple[Any, Any]:
    """Turn a pair of standard normals into a column's shift and scale."""
    centre, spread, story_centre, story_spread, width = (anchor[k] for k in range(5))
    growth = width * standard[1]
    scale = spread / story_spread * (np if isinstance(growth, float) else pt).exp(growth)
    return centre + spread * width * standard[0] - scale * story_centre, scale
