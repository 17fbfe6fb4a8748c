"""What a report was asked for, and the estimates and formats that its sections share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from selbias.analysis import questions
from selbias.analysis.analysis import Analysis
from selbias.analysis.sensitivity import sensitivity
from selbias.analysis.setup import Setup
from selbias.errors import GraphError, NotRecoverableError, OverlapError, SelbiasError
from selbias.results import wording
from selbias.results.document import Block, Bullets, Grid, Text, impersonal
from selbias.results.result import Result
from selbias.results.sensitivity import Sensitivity
from selbias.validation import impact, subgroups
from selbias.validation.validity import Reliability, operational_validity

TONES = {"good": "good", "caution": "caution", "unreliable": "stop"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    """The arguments of `Study.report`. An estimate that cannot be made raises when it is read."""

    setup: Setup
    x: Any
    y: Any
    reliability: Reliability | None
    group: Any
    reference: Any
    over: tuple[Any, ...]
    cutoff: float | None
    bands: Any
    success: float | None
    sd_x: float | None
    sd_y: float | None
    threshold: float
    prob: float

    @cached_property
    def _fitted(self) -> Analysis | SelbiasError:
        try:
            return self.setup.analysis([self.x], [self.y])
        except (NotRecoverableError, OverlapError) as refusal:
            return refusal

    @property
    def refusal(self) -> SelbiasError | None:
        """Why no correction can be made. Other errors are faults in the input, and are raised."""
        return self._fitted if isinstance(self._fitted, SelbiasError) else None

    @property
    def analysis(self) -> Analysis:
        if isinstance(self._fitted, SelbiasError):
            raise self._fitted
        return self._fitted

    @cached_property
    def corrected(self) -> Result:
        return questions.correlation(self.analysis, [self.x, self.y], (), "pearson", matrix=False)

    @cached_property
    def observed(self) -> Result:
        plain = self.setup.unweighted([self.x], [self.y], None, None)
        return questions.correlation(plain, [self.x, self.y], (), "pearson", matrix=False)

    @cached_property
    def operational(self) -> Result:
        assert self.reliability is not None
        return operational_validity(self.analysis, self.reliability)

    @cached_property
    def sensitivities(self) -> list[Sensitivity]:
        """One for each hurdle at which the outcome was unknown."""
        table, known = self.analysis.table, self.analysis.levels[self.y]
        stages = table.stages[: max(known, 1)] if table.nested else [None]
        common: dict[str, Any] = {
            "odds_ratios": None,
            "threshold": self.threshold,
            "prob": self.prob,
        }
        return [sensitivity(self.analysis, stage=stage, **common) for stage in stages]

    @cached_property
    def grouped(self) -> subgroups.Comparison:
        if self.setup.graph is not None and self.group not in self.setup.graph.dag:
            raise GraphError(
                f"{self.group!r} is not in the graph, so nothing says how it bears on selection "
                "and the outcome. Add it to the graph, with its arrows."
            )
        return subgroups.Comparison(self.setup, self.group)

    @cached_property
    def prediction(self) -> Result:
        return subgroups.differential_prediction(self.grouped, self.x, self.y, self.reference, None)

    def impact(self, cutoff: float | None, reference: Any) -> pd.DataFrame:
        """Return the impact ratios at a cut score, or of the actual selection."""
        return impact.impact_ratios(
            self.setup,
            self.group,
            x=None if cutoff is None else self.x,
            cutoff=cutoff,
            stage=self.setup.table.stages[0] if cutoff is None else None,
            within=None,
            reference=reference,
            prob=self.prob,
        )

    @property
    def interval(self) -> str:
        return f"{100 * self.prob:g}% interval"

    @property
    def everyone(self) -> str:
        """Whom the corrected figures describe."""
        if self.refusal is None and len(self.analysis.table.passed) < len(self.setup.table.passed):
            return "the part of the population that had a real chance of selection"
        return "the whole population"

    def in_words(self, result: Result) -> str:
        lower, upper = result.interval(self.prob)
        return f"{result.estimate:z.3f} ({self.interval} {lower:z.3f} to {upper:z.3f})"

    def grid(self, first: str, *results: Result) -> Grid:
        """Lay out results under one header; a single number goes by its title."""
        rows = []
        for result in results:
            text = wording.estimates(result, self.prob).reindex(
                columns=["corrected", self.interval, "uncorrected"], fill_value="-"
            )
            names = text.index if result.draws.ndim == 3 else [result.title]
            rows += [(name, *row) for name, row in zip(names, text.to_numpy(), strict=True)]
        return Grid([first, "Corrected", self.interval, "Among the selected"], rows, 3)

    def caveats(self, result: Result) -> Iterator[Block]:
        """Yield whatever a result's notes and diagnostics add to those of the main correlation."""
        checks = result.diagnostics
        if not checks.ok and checks.verdict != self.corrected.diagnostics.verdict:
            yield verdict(result)
        for note in result.notes:
            if note not in self.corrected.notes:
                yield Text(impersonal(note), "caption")


def verdict(result: Result) -> Text:
    checks = result.diagnostics
    return Text(
        f"Statistical checks of the correction: {impersonal(checks.verdict)}", TONES[checks.status]
    )


def attempt(request: Request, section: Callable[[Request], Iterable[Block]]) -> list[Block]:
    """Return a section's blocks as far as they go, and then why the rest cannot be computed."""
    blocks: list[Block] = []
    try:
        for block in section(request):
            blocks.append(block)
    except SelbiasError as error:
        blocks.append(Text(f"Not computed. {reason(error)}", "caution"))
    return blocks


def reason(error: SelbiasError) -> str:
    if isinstance(error, NotRecoverableError):
        return (
            "In the graph, selection is related to these variables in a way that the controls do "
            "not account for, so the selected cannot stand in for the rest."
        )
    if isinstance(error, OverlapError):
        return (
            "Part of the population had no real chance of selection, as under a hard cut-off, so "
            "nobody among the selected can stand in for them."
        )
    return impersonal(str(error))


def with_interval(estimate: float, lower: float, upper: float) -> str:
    """Write an estimate and its interval to the precision that the interval supports."""
    point, low, high = (wording.number(v, (upper - lower) / 4) for v in (estimate, lower, upper))
    return point if low == high else f"{point} ({low} to {high})"


def bullets(sentences: Iterable[str]) -> Bullets:
    return Bullets([("", sentence) for sentence in sentences])


def names(columns: Iterable[Any], joiner: str = "and") -> str:
    *most, last = [repr(str(column)) for column in columns] or ["nothing"]
    return f"{', '.join(most)} {joiner} {last}" if most else last
