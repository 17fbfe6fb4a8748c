"""The report's sections of estimates."""

from collections.abc import Iterator

from selbias.data.table import FEWEST_SELECTED
from selbias.results.document import Block, Grid, Picture, Text
from selbias.results.forest import plot_bands
from selbias.validation import subgroups
from selbias.validation.expectancy import expectancy
from selbias.validation.report.request import Request, attempt, names, with_interval
from selbias.validation.validity import describe, incremental_validity

FOUR_FIFTHS = 0.8


def estimates(request: Request) -> Iterator[Block]:
    table, method = describe(request.analysis, request.prob), request.corrected.method
    cells = {key: with_interval(*row[:3]) for key, *row in table.itertuples()}
    for among, row in table.loc["r"].iterrows():
        cells["r", among] = "{:z.3f} ({:z.3f} to {:z.3f})".format(*row.iloc[:3])
    everyone = f"{method.n_population:,}" if method.n_population else "-"
    rows: list[tuple[str, ...]] = [("People", f"{method.n_selected:,}", everyone, "")]
    for statistic in table.index.unique("statistic"):
        label = "Correlation (r)" if statistic == "r" else statistic[0].upper() + statistic[1:]
        rows.append((label, *(cells.get((statistic, side), "") for side in table.index.levels[1])))
    yield Grid(["", "Selected (observed)", "Population (corrected)", "SD ratio"], rows, 3)
    yield Text(
        f"Each figure has its {request.interval} in brackets. An SD ratio is the SD among the "
        "selected over the SD in the population; below 1, selection narrowed the range.",
        "caption",
    )
    yield Picture.of(
        lambda ax: request.corrected.plot(ax=ax, prob=request.prob),
        "The plausible values of the corrected correlation, beside the uncorrected one",
        3.0,
    )
    yield Text("Operational validity", "heading")
    yield from attempt(request, _operational)
    if request.over:
        yield Text("Incremental validity", "heading")
        yield from attempt(request, _incremental)


def _operational(request: Request) -> Iterator[Block]:
    if request.reliability is None:
        yield Text(
            f"Not computed: no reliability was given for {request.y!r}. Error in measuring it "
            "brings the correlations above nearer to zero than those with true performance."
        )
        return
    result = request.operational
    yield Text(
        f"If {request.y!r} were measured without error, its correlation with {request.x!r} would "
        f"be {request.in_words(result)}. Its reliability in the population is estimated "
        f"at {request.in_words(result.reliability)}."
    )
    yield from request.caveats(result)


def _incremental(request: Request) -> Iterator[Block]:
    x, y, over = request.x, request.y, request.over
    result = incremental_validity(request.setup.analysis([x, *over], [y]), [x], over)
    grid = request.grid("", result.r_squared, result, result.delta_r, result.betas)
    labels = [f"R² from {names(over)}", f"R² with {x!r} added", "ΔR²", "ΔR"]
    labels.append(f"Standardised weight of {x!r}")
    rows = [(label, *row[1:]) for label, row in zip(labels, grid.rows, strict=True)]
    yield Grid(grid.header, rows, grid.numbers)
    yield from request.caveats(result)


def bands(request: Request) -> Iterator[Block]:
    result = expectancy(request.analysis, request.bands, request.success)
    outcome = str(request.y)
    if request.success is not None:
        outcome = f"share with {outcome} of {request.success:g} or more"
    yield Text(f"{result.title}: what to expect if everyone in a band were selected.")
    yield request.grid(str(request.x), result)
    yield Picture.of(
        lambda ax: plot_bands(result.summary(request.prob), outcome, request.prob, ax), result.title
    )
    yield from request.caveats(result)


def groups(request: Request) -> Iterator[Block]:
    if request.group is None:
        yield Text("Not computed: no column of groups was given, so fairness was not examined.")
        return
    parts = {
        "Rates of selection": _actual_impact,
        f"Rates at a cut score on {request.x!r}": _cut_score_impact
        if request.cutoff is not None
        else None,
        "Differences in means": _differences,
        "Differences in prediction": _prediction,
    }
    for heading, part in parts.items():
        if part is not None:
            yield Text(heading, "heading")
            yield from attempt(request, part)


def _actual_impact(request: Request) -> Iterator[Block]:
    yield from _impact(request, None, "Selected")


def _cut_score_impact(request: Request) -> Iterator[Block]:
    yield from _impact(request, request.cutoff, f"At {request.cutoff:g} or more")


def _impact(request: Request, cutoff: float | None, passing: str) -> Iterator[Block]:
    table = request.impact(cutoff, request.reference)
    shown = table[table["n"] >= FEWEST_SELECTED]
    rows = [
        (
            str(row.Index),
            f"{row.n:,}",
            f"{row.passed:,}",
            f"{row.rate:.1%} ({row.rate_lower:.1%} to {row.rate_upper:.1%})",
            "reference"
            if row.reference
            else f"{row.ratio:.3f} ({row.ratio_lower:.3f} to {row.ratio_upper:.3f})",
            "" if row.reference else _four_fifths(row.ratio, row.ratio_lower, row.ratio_upper),
        )
        for row in shown.itertuples()
    ]
    header = [str(request.group), "People", passing, "Rate", "Impact ratio", "Against 0.80"]
    yield Grid(header, rows, 4)
    base = "group with the highest rate" if request.reference is None else "reference group"
    small = len(table) - len(shown)
    yield Text(
        f"An impact ratio is a group's rate over that of the {base}, with its {request.interval}. "
        "These are counts of people, and need no correction. The four-fifths rule (0.80) is a rule "
        "of thumb, not a legal finding."
        + f" Left out: {small} group(s) of fewer than {FEWEST_SELECTED} people."
        * bool(small),
        "caption",
    )


def _four_fifths(ratio: float, lower: float, upper: float) -> str:
    side = "below" if ratio < FOUR_FIFTHS else "not below"
    return f"{side}, but uncertain" if lower < FOUR_FIFTHS < upper else side


def _differences(request: Request) -> Iterator[Block]:
    result = subgroups.subgroup_differences(request.grouped, [request.x], request.y, request.reference)
    yield Text(f"{result.title}, in their pooled SD. A negative d is a lower mean.")
    yield request.grid("Group, measure", result)
    yield from request.caveats(result)


def _prediction(request: Request) -> Iterator[Block]:
    result = request.prediction
    yield Text(
        f"{result.title}. A difference in slopes means that {request.x!r} predicts more steeply in "
        f"one group. A negative difference in intercepts means a lower {request.y!r} at the same "
        f"{request.x!r}, so that a common line would overpredict for that group. An interval that "
        "includes 0 leaves a difference unproven, not disproven."
    )
    yield request.grid("Group, difference", result)
    yield from request.caveats(result)
