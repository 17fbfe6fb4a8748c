"""The report's sections in words: the data, the assumptions, the methods and the terms."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from selbias.analysis.identification import identify
from selbias.errors import NotRecoverableError
from selbias.results.document import Block, Bullets, Grid, Picture, Text
from selbias.validation.report.request import Request, bullets, names, reason

_ESTIMATORS = {
    "doubly_robust": (
        "a doubly robust estimator: a regression with shrunken splines and interactions predicted "
        "the outcome's mean and variance for everyone, and the weighted errors of those "
        "predictions among the selected corrected it"
    ),
    "weights": (
        "weighted averages over the selected (Bakhos et al., Inverse Propensity Weighting for "
        "evaluating employee assessments)"
    ),
    "model": (
        "a regression with shrunken splines and interactions, fitted to the selected, which "
        "predicted the outcome's mean and variance for everyone else"
    ),
}
_TAILS = {
    None: "capped, since they carry only the errors of prediction, and scaled to a mean of 1",
    "ipw": "used as they are",
    "snips": "scaled to a mean of 1",
    "truncated_ipw": "capped at √n times their mean",
    "truncated_snips": "capped at √n times their mean and scaled to a mean of 1",
    "psis": "Pareto-smoothed and scaled to a mean of 1",
}
_LIBRARIES = ("selbias", "numpy", "scipy", "pandas", "networkx", "matplotlib")


def main_assumption(request: Request) -> str:
    method = request.corrected.method
    basis = names(method.controls) if method.controls else "what the weights reflect"
    backing = (
        "The analyst's graph implies this; the graph is itself an assumption."
        if method.checked
        else "The analyst asserted this, and it was not checked against a graph."
    )
    claim = f"Among people alike in {basis}, who was selected had nothing more to do with"
    if method.checked and not method.controls:
        claim = "Who was selected had nothing to do with"
    rest = [name for name in (request.x, request.y) if str(name) not in method.controls]
    return f"{claim} {names(rest, 'or') if rest else 'anything'}. {backing}"


def data(request: Request) -> Iterator[Block]:
    table = request.setup.table
    count, others = int(table.selected.sum()), int((~table.selected).sum())
    if table.nested:
        yield Text(
            f"The population is a pool of {count + others:,} people; {count:,} were selected."
        )
        reached = [int((table.passed >= level).sum()) for level in range(table.last + 1)]
        rows = [
            (str(stage), f"{before:,}", f"{after:,}", f"{after / before:.1%}")
            for stage, before, after in zip(table.stages, reached, reached[1:], strict=False)
        ]
        yield Grid(["Hurdle", "Reached it", "Passed it", "Rate"], rows, 3)
    else:
        source = f"a reference sample of {others:,}" if others else "the sample's own weights"
        source = f"published margins of {names(table.margins)}" if table.margins else source
        yield Text(
            f"The sample holds {count:,} selected people. The population is described by {source}."
        )
    yield Text(f"The predictor is {request.x!r}. The outcome, or criterion, is {request.y!r}.")
    yield Text("The graph of selection", "heading")
    yield from _graph(request)


def _graph(request: Request) -> Iterator[Block]:
    setup = request.setup
    if setup.graph is None:
        yield Text(
            "No graph was given, so nothing checked that the controls are the right ones.",
            "caution",
        )
        return
    try:
        found = identify(setup.table, setup.graph, setup.controls, [request.x], [request.y]).verdict
    except NotRecoverableError as failure:
        found = failure.verdict
    yield Text(
        "The graph is the analyst's account of what causes what, with an arrow from each cause to "
        "its effect. The verdict follows from it by Theorem 1 of Tran and Aussem."
    )
    conclusion, *reasons = found.sentences()
    yield Text(conclusion, "good" if found else "stop")
    yield bullets(reasons)
    height = min(2.5 + 0.25 * len(setup.graph.dag), 8)
    yield Picture.of(found.plot, f"The selection graph: {setup.graph!r}", height)


def assumptions(request: Request) -> Iterator[Block]:
    method, table = request.corrected.method, request.analysis.table
    items = [("Nothing else drove selection.", main_assumption(request))]
    if request.analysis.fitted.lacks_overlap:
        text = "Some people had no real chance of selection, and a model's form speaks for them."
        items.append(("The pattern continues past the data.", f"{text} No data can check that."))
    else:
        text = f"Every kind of person in {request.everyone} could have been selected."
        checked = (
            "The diagnostics looked for exceptions."
            if method.n_population
            else "With no rows of the population, this could not be checked."
        )
        items.append(("Everyone had a chance.", f"{text} {checked}"))
    models = {
        "doubly_robust": "The model of selection, or else that of the outcome, is about right.",
        "weights": "The weights are close to the inverse of each person's chance of selection.",
        "model": "The model of the outcome is close to the truth, for the unselected too.",
    }
    items.append(("The models fit.", models[method.estimator]))
    units = "Clusters of people are" if table.cluster is not None else "People are"
    items += [
        (
            "The data are a fair draw.",
            f"{units} independent, and like those to whom the result will be applied.",
        ),
        (
            "The outcome means the same for all.",
            f"{request.y!r} is a relevant measure, was not influenced by knowledge of "
            f"{request.x!r}, and would have been measured in the same way for the unselected. "
            "Nothing in this report tests that.",
        ),
    ]
    if request.reliability is not None:
        text = (
            f"Errors in {request.y!r} are unrelated to {request.x!r} and to selection, and are as "
            "large for the unselected."
        )
        items.append(("The reliability applies.", text))
    yield Bullets(items)


def terms(request: Request) -> Iterator[Block]:
    yield Bullets(
        [
            (
                "Correlation (r).",
                "How closely two measures rise together: 0 is not at all, 1 is perfectly, and a "
                "negative value means that one falls as the other rises.",
            ),
            (
                "Population, selected.",
                "Everyone of interest, such as applicants; and those whose outcome was seen, "
                "such as hires.",
            ),
            ("Corrected.", "Estimated for the population, instead of counted among the selected."),
            ("Controls.", "The recorded facts that selection is taken to have depended on."),
            ("Weight.", "How many people of the population one selected person stands for."),
            (
                f"{request.interval}.",
                f"If the assumptions hold, the true value lies inside it with about "
                f"{100 * request.prob:g}% probability.",
            ),
            ("SD.", "Standard deviation: the typical distance of a value from its mean."),
            (
                "Odds ratio.",
                "The factor by which odds are multiplied: 2 turns odds of 1 to 4 into 2 to 4.",
            ),
        ]
    )


def methods(request: Request) -> Iterator[Block]:
    options = request.setup.options
    if request.refusal is None:
        yield Text(" ".join(_method_sentences(request)))
    else:
        yield Text(f"Pearson's r was computed among the selected. {reason(request.refusal)}")
    rows = [("Seed", str(options.seed)), ("Draws", f"{options.draws:,}")]
    rows += [("Python", platform.python_version()), *((n, version(n)) for n in _LIBRARIES)]
    yield Text("The same data, options, seed and versions give the same figures.", "caption")
    yield Grid(["Setting or software", "Value"], rows)


def _method_sentences(request: Request) -> Iterator[str]:
    method, analysis = request.corrected.method, request.analysis
    yield (
        f"Pearson's correlation of {request.x!r} and {request.y!r} in {request.everyone} was "
        f"estimated from {method.n_selected:,} selected people, using "
        f"{_ESTIMATORS[method.estimator]}."
    )
    if method.controls:
        stages = zip(analysis.table.stages, analysis.identification.controls, strict=True)
        by_stage = "; ".join(f"{names(controls)} at {stage!r}" for stage, controls in stages)
        listed = by_stage if analysis.table.last > 1 else names(method.controls)
        yield f"The controls were {listed}."
    if method.checked:
        yield (
            "The controls were checked against a causal graph (Tran and Aussem, Correcting a Class "
            "of Complete Selection Bias with External Data)."
        )
    if method.weighting:
        yield f"The weights ({method.weighting}) were {_TAILS[method.stabilize]}."
    if (reliability := request.reliability) is not None:
        yield (
            f"Operational validity was corrected for a criterion reliability of "
            f"{reliability.value:g} (standard error {reliability.se:g}) among the "
            f"{reliability.among}, at constant error variance, and not for the predictor's."
        )
    units = "clusters" if analysis.table.cluster is not None else "people"
    yield (
        f"Intervals are equal-tailed {100 * request.prob:g}% credible intervals from a first-order "
        f"Bayesian bootstrap of {units}, which carries the uncertainty of whatever was fitted. The "
        "sensitivity analysis tilts the outcome's distribution among the unselected exponentially."
    )
