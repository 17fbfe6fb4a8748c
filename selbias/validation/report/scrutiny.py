"""The report on how far the corrections can be trusted: alternatives, checks and sensitivity."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from selbias.errors import SelbiasError
from selbias.results.balance import LARGE_SMD
from selbias.results.diagnostics import Diagnostics
from selbias.results.document import Block, Grid, Text
from selbias.results.wording import uses_weights
from selbias.validation.report import phrasing as say
from selbias.validation.report.request import LINEAR, Request
from selbias.validation.report.validity import main_reading

# A concern's own text is for the analyst, and may quote a cut-off that is one person's score.
_OTHER_CONCERN = "A further check raised a doubt, which the analyst's diagnostics describe."
_CONCERNS = {
    "overlap": "Hardly anyone was selected from part of the range, so little is known of it.",
    "ess": "The sample holds little information, so the intervals are only approximate.",
    "influence": "One person moves the estimate by much; that record should be checked.",
    "truncation": "Some kinds of applicant were rarely selected, and count for too little.",
    "pareto_k": "A few people carry much of the weight, so the intervals may be too narrow.",
    "balance": "After weighting, the sample differs from the applicants by more than chance.",
    "controls": "Selection depended on something that the controls leave out.",
    "margins": "Published norms cannot show whether selection depended on anything more.",
    "sampler": "The simulation that fitted a model may not have settled.",
    "calibration": "The fitted chances of selection do not match the rates observed.",
}
_MOST_VARIABLES = 20
_ODDS_RATIOS = (0.25, 0.5, 1.0, 2.0, 4.0)


def _gaps(request: Request) -> Any:
    """Return each variable's largest gap in means, since a rare level may be one person."""
    table = request.first.diagnostics.balance[["smd_before", "smd_after"]].astype(float).abs()
    table = table[table.index.isin([*map(str, request.table.frame.columns)], level="variable")]
    return table.groupby("variable").max().nlargest(_MOST_VARIABLES, "smd_before").round(2)


def _weighted(checks: Diagnostics) -> bool:
    return uses_weights(checks) and checks.estimator != LINEAR


def verdict(request: Request) -> Text:
    """Return the worst of the predictors' checks; it is green only above figures that agree."""
    everyone = [result.diagnostics for result in request.corrected.values()]
    concerns = [concern for checks in everyone for concern in checks.concerns]
    found = {one.check: _CONCERNS.get(one.check, _OTHER_CONCERN) for one in concerns}
    if request.cut_off:
        share = everyone[0].unsupported_share if request.table.margins is None else None
        some = f"About {share:.0%} of" if share and share >= 0.01 else "Some"
        found["overlap"] = (
            f"{some} applicants had no real chance of selection. A model speaks for them, and no "
            "data can check it."
        )
    if apart := [x for x in request.corrected if _disagree(request, x)]:
        found["readings"] = (
            f"For {request.names(apart)}, the linear and flexible intervals do not overlap, so the "
            "choice of model matters more than either interval shows."
        )
    if any(concern.serious for concern in concerns):
        which = f"{main_reading(request).lower() or 'corrected'} figures"
        return Text(say.sentences(f"Do not rely on the {which}.", *found.values()), "stop")
    if found:
        return Text(
            say.sentences("Read the corrected figures with care.", *found.values()), "caution"
        )
    gaps = _gaps(request)["smd_after"]
    if _weighted(everyone[0]) and len(left := gaps.index[gaps >= LARGE_SMD]):
        alone = everyone[0].estimator == "weights"
        return Text(
            f"Weighting leaves a gap of {LARGE_SMD} SD or more in {request.names(left)}. "
            + (
                "Chance can account for it, but it may bias the corrected figures."
                if alone
                else "Chance or the cap on large weights can account for it, and the model of the "
                "criterion adjusts for it."
            )
            + " The other checks of the correction passed.",
            "caution" if alone else "remark",
        )
    return Text("The statistical checks of the correction found no problem.", "good")


def _disagree(request: Request, x: Any) -> bool:
    ends = np.array([request.ends(found[x]) for found in request.readings.values()])
    return bool(ends[:, 1].max() > ends[:, 2].min())


