"""The predictive check: would the fitted story produce data like these?

Replicated pools go through selection too, so each statistic is one that the real data can show.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from selbias import style
from selbias.classical.inputs import tails
from selbias.errors import DataError, listing
from selbias.results.result import Result
from selbias.stories import units
from selbias.stories.blueprint import Columns, Values
from selbias.stories.evidence import Evidence
from selbias.stories.roles import Roles

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHECK = "predictive_check"
# In SDs of the replicates. A true story passes both almost always, even over a dozen statistics.
DOUBTFUL, RULED_OUT = 3.5, 6.0


def _statistics(
    roles: Roles, rate: float, everyone: Columns, selected: Columns
) -> dict[str, float]:
    found = {"selection rate": rate}
    for group, columns in (("everyone", everyone), ("selected", selected)):
        for name, values in columns.items():
            if name != roles.selected:
                each = values.mean(axis=1) if values.ndim == 2 else values
                found[f"mean of {name}, {group}"] = each.mean()
                found[f"SD of {name}, {group}"] = each.std()
    x, y = ((v - v.mean()) / v.std() for v in (selected[roles.x], selected[roles.y]))
    r = np.mean(x * y)
    residual = y - r * x
    return found | {
        "correlation, selected": r,
        "curvature, selected": np.mean(residual * x**2),
        "change in spread, selected": np.mean(residual**2 * x),
    }


def summaries(
    roles: Roles, evidence: Evidence, draws: Sequence[Values], rng: np.random.Generator
) -> xr.Dataset:
    """Return the data's statistics, and those of one replicated pool for each draw."""
    blueprint, replicates = roles.blueprint, []
    names = list(dict.fromkeys([*evidence.everyone, *evidence.selected_only, roles.x, roles.y]))
    seen = evidence.among_selected(blueprint)
    with np.errstate(invalid="ignore", divide="ignore"):
        observed = _statistics(
            roles, evidence.chosen.mean(), evidence.everyone, {name: seen[name] for name in names}
        )
        for values in draws:
            pool = units.to_data(
                blueprint.draw(dict.fromkeys([*names, roles.selected]), values, rng), values
            )
            if (chosen := pool[roles.selected] == 1).sum() > 2:
                everyone = {name: pool[name] for name in evidence.everyone}
                selected = {name: pool[name][chosen] for name in names}
                replicates.append(_statistics(roles, chosen.mean(), everyone, selected))
    if len(replicates) < len(draws) / 2:
        raise DataError(
            f"The fitted story {roles.name} selects almost nobody, unlike the data. Check its "
            "rule of selection and the columns' scales."
        )
    variables = {
        "observed": ("statistic", list(observed.values())),
        "replicates": (("replicate", "statistic"), pd.DataFrame(replicates).to_numpy(float)),
    }
    return xr.Dataset(variables, {"statistic": list(observed)})


def _compared(check: xr.Dataset, prob: float = 0.95) -> pd.DataFrame:
    observed, replicates = (
        pd.Series(check["observed"].to_pandas()),
        pd.DataFrame(check["replicates"].to_pandas()),
    )
    lower, upper = (replicates.quantile(end) for end in tails(prob))
    # What a story fixes exactly, as a quota does the selection rate, has no z.
    expected, spread = replicates.mean(), replicates.std().where(lower < upper)
    z = (observed - expected) / spread
    return pd.DataFrame(
        {"observed": observed, "expected": expected, "lower": lower, "upper": upper, "z": z}
    )


def predictive_check(result: Result, *, prob: float = 0.95) -> pd.DataFrame:
    """Compare the data with whole pools drawn from a fitted story, selection included.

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
        and ``z``, the gap in SDs of the replicates. A matrix counts as its mean over the items.

    Raises
    ------
    DataError
        If the result is not a story's.

    Examples
    --------
    >>> import selbias as sb
    >>> story = sb.stories.Overfit()
    >>> sb.stories.predictive_check(story.fit(story.simulate(2000)))["z"]  # doctest: +SKIP
    """
    if CHECK not in (groups := result.idata.children):
        raise DataError("A predictive check needs the result of a story's fit.")
    return _compared(groups[CHECK].to_dataset(), prob)


def judge_misfit(statistics: xr.Dataset, name: str, allowed: bool) -> tuple[str, ...]:
    """Return the notes that the check calls for, or refuse a story that it rules out."""
    check = _compared(statistics)
    gaps = check["z"].abs().sort_values(ascending=False)
    if gaps.max() <= DOUBTFUL:
        return ()
    worst = check.loc[gaps.index[0]]
    missed = listing(gaps.index[gaps > DOUBTFUL], most=4)
    finding = (
        f"The story {name} does not reproduce {missed}. "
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
    """Plot how far each statistic of the data lies from a fitted story's replicates.

    Parameters
    ----------
    result : Result
        From `Story.fit`.
    ax : matplotlib.axes.Axes, optional
        By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    DataError
        If the result is not a story's.

    Examples
    --------
    >>> import selbias as sb
    >>> story = sb.stories.Overfit()
    >>> sb.stories.plot_predictive_check(story.fit(story.simulate(2000)))  # doctest: +SKIP
    """
    z = predictive_check(result)["z"][::-1]
    ax = style.axes(ax, size=(7, 1.2 + 0.26 * len(z)))
    ax.axvspan(-1.96, 1.96, color=style.NEUTRAL, alpha=0.15, linewidth=0)
    ax.axvline(0, color=style.NEUTRAL, linewidth=0.8)
    colours = np.where(z.abs() > DOUBTFUL, style.FAILURE, style.CORRECTED)
    ax.scatter(z, [style.plain(name) for name in z.index], c=colours, zorder=2)
    ax.set_xlabel("Data less replicates, in SDs (band: 95%)")
    ax.set_title(f"Predictive check of {style.plain(result.method.estimator)}")
    return ax
