"""The report's assumptions, methods, terms and references."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from selbias.results.document import Block, Bullets, Picture, Text
from selbias.results.document_chart import Chart
from selbias.validation.report import phrasing as say
from selbias.validation.report.request import LINEAR, Request

_ESTIMATORS = {
    "doubly_robust": (
        "a doubly robust estimator. A flexible Bayesian regression predicted the criterion for "
        "everyone, and its errors among the selected, weighted by the inverse of their chances of "
        "selection, corrected those predictions (Bang and Robins, 2005)"
    ),
    "weights": "weighting each person by the inverse of their chance of selection (Bakhos et al.)",
    "model": (
        "a flexible Bayesian regression, fitted to the selected, which predicted the criterion's "
        "mean and variance for everyone else"
    ),
    LINEAR: (
        "the multivariate correction for range restriction (Lawley, 1943; Sackett and Yang, 2000), "
        "with full-information maximum likelihood for any missing scores"
    ),
}
_MODELS = {
    "doubly_robust": "The model of selection, or else that of the criterion, is about right.",
    "weights": "The weights are close to the inverse of each person's chance of selection.",
    "model": "The model of the criterion is close to the truth, for the rejected too.",
    LINEAR: "The lines are straight and the scatter constant, for the rejected too.",
}
_SEEN = {
    True: "Those who selected saw the values of {} that the data lack.",
    False: "Those who selected did not see the values of {} that the data lack.",
    None: "Those who selected may or may not have seen the missing values of {}; the intervals "
    "allow for both.",
}
_WEIGHTINGS: dict[str | None, str | None] = {
    "logistic": "a Bayesian logistic model of selection",
    "entropy": "entropy balancing",
    "kmm": "kernel mean matching",
    "ulsif": "a least-squares fit of the density ratio (uLSIF)",
    "kliep": "a Kullback-Leibler fit of the density ratio (KLIEP)",
    "nuts": "a Bayesian logistic model of selection, sampled by Hamiltonian Monte Carlo",
    "hierarchical": "a hierarchical model of selection",
    "pymc": "the analyst's own model of selection",
}
_OUTCOMES: dict[str | None, str] = {
    "normal": "a model with normal errors",
    "linear": "a straight-line model",
    "binary": "a model for two outcomes",
    "ordinal": "a model for ordered levels",
    "log link": "a model with a logarithmic link",
}
_LIBRARIES = ("selbias", "numpy", "scipy", "pandas", "statsmodels")
# Each is listed if the report holds the words before it.
_REFERENCES = {
    "Bakhos": (
        "Bakhos, Elíasdóttir, Narog, Pate and Stewart. Inverse Propensity Weighting for evaluating "
        "employee assessments."
    ),
    "Bang and Robins": (
        "Bang and Robins (2005). Doubly robust estimation in missing data and causal inference "
        "models. Biometrics, 61."
    ),
    "Breslow-Day": ("Breslow and Day (1980). Statistical Methods in Cancer Research, volume 1."),
    "Brogden": ("Brogden (1949). When testing pays off. Personnel Psychology, 2."),
    "Cleary": (
        "Cleary (1968). Test bias: prediction of grades of Negro and white students in integrated "
        "colleges. Journal of Educational Measurement, 5."
    ),
    "step-down": (
        "Lautenschlager and Mendoza (1986). A step-down hierarchical multiple regression analysis "
        "for examining hypotheses about test bias in prediction. Applied Psychological "
        "Measurement, 10."
    ),
    "Lawley": (
        "Lawley (1943). A note on Karl Pearson's selection formulae. Proceedings of the Royal "
        "Society of Edinburgh, A 62."
    ),
    "Mantel-Haenszel": (
        "Mantel and Haenszel (1959). Statistical aspects of the analysis of data from "
        "retrospective studies of disease. Journal of the National Cancer Institute, 22."
    ),
    "Sackett": (
        "Sackett and Yang (2000). Correction for range restriction: an expanded typology. Journal "
        "of Applied Psychology, 85."
    ),
    "Principles": (
        "Society for Industrial and Organizational Psychology (2018). Principles for the "
        "Validation and Use of Personnel Selection Procedures, fifth edition."
    ),
    "Taylor": (
        "Taylor and Russell (1939). The relationship of validity coefficients to the practical "
        "effectiveness of tests in selection. Journal of Applied Psychology, 23."
    ),
    "Thorndike": ("Thorndike (1949). Personnel Selection: Test and Measurement Techniques."),
    "Tran and Aussem": (
        "Tran and Aussem. Correcting a Class of Complete Selection Bias with External Data."
    ),
    "Uniform Guidelines": (
        "Uniform Guidelines on Employee Selection Procedures (1978). 29 CFR 1607."
    ),
}


def main_assumption(request: Request) -> str:
    method, options = request.first.method, request.options
    controls = list(dict.fromkeys(name for stage in request.controls for name in stage))
    rest = request.names(name for name in (*options.x, options.y) if name not in controls)
    if controls:
        among = f"Among applicants who are alike in {request.names(controls)}"
    else:
        among = "Among applicants" if method.checked else "Once the weights are applied"
    backing = (
        "The analyst's causal graph implies this; the graph is itself an assumption."
        if method.checked
        else "The analyst asserted this, and the data cannot prove it."
    )
    outside = "published figures" if request.table.margins else "reference data"
    return say.sentences(
        f"{among}, reaching the validation sample was unrelated to {rest}. {backing}",
        (request.table.margins or request.table.shared)
        and f"The {outside} are also taken to describe this job's applicants; a more varied "
        "population would overstate the correction.",
    )


def _gaps_in_controls(request: Request) -> Iterator[tuple[str, str]]:
    table, seen = request.table, request.setup.options.seen
    gappy = {
        name: seen.get(name) if isinstance(seen, dict) else seen
        for level, names in enumerate(request.controls * table.nested)
        for name in names
        if table.column(name, level).missing.any()
    }
    if readings := set(gappy.values()):
        said = _SEEN[readings.pop() if len(readings) == 1 else None].format(request.names(gappy))
        yield "Missing values are like the rest, given what is recorded.", said


def assumptions(request: Request) -> Iterator[Block]:
    if not request.corrected:
        return
    method, options = request.first.method, request.options
    y, items = (
        request.name(options.y),
        [("Nothing else drove selection.", main_assumption(request))],
    )
    if request.cut_off:
        text = "Some had no real chance of selection, and no data can check the model for them."
        items.append(("The pattern continues past the data.", text))
    elif method.estimator != LINEAR:
        text = f"Among {request.everyone}, every kind of person could have been selected."
        unchecked = not method.n_population and "Without their rows, this could not be checked."
        items.append(("Everyone had a chance.", say.sentences(text, unchecked)))
    units = "Clusters of people are" if request.table.cluster is not None else "People are"
    raters = ", but for sharing a rater" * (request.setup.options.rater is not None)
    items += [
        *_gaps_in_controls(request),
        ("The models fit.", _MODELS[method.estimator]),
        ("The data are a fair draw.", f"{units} independent{raters}, and like future applicants."),
        (
            "The criterion means the same for all.",
            "It is a relevant measure, free of bias and of knowledge of the scores, and would have "
            "been measured in the same way for the rejected. Nothing in this report tests that.",
        ),
    ]
    if options.reliability is not None:
        text = f"Errors in {y} are unrelated to the scores, and are as large for the rejected."
        items.append(("The reliability applies.", text))
    yield Bullets(items)


def methods(request: Request) -> Iterator[Block]:
    options = request.setup.options
    said = [
        "Observed and corrected coefficients are both given, as the Uniform Guidelines (section "
        "15B(8)) and the SIOP Principles ask."
        if request.corrected
        else "Pearson's r was computed in the validation sample, and was not corrected."
    ]
    if request.corrected:
        method = request.first.method
        said += [
            f"Corrected figures come from {_ESTIMATORS[method.estimator]}.",
            f"The weights came from {_WEIGHTINGS.get(method.weighting, method.weighting)}."
            * bool(method.weighting),
            f"The criterion had {_OUTCOMES.get(method.outcome, "the analyst's own model")}."
            * bool(method.outcome and method.estimator != LINEAR),
            f"The intervals are equal-tailed {100 * request.options.prob:g}% credible intervals "
            f"from {options.draws:,} draws, which carry the uncertainty of whatever was fitted.",
        ]
        if options.rater is not None:
            said.append(
                f"Differences in leniency by {request.name(options.rater)} were removed by partial "
                "pooling, and the intervals allow for shared raters."
            )
    software = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    yield Text(say.sentences(*said))
    yield Text(
        f"Software: {software}, Python {platform.python_version()}. Seed {options.seed}. The same "
        "data, options, seed and versions give the same figures.",
        "caption",
    )
    yield Text("Terms", "heading")
    yield Bullets(
        [
            ("Correlation (r).", "How closely two measures rise together, from -1 to 1."),
            ("Criterion.", "The outcome that the scores are meant to predict."),
            ("Corrected.", "Estimated for the applicants, instead of counted among the selected."),
            ("Controls.", "The recorded facts that selection is taken to have depended on."),
            (
                f"{request.interval}.",
                "If the assumptions hold, the true value lies inside it with about "
                f"{100 * request.options.prob:g}% probability.",
            ),
            ("p.", "The chance of a result this far from zero, if the truth were zero."),
            ("SD.", "Standard deviation: the typical distance of a value from its mean."),
        ]
    )


def references(sections: dict[str, list[Block]]) -> Bullets:
    """Return the sources that the report's text cites."""
    blocks = [block for own in sections.values() for block in own]
    text = repr([block.note if isinstance(block, Chart | Picture) else block for block in blocks])
    return Bullets([("", source) for words, source in _REFERENCES.items() if words in text])
