"""The method of a study that writes its validation report."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from selbias.analysis.options import as_names
from selbias.analysis.robustness import Robustness
from selbias.results.result import Result
from selbias.validation.fairness_methods import Fairness
from selbias.validation.validity_methods import Validity


class Reporting(Validity, Fairness, Robustness):
    """The validation report."""

    def report(
        self,
        x: str | Sequence[str],
        y: str,
        *,
        path: str | PathLike[str] | None = None,
        workbook: str | PathLike[str] | None = None,
        title: str | None = None,
        labels: Mapping[Any, str] | None = None,
        details: Mapping[str, str] | None = None,
        reliability: float | Result | None = None,
        reliability_se: float = 0.0,
        reliability_in: str = "selected",
        weights: Mapping[Any, float] | None = None,
        over: Any = None,
        group: str | Sequence[str] | None = None,
        reference: Any = None,
        stage: str | Sequence[str] | None = None,
        within: str | Sequence[str] | None = None,
        smallest_group: int = 10,
        cutoff: float | Mapping[Any, float] | None = None,
        bands: Any = 5,
        success: float | None = None,
        selection_ratio: float | None = None,
        value_sd: float | None = None,
        tenure: Sequence[str] | None = None,
        sd_x: float | None = None,
        sd_y: float | None = None,
        threshold: float = 0.0,
        prob: float = 0.95,
    ) -> Path:
        """Write a validation report: one HTML file that holds no individual's row.

        Under a cut-off it gives the linear and the flexible correction side by side. Whatever the
        data cannot give, as after a failed graph check, is listed with its reason.

        Parameters
        ----------
        x : str or list of str
            The predictors. Several are also judged together, as a battery.
        y : str
            The criterion.
        path : str or Path, optional
            Ends in ``.html``. A file already there is replaced once the new one is complete. By
            default ``validation-report.html``, numbered if that name is taken.
        workbook : str or Path, optional
            Also save the tables in this ``.xlsx`` file. Only one that selbias wrote is replaced.
        title : str, optional
            The page's heading.
        labels : dict, optional
            What to call each column.
        details : dict, optional
            Your own text for section 15B of the Uniform Guidelines, under the keys ``employer``,
            ``dates``, ``setting``, ``job_analysis``, ``jobs``, ``criterion``, ``sample``,
            ``measures``, ``alternatives``, ``uses``, ``source_data``, ``contact`` and ``accuracy``.
        reliability, reliability_se, reliability_in
            As for `operational_validity`.
        weights : dict, optional
            Your composite's weights on standard scores, shown beside equal and fitted ones.
        over
            As for `incremental_validity`.
        group : str or list of str, optional
            The columns of groups, each examined for adverse impact and fairness.
        reference : optional
            The reference group, or a dict of them by column. Adverse impact is also given against
            the highest rate.
        stage : str or list of str, optional
            The hurdles that were the employer's decisions, which alone give findings of adverse
            impact. It is needed if there are several hurdles.
        within
            As for `impact_ratios`.
        smallest_group : int
            Groups of fewer people are neither named nor shown.
        cutoff : float or dict, optional
            A proposed cut score, or a dict of them by predictor.
        bands, success
            As for `expectancy`. `success` also adds a table of cut scores.
        selection_ratio, value_sd : float, optional
            For `utility`: the share to be hired, and what one SD of `y` is worth.
        tenure : pair of str, optional
            For `retention`: the columns of the time employed, and of whether the person left.
        sd_x, sd_y, threshold, prob
            As for `compare` and `sensitivity`.

        Returns
        -------
        pathlib.Path
            The page that was written.

        Raises
        ------
        DataError, GraphError
            If an option or a column cannot be used. Nothing is then written.

        References
        ----------
        Uniform Guidelines on Employee Selection Procedures, 29 CFR 1607.14B and 1607.15B.

        Examples
        --------
        >>> import tempfile
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example(n=600).data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"], draws=500)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     study.report("score", "performance", path=f"{folder}/report.html").name
        'report.html'
        """
        from selbias.validation.report.assembly import write_report
        from selbias.validation.report.options import ReportOptions
        from selbias.validation.report.request import Request

        options = ReportOptions(
            x=as_names(x),
            y=y,
            labels=labels or {},
            details=details or {},
            reliability=reliability,
            reliability_se=reliability_se,
            reliability_in=reliability_in,
            weights=weights,
            over=as_names(over),
            group=as_names(group),
            reference=reference,
            stage=as_names(stage),
            within=as_names(within),
            smallest_group=smallest_group,
            cutoff=cutoff,
            bands=bands,
            success=success,
            selection_ratio=selection_ratio,
            value_sd=value_sd,
            tenure=as_names(tenure),
            sd_x=sd_x,
            sd_y=sd_y,
            threshold=threshold,
            prob=prob,
        )
        return write_report(Request(self, options), path, workbook, title)