def checks(request: Request) -> Iterator[Block]:
    if not request.corrected:
        return
    result = request.first
    found, share = result.diagnostics, result.method.extrapolation
    rows = []
    if _weighted(found):
        meaning = f"The {found.n_selected:,} people are as informative as this many equal ones."
        rows.append(("Effective sample size", say.count(round(found.ess)), meaning))
    if found.unsupported_share is not None and not request.within_overlap:
        meaning = "The share of applicants in a region from which nobody was selected."
        rows.append(("No chance of selection", say.percent(found.unsupported_share), meaning))
    if share is not None and round(share, 2) != round(found.unsupported_share or 0, 2):
        meaning = "The share of applicants of a kind from which hardly anyone was selected."
        rows.append(("Left to the model", say.percent(share), meaning))
    yield verdict(request)
    yield Grid("Checks of the correction", ["Check", "Found", "Meaning"], rows)
    if len(found.balance):
        yield Grid(
            "How far the validation sample is from the applicants",
            ["Measure", "Before weighting" if _weighted(found) else "Gap", "After weighting"],
            [
                (
                    request.name(name),
                    say.number(before),
                    say.number(after) if _weighted(found) else "",
                )
                for name, before, after in _gaps(request).itertuples()
            ],
            "Gaps in means, in applicants' SDs; for a category, the largest of any level. "
            + f"After weighting, {LARGE_SMD} or more is large." * _weighted(found),
        )


def corrections(request: Request) -> Iterator[Block]:
    """Compare the corrections that the design allows, unless the summary already has them all."""
    options, rows = request.options, []
    for x in options.x:
        found = [*_own_corrections(request, x), *_classical(request, x)]
        rows += [(request.name(x), name, say.coefficient(ends), why) for name, ends, why in found]
    if len(rows) > len(options.x) * len(request.readings):
        yield Grid(
            "Corrections that this design allows",
            ["Predictor", "Correction", "r", "What it assumes"],
            rows,
            "A classical formula is left out where selection did not work as it requires.",
        )


def _own_corrections(request: Request, x: Any) -> Iterator[tuple[str, Any, str]]:
    if not request.corrected:
        return
    method = request.first.method
    alone = method.controls == (str(x),)
    kinds = {
        "doubly_robust": ("Doubly robust", "The model of selection or of the criterion is right"),
        "model": ("Flexible model", "Smooth curves that carry on among the rejected"),
        "weights": ("Weighting alone", "The model of selection is right"),
        LINEAR: (
            "Linear (Thorndike's Case II)" if alone else "Linear (Pearson-Lawley)",
            "Straight lines and constant scatter",
        ),
    }
    for estimator in dict.fromkeys(
        [method.estimator, LINEAR, *["weights"] * (not request.cut_off)]
    ):
        own = estimator == method.estimator
        found = request.corrected if own else request.validities(estimator)
        if found and (own or estimator == LINEAR or found[x].diagnostics.ok):
            name, assumes = kinds[estimator]
            yield name + ", as reported" * own, request.ends(found[x]), assumes


def _classical(request: Request, x: Any) -> Iterator[tuple[str, Any, str]]:
    """Yield Thorndike's cases where outside SDs or a failed check make them add something."""
    options = request.options
    if request.corrected and options.sd_x is None and options.sd_y is None:
        return
    given = {"sd_x": options.sd_x, "sd_y": options.sd_y, "prob": options.prob}
    table = request.under(None, "compare", x, options.y, **given)
    controls = {name for stage in request.setup.controls or () for name in stage}
    single = request.table.last == 1
    cases = {
        "Case I": (False, f"Selection on {request.name(options.y)} alone"),
        "Case II": (controls == {x} and options.sd_x, f"Selection on {request.name(x)} alone"),
        "Case V": (single and request.corrected, "Selection on one variable or composite"),
    }
    for name, (asserted, assumes) in cases.items():
        row = table.loc[name]
        allowed = row["graph"] == "supported" or (asserted and row["graph"] != "not supported")
        if allowed and not row["cause"]:
            yield name, row.iloc[:3], f"{assumes}; straight lines and constant scatter"


