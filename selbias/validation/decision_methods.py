"""The methods of a study that say what using a predictor would do."""

from typing import Any

import pandas as pd

from selbias.results.result import Result
from selbias.validation.fairness_methods import Fairness


class Decisions(Fairness):
    """Expectancy, cut scores and utility."""

    def expectancy(self, x: str, y: str, *, bands: Any = 5, success: float | None = None) -> Result:
        """Estimate the mean of `y` in each band of `x`, if everyone in it were selected.

        Parameters
        ----------
        x, y : str
            The predictor and the criterion.
        bands : int or list of float
            A number of about equal bands of the population, or the cut scores between bands.
        success : float, optional
            Estimate the share with `y` at or above this instead.

        Returns
        -------
        Result
            By band.

        Raises
        ------
        DataError
            If a column or an option cannot be used, or a band holds fewer than 10 rows.
        NotRecoverableError, OverlapError
            If the graph check fails, or part of the population had no real chance.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> list(study.expectancy("score", "performance", bands=[90, 110]).estimate.index)
        ['under 90', '90 to under 110', '110 or more']
        """
        from selbias.validation.expectancy import expectancy

        return expectancy(self._setup.analysis([x], [y]), bands, success)

    def cut_scores(
        self,
        x: str,
        y: str,
        *,
        success: float | None = None,
        group: str | None = None,
        cuts: Any = None,
        reference: Any = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Return what each candidate cut score would do, if all who reached it were hired.

        Parameters
        ----------
        x, y : str
            The predictor and the criterion.
        success : float, optional
            The least `y` that counts as success. For a binary `y`, by default its higher value.
        group : str, optional
            A column of groups, known for all applicants.
        cuts : float or list of float, optional
            Up to 50 passing scores; by default the population's deciles, rounded.
        reference : optional
            By default, the group with the highest pass rate at each cut.
        prob : float
            The probability inside the intervals.

        Returns
        -------
        pandas.DataFrame
            By cut, with ``_lower`` and ``_upper`` ends: ``pass_rate``, and the ``mean_outcome`` of
            those who pass. With `success`: their ``success_rate``; ``false_rejections`` and
            ``false_acceptances``, as shares of all applicants; and ``successes_rejected``, as a
            share of those who would succeed. With `group`: the lowest ``impact_ratio``, which is
            of ``impact_group`` to ``reference_group``, and each ``pass_rate[<group>]``. Its
            ``plot()`` draws the rates.

        Raises
        ------
        DataError
            If a column or an option cannot be used, or a cut has fewer than 10 rows on one side.
        NotRecoverableError, OverlapError
            If the graph check fails, or part of the population had no real chance.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> table = study.cut_scores("score", "performance", success=50, cuts=[90, 100, 110])
        >>> table["success_rate"].is_monotonic_increasing
        True
        """
        from selbias.validation.cut_scores import cut_scores

        return cut_scores(
            self._setup,
            self._setup.analysis([x], [y]),
            self.impact_ratios,
            cuts=cuts,
            success=success,
            group=group,
            reference=reference,
            prob=prob,
        )

    def utility(
        self,
        x: str,
        y: str,
        *,
        selection_ratio: float,
        sd_y: float = 1.0,
        hires: float = 1,
        tenure: float = 1,
        cost: float = 0,
        success: float | None = None,
        base_rate: float | None = None,
        reliability: float | Result | None = None,
        reliability_se: float = 0.0,
        reliability_in: str = "selected",
    ) -> Result:
        """Estimate the gain from choosing top-down on `x`, over choosing at random.

        The gain is ``hires * (tenure * validity * sd_y * mean_z - cost / selection_ratio)``, where
        ``mean_z`` is the mean standard score of the top share of the population.

        Parameters
        ----------
        x, y : str
            The predictor and the criterion.
        selection_ratio : float
            The share of applicants chosen.
        sd_y : float
            What an SD of performance is worth in one period. By default the gain is in SDs.
        hires, tenure : float
            The number hired, and the periods that each stays.
        cost : float
            The cost of assessing one applicant.
        success, base_rate : float, optional
            For Taylor and Russell's success rate: the least `y` that counts as success, or else the
            share of all applicants who would succeed.
        reliability, reliability_se, reliability_in : optional
            As for `operational_validity`, which is then the validity used. With `success`, the
            success rate still concerns `y` as it is measured.

        Returns
        -------
        Result
            With the parts ``validity`` and ``mean_z``; and ``success_rate`` and ``base_rate`` if
            either option is given or `y` is binary.

        Raises
        ------
        DataError
            If a column or an option cannot be used.
        NotRecoverableError, OverlapError
            If the graph check fails, or part of the population had no real chance.

        References
        ----------
        Brogden, *When testing pays off*.

        Taylor and Russell, *The relationship of validity coefficients to the practical
        effectiveness of tests in selection*.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> gain = study.utility("score", "performance", selection_ratio=0.2, sd_y=12_000)
        >>> 8_000 < gain.estimate < 12_000
        True
        """
        from selbias.validation.utility import Programme, utility
        from selbias.validation.validity import Reliability

        plan = Programme(
            selection_ratio=selection_ratio,
            sd_y=sd_y,
            hires=hires,
            tenure=tenure,
            cost=cost,
            success=success,
            base_rate=base_rate,
        )
        uncertain = reliability_se, reliability_in
        given = None if reliability is None else Reliability(reliability, *uncertain)
        return utility(self._setup.analysis([x], [y]), plan, given)
