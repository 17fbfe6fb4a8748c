"""The front door: a table, what selection depended on, and the questions that can be asked."""

import secrets
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from selbias.analysis import questions
from selbias.analysis.options import Options, as_names, require_choice
from selbias.analysis.setup import Setup, choose_weighting, read_graph
from selbias.data.table import build_table
from selbias.errors import NotRecoverableError, listing
from selbias.results.result import Result

if TYPE_CHECKING:
    from selbias.graph import SelectionGraph


class Study:
    """Data whose outcomes were seen for the selected alone, and how to correct for that.

    Parameters
    ----------
    data : pandas.DataFrame or polars.DataFrame
        A pool of everyone, with `selected`; or the selected alone, with `population`,
        `propensity` or `sample_weights`. It is never changed.
    selected : str or list of str, optional
        The column that marks the selected (1/0, True/False or yes/no), or one per hurdle in order.
    graph : SelectionGraph, networkx.DiGraph or dagitty text, optional
        Checked before every estimate. It picks the controls, or tests those given.
    controls : list of str, optional
        The columns that selection depended on. With hurdles, each stage uses those that are
        measured by then; a list of lists, or a dict by stage, sets them stage by stage.
    propensity : str or list of str, optional
        A column of known chances of selection, or one per hurdle. Used as given.
    population : DataFrame or dict, optional
        A reference sample of the controls, or their margins.
    population_weights, sample_weights : str, optional
        Columns of design weights in the reference sample and in `data`.
    weighting : str or object, optional
        ``"logistic"`` (the default), ``"entropy"`` (the default for margins), ``"raking"``,
        ``"kmm"``, ``"ulsif"``, ``"kliep"``, ``"nuts"``, an object from `selbias.weighting`, a
        scikit-learn classifier, or a PyMC model of selection.
    stabilize : {"ipw", "snips", "truncated_ipw", "truncated_snips", "psis"}, optional
        By default, weights that stand alone are Truncated SNIPS unless they meet exact
        constraints, and weights on residuals are capped at n^¼ times their mean.
    estimator : {"doubly_robust", "weights", "model"}, optional
        By default doubly robust where the population has rows to predict for, and otherwise
        weights. ``"model"`` extrapolates, and is the way past a hard cut-off.
    target : {"population", "overlap"}
        ``"overlap"`` sets aside the people who had no real chance of selection.
    cluster : str, optional
        A column of cluster ids, for rows that were sampled or rated together.
    draws : int
        The number of posterior draws.
    seed : int or None
        The same seed gives the same result. None picks one, which results record.

    Raises
    ------
    DataError, GraphError
        From the constructor or an estimate, if the input cannot be used.
    NotRecoverableError, OverlapError
        From an estimate, if the graph check fails or part of the population had no real chance.

    Examples
    --------
    >>> study = Study(applicants, selected="hired", controls=["score", "interview"])
    >>> study.correlation("score", "performance").interval()
    """

    def __init__(
        self,
        data: Any,
        *,
        selected: str | Sequence[str] | None = None,
        graph: Any = None,
        controls: Any = None,
        propensity: str | Sequence[str] | None = None,
        population: Any = None,
        population_weights: str | None = None,
        sample_weights: str | None = None,
        weighting: Any = None,
        stabilize: str | None = None,
        estimator: str | None = None,
        target: str = "population",
        cluster: str | None = None,
        draws: int = 4000,
        seed: int | None = 0,
    ) -> None:
        table = build_table(
            data,
            selected=as_names(selected),
            population=population,
            sample_weights=sample_weights,
            population_weights=population_weights,
            cluster=cluster,
        )
        table, method = choose_weighting(table, weighting, as_names(propensity), sample_weights)
        options = Options(
            weighting=method,
            stabilize=stabilize,
            estimator=estimator,
            target=target,
            draws=draws,
            seed=secrets.randbits(31) if seed is None else seed,
        )
        self._setup = Setup.of(table, read_graph(graph, table), controls, options)

    @property
    def graph(self) -> "SelectionGraph | None":
        """The selection graph, if there is one."""
        return self._setup.graph

    def correlation(
        self, x: str, y: str, *, given: Any = None, method: str = "pearson", by: str | None = None
    ) -> Result:
        """Estimate the population correlation of a predictor and an outcome.

        Parameters
        ----------
        x, y : str
            The predictor, which is used for the unselected too if they have it, and the outcome.
        given : str or list of str, optional
            Numeric columns to hold constant, for a partial correlation.
        method : {"pearson", "spearman"}
        by : str, optional
            A column of groups. The result then has a value for each, and ``contrasts``.
        """
        require_choice("method", method, questions.CORRELATIONS)
        analysis = self._setup.analysis([x, *as_names(given)], [y], by)
        return questions.correlation(analysis, [x, y], as_names(given), method, matrix=False)

    def correlation_matrix(
        self,
        x: Sequence[str],
        y: Any = None,
        *,
        given: Any = None,
        method: str = "pearson",
        by: str | None = None,
    ) -> Result:
        """Estimate the correlation of every pair of columns, jointly.

        Parameters
        ----------
        x, y : str or list of str
            Predictors and outcomes. Without `y`, the last of `x` is the outcome.
        given, method, by
            As for `correlation`.

        Returns
        -------
        Result
            Indexed by pair; ``estimate.unstack()`` lays it out as a triangle.
        """
        require_choice("method", method, questions.CORRELATIONS)
        x, y = _split(x, y)
        analysis = self._setup.analysis([*x, *as_names(given)], y, by)
        return questions.correlation(analysis, [*x, *y], as_names(given), method, matrix=True)

    def mean(self, y: str, *, by: str | None = None) -> Result:
        """Estimate the population mean of `y`, or a share if it is binary, in each group of `by`."""
        return questions.mean(self._setup.analysis([], [y], by), y)

    def quantile(
        self, y: str, q: float | Sequence[float] = 0.5, *, by: str | None = None
    ) -> Result:
        """Estimate the population quantiles `q` of `y`, in each group of `by`."""
        return questions.quantile(self._setup.analysis([], [y], by), y, q)

    def regression(
        self, formula: str, *, family: str = "gaussian", by: str | None = None
    ) -> Result:
        """Estimate the regression that the whole population would give.

        If the graph check fails but the regression, or its odds ratios, need no weights, those
        coefficients are returned with a note that says so.

        Parameters
        ----------
        formula : str
            Such as ``"performance ~ score * site + np.log(salary)"``.
        family : {"gaussian", "binomial"}
        by : str, optional
            As for `correlation`.

        Returns
        -------
        Result
            Indexed by term, with the part ``r_squared``.
        """
        from selbias.analysis.regressions import FAMILIES, regress, surviving_columns
        from selbias.data.formulas import parse_regression

        require_choice("family", family, FAMILIES)
        parsed = parse_regression(formula)
        columns = parsed.predictors, parsed.outcomes, by
        try:
            return regress(self._setup.analysis(*columns), parsed, family)
        except NotRecoverableError as failure:
            assert self.graph is not None
            stages = self._setup.table.stages
            survivors = surviving_columns(self.graph, stages, parsed, family, as_names(by))
            if not survivors:
                raise
            return regress(
                self._setup.unweighted(*columns, failure.verdict), parsed, family, survivors
            )

    def from_moments(
        self,
        function: Callable[[pd.Series, pd.DataFrame], Any],
        x: Sequence[str],
        y: Any = None,
        *,
        by: str | None = None,
    ) -> Result:
        """Estimate your own function of the population's means and covariance matrix.

        Parameters
        ----------
        function : callable
            Takes the means and the covariances, and returns a number, a Series or a dict.
        x, y, by
            As for `correlation_matrix`.
        """
        x, y = _split(x, y)
        return questions.from_moments(self._setup.analysis(x, y, by), [*x, *y], function)

    def from_weights(
        self, function: Callable[[pd.DataFrame, pd.Series], Any], x: Sequence[str], y: Any = None
    ) -> Result:
        """Estimate your own function of the selected rows and their weights, by weights alone.

        Parameters
        ----------
        function : callable
            Takes the columns `x` and `y` of the selected rows and weights of mean 1, and returns a
            number, a Series or a dict. It is called once per draw.
        x, y
            As for `correlation_matrix`.
        """
        x, y = _split(x, y)
        return questions.from_weights(self._setup.analysis(x, y), [*x, *y], function)

    def weights(self, x: Any = None, y: Any = None) -> pd.Series:
        """Return the selected rows' weights, with a mean of 1, for training any model.

        Parameters
        ----------
        x, y : str or list of str, optional
            With a graph, the columns whose joint distribution the weights must recover. By default
            its declared roles, or else all of its nodes that are in the data.
        """
        return self._setup.weights(as_names(x), as_names(y))

    def __repr__(self) -> str:
        table = self._setup.table
        basis = "a graph" if self.graph else "no graph"
        return (
            f"<Study: {table.selected.sum():,} of {len(table.passed):,} rows selected by "
            f"{listing(table.stages)}; {self._setup.options.weighting.name}; {basis}>"
        )


def _split(x: Any, y: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    x = as_names(x)
    return (x[:-1], x[-1:]) if y is None else (x, as_names(y))