def _sensitivities(request: Request, x: Any) -> list[Any]:
    """Return the analysis at each hurdle that allows one."""
    options, table, found = request.options, request.table, []
    for stage in table.stages if table.nested else [None]:
        given = {"odds_ratios": _ODDS_RATIOS, "threshold": options.threshold, "prob": options.prob}
        try:
            found.append(request.ask("sensitivity", x, options.y, stage=stage, **given))
        except SelbiasError as error:
            where = f" at “{request.name(stage)}”" * (table.last > 1)
            request.omitted[f"Sensitivity to hidden selection{where}"] = request.reason(error)
    return found


def sensitivity_conclusion(request: Request) -> str:
    """Say, for each predictor whose interval is clear of the threshold, what would undo that."""
    goal, y, said = f"{request.options.threshold:g}", request.name(request.options.y), []
    for x in request.corrected:
        found = [(*_withstands(one), one.stage) for one in _sensitivities(request, x)]
        strength, tips, stage = min(found, key=lambda one: (not one[1], one[0]), default=(1, 1, 1))
        if strength > 1:
            where = f" (at “{request.name(stage)}”)" * (tips and request.table.last > 1)
            said.append(f"{'more than ' * (not tips)}{strength:.2g} for {request.name(x)}{where}")
    if not said:
        return ""
    return (
        f"For the interval to reach {goal}, each SD of {y} would have had to raise or lower the "
        f"odds of selection, beyond the controls, by a factor of {say.joined(said)}."
    )


def _withstands(found: Any) -> tuple[float, bool]:
    """Return the strength that an interval withstands, and whether it tips there.

    One that is clear throughout the table is searched no further.
    """
    table = found.table
    ends = table[["lower", "upper"]].to_numpy()
    if table["reliable"].all() and np.ptp(np.sign(ends - found.threshold)) == 0:
        return max(_ODDS_RATIOS), False
    if at := found.interval_tipping_point:
        return max(at, 1 / at), True
    return min(1 / found.searched[0], found.searched[1]), False


def sensitivity(request: Request) -> Iterator[Block]:
    rows = []
    for x in request.corrected:
        for one in _sensitivities(request, x):
            table = one.table.loc[list(_ODDS_RATIOS)]
            cells = [
                say.coefficient((row.estimate, row.lower, row.upper)) if row.reliable else "too few"
                for row in table.itertuples()
            ]
            hurdle = request.name(one.stage) * (request.table.last > 1)
            rows.append((request.name(x), hurdle, *cells))
    if not rows:
        return
    y = request.name(request.options.y)
    yield Text(
        "No data can show that the controls hold everything that selection depended on. Suppose "
        f"that something unrecorded, which foretold {y}, counted too. Of two people alike in the "
        f"controls, the one who is higher on {y} by one SD then has the odds of passing multiplied "
        f"by an odds ratio, which the correction takes to be 1. {sensitivity_conclusion(request)}"
    )
    yield Grid(
        "The corrected r at other odds ratios",
        ["Predictor", "Hurdle", *(f"{at:g}" + " (as assumed)" * (at == 1) for at in _ODDS_RATIOS)],
        rows,
        say.sentences(
            any("too few" in row for row in rows)
            and "“Too few” marks a strength at which few of the selected resemble the rest.",
            (scales := [*_benchmarks(request)])
            and f"For scale, the odds change by a factor of {say.joined(scales)}.",
        ),
    )


def _benchmarks(request: Request) -> Iterator[str]:
    """Give the odds ratios a scale: that of the strongest recorded control at each hurdle."""
    controls = {str(name): name for stage in request.controls for name in stage}
    for one in _sensitivities(request, request.options.x[0]):
        if len(known := one.benchmarks[one.benchmarks.index.isin(controls)]):
            where = f" at “{request.name(one.stage)}”" * (request.table.last > 1)
            name = request.name(controls[known.idxmax()])
            yield f"{known.max():,.1f} for each SD of {name}{where}"
