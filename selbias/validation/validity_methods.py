"""The methods of a study that judge one predictor and its criterion."""

from typing import Any

import pandas as pd

from selbias.analysis.options import as_names
from selbias.results.result import Result
from selbias.validation.battery_methods import Batteries
from selbias.validation.decision_methods import Decisions


class Validity(Batteries, Decisions):
    """Validity, reliability and retention, with batteries and decisions."""

    def describe(self, x: str, y: str, *, prob: float = 0.95) -> pd.DataFrame:
        """Return r, means, SDs and SD ratios, among the selected and in the population.

        Parameters
        ----------
        x, y : str
            The predictor and the criterion.
        prob : float
            The probability inside the intervals.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``lower``, ``upper`` and ``n``, indexed like ``("r", "population")``,
            ``("mean of score", "selected")`` and ``("SD of score", "ratio")``.

        Raises
        ------
        DataError
            If a column or an option cannot be used.
        NotRecoverableError, OverlapError
            If the graph check fails, or part of the population had no real chance.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> table = study.describe("score", "performance")
        >>> bool(table.loc[("SD of score", "ratio"), "upper"] < 1)
        True
        """
        from selbias.validation.validity import describe

        return describe(self._setup.analysis([x], [y]), prob)

    def reliability(self, ratings: Any, *, raters: Any = None) -> Result:
        """Estimate the reliability of one rating, from people who were rated more than once.

        It is the intraclass correlation among the rated, by restricted maximum likelihood. Pass the
        result as ``reliability=``, which carries it and its uncertainty to the population, and
        steps it up if the criterion is the mean of these ratings.

        Parameters
        ----------
        ratings : list of str
            Columns of ratings on one scale. Any may have gaps, as where only some people were
            rated twice.
        raters : list of str, optional
            For each of `ratings`, the column that says who gave it. Leniency counts as error,
            unless the study removes it with ``rater=``.

        Returns
        -------
        Result
            With the parts ``average`` (the reliability of the mean of all the columns) and
            ``means`` (each column's mean).

        Raises
        ------
        DataError
            If fewer than 10 people were rated twice, or the columns are on different scales.

        References
        ----------
        Shrout and Fleiss, *Intraclass correlations: uses in assessing rater reliability*.

        Examples
        --------
        >>> import numpy as np
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> errors = np.random.default_rng(0).normal(0, 6, (2, len(pool)))
        >>> pool["first"], pool["second"] = pool["performance"].to_numpy() + errors
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> reliability = study.reliability(["first", "second"])
        >>> validity = study.operational_validity("score", "first", reliability=reliability)
        >>> validity.estimate > study.correlation("score", "first").estimate
        True
        """
        from selbias.validation.reliability import reliability

        return reliability(self._setup, as_names(ratings), raters)

    def operational_validity(
        self,
        x: str,
        y: str,
        *,
        reliability: float | Result,
        reliability_se: float = 0.0,
        reliability_in: str = "selected",
    ) -> Result:
        """Estimate the correlation corrected for selection and for unreliability in `y` alone.

        Parameters
        ----------
        x, y : str
            The predictor and the criterion.
        reliability : float or Result
            The criterion's reliability: a figure, or the result of `reliability`.
        reliability_se : float
            A figure's standard error.
        reliability_in : {"selected", "population"}
            The people on whom it was measured.

        Returns
        -------
        Result
            With the part ``reliability``, which is the population's.

        Raises
        ------
        DataError
            If a column or an option cannot be used, or the validity would pass 1.
        NotRecoverableError, OverlapError
            If the graph check fails, or part of the population had no real chance.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> result = study.operational_validity("score", "performance", reliability=0.8)
        >>> result.reliability.estimate > 0.8
        True
        """
        from selbias.validation.validity import Reliability, operational_validity

        given = Reliability(reliability, reliability_se, reliability_in)
        return operational_validity(self._setup.analysis([x], [y]), given)

    def retention(
        self, time: str, event: str, *, at: Any, x: str | None = None, bands: Any = 3
    ) -> Result:
        """Estimate the share who would still be employed at some times, had everyone been hired.

        By default this corrects Kaplan and Meier's estimate. Under ``estimator="linear"`` and
        ``"model"``, it averages Cox's model over the population.

        Parameters
        ----------
        time : str
            The time from hiring to leaving, or to when the person was last seen.
        event : str
            True for those who left, and false for those who were censored.
        at : float or list of float
            Up to 24 times, in the units of `time`.
        x : str, optional
            A predictor to judge.
        bands : int or list of float
            A number of about equal bands of `x`, or the cut scores between bands.

        Returns
        -------
        Result
            By time, with the parts ``curve`` and ``restricted_mean``. With `x`, also ``by_band``,
            ``band_curves``, ``concordance`` (the chance that the higher score stays longer) and
            ``hazard_ratio`` (for one unit of `x`, given the controls). ``plot("retention")`` draws
            the curves.

        Raises
        ------
        DataError
            If a column or an option cannot be used, or nobody was followed to a time in `at`.
        NotRecoverableError, OverlapError
            If the graph check fails, or part of the population had no real chance.

        References
        ----------
        Andersen and Perme, *Pseudo-observations in survival analysis*.

        Gönen and Heller, *Concordance probability and discriminatory power in proportional hazards
        regression*.

        Examples
        --------
        >>> import numpy as np
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> stay = np.random.default_rng(0).exponential(np.exp(pool["score"] / 35))
        >>> pool["months"] = np.where(pool["hired"], np.minimum(stay, 18), np.nan)
        >>> pool["quit"] = np.where(pool["hired"], stay < 18, np.nan)
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> study.retention("months", "quit", at=[6, 12], x="score").concordance.estimate > 0.5
        True
        """
        from selbias.validation.retention import retention

        # A graph may have one node for turnover, named for the time.
        graph = self._setup.graph
        outcomes = [time, event] if graph is not None and event in graph.dag else [time]
        return retention(self._setup.analysis(as_names(x)[:1], outcomes), time, event, at, bands)
