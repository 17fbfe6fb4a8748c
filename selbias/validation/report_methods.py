"""The method of a study that writes its validation report."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selbias.analysis.options import as_names
from selbias.analysis.robustness import Robustness
from selbias.validation.fairness_methods import Fairness
from selbias.validation.validity_methods import Validity

if TYPE_CHECKING:
    pass


class Reporting(Validity, Fairness, Robustness):
    """The validation report."""

    def report(
        self,
        x: str,
        y: str,
        *,
        path: str | PathLike[str],
        title: str | None = None,
        reliability: float | None = None,
        reliability_se: float = 0.0,
        reliability_in: str = "selected",
        over: Any = None,
        group: str | None = None,
        reference: Any = None,
        cutoff: float | None = None,
        bands: Any = 5,
        success: float | None = None,
        sd_x: float | None = None,
        sd_y: float | None = None,
        threshold: float = 0.0,
        prob: float = 0.95,
    ) -> Path:
        """Write a validation report: one HTML file that holds no individual's row.

        A section that cannot be computed, as after a failed graph check, says why.

        Parameters
        ----------
        x, y : str
        path : str or Path
            Ends in ``.html``. A file already there is replaced once the new one is complete.
        title : str, optional
        reliability, reliability_se, reliability_in
            As for `operational_validity`.
        over
            As for `incremental_validity`.
        group, reference, cutoff
            As for `impact_ratios`, `subgroup_differences` and `differential_prediction`.
        bands, success
            As for `expectancy`.
        sd_x, sd_y, threshold, prob
            As for `compare` and `sensitivity`.

        Returns
        -------
        pathlib.Path
            The file that was written.
        """
        from selbias.validation.report.assembly import write_report
        from selbias.validation.report.request import Request
        from selbias.validation.validity import Reliability

        given = None
        if reliability is not None or reliability_se:
            given = Reliability(reliability, reliability_se, reliability_in)
        request = Request(
            setup=self._setup,
            x=x,
            y=y,
            reliability=given,
            over=as_names(over),
            group=group,
            reference=reference,
            cutoff=cutoff,
            bands=bands,
            success=success,
            sd_x=sd_x,
            sd_y=sd_y,
            threshold=threshold,
            prob=prob,
        )
        return write_report(request, path, title)
