"""The methods of a study that judge predictors and the decisions made with them."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from selbias.analysis.estimates import Estimates
from selbias.analysis.options import as_names
from selbias.results.result import Result

if TYPE_CHECKING:
    pass


class Validity(Estimates):
    """Validity, batteries and decisions."""

    def describe(self, x: str, y: str, *, prob: float = 0.95) -> pd.DataFrame:
        """Return r, means, SDs and SD ratios, among the selected and in the population.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``lower``, ``upper`` and ``n``, indexed like ``("r", "population")``,
            ``("mean of score", "selected")`` and ``("SD of score", "ratio")``.
        """
        from selbias.validation.validity import describe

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
        from selbias.validation.validity import Reliability, operational_validity

        given = Reliability(reliability, reliability_se, reliability_in)
        return operational_validity(self._setup.analysis([x], [y]), given)

    def incremental_validity(self, x: Any, y: str, *, over: Any) -> Result:
        """Estimate the ΔR² for `y` from adding the columns `x` to the columns `over`.

        Returns
        -------
        Result
            With the parts ``r_squared`` (before and after), ``delta_r`` and ``betas``.
        """
        from selbias.validation.validity import incremental_validity

        x, over = as_names(x), as_names(over)
        return incremental_validity(self._setup.analysis([*x, *over], [y]), x, over)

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
        from selbias.validation.expectancy import expectancy

        return expectancy(self._setup.analysis([x], [y]), bands, success)
