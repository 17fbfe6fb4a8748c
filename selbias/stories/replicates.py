"""Predictive draws for each row, in the order in which an employer learns things.

What is known for everyone is drawn afresh, given the covariates. Selection is drawn given the row's
real values of those. What is known for the selected alone is drawn given all that and selection, so
that it can be compared with what was seen. For the last two, the row's unknowns are first drawn
from their posterior on the likelihood's grid, which is moved at random so that it leaves no gaps.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from selbias.stories import units
from selbias.stories.blueprint import Blueprint, Columns, Values
from selbias.stories.compiling import numpy_function
from selbias.stories.evidence import Evidence
from selbias.stories.likelihood import Grid, row_terms, total
from selbias.stories.roles import Roles


def replicator(
    roles: Roles, evidence: Evidence, grid: Grid
) -> Callable[[Values, np.random.Generator], Columns]:
    """Return a function from the parameters to a replicate of all that was seen."""
    blueprint, selected, chosen = roles.blueprint, roles.selected, evidence.chosen
    names, posterior = _unknowns(blueprint, tuple(evidence.everyone), selected)
    features = blueprint.features_of(evidence.given)
    early = [name for name in evidence.everyone if name != selected]

    def replicate(values: Values, rng: np.random.Generator) -> Columns:
        seen = units.to_story(evidence.everyone, values)
        before, after = {name: seen[name] for name in early}, dict(seen)
        if names:
            nodes = grid.probabilities_and_log_weights(rng.uniform(-0.5, 0.5))
            parameters = [values[name] for name in blueprint.parameters]
            with np.errstate(all="ignore"):
                found = posterior(*parameters, *features, *seen.values(), len(chosen), *nodes)
                before |= zip(names, _pick(found[0], found[2:], len(chosen), rng), strict=True)
                after |= zip(names, _pick(found[1], found[2:], len(chosen), rng), strict=True)
        drawn = blueprint.draw(early, values, rng)
        drawn[selected] = blueprint.draw([selected], {**values, **before}, rng)[selected]
        late = blueprint.draw(evidence.selected_only, {**values, **after}, rng)
        return units.to_data(drawn | {name: v[chosen] for name, v in late.items()}, values)

    return replicate


@lru_cache(maxsize=16)
def _unknowns(
    blueprint: Blueprint, columns: Sequence[str], selected: str
) -> tuple[list[str], Callable[..., Any]]:
    """Compile the unknowns' log posterior before and after selection is known, and their values."""
    parameters = {name: v.type() for name, v in blueprint.parameters.items()}
    features = [feature.type() for feature in blueprint.features]
    seen, grid = (
        {name: blueprint.columns[name].type() for name in columns},
        [pt.vector(), pt.vector()],
    )
    terms = row_terms(blueprint, parameters, features, seen, size := pt.lscalar(), grid)
    relevant = {name: logp for name, logp in terms.logps.items() if logp.ndim > 1}
    flag = relevant.pop(selected, 0)
    before = total([pt.zeros(1), *relevant.values()])
    outputs = [before, before + flag, *terms.hidden.values()]
    inputs = [*parameters.values(), *features, *seen.values(), size, *grid]
    return list(terms.hidden), numpy_function(inputs, outputs)


def _pick(
    logp: np.ndarray, nodes: Sequence[np.ndarray], rows: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Draw one cell of the grid for each row, and return each unknown's value there."""
    shape = (*logp.shape[:-1], rows)
    flat = logp.reshape(-1, logp.shape[-1])
    mass = np.cumsum(np.exp(flat - flat.max(axis=0)), axis=0)
    cell = (mass < rng.random(rows) * mass[-1]).sum(axis=0)
    at = (*np.unravel_index(cell, shape[:-1]), np.arange(rows))
    return [np.broadcast_to(values, shape)[at] for values in nodes]
