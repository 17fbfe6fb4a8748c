"""The front door: a table, what selection depended on, and the questions that can be asked."""

import secrets
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from selbias.analysis import questions
from selbias.analysis.options import Options, as_names, require_choice
from selbias.analysis.setup import Setup, choose_weighting, read_graph
from selbias.data.table import build_table
from selbias.errors import NotRecoverableError, listing
from selbias.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from selbias.graph import SelectionGraph
    from selbias.results.sensitivity import Sensitivity


class Study:
    """Data whose outcomes were seen for the selected alone, and how to correct for that.

    Parameters
    ----------
    data : pandas.DataFrame or polars.DataFrame
        A pool of everyone, with `selected`; or the selected alone, with `population`,
        `propensity` or `sample_weights`. It is never changed.
    selected : str or list of str, optional
        The column that marks the selected (1/0, True/False or yes/no), or one per hurdle in order.
    graph : SelectionGraph, networkx.DiGraph, dagitty text or a path, optional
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
        constraints, and weights on residuals are capped lower, unless the outcome model misfits.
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
        """Estimate the population mean of `y`, a share if it is binary, in each group of `by`."""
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

    def compare(
        self,
        x: str,
        y: str,
        *,
        sd_x: float | None = None,
        sd_y: float | None = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Apply the eight corrections of Bakhos et al., and this study's own, side by side.

        Parameters
        ----------
        x, y : str
        sd_x, sd_y : float, optional
            Population SDs from outside the data. Case V needs the outcome's; all three cases need
            the predictor's, which is read from the population if it is measured there.
        prob : float
            The probability inside the intervals.

        Returns
        -------
        pandas.DataFrame
            By correction: ``estimate``, ``lower``, ``upper``, what it ``assumes``, whether the
            ``graph`` supports that, the status of its ``diagnostics``, and the ``cause`` if it
            cannot be computed. The row ``"Default"`` is `correlation`.
        """
        from selbias.analysis.comparison import compare

        return compare(self._setup, x, y, sd_x=sd_x, sd_y=sd_y, prob=prob)

    def plot_comparison(
        self, x: str, y: str, *, prob: float = 0.95, ax: "Axes | None" = None, **sds: float
    ) -> "Axes":
        """Draw `compare`, which describes the options, as a forest plot on `ax` or a new figure."""
        from selbias.results.forest import plot_comparison

        table = self.compare(x, y, prob=prob, **sds)
        return plot_comparison(table, f"Correlation of {x} and {y}", prob, ax)

    def sensitivity(
        self,
        x: str,
        y: str,
        *,
        odds_ratios: Any = None,
        threshold: float = 0.0,
        stage: str | None = None,
        prob: float = 0.95,
    ) -> "Sensitivity":
        """Trace the correlation as selection is allowed to depend on `y` beyond the controls.

        Parameters
        ----------
        x, y : str
        odds_ratios : float or list of float, optional
            How the odds of selection change per SD of `y` among the selected, from 0.01 to 100. By
            default from 1/4 to 4. An odds ratio of 1, which gives `correlation`, is always added.
        threshold : float
            The correlation that the tipping points refer to.
        stage : str, optional
            The hurdle that depends on `y`; by default the last at which `y` is unknown.
        prob : float
            The probability inside the intervals.
        """
        from selbias.analysis.sensitivity import sensitivity

        try:
            analysis = self._setup.analysis([x], [y])
        except NotRecoverableError as failure:
            failure.add_note("To see how much that path matters, give controls= and no graph.")
            raise
        return sensitivity(
            analysis, odds_ratios=odds_ratios, threshold=threshold, stage=stage, prob=prob
        )

    def describe(self, x: str, y: str, *, prob: float = 0.95) -> pd.DataFrame:
        """Return r, means, SDs and SD ratios, among the selected and in the population.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``lower``, ``upper`` and ``n``, indexed like ``("r", "population")``,
            ``("mean of score", "selected")`` and ``("SD of score", "ratio")``.
        """
        from selbias.analysis.validity import describe

        return describe(self._setup.analysis([x], [y]), prob)

    def operational_validity(
        self,
        x: str,
        y: str,
        *,
        reliability: float,
        reliability_se: float = 0.0,
        reliability_in: str = "selected",
    ) -> Result:
        """Estimate the correlation corrected for selection and for unreliability in `y` alone.

        Parameters
        ----------
        x, y : str
        reliability, reliability_se : float
            The criterion's reliability, and its standard error.
        reliability_in : {"selected", "population"}
            The people on whom it was measured.

        Returns
        -------
        Result
            With the part ``reliability``, which is the population's.
        """
        from selbias.analysis.validity import Reliability, operational_validity

        given = Reliability(reliability, reliability_se, reliability_in)
        return operational_validity(self._setup.analysis([x], [y]), given)

    def incremental_validity(self, x: Any, y: str, *, over: Any) -> Result:
        """Estimate the ΔR² for `y` from adding the columns `x` to the columns `over`.

        Returns
        -------
        Result
            With the parts ``r_squared`` (before and after), ``delta_r`` and ``betas``.
        """
        from selbias.analysis.validity import incremental_validity

        x, over = as_names(x), as_names(over)
        return incremental_validity(self._setup.analysis([*x, *over], [y]), x, over)

    def differential_prediction(
        self, x: str, y: str, *, group: str, reference: Any = None, at: float | None = None
    ) -> Result:
        """Estimate how the slope and intercept of `y` on `x` differ between groups.

        Parameters
        ----------
        x, y, group : str
        reference : optional
            The group that is subtracted; by default the largest in the population.
        at : float, optional
            The value of `x` at which intercepts are compared; by default its population mean.

        Returns
        -------
        Result
            By group and term, with each group's own line as the part ``lines``.
        """
        from selbias.analysis.subgroups import by_group, differential_prediction

        return differential_prediction(by_group(self._setup, [x], y, group), reference, at)

    def subgroup_differences(self, x: Any, y: str, *, group: str, reference: Any = None) -> Result:
        """Estimate Cohen's d between groups, on one or more predictors `x` and on `y`.

        `reference` is as for `differential_prediction`. The part ``moments`` has each group's means
        and SDs.
        """
        from selbias.analysis.subgroups import by_group, subgroup_differences

        return subgroup_differences(by_group(self._setup, as_names(x), y, group), reference)

    def impact_ratios(
        self,
        group: str,
        *,
        x: str | None = None,
        cutoff: float | None = None,
        stage: str | None = None,
        reference: Any = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Return each group's rate of selection and its impact ratio, which need no correction.

        Parameters
        ----------
        group : str
        x, cutoff : optional
            Count those with `x` at or above `cutoff`, instead of those who were in fact selected.
        stage : str, optional
            One hurdle, among those who reached it. By default the whole process.
        reference : optional
            By default the group with the highest rate, of those with 10 rows and 2% of them all.
        prob : float
            The probability inside the intervals.

        Returns
        -------
        pandas.DataFrame
            By group: ``n``, ``passed``, ``rate`` and ``ratio`` with their ``_lower`` and ``_upper``
            ends, and whether it is the ``reference``.
        """
        from selbias.analysis.subgroups import impact_ratios

        return impact_ratios(
            self._setup, group, x=x, cutoff=cutoff, stage=stage, reference=reference, prob=prob
        )

    def expectancy(self, x: str, y: str, *, bands: Any = 5, success: float | None = None) -> Result:
        """Estimate the mean of `y` in each band of `x`, if everyone in it were selected.

        Parameters
        ----------
        x, y : str
        bands : int or list of float
            A number of about equal bands of the population, or the cut scores between bands.
        success : float, optional
            Estimate the share with `y` at or above this instead.
        """
        from selbias.analysis.expectancy import expectancy

        return expectancy(self._setup.analysis([x], [y]), bands, success)

    def report(
        self,
        x: str,
        y: str,
        *,
        path: str | PathLike[str],
        title: str | None = None,
        reliability: float | None = None,
        reliability_se: float = 0.0,
        reliability_in: str = "selected",
        over: Any = None,
        group: str | None = None,
        reference: Any = None,
        cutoff: float | None = None,
        bands: Any = 5,
        success: float | None = None,
        sd_x: float | None = None,
        sd_y: float | None = None,
        threshold: float = 0.0,
        prob: float = 0.95,
    ) -> Path:
        """Write a validation report: one HTML file that holds no individual's row.

        A section that cannot be computed, as after a failed graph check, says why.

        Parameters
        ----------
        x, y : str
        path : str or Path
            Ends in ``.html``. A file already there is replaced once the new one is complete.
        title : str, optional
        reliability, reliability_se, reliability_in
            As for `operational_validity`.
        over
            As for `incremental_validity`.
        group, reference, cutoff
            As for `impact_ratios`, `subgroup_differences` and `differential_prediction`.
        bands, success
            As for `expectancy`.
        sd_x, sd_y, threshold, prob
            As for `compare` and `sensitivity`.

        Returns
        -------
        pathlib.Path
            The file that was written.
        """
        from selbias.analysis.report.assembly import write_report
        from selbias.analysis.report.request import Request
        from selbias.analysis.validity import Reliability

        given = None
        if reliability is not None or reliability_se:
            given = Reliability(reliability, reliability_se, reliability_in)
        request = Request(
            setup=self._setup,
            x=x,
            y=y,
            reliability=given,
            over=as_names(over),
            group=group,
            reference=reference,
            cutoff=cutoff,
            bands=bands,
            success=success,
            sd_x=sd_x,
            sd_y=sd_y,
            threshold=threshold,
            prob=prob,
        )
        return write_report(request, path, title)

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
