"""A generative story: one PyMC model that is simulated, read as a graph and fitted."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pymc as pm

from selbias.errors import DataError, listing, suggestion
from selbias.graph import SelectionGraph, Verdict
from selbias.stories.blueprint import APPLICANT, Blueprint, Values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from selbias.results.result import Result

MOST_APPLICANTS = 50_000_000


class Story:
    """How applicants come to be, and how some of them come to be selected.

    Parameters
    ----------
    model : pymc.Model
        A model with no observed data, in which every variable with one value per applicant has
        ``dims="applicant"``. The other random variables are its hyperparameters, and any
        ``pm.Data`` are its constants. A deterministic named ``population_r`` may give the
        population correlation; otherwise that is simulated.
    x, y, selected : str
        The predictor, the outcome and the 0/1 selection variable.
    latent : sequence of str
        Variables that nobody measures.
    propensity : str, optional
        A propensity that corrections may use; by default ``estimated_propensity``, if there is
        one. Without one, they weight on the controls that the graph picks.
    name : str
        A label for tables and plots.
    fixed : mapping, optional
        Values for hyperparameters and constants, as in `fix`.
    """

    def __init__(
        self,
        model: pm.Model | Blueprint,
        *,
        x: str = "score",
        y: str = "performance",
        selected: str = "hired",
        latent: Sequence[str] = (),
        propensity: str | None = None,
        name: str = "Story",
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        self.blueprint = model if isinstance(model, Blueprint) else Blueprint(model)
        self.x, self.y, self.selected, self.name = x, y, selected, name
        self.latent = (latent,) if isinstance(latent, str) else tuple(latent)
        columns = self.blueprint.columns
        if propensity is None and "estimated_propensity" in set(columns) - set(self.latent):
            propensity = "estimated_propensity"
        self.propensity = propensity
        roles = [x, y, selected, *self.latent, *([propensity] if propensity else [])]
        for role in roles:
            if role not in columns:
                raise DataError(
                    f"The model has no variable {role!r} with dims={APPLICANT!r}. "
                    f"{suggestion(role, columns)}"
                )
            if roles.count(role) > 1:
                raise DataError(
                    f"{role!r} has two roles among x, y, selected, latent and propensity."
                )
        self.fixed = self._checked(fixed or {})

    def fix(self, **values: Any) -> Self:
        """Return a copy with these hyperparameters or constants set; None frees one again."""
        story = copy(self)
        story.fixed = self._checked(self.fixed | values)
        return story

    def model(self, n: int = 1000) -> pm.Model:
        """Return a new PyMC model of `n` applicants, with the fixed values in place."""
        model = self.blueprint.model.copy()
        model.set_dim(APPLICANT, count("n", n), range(n))
        return pm.do(model, dict(self.fixed)) if self.fixed else model

    @cached_property
    def graph(self) -> SelectionGraph:
        """The selection graph of the model's per-applicant variables."""
        return SelectionGraph.from_pymc(self.model(2), selection=self.selected, latent=self.latent)

    def check(self, *, population: Sequence[str] | None = None) -> Verdict:
        """Say whether weighting can recover the correlation of `x` and `y`.

        Parameters
        ----------
        population : sequence of str, optional
            What is measured for everyone. By default, what an employer could have: every column
            but the outcome and the true ``propensity``.
        """
        if population is None:
            unknown = {self.y, self.selected, *self.latent, *({"propensity"} - {self.propensity})}
            population = [name for name in self.blueprint.columns if name not in unknown]
        return self.graph.check(x=self.x, y=self.y, population=population)

    def simulate(self, n: int = 1000, *, seed: Any = None, latent: bool = False) -> pd.DataFrame:
        """Draw the hyperparameters that are not fixed, and then `n` applicants.

        Parameters
        ----------
        n : int
            The number of applicants.
        seed : int or numpy.random.Generator, optional
        latent : bool
            Whether to include the latent variables.

        Returns
        -------
        pandas.DataFrame
            The outcome is given for everyone; `observed` hides it. ``attrs["parameters"]`` holds
            the values that were used.
        """
        count("n", n)
        for_parameters, for_applicants = np.random.default_rng(seed).spawn(2)
        try:
            parameters = self.blueprint.draw_parameters(self.fixed, for_parameters)
            columns = self.blueprint.draw_applicants(parameters, n, for_applicants)
        except ValueError as error:
            raise self._out_of_range(str(error).splitlines()[0]) from error
        if undefined := [name for name, values in columns.items() if np.isnan(values).any()]:
            raise self._out_of_range(f"{listing(undefined)} came out undefined")
        chosen = columns.pop(self.selected)
        if not np.isin(chosen, (0, 1)).all():
            raise DataError(f"The selection variable {self.selected!r} must be 0 or 1.")
        shown = {name: v for name, v in columns.items() if latent or name not in self.latent}
        data = pd.DataFrame(shown | {self.selected: chosen.astype(bool)})
        data.attrs["parameters"] = {name: value.tolist() for name, value in parameters.items()}
        return data

    def observed(self, data: pd.DataFrame) -> pd.DataFrame:
        """Return simulated data as an employer has them, with outcomes for the selected alone."""
        return data.assign(**{self.y: data[self.y].where(data[self.selected])})

    def population_r(
        self, parameters: Values | None = None, *, applicants: int = 200_000, seed: Any = 0
    ) -> float:
        """Return the correlation of `x` and `y` in an endless pool.

        Parameters
        ----------
        parameters : mapping, optional
            Values for whatever is not fixed, such as ``data.attrs["parameters"]``.
        applicants, seed
            The pool that is simulated if the model has no ``population_r``.
        """
        values = self._checked(self.fixed | dict(parameters or {}))
        if free := [name for name in self.blueprint.hyperparameters if name not in values]:
            raise DataError(
                f"The population correlation depends on {listing(free)}. Fix them, or pass a "
                "simulated table's attrs['parameters']."
            )
        rng = np.random.default_rng(seed)
        values = self.blueprint.draw_parameters(values, rng)
        return self.blueprint.population_r(values, self.x, self.y, applicants, rng)

    def fit(
        self,
        data: Any,
        *,
        draws: int = 1000,
        tune: int = 400,
        chains: int = 2,
        seed: int | None = None,
        allow_misfit: bool = False,
    ) -> "Result":
        """Infer the population correlation by NUTS, taking the story to be true.

        Every hyperparameter is estimated under its hyperprior, even one that was fixed for
        simulation. Constants count as known.

        Parameters
        ----------
        data : DataFrame
            One row per applicant, on the story's own scales. Each of the story's random variables
            is read if it has a column and is not latent; the outcome, on selected rows alone.
        draws, tune, chains : int
            Draws and tuning steps per chain, and the number of chains.
        seed : int, optional
        allow_misfit : bool
            Return the result even if the predictive check rules the story out.

        Returns
        -------
        Result
            With the hyperparameters as its part ``parameters``. See also `predictive_check`.
        """
        from selbias.stories.fitting import fit

        return fit(self, data, seed, allow_misfit, draws=draws, tune=tune, chains=chains)

    def plot(self, data: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
        """Plot a simulated pool, with the correlations among the selected and among everyone."""
        from selbias.stories.plots import plot_pool

        return plot_pool(self, data, ax)

    def __repr__(self) -> str:
        drawn = [name for name in self.blueprint.hyperparameters if name not in self.fixed]
        fixed = ", ".join(f"{name}={value}" for name, value in self.fixed.items())
        return f"<{self.name}: drawn {', '.join(drawn) or 'nothing'}; fixed {fixed or 'nothing'}>"

    def _checked(self, values: Values) -> dict[str, np.ndarray]:
        known, checked = self.blueprint.parameters, {}
        for name, value in values.items():
            if name not in known:
                raise DataError(f"{self.name} has no parameter {name!r}. {suggestion(name, known)}")
            if value is None:
                continue
            array, variable = np.asarray(value), known[name]
            whole = array.dtype.kind in "biu" or variable.dtype.startswith("float")
            if array.dtype.kind not in "biuf" or not np.isfinite(array).all() or not whole:
                raise DataError(
                    f"{name} must be a finite number ({variable.dtype}); got {value!r}."
                )
            if array.ndim != variable.ndim:
                raise DataError(f"{name} has {variable.ndim} dimensions; got {value!r}.")
            checked[name] = array.astype(variable.dtype)
        return checked

    def _out_of_range(self, symptom: str) -> DataError:
        return DataError(
            f"{self!r} cannot be simulated: {symptom.rstrip('.')}. Check that each parameter is in "
            "its range: correlations within ±1, shares and rates between 0 and 1, SDs positive."
        )


def count(name: str, value: Any) -> int:
    """Check that an option is a positive whole number within its limit."""
    if not isinstance(value, Integral) or not 1 <= int(value) <= MOST_APPLICANTS:
        raise DataError(
            f"{name} must be a whole number from 1 to {MOST_APPLICANTS:,}; got {value!r}."
        )
    return int(value)
