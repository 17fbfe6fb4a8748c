"""The report's first page: what a reader who goes no further must know."""

from collections.abc import Callable, Iterator

from selbias.data.table import FEWEST_SELECTED
from selbias.errors import OverlapError, SelbiasError
from selbias.results.document import Block, Bullets, Text
from selbias.validation.report.account import main_assumption
from selbias.validation.report.findings import FOUR_FIFTHS
from selbias.validation.report.request import Request, names, reason, verdict


def summary(request: Request) -> Iterator[Block]:
    x, y, observed = request.x, request.y, request.observed
    seen = (
        f"Among the {observed.method.n_selected:,} people who were selected, the correlation of "
        f"{x!r} with {y!r} is {request.in_words(observed)}."
    )
    if request.refusal is not None:
        yield Text(f"No corrected correlation can be given. {reason(request.refusal)}", "stop")
        yield Text(f"{seen} It describes them alone, and may be far from the population's.")
        if isinstance(request.refusal, OverlapError):
            yield Text(
                "The analyst can limit the study to those who had a chance (target='overlap'), or "
                "extrapolate to the rest on an assumption that no data can check "
                "(estimator='model')."
            )
        if request.group is not None:
            yield _points(request, {"Rates of selection.": _rates})
        return
    result = request.corrected
    unreliable = result.diagnostics.status == "unreliable"
    if unreliable:
        yield verdict(result)
    yield Text(
        f"{seen} Corrected for selection, the correlation in {request.everyone} is estimated at "
        f"{request.in_words(result)}.",
        "lead",
    )
    if not unreliable:
        yield verdict(result)
    grouped = request.group is not None
    yield _points(
        request,
        {
            "Certainty.": _certainty,
            "Operational validity.": _operational if request.reliability else None,
            "Main assumption.": main_assumption,
            "If that is wrong.": _sensitivity,
            "Extrapolation.": _extrapolation if result.method.extrapolates else None,
            "Rates of selection.": _rates if grouped else None,
            "Prediction by group.": _prediction if grouped else None,
        },
    )


def _points(request: Request, writers: dict[str, Callable[[Request], str] | None]) -> Bullets:
    def attempt(writer: Callable[[Request], str]) -> str:
        try:
            return writer(request)
        except SelbiasError:
            return "Not computed; its section says why."

    return Bullets([(phrase, attempt(writer)) for phrase, writer in writers.items() if writer])


def _certainty(request: Request) -> str:
    lower, upper = request.corrected.interval(request.prob)
    shown = "excludes zero"
    if lower <= 0 <= upper:
        shown = "includes zero, so these data do not establish a relationship"
    return f"The interval {shown}. It allows for chance, not for a wrong assumption."


def _operational(request: Request) -> str:
    validity = request.in_words(request.operational)
    return f"Corrected also for error in measuring {request.y!r}, the correlation is {validity}."


def _sensitivity(request: Request) -> str:
    found = request.sensitivities
    return " ".join(f"At {one.stage!r}: " * (len(found) > 1) + one.conclusion for one in found)


def _extrapolation(request: Request) -> str:
    return "The estimate relies on a model's form for people unlike any who were selected."


def _rates(request: Request) -> str:
    # Against the highest rate, since a chosen reference may itself be the group at a disadvantage.
    table = request.impact(None, None)
    table = table[(table["n"] >= FEWEST_SELECTED) & ~table["reference"]]
    if table.empty:
        return f"No two groups of {request.group!r} are large enough to compare."
    row = next(table.nsmallest(1, "ratio").itertuples())
    side = "below" if row.ratio < FOUR_FIFTHS else "not below"
    doubt = ", but the interval leaves that open" * (
        row.ratio_lower < FOUR_FIFTHS < row.ratio_upper
    )
    return (
        f"By {request.group!r}, the lowest rate is that of {names([row.Index])}, at "
        f"{row.ratio:.3f} of the highest ({request.interval} {row.ratio_lower:.3f} to "
        f"{row.ratio_upper:.3f}). That impact ratio is {side} four-fifths{doubt}."
    )


def _prediction(request: Request) -> str:
    interval = request.prediction.interval(request.prob)
    clear = interval[(interval["lower"] > 0) | (interval["upper"] < 0)]
    if clear.empty:
        return "No difference in slope or intercept is beyond chance, which does not prove none."
    found = "; ".join(f"the {term} of {names([group])}" for group, term in clear.index)
    return (
        f"Of {len(interval)} differences from the reference group, these have intervals that "
        f"exclude zero: {found}."
    )
