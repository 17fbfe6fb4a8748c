"""A fitted story: its population correlation, and the questions that it can answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import pandas as pd

from selbias.analysis import questions
from selbias.analysis.options import as_names, require_choice
from selbias.analysis.regressions import FAMILIES, regress
from selbias.data.formulas import parse_regression
from selbias.results.result import Result
from selbias.stories.pools import Pools


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Result):
    """The `Result` for a story's population correlation, which answers a study's questions too.

    `Story.fit` returns one. A question may name any of the story's columns, latent ones too, and is
    answered in the data's units. Its draws are paired with the posterior's, and so with each other.

    Examples
    --------
    >>> import selbias as sb
    >>> story = sb.stories.Overfit(effect=1.5, strong_correlation=0.9)
    >>> fit = story.fit(story.simulate(2000, seed=0), seed=1)  # doctest: +SKIP
    >>> fit.regression("performance ~ score").r_squared.interval()  # doctest: +SKIP
    """

    _pools: Pools = field(repr=False)

    def correlation(
        self, x: str, y: str, *, given: Any = None, method: str = "pearson", by: str | None = None
    ) -> Result:
        """Estimate the population correlation of two columns.

        Parameters
        ----------
        x, y, given, method, by
            As for `Study.correlation`.

        Returns
        -------
        Result

        Raises
        ------
        DataError
            If the story lacks a column.

        Examples
        --------
        >>> fit.correlation("score", "performance", by="cluster").contrasts  # doctest: +SKIP
        """
        return self._correlation([x, y], as_names(given), method, by, matrix=False)

    def correlation_matrix(
        self,
        x: Sequence[str],
        y: Any = None,
        *,
        given: Any = None,
        method: str = "pearson",
        by: str | None = None,
    ) -> Result:
        """Estimate the population correlation of every pair of columns.

        Parameters
        ----------
        x, y, given, method, by
            As for `Study.correlation_matrix`.

        Returns
        -------
        Result
            Indexed by pair.

        Raises
        ------
        DataError
            If the story lacks a column.

        Examples
        --------
        >>> fit.correlation_matrix(["score", "cluster", "performance"])  # doctest: +SKIP
        """
        names = [*as_names(x), *as_names(y)]
        return self._correlation(names, as_names(given), method, by, matrix=True)

    def mean(self, y: str, *, by: str | None = None) -> Result:
        """Estimate the population mean of a column.

        Parameters
        ----------
        y, by
            As for `Study.mean`.

        Returns
        -------
        Result

        Raises
        ------
        DataError
            If the story lacks a column.

        Examples
        --------
        >>> fit.mean("performance", by="hired")  # doctest: +SKIP
        """
        return self._pools.answer(lambda pools: questions.mean(pools, y), [y], by)

    def quantile(
        self, y: str, q: float | Sequence[float] = 0.5, *, by: str | None = None
    ) -> Result:
        """Estimate quantiles of a column in the population.

        Parameters
        ----------
        y, q, by
            As for `Study.quantile`.

        Returns
        -------
        Result

        Raises
        ------
        DataError
            If the story lacks a column, or `q` is not between 0 and 1.

        Examples
        --------
        >>> fit.quantile("performance", [0.25, 0.75])  # doctest: +SKIP
        """
        return self._pools.answer(lambda pools: questions.quantile(pools, y, q), [y], by)

    def regression(
        self, formula: str, *, family: str = "gaussian", by: str | None = None
    ) -> Result:
        """Estimate the regression that the whole population would give.

        Parameters
        ----------
        formula, family, by
            As for `Study.regression`.

        Returns
        -------
        Result
            Indexed by term, with the parts that a study gives.

        Raises
        ------
        DataError
            If the story lacks a column, or the terms are collinear.

        Examples
        --------
        >>> fit.regression("performance ~ score")  # doctest: +SKIP
        """
        require_choice("family", family, FAMILIES)
        parsed = parse_regression(formula)
        names = as_names([*parsed.predictors, *parsed.outcomes])
        return self._pools.answer(lambda pools: regress(pools, parsed, family), names, by)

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
        function, x, y, by
            As for `Study.from_moments`.

        Returns
        -------
        Result

        Raises
        ------
        DataError
            If the story lacks a column, or the function returns anything but finite numbers.

        Examples
        --------
        >>> fit.from_moments(lambda _, cov: cov.iloc[0, 0] ** 0.5, ["score"])  # doctest: +SKIP
        """
        names = as_names([*as_names(x), *as_names(y)])
        return self._pools.answer(lambda p: questions.from_moments(p, names, function), names, by)

    def save(self, path: str | PathLike[str], *, rows: bool = False) -> None:
        """Write the fit as a plain `Result`: a file holds no model, and so answers no questions.

        Parameters
        ----------
        path, rows
            As for `Result.save`.

        Examples
        --------
        >>> fit.save("fit.nc")  # doctest: +SKIP
        """
        state = {name: value for name, value in self.__getstate__().items() if name != "_pools"}
        Result(**state).save(path, rows=rows)

    def _correlation(
        self, names: list[Any], given: Sequence[Any], method: str, by: Any, *, matrix: bool
    ) -> Result:
        require_choice("method", method, questions.CORRELATIONS)
        return self._pools.answer(
            lambda pools: questions.correlation(pools, names, given, method, matrix=matrix),
            as_names([*names, *given]),
            by,
        )
