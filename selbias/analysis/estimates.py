"""The methods of a study that estimate a population quantity."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from selbias.analysis import questions
from selbias.analysis.options import as_names, require_choice
from selbias.analysis.setup import Setup
from selbias.errors import NotRecoverableError
from selbias.results.result import Result

if TYPE_CHECKING:
    pass


class Estimates:
    """Correlations, means, quantiles, regressions and your own functions."""

    _setup: Setup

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
            assert self._setup.graph is not None
            stages = self._setup.table.stages
            survivors = surviving_columns(self._setup.graph, stages, parsed, family, as_names(by))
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


def _split(x: Any, y: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    x = as_names(x)
    return (x[:-1], x[-1:]) if y is None else (x, as_names(y))
