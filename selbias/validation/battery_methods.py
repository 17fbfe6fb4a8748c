"""The methods of a study that judge several predictors together."""

from typing import Any

import pandas as pd

from selbias.analysis.estimates import Estimates
from selbias.analysis.options import as_names
from selbias.results.result import Result


class Batteries(Estimates):
    """Composites, what a predictor adds, and the trade-off between validity and impact."""

    def battery(
        self, x: Any, y: str, *, weights: Any = "fitted", standardize: bool = True
    ) -> Result:
        """Estimate the validity that a composite of predictors would have in new applicants.

        Parameters
        ----------
        x : list of str
            Two or more predictors.
        y : str
            The criterion.
        weights : {"fitted", "unit"}, list or dict
            Least-squares weights on the corrected matrix, equal weights, or your own.
        standardize : bool
            Whether unit and given weights apply to the population's standard scores, or else to
            the raw scores.

        Returns
        -------
        Result
            The cross-validity, with the parts ``r`` (the corrected matrix, by pair),
            ``validities``, ``differences`` (between each two validities), ``weights`` (on standard
            scores) and ``composite``. For fitted weights that is the population's multiple R, net
            of chance; for others it equals the cross-validity.

        Raises
        ------
        DataError
            If a column or an option cannot be used, or the predictors are collinear.
        NotRecoverableError, OverlapError
            If the graph check fails, or part of the population had no real chance.

        References
        ----------
        Efron, *Estimating the error rate of a prediction rule: improvement on cross-validation*.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> battery = study.battery(["score", "interview"], "performance", weights="unit")
        >>> bool(battery.estimate > battery.validities.estimate.max())
        True
        """
        from selbias.validation.battery import battery

        return battery(self._setup.analysis(as_names(x), [y]), weights, standardize=standardize)

    def incremental_validity(self, x: Any, y: str, *, over: Any) -> Result:
        """Estimate the ΔR² for `y` from adding the columns `x` to the columns `over`.

        Parameters
        ----------
        x, over : str or list of str
            The predictors added, and those already in use.
        y : str
            The criterion.

        Returns
        -------
        Result
            Net of what chance would explain, with the parts ``r_squared`` (before and after),
            ``delta_r`` and ``betas``.

        Raises
        ------
        DataError
            If a column or an option cannot be used, or the predictors are collinear.
        NotRecoverableError, OverlapError
            If the graph check fails, or part of the population had no real chance.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> study.incremental_validity("score", "performance", over="interview").interval()[0] > 0
        True
        """
        from selbias.validation.battery import incremental_validity

        x, over = as_names(x), as_names(over)
        return incremental_validity(self._setup.analysis([*x, *over], [y]), x, over)

    def tradeoff(
        self,
        x: Any,
        y: str,
        *,
        group: str,
        selection_ratio: float = 0.2,
        reference: Any = None,
        points: int = 11,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Return the composites that give the most validity for their adverse impact.

        Parameters
        ----------
        x : list of str
            Two to eight predictors, on each of which a higher score is better.
        y : str
            The criterion.
        group : str
            A column of groups, known for all applicants.
        selection_ratio : float
            The share chosen top-down, for the impact ratios.
        reference : optional
            By default, the group that scores highest on each composite.
        points : int
            The most composites to list.
        prob : float
            The probability inside the intervals.

        Returns
        -------
        pandas.DataFrame
            From the most valid composite to the one of least impact: ``weight_<name>`` on each
            standard score, and ``validity``, ``d`` and ``impact_ratio`` with their ``_lower`` and
            ``_upper`` ends. The last two compare ``impact_group``, which does worst, with
            ``reference_group``. Its ``plot()`` draws the curve.

        Raises
        ------
        DataError
            If a column or an option cannot be used, or fewer than two groups are large enough.
        NotRecoverableError, OverlapError
            If the graph check fails, or part of the population had no real chance.

        References
        ----------
        De Corte, Lievens and Sackett, *Combining predictors to achieve optimal trade-offs between
        selection quality and adverse impact*.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> curve = study.tradeoff(["score", "interview"], "performance", group="site")
        >>> curve["d"].is_monotonic_increasing
        True
        """
        from selbias.validation.tradeoff import tradeoff

        analysis = self._setup.analysis(as_names(x), [y])
        return tradeoff(self._setup, analysis, group, reference, selection_ratio, points, prob)
