"""The report on validity: observed and corrected correlations, and what lies behind them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from selbias.errors import SelbiasError
from selbias.results.document import Block, Bullets, Grid, Text
from selbias.results.document_chart import Chart, Series
from selbias.results.result import Result
from selbias.validation.report import phrasing as say
from selbias.validation.report.observed import OFF_THE_LINE, band_means
from selbias.validation.report.request import Request

ASSUMES = {
    "Linear": (
        "It assumes that the criterion follows straight lines in the scores, with constant "
        "scatter, among the rejected as among the selected. This is the usual correction for range "
        "restriction (Pearson and Lawley)."
    ),
    "Flexible": (
        "It lets the lines bend and the scatter change, and assumes that what the selected show "
        "carries on smoothly among the rejected."
    ),
}


def operational(request: Request, x: Any, estimator: str | None) -> Result:
    options = request.options
    names = ("reliability", "reliability_se", "reliability_in")
    given = {name: getattr(options, name) for name in names}
    return request.under(estimator, "operational_validity", x, options.y, **given)


def headline(request: Request) -> Grid:
    """Return each predictor's observed r, n and p, and then its corrections."""
    readings = request.readings
    rows = [
        (
            request.name(x),
            say.ranged(seen[:3], 2),
            say.count(seen.n),
            say.p_value(seen.p),
            *(say.coefficient(request.ends(found[x])) for found in readings.values()),
            *(_operational_cell(request, x, name) for name in readings),
        )
        for x, seen in request.observed.items()
    ]
    corrected = [
        f"{figure}, {name.lower()}".rstrip(", ")
        for figure in ("Corrected r", "Operational validity")
        for name in readings
    ]
    return Grid(
        f"Correlations with {request.name(request.options.y)}",
        ["Predictor", "Observed r", "n", "p", *corrected],
        rows,
        say.sentences(
            f"Brackets hold {request.interval}s. The observed r is Pearson's in the validation "
            "sample, with no weights or adjustment; its two-sided p takes people as independent.",
            readings and f"Corrected figures describe {request.everyone}.",
            readings
            and request.setup.options.rater is not None
            and "They are also freed of differences in leniency between raters.",
            readings
            and request.options.reliability is not None
            and "Operational validity corrects for unreliability in the criterion too, and never "
            "in the predictor.",
        ),
    )


def main_reading(request: Request) -> str:
    """Name the correction that the rest of the report builds on."""
    return next(name for name, found in request.readings.items() if found is request.corrected)


def _operational_cell(request: Request, x: Any, reading: str) -> str:
    if request.options.reliability is None:
        return ""
    own = request.readings[reading][x].method.estimator
    estimator = request.estimator if reading == main_reading(request) else own
    try:
        return say.coefficient(request.ends(operational(request, x, estimator)))
    except SelbiasError as error:
        what = f"Operational validity of {request.name(x)}, {reading.lower()}".rstrip(", ")
        request.omitted[what] = request.reason(error)
        return "not estimated"


def section(request: Request) -> Iterator[Block]:
    if not request.corrected:
        return
    yield from request.attempt("Means and SDs", _describe)
    yield from request.attempt("The correlation matrix", _matrix)
    yield from request.attempt("The plot of the criterion by score", _plot)
    if request.options.reliability is not None:
        yield from request.attempt("The criterion's reliability", _reliability)


def _described(request: Request, x: Any) -> Any:
    return request.ask("describe", x, request.options.y, prob=request.options.prob)


def _describe(request: Request) -> Iterator[Block]:
    options, rows = request.options, []
    for name, x in (*((x, x) for x in options.x), (options.y, options.x[0])):
        table = _described(request, x)[["estimate", "lower", "upper"]]
        mean, sd = table.loc[f"mean of {name}"], table.loc[f"SD of {name}"]
        places = min(say.decimals(*mean.loc[side].iloc[1:]) for side in mean.index)
        seen = [say.number(one.loc["selected", "estimate"], places) for one in (mean, sd)]
        everyone = [say.ranged(one.loc["population"], places) for one in (mean, sd)]
        rows.append((request.name(name), *seen, *everyone, say.coefficient(sd.loc["ratio"])))
    yield Grid(
        "Means, standard deviations and restriction of range",
        ["Measure", "Sample mean", "Sample SD", "Applicant mean", "Applicant SD", "SD ratio"],
        rows,
        "The SD ratio is the validation sample's SD over the applicants'. Below 1, selection "
        "narrowed the range, which tends to lower the observed correlation."
        + " The criterion's figures are freed of the raters' leniency."
        * (request.setup.options.rater is not None),
    )


