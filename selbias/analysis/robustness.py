"""The methods of a study that show how far an answer depends on its assumptions."""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any, Self, cast

import pandas as pd

from selbias.analysis.checks import require_between
from selbias.analysis.estimates import Estimates
from selbias.errors import DataError
from selbias.results.result import Result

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

        Raises
        ------
        DataError
            If a column or an option cannot be used.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> estimates = study.compare("score", "performance")["estimate"]
        >>> bool(estimates["Default"] > estimates["Uncorrected"])
        True
        """
        from selbias.analysis.comparison import compare

        return compare(self._setup, x, y, sd_x=sd_x, sd_y=sd_y, prob=prob)

    def plot_comparison(
        self, x: str, y: str, *, prob: float = 0.95, ax: "Axes | None" = None, **sds: float
    ) -> "Axes":
        """Draw `compare` as a forest plot.

        Parameters
        ----------
        x, y, prob, **sds
            As for `compare`.
        ax : matplotlib.axes.Axes, optional
            By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        DataError
            If a column or an option cannot be used.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> ax = study.plot_comparison("score", "performance")
        """
        from selbias.results.forest import plot_comparison

        table = self.compare(x, y, prob=prob, **sds)
        return plot_comparison(table, f"Correlation of {x} and {y}", prob, ax)

    def sensitivity(
        self,
        x: str | Callable[[Self], Result],
        y: str | None = None,
        *,
        odds_ratios: Any = None,
        threshold: float | None = None,
        stage: str | None = None,
        prob: float = 0.95,
    ) -> "Sensitivity":
        """Trace an estimate as selection is allowed to depend on the outcome beyond the controls.

        Parameters
        ----------
        x : str or callable
            A predictor, for its correlation with `y`. Or a function that takes a study and returns
            any of its results that is one number, such as ``lambda s: s.mean("performance")``.
        y : str, optional
            The outcome that selection depends on. With a function, by default the estimate's own.
        odds_ratios : float or list of float, optional
            How the odds of selection change per SD of `y` among the selected, from 0.01 to 100. By
            default from 1/4 to 4. An odds ratio of 1, the study's own assumption, is always added.
        threshold : float, optional
            The value that the tipping points refer to; by default 0, or 1 for a ratio.
        stage : str, optional
            The hurdle that depends on `y`; by default the last at which `y` is unknown. For an
            effect, naming the treatment varies unmeasured confounding instead.
        prob : float
            The probability inside the intervals.

        Returns
        -------
        Sensitivity
            The estimate at each odds ratio, with tipping points and the controls' own strengths.

        Raises
        ------
        DataError
            If a column or an option cannot be used, or `y` is known before the hurdle.
        NotRecoverableError, OverlapError
            If the estimate itself cannot be made.

        References
        ----------
        Scharfstein, Rotnitzky and Robins, *Adjusting for nonignorable drop-out using semiparametric
        nonresponse models*.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=1_000).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> study.sensitivity("score", "performance", odds_ratios=2).table.index.tolist()
        [1.0, 2.0]
        >>> found = study.sensitivity(lambda s: s.mean("performance"), odds_ratios=[0.5, 2])
        >>> found.table["estimate"].is_monotonic_decreasing
        True
        """
        from selbias.analysis.sensitivity import sensitivity

        if not callable(x):
            if y is None or isinstance(x, Result):
                raise DataError(
                    "Give a predictor and an outcome, or a function that makes the estimate, as in "
                    "sensitivity(lambda s: s.mean('performance'))."
                )
            require_between("threshold", 0 if threshold is None else threshold, -1, 1)

        def ask(tilt: Any) -> Result:
            study = copy(self)
            study._setup = self._setup.with_options(tilt=tilt)
            return x(study) if callable(x) else study.correlation(x, cast(str, y))

        return sensitivity(
            self._setup,
            ask,
            y,
            odds_ratios=odds_ratios,
            threshold=threshold,
            stage=stage,
            prob=prob,
        )
