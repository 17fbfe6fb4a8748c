"""The frozen object that every estimate is returned in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from selbias.errors import DataError

if TYPE_CHECKING:
    from xarray import DataTree


@dataclass(frozen=True, kw_only=True)
class Method:
    """How a result was obtained.

    Attributes
    ----------
    estimator : str
        ``"doubly_robust"``, ``"weights"``, ``"model"``, or the name of a generative model.
    weighting, stabilize : str or None
        The source of the weights and how their tail was tamed.
    controls : tuple of str
        The variables that selection was taken to depend on.
    checked : bool
        Whether the controls were checked against a graph, or only asserted.
    extrapolates : bool
        Whether a model's form stands in for people unlike any who were selected.
    n_population, n_selected : int
        Rows that describe the population (0 for margins), and selected rows.
    seed : int or None
        The seed that reproduces the draws.
    """

    estimator: str
    weighting: str | None = None
    stabilize: str | None = None
    controls: tuple[str, ...] = ()
    checked: bool = False
    extrapolates: bool = False
    n_population: int = 0
    n_selected: int = 0
    seed: int | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """A population quantity with its posterior draws.

    Attributes
    ----------
    name : str
        The variable that holds the draws in ``idata.posterior``.
    title : str
        What was estimated, in words.
    estimate, uncorrected : float or pandas.Series
        The corrected value, and the value among the selected; by term where there are several.
    draws : numpy.ndarray
        Shaped (chain, draw) or (chain, draw, term).
    method : Method
        How it was obtained, and whether a graph backed the controls.
    diagnostics : Diagnostics or None
        Whether the weights and any sampler can be trusted.
    notes : tuple of str
        What was done to the data, and what the reader should bear in mind.
    parts : mapping of str to Result
        Companions from the same draws, such as ``r_squared`` and ``contrasts``. Each is also an
        attribute.
    trace : xarray.DataTree or None
        The full output of a sampler, where the draws came straight from one.
    """

    name: str
    title: str
    estimate: Any
    uncorrected: Any
    draws: np.ndarray
    method: Method
    diagnostics: Any = None
    notes: tuple[str, ...] = ()
    parts: Mapping[str, "Result"] = field(default_factory=dict)
    trace: "DataTree | None" = None

    def interval(self, prob: float = 0.95) -> Any:
        """Return the equal-tailed credible interval.

        Parameters
        ----------
        prob : float
            The probability inside the interval.

        Returns
        -------
        tuple of float or pandas.DataFrame
            ``(lower, upper)``, or a table with those columns and a row per term.
        """
        if not 0 < prob < 1:
            raise DataError(f"prob must lie between 0 and 1, such as 0.95; got {prob!r}.")
        lower, upper = np.quantile(self.draws, [(1 - prob) / 2, (1 + prob) / 2], axis=(0, 1))
        if self.draws.ndim == 2:
            return float(lower), float(upper)
        return pd.DataFrame({"lower": lower, "upper": upper}, index=self.estimate.index)

    @cached_property
    def idata(self) -> "DataTree":
        """The draws as an ArviZ DataTree with a ``posterior`` group."""
        if self.trace is not None:
            return self.trace
        from arviz_base import from_dict

        terms = {"term": list(map(str, self.estimate.index))} if self.draws.ndim == 3 else {}
        return from_dict(
            {"posterior": {self.name: self.draws}}, coords=terms, dims={self.name: list(terms)}
        )

    def __getattr__(self, name: str) -> "Result":
        if name in vars(self).get("parts", {}):
            return self.parts[name]
        raise AttributeError(f"This result has no attribute {name!r}.")
