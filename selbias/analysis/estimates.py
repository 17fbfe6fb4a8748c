"""The methods of a study that estimate a population quantity."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from selbias.analysis import questions
from selbias.analysis.conditional import regression_analysis, within_groups
from selbias.analysis.options import as_names, require_choice
from selbias.analysis.setup import Setup
from selbias.analysis.small_areas import are_small_areas, area_means
from selbias.analysis.weights import weight_draws, weight_series
from selbias.results.priors import with_prior
from selbias.results.result import Result

if TYPE_CHECKING:
    import xarray as xr


class Estimates:
    """Correlations, means, quantiles, regressions and your own functions."""

    _setup: Setup

    def correlation(
        self,
        x: str,
        y: str,
        *,
        given: Any = None,
        method: str = "pearson",
        by: str | None = None,
        prior: Any = None,
    ) -> Result:
        """Estimate the population correlation of a predictor and an outcome.

        Parameters
        ----------
        x, y : str
            The predictor, which is used for the unselected too if they have it, and the outcome.
        given : str or list of str, optional
            Numeric columns to hold constant, for a partial correlation.
        method : {"pearson", "spearman"}
            The kind of correlation.
        by : str, optional
            A column of groups. The result then has a value for each, and ``contrasts``.
        prior : PyMC distribution or Result, optional
            Outside evidence on the same correlation, such as ``pm.Normal.dist(0.3, 0.1)`` or a
            meta-analysis's ``new_study``. The result then has the parts ``prior`` and
            ``data_alone``.

        Returns
        -------
        Result
            Its draws are joint with those of the study's other results.

        Raises
        ------
        NotRecoverableError
            If the graph offers no controls that separate selection from the variables.
        OverlapError
            If part of the population had no chance of selection, and the estimator needs weights.
        DataError
            If a column is absent, constant, or empty for a selected row's outcome.

        References
        ----------
        Robins, Rotnitzky and Zhao, "Estimation of regression coefficients when some regressors are
        not always observed".

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example().data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> r = study.correlation("score", "performance")
        >>> bool(r.estimate > r.uncorrected)
        True
        """
        require_choice("method", method, questions.CORRELATIONS)
        analysis = within_groups(self._setup, [x, *as_names(given)], [y], by)
        found = questions.correlation(analysis, [x, y], as_names(given), method, matrix=False)
        return with_prior(found, prior)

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
        given, method, by : optional
            As for `correlation`.

        Returns
        -------
        Result
            Indexed by pair; ``estimate.unstack()`` lays it out as a triangle.

        Raises
        ------
        SelbiasError
            As for `correlation`, or if there are more than 40 columns.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example().data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> study.correlation_matrix(["score", "interview"], "performance").estimate.shape
        (3,)
        """
        require_choice("method", method, questions.CORRELATIONS)
        x, y = _split(x, y)
        analysis = within_groups(self._setup, [*x, *as_names(given)], y, by)
        return questions.correlation(analysis, [*x, *y], as_names(given), method, matrix=True)

    def mean(
        self, y: str, *, by: str | None = None, prior: Any = None, small_areas: bool | None = None
    ) -> Result:
        """Estimate the population mean of a column, which is a share if it is binary.

        Parameters
        ----------
        y : str
            The outcome.
        by, prior : optional
            As for `correlation`.
        small_areas : bool, optional
            Whether the groups borrow strength from each other, by multilevel regression and
            post-stratification. By default they do if at least 8 have selected rows, and there are
            over 50 or one has fewer than 10. The result is then model-based.

        Returns
        -------
        Result
            A share's draws stay between 0 and 1, and leave room where no event was seen.

        Raises
        ------
        SelbiasError
            As for `correlation`.

        References
        ----------
        Korn and Graubard, "Confidence intervals for proportions with small expected number of
        positive counts estimated from survey data".

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example().data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> mean = study.mean("performance")
        >>> bool(mean.estimate < mean.uncorrected)
        True
        """
        if are_small_areas(self._setup, y, by, small_areas):
            return with_prior(area_means(self._setup, y, by), prior)
        analysis = within_groups(self._setup, [], [y], by)
        (outcome,) = analysis.variables([y])
        bounds = (outcome.values.min(), outcome.values.max()) if outcome.binary else None
        return with_prior(questions.mean(analysis, y), prior, bounds=bounds)

    def quantile(
        self, y: str, q: float | Sequence[float] = 0.5, *, by: str | None = None
    ) -> Result:
        """Estimate quantiles of a column in the population.

        Parameters
        ----------
        y : str
            The outcome.
        q : float or list of float
            Probabilities, strictly between 0 and 1.
        by : str, optional
            As for `correlation`.

        Returns
        -------
        Result
            Indexed by `q` if there are several.

        Raises
        ------
        SelbiasError
            As for `correlation`, or under ``estimator="model"`` without overlap.

        References
        ----------
        Woodruff, "Confidence intervals for medians and other position measures".

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example().data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> study.quantile("performance", [0.25, 0.75]).estimate.is_monotonic_increasing
        True
        """
        return questions.quantile(within_groups(self._setup, [], [y], by), y, q)

    def regression(
        self, formula: str, *, family: str = "gaussian", by: str | None = None, prior: Any = None
    ) -> Result:
        """Estimate the regression that the whole population would give.

        If the graph recovers the outcome given the predictors, or its odds ratios, but not their
        joint distribution, those coefficients are returned with a note that says so.

        Parameters
        ----------
        formula : str
            Such as ``"performance ~ score * site + np.log(salary)"``.
        family : {"gaussian", "binomial", "poisson"}
            Least squares, logistic, or log-linear for counts, amounts and risks.
        by : str, optional
            As for `correlation`.
        prior : dict, optional
            By term, a PyMC distribution or an earlier Result.

        Returns
        -------
        Result
            Indexed by term, with the part ``r_squared``, and by family ``odds_ratio``,
            ``rate_ratio`` or ``risk_ratio``.

        Raises
        ------
        SelbiasError
            As for `correlation`, or if terms are collinear or the formula is not allowed.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example().data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> list(study.regression("performance ~ score + interview").estimate.index)
        ['Intercept', 'score', 'interview']
        """
        from selbias.analysis.regressions import FAMILIES, regress
        from selbias.data.formulas import parse_regression

        require_choice("family", family, FAMILIES)
        parsed = parse_regression(formula)
        analysis, survivors = regression_analysis(self._setup, parsed, family, by)
        return with_prior(regress(analysis, parsed, family, survivors), prior)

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
        x, y, by : optional
            As for `correlation_matrix`.

        Returns
        -------
        Result
            Indexed as the function's value is.

        Raises
        ------
        SelbiasError
            As for `correlation`, or if the function returns anything but finite numbers.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example().data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"], draws=200)
        >>> def sd(means, covariance):
        ...     return covariance.loc["performance", "performance"] ** 0.5
        >>> study.from_moments(sd, ["performance"]).title
        'sd'
        """
        x, y = _split(x, y)
        return questions.from_moments(within_groups(self._setup, x, y, by), [*x, *y], function)

    def from_weights(
        self, function: Callable[[pd.DataFrame, pd.Series], Any], x: Sequence[str], y: Any = None
    ) -> Result:
        """Estimate your own function of the selected rows and their weights, by weights alone.

        Parameters
        ----------
        function : callable
            Takes the columns `x` and `y` of the selected rows and weights of mean 1, and returns a
            number, a Series or a dict. It is called once per draw.
        x, y : str or list of str
            As for `correlation_matrix`.

        Returns
        -------
        Result
            Indexed as the function's value is.

        Raises
        ------
        SelbiasError
            As for `from_moments`, or if the study's estimator has no weights.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example().data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"], draws=200)
        >>> def average(rows, weights):
        ...     return (rows["performance"] * weights).mean()
        >>> study.from_weights(average, ["performance"]).method.estimator
        'weights'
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

        Returns
        -------
        pandas.Series
            On the index of the selected rows, stabilised as the study's options say.

        Raises
        ------
        NotRecoverableError, OverlapError
            As for `correlation`.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example().data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> len(study.weights()) == int(pool["hired"].sum())
        True
        """
        fitted = self._setup.weighted(as_names(x), as_names(y))
        return weight_series(fitted, self._setup.options)

    def weight_draws(self, x: Any = None, y: Any = None) -> "xr.DataArray":
        """Return the posterior of the weights, from that of the selection model.

        They hold the uncertainty about selection alone. Pushed through a weighted statistic, they
        give an interval that is far too narrow; `from_weights` adds the sample's own noise.

        Parameters
        ----------
        x, y : str or list of str, optional
            As for `weights`.

        Returns
        -------
        xarray.DataArray
            With the dimensions ``chain``, ``draw`` and ``row``, and a mean of 1 in each draw.

        Raises
        ------
        DataError
            If the method of weighting has no posterior.
        NotRecoverableError, OverlapError
            As for `correlation`.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example().data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"], draws=200)
        >>> study.weight_draws().dims
        ('chain', 'draw', 'row')
        """
        fitted = self._setup.weighted(as_names(x), as_names(y))
        return weight_draws(fitted, self._setup.options)


def _split(x: Any, y: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    x = as_names(x)
    return (x[:-1], x[-1:]) if y is None else (x, as_names(y))
