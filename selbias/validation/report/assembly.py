"""The report's sections in their order, and the files that they are written to."""

from datetime import date
from itertools import count
from os import PathLike
from pathlib import Path

from selbias.errors import DataError
from selbias.progress import progress
from selbias.results.document import Block, Bullets, Grid, write_document
from selbias.results.workbook import check_workbook, write_workbook
from selbias.results.writing import destination
from selbias.validation.report import (
    adverse_impact,
    battery,
    decisions,
    fairness,
    methods,
    sample,
    scrutiny,
    summary,
    validity,
)
from selbias.validation.report.request import Request

SECTIONS = {
    "Summary": summary.summary,
    "The study": sample.details,
    "Sample and selection": sample.people,
    "Validity": validity.section,
    "The predictors together": battery.section,
    "Using the scores": decisions.section,
    "Adverse impact": adverse_impact.section,
    "Fairness": fairness.section,
    "Other corrections": scrutiny.corrections,
    "Sensitivity": scrutiny.sensitivity,
    "Checks": scrutiny.checks,
    "Assumptions": methods.assumptions,
}

type File = str | PathLike[str]


def write_report(
    request: Request, path: File | None, workbook: File | None, title: str | None
) -> Path:
    """Write the report. A mistake in the call is raised; a limit of the data is reported."""
    path = _unused_name() if path is None else path
    if destination(path).suffix.lower() not in (".html", ".htm"):
        raise DataError(
            f"The report is a web page, so its name must end in .html; got {str(path)!r}."
        )
    if workbook is not None:
        check_workbook(workbook)
    options = request.options
    options.check(request.table)
    # Reading these raises any fault in the columns, the controls or the graph's names.
    _ = request.corrected, request.observed
    sections = _sections(request)
    title = title or f"Validation of {request.names(options.x)} against {request.name(options.y)}"
    if workbook is not None:
        grids = [one for blocks in sections.values() for one in blocks if isinstance(one, Grid)]
        write_workbook(workbook, title, grids)
    subtitle = f"Written by selbias on {date.today().isoformat()}. It holds no individual's record."
    return write_document(path, title, subtitle, sections)


def _sections(request: Request) -> dict[str, list[Block]]:
    sections = {
        heading: request.attempt(heading, section)
        for heading, section in progress(SECTIONS.items(), "Writing the report")
    }
    if request.omitted:
        by_reason: dict[str, list[str]] = {}
        for what, why in request.omitted.items():
            by_reason.setdefault(why, []).append(what)
        items = [(f"{'; '.join(parts)}.", why) for why, parts in by_reason.items()]
        sections["What could not be estimated"] = [Bullets(items)]
    sections["Methods"] = list(methods.methods(request))
    sections["References"] = [methods.references(sections)]
    tidy = {heading: _without_blanks(blocks) for heading, blocks in sections.items()}
    return {heading: blocks for heading, blocks in tidy.items() if blocks}


def _without_blanks(blocks: list[Block]) -> list[Block]:
    trimmed = [block.trimmed() if isinstance(block, Grid) else block for block in blocks]
    return [block for block in trimmed if not isinstance(block, Grid) or block.rows]


def _unused_name() -> str:
    names = (f"validation-report{f'-{number}' * (number > 1)}.html" for number in count(1))
    return next(name for name in names if not Path(name).exists())
