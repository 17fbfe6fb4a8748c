"""The methods of a study that compare groups."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from selbias.analysis.estimates import Estimates
from selbias.analysis.options import as_names
from selbias.results.result import Result

if TYPE_CHECKING:
    pass


class Fairness(Estimates):
    """Adverse impact, group differences and differential prediction."""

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
        from selbias.validation.subgroups import by_group, differential_prediction

        return differential_prediction(by_group(self._setup, [x], y, group), reference, at)

    def subgroup_differences(self, x: Any, y: str, *, group: str, reference: Any = None) -> Result:
        """Estimate Cohen's d between groups, on one or more predictors `x` and on `y`.

        `reference` is as for `differential_prediction`. The part ``moments`` has each group's means
        and SDs.
        """
        from selbias.validation.subgroups import by_group, subgroup_differences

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
        from selbias.validation.subgroups import impact_ratios

        return impact_ratios(
            self._setup, group, x=x, cutoff=cutoff, stage=stage, reference=reference, prob=prob
        )
