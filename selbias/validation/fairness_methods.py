"""The methods of a study that compare groups."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from selbias.analysis.estimates import Estimates
from selbias.analysis.options import as_names
from selbias.results.result import Result


class Fairness(Estimates):
    """Adverse impact, group differences and differential prediction."""

    def impact_ratios(
        self,
        group: str,
        *,
        x: str | None = None,
        cutoff: float | None = None,
        stage: str | Sequence[str] | None = None,
        within: str | Sequence[str] | None = None,
        reference: Any = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Return each group's rate of selection, its impact ratio and the tests of the gap.

        These are counts of the pool, so they need no correction and hold under any cut-off.

        Parameters
        ----------
        group : str
            The column of groups, known for everyone who reached the hurdle.
        x, cutoff : optional
            Count those with `x` at or above `cutoff`, instead of those who were in fact selected.
            People without a score are counted apart, in the column ``unscored``.
        stage : str or list of str, optional
            One hurdle, among those who reached it; or several in a row, taken as one decision.
            Without it, a study of several hurdles gives a table by hurdle and group, since some
            hurdles, such as accepting an offer or being rated, are not the employer's decisions.
        within : str or list of str, optional
            The strata in which people competed, such as requisitions.
        reference : optional
            By default the group with the highest rate, of those with 10 rows and 2% of them all.
            People who did not disclose a group are never the default.
        prob : float
            The probability inside the intervals.

        Returns
        -------
        pandas.DataFrame
            By group: ``n``, ``passed``, ``rate`` and ``ratio`` with their ``_lower`` and ``_upper``
            ends, whether it is the ``reference``, Fisher's two-sided ``fisher_p``, the two-SD
            test's ``z``, and the ``shortfall`` from an even share of the two groups' passes.
            `within` adds Mantel and Haenszel's ``mh_ratio`` of rates, ``mh_odds_ratio`` with its
            ends, ``mh_p`` and ``mh_shortfall``, and Breslow and Day's ``homogeneity_p``.
            ``reversed_within`` names the strata, or without them any categorical control, within
            which the pooled finding does not hold.

        Raises
        ------
        DataError
            If the groups or scores of the unselected are unknown, or no reference passes.

        References
        ----------
        Uniform Guidelines on Employee Selection Procedures, 29 CFR 1607.4D.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> table = study.impact_ratios("site", reference="north")
        >>> float(table.loc["north", "ratio"])
        1.0
        """
        from selbias.validation.impact import impact_ratios

        decision: dict[str, Any] = {"x": x, "cutoff": cutoff, "stage": stage, "within": within}
        return impact_ratios(self._setup, group, **decision, reference=reference, prob=prob)

    def subgroup_differences(self, x: Any, y: str, *, group: str, reference: Any = None) -> Result:
        """Estimate Cohen's d between groups in the population, on predictors and the outcome.

        A group with fewer than 10 selected rows keeps its d on the predictors, from those of its
        applicants who have a score. It has none on `y`, and a note names it.

        Parameters
        ----------
        x : str or list of str
            The predictors.
        y, group : str
            The criterion, and the column of groups.
        reference : optional
            The group that is subtracted; by default the largest that was disclosed.

        Returns
        -------
        Result
            By group and variable. The part ``moments`` has each group's means and SDs.

        Raises
        ------
        DataError, NotRecoverableError, OverlapError
            As for `correlation`.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> d = study.subgroup_differences("score", "performance", group="site")
        >>> list(d.estimate["south"].index)
        ['score', 'performance']
        """
        from selbias.validation.subgroups import Comparison, subgroup_differences

        return subgroup_differences(Comparison(self._setup, group), as_names(x), y, reference)

    def differential_prediction(
        self, x: str, y: str, *, group: str, reference: Any = None, at: float | None = None
    ) -> Result:
        """Estimate how the line of `y` on `x`, and its validity, differ between groups.

        These are the population's lines, corrected for selection; `step_down` tests those of the
        selected. A group with fewer than 10 selected rows is left out, and a note names it.

        Parameters
        ----------
        x, y, group : str
            The predictor, the criterion and the column of groups.
        reference : optional
            The group that is subtracted; by default the largest that was disclosed.
        at : float, optional
            The value of `x` at which intercepts are compared; by default its population mean.

        Returns
        -------
        Result
            By group and term. Its parts are each group's own ``lines`` and ``validity``, and the
            ``validity_difference`` from the reference.

        Raises
        ------
        DataError
            If fewer than two groups have 10 selected rows.
        NotRecoverableError, OverlapError
            As for `correlation`.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> found = study.differential_prediction("score", "performance", group="site")
        >>> list(found.validity.estimate.index)
        ['north', 'south', 'west']
        """
        from selbias.validation.subgroups import Comparison, differential_prediction

        return differential_prediction(Comparison(self._setup, group), x, y, reference, at)

    def step_down(
        self,
        x: str,
        y: str,
        *,
        group: str,
        reference: Any = None,
        at: float | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Run Cleary's step-down regressions among the selected, each group against the reference.

        The first test is of one line against two. Then come the slopes; and then the intercepts,
        given separate slopes if those differ and a common slope if not. The fits are ordinary least
        squares, uncorrected, with cluster-robust tests if the study has clusters. With
        ``rater=``, each rater has a random intercept.

        Parameters
        ----------
        x, y, group : str
            The predictor, the criterion and the column of groups.
        reference : optional
            As for `differential_prediction`.
        at : float, optional
            Where lines of different slopes are compared; by default at the two groups' mean `x`.
        alpha : float
            The level of each test.

        Returns
        -------
        pandas.DataFrame
            By group: its ``n`` with both columns; the differences in ``slope`` and ``intercept``;
            ``_f`` and ``_p`` for ``overall``, ``slope`` and ``intercept``; ``slope_p_robust``,
            which allows unequal error variances (HC3); ``delta_r_squared``; the full model's
            residual ``df``; and the ``finding``, which is "not tested" below 10 rows.

        Raises
        ------
        DataError
            If a column or the reference cannot be used.

        References
        ----------
        Lautenschlager and Mendoza, A step-down hierarchical multiple regression analysis for
        examining hypotheses about test bias in prediction.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> study.step_down("score", "performance", group="site").loc["south", "finding"]
        'no difference found'
        """
        from selbias.validation.cleary import step_down

        return step_down(self._setup, x, y, group, reference, at, alpha)
