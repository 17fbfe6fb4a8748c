"""The report on predictors taken together: composites, what each adds, and the cost in impact."""

from collections.abc import Iterator
from typing import Any

from selbias.errors import SelbiasError
from selbias.results.document import Block, Grid, Text
from selbias.results.result import Result
from selbias.validation.report import phrasing as say
from selbias.validation.report.disclosure import Disclosure
from selbias.validation.report.request import Request

_SELECTION_RATIO, _POINTS = 0.2, 5


def _composites(request: Request) -> dict[str, Result]:
    options = request.options
    # A predictor on which lower is clearly better counts against.
    signs = {x: -1 if request.ends(r)[2] < 0 else 1 for x, r in request.corrected.items()}
    kinds = {"Given weights": options.weights, "Equal weights": signs, "Fitted weights": "fitted"}
    return {
        name: request.ask("battery", options.x, options.y, weights=weights)
        for name, weights in kinds.items()
        if weights is not None
    }


def conclusion(request: Request) -> str:
    if len(request.corrected) < 2:
        return ""
    try:
        found = [
            f"{say.coefficient(request.ends(result))} with {name.lower()}"
            for name, result in _composites(request).items()
        ]
    except SelbiasError:
        return ""
    return f"In new applicants, their sum would have a corrected validity of {say.joined(found)}."


def section(request: Request) -> Iterator[Block]:
    if len(request.corrected) > 1:
        yield from request.attempt("Composites", _validity)
        for group in request.options.group:
            what = f"Validity against impact by {request.name(group)}"
            yield from request.attempt(what, _tradeoff, group)
    if request.corrected and request.options.over:
        yield from request.attempt("Incremental validity", _incremental)


def _validity(request: Request) -> Iterator[Block]:
    composites, x = _composites(request), request.options.x
    yield Grid(
        "Composites of the predictors, corrected for selection",
        ["Composite", *(f"Weight of {request.name(name)}" for name in x), "Validity"],
        [
            (
                name,
                *map(say.number, _shares(one.weights.estimate)),
                say.coefficient(request.ends(one)),
            )
            for name, one in composites.items()
        ],
        "Weights apply to standard scores, and their sizes add to 1. The validity of fitted "
        "weights is their cross-validity: what they would give in new applicants, and not in those "
        "to whom they were fitted.",
    )
    # From the summary's own figures, whose draws are joint.
    pairs = [(a, b) for at, a in enumerate(x) for b in x[at + 1 :]]
    yield Grid(
        "Differences between the corrected correlations",
        ["Predictors", "Difference"],
        [
            (
                f"{request.name(a)} less {request.name(b)}",
                say.coefficient(request.ends(request.corrected[a] - request.corrected[b])),
            )
            for a, b in pairs
        ],
    )


def _shares(weights: Any) -> Any:
    return weights / weights.abs().sum()


def _tradeoff(request: Request, group: Any) -> Iterator[Block]:
    options, disclosure = request.options, Disclosure.of(request, group)
    name = disclosure.name
    ratio = options.selection_ratio or _SELECTION_RATIO
    given = {"selection_ratio": ratio, "reference": options.references.get(group)}
    table = request.ask(
        "tradeoff", options.x, options.y, group=group, **given, points=_POINTS, prob=options.prob
    )
    # A composite that gains less than a hundredth in impact is no alternative.
    table = table[~(table["impact_ratio"].round(2).cummax().duplicated())]
    rows = [
        (
            {0: "Most valid", len(table) - 1: "Least impact"}.get(at, "Between")
            if len(table) > 1
            else "Best on both counts",
            *(say.number(row[f"weight_{x}"]) for x in options.x),
            say.coefficient(say.ends(row, "validity")),
            say.ranged(say.ends(row, "impact_ratio"), 2),
            f"{name(row['impact_group'])} to {name(row['reference_group'])}",
        )
        for at, (_, row) in enumerate(table.iterrows())
    ]
    weights = [f"Weight of {request.name(x)}" for x in options.x]
    yield Grid(
        f"Alternative weights: validity against impact by {request.name(group)}",
        ["Composite", *weights, "Validity", "Lowest impact ratio", "Groups"],
        rows,
        say.sentences(
            f"Projected for hiring the top {ratio:.0%} on each composite. Of two procedures that "
            "are about equally valid, the Uniform Guidelines (section 3B) ask for that of less "
            "impact.",
            disclosure.not_compared,
        ),
    )


def _incremental(request: Request) -> Iterator[Block]:
    x, y, over = request.options.x, request.options.y, request.options.over
    result = request.ask("incremental_validity", x, y, over=over)
    before, after = request.ends(result.r_squared).to_numpy()
    rows = [
        (f"R² from {request.names(over)}", before),
        (f"R² with {request.names(x)} added", after),
        ("Gain in R²", request.ends(result)),
        ("Gain in R", request.ends(result.delta_r)),
        *(
            (f"Standardised weight of {request.name(name)}", row)
            for name, row in request.ends(result.betas).iterrows()
        ),
    ]
    yield Text("Incremental validity", "heading")
    yield Grid(
        f"What {request.names(x)} would add to {request.names(over)}",
        ["Figure", "Corrected"],
        [(label, say.coefficient(row)) for label, row in rows],
        "R² and its gain are net of what chance would explain.",
    )