def _matrix(request: Request) -> Iterator[Block]:
    options = request.options
    predictors = [*options.x, *options.over]
    names = [*predictors, options.y]
    seen = pd.DataFrame({at: request.scores(name) for at, name in enumerate(names)}).corr()
    corrected = {(x, options.y): result.estimate for x, result in request.corrected.items()}
    if len(predictors) > 1:
        # The validities stay those of the summary, so that no figure has two values.
        corrected = (
            dict(request.ask("correlation_matrix", predictors, options.y).estimate) | corrected
        )

    def cell(row: int, column: int) -> str:
        if row == column:
            return "–"
        return say.number(
            seen[row][column] if row > column else corrected[names[row], names[column]]
        )

    places = range(len(names))
    yield Grid(
        "The correlation matrix: observed below the diagonal, and corrected above it",
        ["Measure", *(str(at + 1) for at in places)],
        [(f"{r + 1}. {request.name(names[r])}", *(cell(r, c) for c in places)) for r in places],
        "Each observed correlation uses those in the validation sample who have both measures.",
    )


def _plot(request: Request) -> Iterator[Block]:
    y, panels = request.options.y, []
    for x, result in request.corrected.items():
        marks = band_means(request.scores(x), request.scores(y))
        series = [Series("Means of the validation sample", marks=marks)]
        if (fit := result.diagnostics.fit_line) is not None:
            along = fit.index.to_numpy()
            band = np.r_[along, along[::-1]], np.r_[fit["lower"], fit["upper"][::-1]]
            series.insert(0, Series("Corrected line", (along, fit["corrected"]), band))
        panels.append((request.name(x), series))
    yield Chart(
        f"The criterion, {request.name(y)}, by score",
        request.name(y),
        panels,
        say.sentences(
            f"The line is the best straight one for {request.everyone}, with its 95% band. Each "
            "point is the mean of a band of scores.",
            request.other_grounds and OFF_THE_LINE,
        ),
    )


def _reliability(request: Request) -> Iterator[Block]:
    options = request.options
    given, where = options.reliability, "in the validation sample"
    if isinstance(given, Result):
        basis = f"estimated from repeated ratings at {say.coefficient(request.ends(given))}"
    else:
        error = options.reliability_se
        doubt = f"with a standard error of {error:g}" if error else "as if known exactly"
        where = where if options.reliability_in == "selected" else "among applicants"
        basis = f"taken to be {given:g} {where}, {doubt}"
    found = request.ends(operational(request, options.x[0], request.estimator).reliability)
    yield Text("Reliability of the criterion", "heading")
    yield Text(
        f"The reliability of {request.name(options.y)} was {basis}. Among {request.everyone} it is "
        f"{say.coefficient(found)}, if errors of measurement are as large for the rejected as for "
        "the selected."
        + " Leniency is already removed, so this reliability must not count it as error."
        * (request.setup.options.rater is not None and not isinstance(given, Result))
    )


def side_by_side(request: Request) -> Bullets:
    """Say what each correction assumes, or that it could not be made."""
    main = main_reading(request) if len(request.readings) > 1 else None
    lacking = "It could not be made from these data."
    if request.table.margins is not None:
        lacking = "It could not be made, since published figures do not show the scores' shape."
    said = {name: ASSUMES[name] if name in request.readings else lacking for name in ASSUMES}
    return Bullets(
        [
            (
                f"The {name.lower()} correction.",
                text + " The rest of this report builds on it." * (name == main),
            )
            for name, text in said.items()
        ]
    )
