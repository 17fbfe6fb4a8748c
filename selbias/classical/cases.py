"""One function per formula: a float for numbers, an array for arrays.

An inadmissible result is NaN, with an `InadmissibleWarning` that gives the cause. For intervals,
and for causes as data, use `correct`.
"""

import warnings
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from selbias.classical.correction import correct
from selbias.classical.formulas import no_true_variance, to_population
from selbias.classical.inputs import checked, require_choice, unwrapped
from selbias.errors import DataError


class InadmissibleWarning(UserWarning):
    """A formula has no possible answer for the statistics given, and returned NaN."""


class Reliabilities(TypedDict, total=False):
    """The options for unreliability, which `correct` describes."""

    reliability_x: ArrayLike
    reliability_y: ArrayLike
    reliability_x_in: str
    operational: bool


def case_i(r: ArrayLike, *, u_x: ArrayLike, **reliabilities: Unpack[Reliabilities]) -> Any:
    """Thorndike's Case I: selection on Y, with only the SD ratio of X known.

    Parameters
    ----------
    r : array_like
        The correlation among the selected. The result keeps its sign.
    u_x : array_like
        X's SD among the selected over its SD in the population.
    **reliabilities
        ``reliability_x``, ``reliability_y``, ``reliability_x_in`` and ``operational``, as in
        `correct`.

    Returns
    -------
    float or numpy.ndarray
        The population correlation; NaN, with a warning, where it is inadmissible.
    """
    return _estimate("i", r, reliabilities, u_x=u_x)


def case_ii(r: ArrayLike, *, u_x: ArrayLike, **reliabilities: Unpack[Reliabilities]) -> Any:
    """Thorndike's Case II: selection on X itself. Parameters and result are as in `case_i`."""
    return _estimate("ii", r, reliabilities, u_x=u_x)


def case_iii(
    r: ArrayLike,
    *,
    r_xz: ArrayLike,
    r_yz: ArrayLike,
    u_z: ArrayLike,
    **reliabilities: Unpack[Reliabilities],
) -> Any:
    """Thorndike's Case III: selection on a third, measured variable Z.

    Parameters
    ----------
    r, r_xz, r_yz : array_like
        The three correlations, all among the selected.
    u_z : array_like
        Z's SD among the selected over its SD in the population.
    **reliabilities
        As in `case_i`, as is the result.
    """
    return _estimate("iii", r, reliabilities, r_xz=r_xz, r_yz=r_yz, u_z=u_z)


def case_iv(r: ArrayLike, *, u_x: ArrayLike, **reliabilities: Unpack[Reliabilities]) -> Any:
    """Case IV of Hunter, Schmidt and Le: selection reaches Y only through X's true score.

    Parameters are as in `case_i`, and ``reliability_x`` is required. The result is the correlation
    with X's true score or, with ``operational=True``, with the observed X.
    """
    return _estimate("iv", r, reliabilities, u_x=u_x)


def case_v(
    r: ArrayLike,
    *,
    u_x: ArrayLike,
    u_y: ArrayLike,
    sign: ArrayLike = 1,
    mixed_ratios: bool = False,
    **reliabilities: Unpack[Reliabilities],
) -> Any:
    """Case V of Bryant and Gokhale: selection on one unmeasured variable.

    Parameters
    ----------
    r : array_like
        The correlation among the selected.
    u_x, u_y : array_like
        The SD ratios of X and Y.
    sign : {1, -1}
        1 if X and Y go the same way with the selector; -1 if they go opposite ways, as a test
        score and an error count do. The other statistics cannot tell.
    mixed_ratios : bool
        One ratio above 1 and one below contradict the model, and are inadmissible. True applies
        psychmeta's compromise to them instead.
    **reliabilities
        As in `case_i`, as is the result.
    """
    return _estimate("v", r, reliabilities, u_x=u_x, u_y=u_y, sign=sign, mixed_ratios=mixed_ratios)


def bivariate_direct(
    r: ArrayLike, *, u_x: ArrayLike, u_y: ArrayLike, **reliabilities: Unpack[Reliabilities]
) -> Any:
    """Alexander's approximation for selection on both X and Y. Parameters are as in `case_v`."""
    return _estimate("bivariate_direct", r, reliabilities, u_x=u_x, u_y=u_y)


def disattenuate(r: ArrayLike, **reliabilities: Unpack[Reliabilities]) -> Any:
    """Correct for unreliability alone, with reliabilities from the same group as `r`."""
    return _estimate("none", r, reliabilities)


def population_reliability(reliability: ArrayLike, *, u: ArrayLike) -> Any:
    """Carry a reliability from the selected to the population, given the variable's SD ratio."""
    given = checked(reliability=reliability, u=u)
    return _reported(*_positive(to_population(given["reliability"], given["u"])))


def selected_reliability(reliability: ArrayLike, *, u: ArrayLike) -> Any:
    """Carry a reliability from the population to the selected, given the variable's SD ratio."""
    given = checked(reliability=reliability, u=u)
    return _reported(*_positive(to_population(given["reliability"], 1 / given["u"])))


def true_score_u(u: ArrayLike, *, reliability: ArrayLike, reliability_in: str = "selected") -> Any:
    """Return the SD ratio of true scores, given that of observed scores and their reliability."""
    require_choice("reliability_in", reliability_in, ("selected", "population"))
    given = checked(reliability=reliability, u=u)
    # Seen from the population, selection has the ratio 1 / u, and so has the answer.
    power = 1 if reliability_in == "selected" else -1
    other, cause = _positive(to_population(given["reliability"], given["u"] ** power))
    return _reported(given["u"] * (given["reliability"] / other) ** (power / 2), cause)


def _positive(reliability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    fault = reliability <= 0
    return np.where(fault, np.nan, reliability), np.where(fault, no_true_variance("the score"), "")


def _estimate(case: str, r: ArrayLike, reliabilities: Reliabilities, **statistics: Any) -> Any:
    if unknown := set(reliabilities) - set(Reliabilities.__annotations__):
        raise DataError(
            f"This function takes no {min(unknown)!r}. Its options are "
            f"{', '.join(Reliabilities.__annotations__)}; for an interval, call "
            f"correct({case!r}, r, n=...)."
        )
    correction = correct(case, r, **statistics, **reliabilities)
    return _reported(correction.estimate, correction.cause, depth=4)


def _reported(values: ArrayLike, causes: ArrayLike, *, depth: int = 3) -> Any:
    """Return the values, with one warning for each cause of failure among them."""
    flat = np.ravel(causes)
    for cause in dict.fromkeys(flat[flat != ""]):
        at = np.flatnonzero(flat == cause)
        which = f" for {len(at)} of {len(flat)} values, first at position {at[0]}"
        message = f"Inadmissible{which if np.ndim(causes) else ''}, so NaN is returned ({cause})."
        warnings.warn(message, InadmissibleWarning, stacklevel=depth)
    return unwrapped(np.asarray(values))
