"""The methods of a study that show how far an answer depends on its assumptions."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from selbias.analysis.estimates import Estimates
from selbias.errors import NotRecoverableError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from selbias.results.sensitivity import Sensitivity


class Robustness(Estimates):
    """Corrections side by side, and sensitivity to selection on the outcome."""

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
