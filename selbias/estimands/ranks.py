"""Estimands that depend on order: quantiles, and the ranks behind Spearman's correlation."""

import numpy as np

from selbias.data.variables import Variable
from selbias.errors import DataError
from selbias.inference.moments import Draws, Quantities
from selbias.inference.population import Population, Rows


def ranks(population: Population, variable: Variable) -> Variable:
    """Return each row's mid-rank in its group's population, as a share."""
    rows = population.rows([variable])
    ranked = np.empty(len(rows.codes))
    for group, (support, cumulative) in enumerate(_distributions(rows)):
        own, below = rows.codes == group, np.r_[0, cumulative]
        ranked[own] = sum(
            below[np.searchsorted(support, rows.values[own, 0], side)] / 2
            for side in ("left", "right")
        )
    return Variable(f"rank of {variable.name}", ranked, rows.level)


def quantiles(population: Population, variable: Variable, probs: np.ndarray) -> Draws:
    """Draw quantiles by Woodruff's method: draw the share below each, and read the curve."""
    rows = population.rows([variable])
    curves = _distributions(rows)

    def positions(shares: np.ndarray) -> list[np.ndarray]:
        return [
            np.minimum(np.searchsorted(cumulative, shares[..., g, :] - 1e-12), len(cumulative) - 1)
            for g, (_, cumulative) in enumerate(curves)
        ]

    wanted = np.tile(probs, (len(curves), 1))
    # An outcome model can move a quantile far enough for its threshold to need setting again.
    for _ in range(1 if population.models is None or not rows.level else 2):
        # Everyone lies at or below the largest value, which would leave nothing to estimate.
        at = [np.minimum(p, len(c[0]) - 2) for p, c in zip(positions(wanted), curves, strict=True)]
        thresholds, weighted = np.array(
            [np.take(c, p, 1) for c, p in zip(curves, at, strict=True)]
        ).swapaxes(0, 1)
        below = (rows.values <= thresholds[rows.codes]).T.astype(float)
        moments = population.moments([Variable("(below)", one, rows.level) for one in below])
        wanted = probs - (moments.mean - weighted)

    def value(change: np.ndarray, mass: np.ndarray) -> Quantities:
        found = zip(curves, positions(wanted - change), strict=True)
        drawn = np.stack([support[at] for (support, _), at in found], axis=1)
        return {"quantile": np.sort(drawn, axis=-1)[..., probs.argsort().argsort()]}

    unit = np.eye(1 + len(probs))
    draws = moments.draw(unit[[0] * len(probs)], unit[1:], value)
    for group, own in enumerate(rows.members() if population.draws else ()):
        _refuse_edges(draws.quantities["quantile"][:, group], rows.values[own, 0], probs)
    return draws


def _refuse_edges(drawn: np.ndarray, values: np.ndarray, probs: np.ndarray) -> None:
    """Refuse draws that pile up on the most extreme value seen, unless it is the end of a scale."""
    for end in (values.min(), values.max()):
        if np.sum(values == end) < 3 and (piled := np.mean(drawn == end, axis=0) > 0.025).any():
            raise DataError(
                f"The {probs[piled][0]:g} quantile may lie beyond every value that was seen, so "
                "it has no honest interval. Ask for a q nearer 0.5, or gather more data."
            )


def _distributions(rows: Rows) -> list[np.ndarray]:
    """Return each group's distinct values, above the share of its population at or below each."""
    curves = []
    for own in rows.members():
        support, which = np.unique(rows.values[own, 0], return_inverse=True)
        cumulative = np.cumsum(np.bincount(which, rows.shares[own]))
        curves.append(np.array([support, cumulative / cumulative[-1]]))
    return curves
