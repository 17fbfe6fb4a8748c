"""The predictive check: would the fitted story produce data like these?

Replicated pools go through selection too, so each statistic is one that the real data can show.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from selbias import style
from selbias.classical.inputs import tails
from selbias.errors import DataError, listing
from selbias.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

    from selbias.stories.evidence import Evidence
    from selbias.stories.story import Story

# In SDs of the replicates. A true story passes both almost always, even over a dozen statistics.
DOUBTFUL, RULED_OUT = 3.5, 6.0


def _statistics(
    story: "Story", everyone: Mapping[str, np.ndarray], selected: Mapping[str, np.ndarray]
) -> dict[str, float]:
    found = {"selection rate": everyone[story.selected].mean()}
    for group, columns in (("everyone", everyone), ("selected", selected)):
        for name, values in columns.items():
            if name != story.selected:
                found |= {
                    f"mean of {name}, {group}": values.mean(),
                    f"SD of {name}, {group}": values.std(),
                }
    x, y = ((v - v.mean()) / v.std() for v in (selected[story.x], selected[story.y]))
    r = np.mean(x * y)
    residual = y - r * x
    return found | {
        "correlation, selected": r,
        "curvature, selected": np.mean(residual * x**2),
        "change in spread, selected": np.mean(residual**2 * x),
    }


def add_predictive(
    trace: "DataTree",
    story: "Story",
    evidence: "Evidence",
    draws: Sequence[Mapping[str, Any]],
    rng: np.random.Generator,
) -> None:
    """Add the data's statistics to `trace`, and those of one replicated pool for each draw."""
    import xarray as xr

    everyone = {
        name: np.r_[evidence.selected[name], rest] for name, rest in evidence.rejected.items()
    }
    replicates = []
    with np.errstate(invalid="ignore", divide="ignore"):
        observed = _statistics(story, everyone, evidence.selected)
        for values in draws:
            pool = story.blueprint.draw_applicants(values, len(everyone[story.selected]), rng)
            chosen = pool[story.selected] == 1
            if chosen.sum() > 2:
                selected = {name: pool[name][chosen] for name in evidence.selected}
                replicates.append(
                    _statistics(story, {name: pool[name] for name in everyone}, selected)
                )
    coords = {"statistic": list(observed)}
    table = pd.DataFrame(replicates, columns=list(observed)).to_numpy(float)
    trace["observed_data"] = xr.Dataset({"summary": ("statistic", list(observed.values()))}, coords)
    trace["posterior_predictive"] = xr.Dataset(
        {"summary": (("chain", "draw", "statistic"), table[None])},
        coords | {"chain": [0], "draw": range(len(table))},
    )


def predictive_check(result: Result, *, prob: float = 0.95) -> pd.DataFrame:
    """Compare the data with pools drawn from a fitted story.

    Parameters
    ----------
    result : Result
        From `Story.fit`.
    prob : float
        The probability between ``lower`` and ``upper``.

    Returns
    -------
    pandas.DataFrame
        For each statistic: its ``observed`` value, the replicates' mean (``expected``) and range,
        and ``z``, the gap in SDs of the replicates.
    """
    if "posterior_predictive" not in result.idata.children:
        raise DataError("A predictive check needs the result of a story's fit.")
    observed = result.idata.observed_data.summary.to_pandas()
    replicates = result.idata.posterior_predictive.summary[0].to_pandas()
    lower, upper = (replicates.quantile(end) for end in tails(prob))
    expected = replicates.mean()
    z = (observed - expected) / replicates.std()
    return pd.DataFrame(
        {"observed": observed, "expected": expected, "lower": lower, "upper": upper, "z": z}
    )


def judge_misfit(result: Result, allowed: bool) -> tuple[str, ...]:
    """Return the notes that the check calls for, or refuse a story that it rules out."""
    check = predictive_check(result)
    gaps = check["z"].abs().sort_values(ascending=False)
    if gaps.max() <= DOUBTFUL:
        return ()
    worst = check.loc[gaps.index[0]]
    missed = listing(gaps.index[gaps > DOUBTFUL], most=4)
    finding = (
        f"The story {result.method.estimator} does not reproduce {missed}. "
        f"The first is {worst['observed']:.3g} in the data, where the fitted story gives "
        f"{worst['lower']:.3g} to {worst['upper']:.3g}."
    )
    if not gaps.max() <= RULED_OUT and not allowed:
        raise DataError(
            f"{finding} Its correlation would mislead. Check the columns' scales and the "
            "hyperpriors, write a story that suits the data, or use selbias.Study, which needs "
            "none. allow_misfit=True returns the fit for inspection."
        )
    return (finding,)


def plot_predictive_check(result: Result, *, ax: "Axes | None" = None) -> "Axes":
    """Plot how far each statistic of the data lies from a fitted story's replicates."""
    z = predictive_check(result)["z"][::-1]
    ax = style.axes(ax, size=(7, 1.2 + 0.26 * len(z)))
    ax.axvspan(-1.96, 1.96, color=style.NEUTRAL, alpha=0.15, linewidth=0)
    ax.axvline(0, color=style.NEUTRAL, linewidth=0.8)
    colours = np.where(z.abs() > DOUBTFUL, style.FAILURE, style.CORRECTED)
    ax.scatter(z, [style.plain(name) for name in z.index], c=colours, zorder=2)
    ax.set_xlabel("Data less replicates, in SDs (band: 95%)")
    ax.set_title(f"Predictive check of {style.plain(result.method.estimator)}")
    return ax
