"""A generative story: one PyMC model that is simulated, read as a graph and fitted."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pymc as pm

from selbias.analysis.options import as_names
from selbias.errors import DataError, listing, suggestion
from selbias.graph import SelectionGraph, Verdict
from selbias.graph.from_pymc import UNUSUAL_SIZE
from selbias.stories import fitting
from selbias.stories.blueprint import POPULATION_R, Blueprint, Values
from selbias.stories.evidence import read_evidence
from selbias.stories.fit import Fit
from selbias.stories.likelihood import GRIDS, Grid
from selbias.stories.marginal import Marginal
from selbias.stories.plots import plot_pool
from selbias.stories.roles import Roles, blueprint_of
from selbias.weighting.nuts import check_settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_APPLICANTS = 50_000_000


class Story(Roles):
    """How applicants come to be, and how some of them come to be selected.

    Parameters
    ----------
    model : pymc.Model
        A model with no observed data. The selection variable's dim counts the people, and comes
        first in every variable that has a value, or a row of items, for each. ``pm.Data`` on that
        dim are covariates. The other random variables are hyperparameters, such as the effects of
        groups, and the other ``pm.Data`` are constants. A deterministic named ``population_r`` may
        give the population correlation; otherwise that is simulated.
    x, y, selected : str
        The predictor, the outcome and the 0/1 selection variable.
    latent : sequence of str
        Variables that nobody measures.
    outcomes : sequence of str
        Variables that are measured on the selected alone, besides `y` and any items of which it is
        a function.
    units : sequence of str
        Continuous variables that data may give on any linear scale, whose shift and scale `fit`
        then estimates.
    propensity : str, optional
        A propensity that corrections may use; by default ``estimated_propensity``, if there is
        one. Without one, they weight on the controls that the graph picks.
    name : str
        A label for tables and plots.
    fixed : mapping, optional
        Values for hyperparameters and constants, as in `fix`.

    Raises
    ------
    DataError
        If the model has observed data or no dim for the people, or lacks a variable named here.

    Examples
    --------
    >>> import pymc as pm, selbias as sb
    >>> with pm.Model(coords={"person": range(10)}) as model:
    ...     score = pm.Normal("score", dims="person")
    ...     _ = pm.Normal("performance", pm.Normal("slope") * score, dims="person")
    ...     _ = pm.Bernoulli("hired", logit_p=score, dims="person")
    >>> sb.stories.Story(model)
    <Story: drawn slope; fixed nothing>
    """

    def __init__(
        self,
        model: pm.Model | Blueprint,
        *,
        x: str = "score",
        y: str = "performance",
        selected: str = "hired",
        latent: Sequence[str] = (),
        outcomes: Sequence[str] = (),
        units: Sequence[str] = (),
        propensity: str | None = None,
        name: str = "Story",
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        blueprint, latent = blueprint_of(model, selected), as_names(latent)
        if propensity is None and "estimated_propensity" in blueprint.columns.keys() - latent:
            propensity = "estimated_propensity"
        super().__init__(
            blueprint=blueprint,
            name=name,
            x=x,
            y=y,
            selected=selected,
            propensity=propensity,
            latent=latent,
            outcomes=as_names(outcomes),
            units=as_names(units),
        )
        self.fixed = self._checked(fixed or {})

    def fix(self, **values: Any) -> Self:
        """Return a copy with some hyperparameters or constants set.

        Parameters
        ----------
        **values
            By name. None frees one again.

        Returns
        -------
        Story

        Raises
        ------
        DataError
            If the story has no such parameter, or the value has the wrong shape.

        Examples
        --------
        >>> import selbias as sb
        >>> sb.stories.Overfit().fix(effect=1.5)
        <Overfit: drawn strong_correlation; fixed effect=1.5>
        """
        story = copy(self)
        story.fixed = self._checked(self.fixed | values)
        return story

    def model(self, n: int = 1000) -> pm.Model:
        """Return a new generative PyMC model, with the fixed values in place.

        Parameters
        ----------
        n : int
            The number of applicants. Covariates are resampled as in `simulate`.

        Returns
        -------
        pymc.Model

        Raises
        ------
        DataError
            If `n` is not a positive whole number.

        Examples
        --------
        >>> import selbias as sb
        >>> [variable.name for variable in sb.stories.LinearMAR().model(50).free_RVs][:2]
        ['correlation', 'score']
        """
        blueprint, model = self.blueprint, self.blueprint.model.copy()
        model.set_dim(blueprint.dim, count("n", n), range(n))
        people = blueprint.people(n, np.random.default_rng(0))
        for name in blueprint.covariates:
            model[name].set_value(people[name])
        model = pm.do(model, dict(self.fixed)) if self.fixed else model
        for name in blueprint.starts.keys() - self.fixed.keys():
            model.set_initval(model[name], blueprint.starts[name])
        return model

    @cached_property
    def graph(self) -> SelectionGraph:
        """The selection graph of the model's per-applicant variables."""
        model = self.model(UNUSUAL_SIZE)
        return SelectionGraph.from_pymc(model, selection=self.selected, latent=self.latent)

    def check(self, *, population: Sequence[str] | None = None) -> Verdict:
        """Say whether weighting can recover the correlation of `x` and `y`.

        Parameters
        ----------
        population : sequence of str, optional
            What is measured for everyone. By default, what an employer could have: every column
            but the outcomes, the latent ones, the true ``propensity`` and functions of those.

        Returns
        -------
        Verdict

        Raises
        ------
        GraphError
            If the links between a person's variables cannot be traced.

        Examples
        --------
        >>> import selbias as sb
        >>> bool(sb.stories.Overfit().check(population=["score", "propensity"]))
        True
        """
        if population is None:
            population = [name for name in self.on_file if name in self.graph.dag]
        return self.graph.check(x=self.x, y=self.y, population=population)

    def simulate(self, n: int = 1000, *, seed: Any = None, latent: bool = False) -> pd.DataFrame:
        """Draw the hyperparameters that are not fixed, and then the applicants.

        Parameters
        ----------
        n : int
            The number of applicants. They get the model's own rows of covariates if those are as
            many, and else a resample of them.
        seed : int or numpy.random.Generator, optional
        latent : bool
            Whether to include the latent variables.

        Returns
        -------
        pandas.DataFrame
            The outcome is given for everyone; `observed` hides it. Item ``a`` of a matrix ``m`` is
            the column ``m_a``. ``attrs["parameters"]`` holds the values that were used.

        Raises
        ------
        DataError
            If a parameter is out of its range.

        Examples
        --------
        >>> import selbias as sb
        >>> list(sb.stories.LinearMAR().simulate(100, seed=0))
        ['score', 'performance', 'propensity', 'estimated_propensity', 'hired']
        """
        blueprint, n = self.blueprint, count("n", n)
        for_parameters, for_applicants, for_covariates = np.random.default_rng(seed).spawn(3)
        try:
            parameters = blueprint.draw_parameters(self.fixed, for_parameters)
            given = parameters | blueprint.people(n, for_covariates)
            columns = blueprint.draw(blueprint.columns, given, for_applicants)
        except DataError:
            raise
        except (ValueError, IndexError) as error:
            raise self._out_of_range(str(error).splitlines()[0]) from error
        if undefined := [name for name, values in columns.items() if np.isnan(values).any()]:
            raise self._out_of_range(f"{listing(undefined)} came out undefined")
        chosen = columns.pop(self.selected)
        if not np.isin(chosen, (0, 1)).all():
            raise DataError(f"The selection variable {self.selected!r} must be 0 or 1.")
        shown = {name: v for name, v in columns.items() if latent or name not in self.latent}
        data = pd.DataFrame(blueprint.flattened(shown) | {self.selected: chosen.astype(bool)})
        data.attrs["parameters"] = {name: value.tolist() for name, value in parameters.items()}
        return data

    def observed(self, data: pd.DataFrame) -> pd.DataFrame:
        """Return simulated data as an employer has them, with outcomes for the selected alone.

        Parameters
        ----------
        data : pandas.DataFrame
            From `simulate`.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> import selbias as sb
        >>> story = sb.stories.Overfit()
        >>> applicants = story.observed(story.simulate(100, seed=0))
        >>> applicants["performance"].notna().equals(applicants["hired"])
        True
        """
        hidden = [head for name in self.selected_only for head in self.blueprint.headers(name)]
        return data.assign(**{h: data[h].where(data[self.selected]) for h in hidden if h in data})

    def population_r(
        self, parameters: Values | None = None, *, applicants: int = 200_000, seed: Any = 0
    ) -> float:
        """Return the correlation of `x` and `y` in an endless pool.

        Parameters
        ----------
        parameters : mapping, optional
            Values for whatever is not fixed, such as ``data.attrs["parameters"]``.
        applicants, seed : int
            The pool that is simulated if the model has no ``population_r``.

        Returns
        -------
        float

        Raises
        ------
        DataError
            If a hyperparameter has no value.

        Examples
        --------
        >>> import selbias as sb
        >>> round(sb.stories.Overfit(effect=1, strong_correlation=0.5).population_r(), 3)
        0.298
        """
        blueprint, values = self.blueprint, self._checked(self.fixed | dict(parameters or {}))
        if free := [name for name in blueprint.hyperparameters if name not in values]:
            raise DataError(
                f"The population correlation depends on {listing(free)}. Fix them, or pass a "
                "simulated table's attrs['parameters']."
            )
        rng = np.random.default_rng(seed)
        values = blueprint.draw_parameters(values, rng)
        if POPULATION_R in blueprint.derived:
            return float(blueprint.draw([POPULATION_R], values, rng)[POPULATION_R])
        pool = blueprint.draw([self.x, self.y], values | blueprint.people(applicants, rng), rng)
        return float(np.corrcoef(pool[self.x], pool[self.y])[0, 1])

    def condition(
        self, data: Any, *, nodes: int = GRIDS[0].nodes, types: Any = None, missing: Any = None
    ) -> pm.Model:
        """Return the PyMC model that `fit` samples.

        It has the story's hyperparameters, and one observed variable with the name of `selected`.
        That variable's log-probability is the whole row's: of all that was seen of one applicant,
        with the rest summed out.

        Parameters
        ----------
        data, types, missing
            As for `fit`.
        nodes : int
            Grid points for each continuous unknown. `fit` starts with the default and refines it
            if need be, leaving its choice in ``idata.posterior.attrs["nodes"]``.

        Returns
        -------
        pymc.Model

        Raises
        ------
        DataError
            If the data do not suit the story, or the story has no likelihood row by row.

        Examples
        --------
        >>> import selbias as sb
        >>> story = sb.stories.LinearMAR()
        >>> story.condition(story.simulate(200, seed=0)).observed_RVs
        [hired]
        """
        if not isinstance(nodes, Integral) or nodes < GRIDS[0].nodes:
            raise DataError(
                f"nodes must be a whole number from {GRIDS[0].nodes} up; got {nodes!r}."
            )
        reach = max(grid.reach for grid in GRIDS if grid.nodes <= nodes)
        return self._marginal(data, types, missing).model(Grid(nodes, reach))

    def fit(
        self,
        data: Any,
        *,
        draws: int = 1000,
        tune: int = 400,
        chains: int = 2,
        target_accept: float = 0.9,
        seed: int | None = None,
        allow_misfit: bool = False,
        pointwise: bool = True,
        types: Any = None,
        missing: Any = None,
    ) -> Fit:
        """Infer the hyperparameters and the population by NUTS, taking the story to be true.

        Every hyperparameter is estimated under its hyperprior, even one that was fixed for
        simulation. Constants count as known.

        Parameters
        ----------
        data : DataFrame
            One row per applicant. Each of the story's random variables is read if it has a column
            and is not latent; the outcomes, on selected rows alone. Columns are on the story's
            scales, but for its `units`.
        draws, tune, chains : int
            Draws and tuning steps per chain, and the number of chains.
        target_accept : float
            Raise it towards 1 if there are divergences.
        seed : int, optional
        allow_misfit : bool
            Return the result even if the predictive check rules the story out.
        pointwise : bool
            False leaves the prior and the groups with a value for each row out of ``idata``, which
            is faster.
        types, missing : dict, optional
            Declarations of columns, as for `Study`.

        Returns
        -------
        Fit
            The population correlation, with the part ``parameters``. Its ``idata`` has the prior,
            each row's log-likelihood and predictive draws. See also `predictive_check`.

        Raises
        ------
        DataError
            As for `condition`, or if the fitted story does not reproduce the data.

        Examples
        --------
        >>> import arviz as az, selbias as sb
        >>> story = sb.stories.Overfit(effect=1.5, strong_correlation=0.9)
        >>> fit = story.fit(story.simulate(2000, seed=0), seed=1)  # doctest: +SKIP
        >>> fit.interval(), az.loo(fit.idata)  # doctest: +SKIP
        """
        sampling: dict[str, Any] = {"draws": draws, "tune": tune, "chains": chains}
        check_settings(**sampling)
        if not 0 < target_accept < 1:
            raise DataError(f"target_accept must lie between 0 and 1; got {target_accept!r}.")
        seed = int(np.random.SeedSequence().generate_state(1)[0]) if seed is None else seed
        marginal = self._marginal(data, types, missing)
        return fitting.fit(
            marginal, seed, allow_misfit, pointwise, target_accept=target_accept, **sampling
        )

    def plot(self, data: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
        """Plot a simulated pool, with the correlations among the selected and among everyone.

        Parameters
        ----------
        data : pandas.DataFrame
            From `simulate`.
        ax : matplotlib.axes.Axes, optional
            By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import selbias as sb
        >>> story = sb.stories.WellFit()
        >>> story.plot(story.simulate(300, seed=0)).get_xlabel()
        'score'
        """
        return plot_pool(self, data, ax)

    def __repr__(self) -> str:
        drawn = [name for name in self.blueprint.hyperparameters if name not in self.fixed]
        fixed = ", ".join(f"{name}={value}" for name, value in self.fixed.items())
        return f"<{self.name}: drawn {', '.join(drawn) or 'nothing'}; fixed {fixed or 'nothing'}>"

    def _marginal(self, data: Any, types: Any, missing: Any) -> Marginal:
        constants = {
            name: self.fixed.get(name, variable.get_value())
            for name, variable in self.blueprint.constants.items()
        }
        marginal = Marginal(
            self, read_evidence(self, constants, data, types=types, missing=missing)
        )
        fitting.require_fittable(marginal)
        return marginal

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
