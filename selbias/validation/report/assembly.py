"""The report's sections in their order, and the checks made before any is computed."""

from datetime import date
from math import inf
from os import PathLike
from pathlib import Path

from selbias.analysis.checks import require_between
from selbias.errors import DataError
from selbias.progress import progress
from selbias.results.document import write_document
from selbias.results.writing import destination
from selbias.validation.expectancy import read_bands
from selbias.validation.report import account, findings, scrutiny, summary
from selbias.validation.report.request import Request, attempt
from selbias.validation.groups import read_grouping

SECTIONS = {
    "Summary": summary.summary,
    "Data and selection": account.data,
    "Assumptions": account.assumptions,
    "Estimates": findings.estimates,
    "Expected outcome by band": findings.bands,
    "Groups": findings.groups,
    "Comparison of corrections": scrutiny.comparison,
    "Diagnostics": scrutiny.diagnostics,
    "Sensitivity": scrutiny.sensitivity,
    "Methods": account.methods,
    "Terms": account.terms,
}


def write_report(request: Request, path: str | PathLike[str], title: str | None) -> Path:
    """Write the report. A mistake in the call is raised; a limit of the data is reported."""
    if destination(path).suffix.lower() not in (".html", ".htm"):
        raise DataError(
            f"The report is a web page, so its name must end in .html; got {str(path)!r}."
        )
    _check(request)
    sections = {
        heading: attempt(request, section)
        for heading, section in progress(SECTIONS.items(), "Writing the report")
    }
    return write_document(
        path,
        title or f"Validation report: {request.x} as a predictor of {request.y}",
        f"Written by selbias on {date.today().isoformat()}. It holds no individual's record.",
        sections,
    )


def _check(request: Request) -> None:
    require_between("prob", request.prob, 0, 1)
    require_between("threshold", request.threshold, -1, 1)
    for option, low in {"sd_x": 0, "sd_y": 0, "cutoff": -inf, "success": -inf}.items():
        if (value := getattr(request, option)) is not None:
            require_between(option, value, low)
    read_bands(request.bands)
    for name in request.over:
        request.setup.table.series(name)
    if request.group is not None:
        groups = read_grouping(request.setup.table, request.group)
        if request.reference is not None:
            groups.reference(request.reference, groups.total())
    elif request.cutoff is not None or request.reference is not None:
        raise DataError("cutoff= and reference= compare groups. Add group=.")
    # Reading these raises any fault in the two columns, the controls or the graph's names.
    _ = request.observed, request.refusal or request.corrected
