"""The report's account of the study: the author's words, the people and how they were chosen."""

from collections.abc import Iterator

import numpy as np

from selbias.analysis.identification import identify
from selbias.errors import NotRecoverableError
from selbias.results.document import Block, Grid, Picture, Text
from selbias.validation.report import phrasing as say
from selbias.validation.report.adverse_impact import employers_stages
from selbias.validation.report.options import DETAILS
from selbias.validation.report.request import Request

_KINDS = {"binary": "two values", "ordinal": "ordered levels", "positive": "amount"}


def details(request: Request) -> Iterator[Block]:
    given = {key: str(text) for key, text in request.options.details.items() if str(text).strip()}
    for key, (heading, paragraph) in DETAILS.items():
        if key in given:
            yield Text(f"{heading} (15B({paragraph}))", "heading")
            yield Text(given[key])
    if lacking := [
        f"{heading} ({at})" for key, (heading, at) in DETAILS.items() if key not in given
    ]:
        yield Text(
            "Section 15B of the Uniform Guidelines asks for more than the data can supply. The "
            f"author has yet to add these paragraphs: {'; '.join(lacking)}.",
            "caution",
        )


def people(request: Request) -> Iterator[Block]:
    table, options = request.table, request.options
    count, others = int(table.selected.sum()), int((~table.selected).sum())
    if table.nested:
        source = f"They come from a pool of {count + others:,} applicants."
    elif table.margins:
        source = (
            f"Applicants are described by published figures for {request.names(table.margins)}."
        )
    elif table.exact.any():
        source = "Applicants are described by a table of counts."
    else:
        rows = f"a reference sample of {others:,}" if others else "the sample's own weights"
        source = f"Applicants are described by {rows}."
    yield Text(
        say.sentences(
            f"The validation sample is the {count:,} people for whom the criterion, "
            f"{request.name(options.y)}, is known. {source}",
            *_design(request),
        )
    )
    if table.nested:
        yield _hurdles(request)
    yield _measures(request)
    if request.setup.graph is not None:
        yield from _graph(request)


def _hurdles(request: Request) -> Grid:
    table, decided = request.table, employers_stages(request)
    reached = [int((table.passed >= level).sum()) for level in range(table.last + 1)]
    controls = request.controls
    rows = [
        (
            request.name(stage),
            say.count(before),
            say.count(after),
            say.percent(after / before),
            ("yes" if stage in decided else "no") * bool(request.options.stage),
            request.names(controls[at]) if controls[at] else "",
        )
        for at, (stage, before, after) in enumerate(
            zip(table.stages, reached, reached[1:], strict=False)
        )
    ]
    header = [
        "Hurdle",
        "Reached it",
        "Passed it",
        "Rate",
        "Employer's decision",
        "Taken to depend on",
    ]
    return Grid("From the applicants to the validation sample", header, rows)


def _design(request: Request) -> Iterator[str]:
    table, rater = request.table, request.setup.options.rater
    if request.corrected and request.within_overlap:
        method = request.first.method
        yield (
            f"The corrected figures describe only the {method.n_population:,} who had a real "
            f"chance of selection, and rest on {method.n_selected:,} of the sample."
        )
    if rater is not None:
        yield f"The ratings were made by {table.series(rater, table.last).nunique():,} raters."
    if np.ptp(table.design_weights):
        yield "Rates and corrected figures use the sampling weights; counts do not."
    if table.cluster is not None:
        clusters = len(np.unique(table.cluster[table.selected]))
        yield f"The sample falls in {clusters:,} clusters, which corrected figures allow for."


def _measures(request: Request) -> Grid:
    table, options, rows = request.table, request.options, []
    controls = [name for stage in request.controls for name in stage]
    roles = {
        "predictor": (*options.x, *options.over),
        "criterion": (options.y,),
        "control": controls,
    }
    for name in dict.fromkeys(name for names in roles.values() for name in names):
        level = table.last if table.margins else table.measured_from(name)
        level = table.last if name == options.y else level
        among = f"those who passed “{request.name(table.stages[level - 1])}”"
        among = among if table.nested else "the validation sample"
        missing = [table.column(name, at).missing.sum() for at in (level, table.last)]
        rows.append(
            (
                request.name(name),
                say.joined(role for role, names in roles.items() if name in names),
                _KINDS.get(kind := table.kind(name), kind),
                among if level else "everyone",
                *(say.count(one) if any(missing) else "" for one in missing),
            )
        )
    return Grid(
        "The measures",
        ["Measure", "Role", "Kind", "Recorded for", "Missing", "Missing in the validation sample"],
        rows,
        "Nobody was dropped from a corrected figure for want of a score."
        * any(row[-1] for row in rows),
    )


def _graph(request: Request) -> Iterator[Block]:
    from matplotlib.figure import Figure

    setup, options = request.setup, request.options
    assert setup.graph is not None
    try:
        found = identify(setup.table, setup.graph, setup.controls, options.x, [options.y]).verdict
    except NotRecoverableError as failure:
        found = failure.verdict
    yield Text("The graph of selection", "heading")
    if found:
        controls = dict.fromkeys(name for stage in request.controls for name in stage)
        given = f"Given {request.names(controls)}, selection" if controls else "Selection"
        yield Text(
            f"{given} is unrelated to the measures in this graph, so it can be corrected for."
        )
    else:
        yield Text(say.sentences(*found.sentences()[:2]), "stop")
    figure = Figure(figsize=(7.6, min(2.5 + 0.25 * len(setup.graph.dag), 8)), layout="constrained")
    found.plot(ax=figure.add_subplot())
    yield Picture.of(
        figure,
        "The analyst's account of what causes what",
        say.sentences(
            "Each arrow runs from a cause to its effect. The verdict follows from the graph by "
            "Theorem 1 of Tran and Aussem, and is only as good as the graph.",
            *(f"“{n}” is {request.name(n)}." for n in setup.graph.dag if n in options.labels),
        ),
    )
