"""The report's sections on how far the estimates can be trusted."""

from collections.abc import Iterator

import pandas as pd

from selbias.analysis.comparison import compare
from selbias.results import wording
from selbias.results.document import Block, Grid, Picture, Text, impersonal
from selbias.results.forest import plot_comparison
from selbias.validation.report.request import Request, bullets, reason, verdict

# The largest weight and influence are left out: each describes one person.
_FIGURES = {
    "Effective sample size": "How many equally weighted people would be as informative.",
    "Pareto k": "How heavy the tail of the weights is. Above 0.7, weights alone are unstable.",
    "Weight truncated": "The share of the weight that capping the largest took away.",
    "Overlap": "Whether every kind of person had a real chance of selection.",
    "Largest gap in means (SDs)": "Between the selected and the population. Under 0.1 is close.",
    "Worst variance ratio": "The selected over the population. 1 is a match.",
    "Largest KS distance": "Between their whole distributions. 0 is a match.",
    "Sampler": "Whether the simulation that fitted the selection model settled.",
    "Brier score": "The error of the chances of selection. Lower is better.",
}
_MOST_VARIABLES = 20


def comparison(request: Request) -> Iterator[Block]:
    prob = request.prob
    table = compare(
        request.setup, request.x, request.y, sd_x=request.sd_x, sd_y=request.sd_y, prob=prob
    )
    yield Text(
        "Each correction is right only if selection worked as it assumes. Cases I, II and V also "
        "assume straight lines and constant error variance. The four weighting rows differ in "
        "whether the weights are scaled to a mean of 1 (SNIPS) and capped (Truncated); plain IPW "
        "is known to be biased and is shown for reference. 'Default' is this report's estimate."
    )
    rows = [
        (
            row.Index,
            "-" if row.cause else f"{row.estimate:z.3f}",
            "-" if row.cause else f"{row.lower:z.3f} to {row.upper:z.3f}",
            row.assumes,
            row.graph.replace(" ", "\N{NO-BREAK SPACE}"),
            row.diagnostics or "-",
        )
        for row in table.itertuples()
    ]
    yield Grid(["Correction", "r", request.interval, "Assumes", "Graph", "Diagnostics"], rows, 2)
    for cause, same in table[table["cause"] != ""].groupby("cause", sort=False):
        refusal = request.refusal
        why = reason(refusal) if refusal and cause == str(refusal) else impersonal(str(cause))
        yield Text(f"{', '.join(same.index)}: not computed. {why}", "caption")
    yield Picture.of(
        lambda ax: plot_comparison(table, "The corrections side by side", prob, ax),
        "Each correction's estimate and interval",
        4.0,
    )


def diagnostics(request: Request) -> Iterator[Block]:
    result = request.corrected
    checks = result.diagnostics
    yield verdict(result)
    figures = wording.figures(checks)
    rows = [(name, figures[name], _FIGURES[name]) for name in _FIGURES if name in figures]
    yield Grid(["Check", "Found", "Meaning"], rows)
    if result.method.estimator == "doubly_robust":
        yield Text(
            "The largest weights are capped on purpose, so some gap is expected after weighting. "
            "The model of the outcome answers for it, and the verdict allows for that.",
            "caption",
        )
    if len(checks.balance):
        yield Text("How far the selected are from the population", "heading")
        yield _balance(checks.balance)
        yield Text(
            "Gaps in means, in population SDs. For a category, the largest gap of any level.",
            "caption",
        )
    # Along any other axis, the plot's ends could be single people's values.
    if "overlap" in result.plots and checks.evidence.stages[0].logit is not None:
        yield Picture.of(
            lambda ax: result.plot("overlap", ax=ax),
            "The chances of selection in the population, and among the selected",
        )
    if result.notes:
        yield Text("What was done to the data", "heading")
        yield bullets(map(impersonal, result.notes))


def _balance(table: pd.DataFrame) -> Grid:
    """Summarise by variable, since a rare level may be one person."""
    gaps = table[["smd_before", "smd_after"]].astype(float).abs().groupby("variable").max()
    gaps = gaps.nlargest(_MOST_VARIABLES, "smd_before")
    rows = [(name, f"{before:.2f}", f"{after:.2f}") for name, before, after in gaps.itertuples()]
    return Grid(["Variable", "Before weighting", "After weighting"], rows, 2)


def sensitivity(request: Request) -> Iterator[Block]:
    found = request.sensitivities
    yield Text(
        "No data can show that the controls hold everything that selection depended on. This "
        f"section supposes that something unrecorded, which foretold {request.y!r}, counted too, "
        "and asks how strong it would have to be to change the conclusion."
    )
    for one in found:
        if len(found) > 1:
            yield Text(f"At the hurdle {one.stage!r}", "heading")
        yield bullets(one.sentences())
        yield Picture.of(one.plot, "The correlation at each odds ratio", 4.0)
        table = one.table.loc[[0.25, 0.5, 1.0, 2.0, 4.0]]
        rows = [
            (
                f"{row.Index:g}"
                + " (as assumed)" * (row.Index == 1)
                + " (not reliable)" * (not row.reliable),
                f"{row.estimate:z.3f}",
                f"{row.lower:z.3f} to {row.upper:z.3f}",
            )
            for row in table.itertuples()
        ]
        yield Grid(["Odds ratio", "Corrected r", request.interval], rows, 2)
