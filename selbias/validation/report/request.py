"""A study under report: each question is asked once, and every section reads the same answer."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis.identification import StageControls, identify
from selbias.analysis.options import as_names
from selbias.analysis.setup import Setup
from selbias.data.table import Table
from selbias.errors import GraphError, NotRecoverableError, OverlapError, SelbiasError
from selbias.results.result import Result
from selbias.validation.report.observed import Observed
from selbias.validation.report.options import ReportOptions
from selbias.validation.report.phrasing import joined

LINEAR, FLEXIBLE = "linear", "model"
ENDS = ["estimate", "lower", "upper"]
# Past this share of the population, an answer owes much to the outcome model's form.
_MUCH_EXTRAPOLATION = 0.25


@dataclass(frozen=True, eq=False)
class Request:
    """A study and the report's options.

    Attributes
    ----------
    omitted : dict
        What the data could not give, and why.
    """

    study: Any
    options: ReportOptions
    omitted: dict[str, str] = field(default_factory=dict)
    _answers: dict[Any, Any] = field(default_factory=dict)

    @property
    def setup(self) -> Setup:
        return self.study._setup

    @property
    def table(self) -> Table:
        return self.setup.table

    def recall[T](self, key: Any, compute: Callable[[], T]) -> T:
        """Return what `compute` gives, or raise what it raises, running it just once."""
        if key not in self._answers:
            try:
                self._answers[key] = compute()
            except SelbiasError as error:
                self._answers[key] = error
        if isinstance(answer := self._answers[key], SelbiasError):
            raise answer
        return answer

    def under(self, estimator: str | None, question: str, *args: Any, **options: Any) -> Any:
        """Call a method of the study, with another estimator if one is named."""
        if estimator == self.setup.options.estimator:
            estimator = None
        # A result among the options is known by its identity, which is cheaper than its text.
        known = {name: id(one) if isinstance(one, Result) else one for name, one in options.items()}
        return self.recall(
            repr((estimator, question, args, known)),
            lambda: getattr(self._study(estimator), question)(*args, **options),
        )

    def _study(self, estimator: str | None) -> Any:
        if estimator is None:
            return self.study
        changes: dict[str, Any] = {"estimator": estimator}
        if estimator in (LINEAR, "weights"):
            changes["outcome_model"] = None
        if self.setup.options.target == "overlap" and isinstance(self._objection, OverlapError):
            changes["target"] = "population"
        study = copy(self.study)
        study._setup = self.recall(estimator, lambda: self.setup.with_options(**changes))
        return study

    def ask(self, question: str, *args: Any, **options: Any) -> Any:
        """Ask with the report's main estimator."""
        return self.under(self.estimator, question, *args, **options)

    @cached_property
    def _objection(self) -> SelbiasError | None:
        """Why the study's own estimator gives nothing. Faults in the input are raised."""
        try:
            for x in self.options.x:
                self.under(None, "correlation", x, self.options.y)
        except (NotRecoverableError, OverlapError) as objection:
            return objection
        return None

    def validities(self, estimator: str | None) -> dict[Any, Result]:
        """Return each predictor's corrected r, or nothing if this estimator cannot give them."""
        y = self.options.y
        try:
            return {x: self.under(estimator, "correlation", x, y) for x in self.options.x}
        except SelbiasError:
            return {}

    @cached_property
    def estimator(self) -> str | None:
        """The study's own; or past a cut-off that stops it, the one that assumes least."""
        if not isinstance(self._objection, OverlapError):
            return None
        return next((name for name in (FLEXIBLE, LINEAR) if self.validities(name)), None)

    @property
    def refusal(self) -> SelbiasError | None:
        """Why no correction can be made."""
        return self._objection if self.estimator is None else None

    @cached_property
    def corrected(self) -> dict[Any, Result]:
        return {} if self.refusal else self.validities(self.estimator)

    @property
    def first(self) -> Result:
        return self.corrected[self.options.x[0]]

    @cached_property
    def cut_off(self) -> bool:
        """Whether the answer covers people who had no real chance of selection."""
        if not self.corrected or self.within_overlap:
            return False
        return self.estimator is not None or bool(self.first.diagnostics.unsupported_regions)

    @property
    def unreliable(self) -> bool:
        """Whether a check undoes the main correction."""
        return any(one.diagnostics.status == "unreliable" for one in self.corrected.values())

    @property
    def within_overlap(self) -> bool:
        return self.setup.options.target == "overlap" and self.estimator is None

    @cached_property
    def readings(self) -> dict[str, dict[Any, Result]]:
        """The corrections that stand side by side: two where the answer rests on a model's form."""
        if not self.corrected:
            return {}
        method = self.first.method
        if method.estimator == LINEAR:
            flexible = self.validities("doubly_robust") or self.validities(FLEXIBLE)
            both = {"Linear": self.corrected, "Flexible": flexible}
        elif self.cut_off or self.unreliable or (method.extrapolation or 0) > _MUCH_EXTRAPOLATION:
            both = {"Linear": self.validities(LINEAR), "Flexible": self.corrected}
        else:
            return {"": self.corrected}
        return {name: found for name, found in both.items() if found}

    @cached_property
    def controls(self) -> StageControls:
        """Each hurdle's controls, as named or as the graph chose them."""
        setup, options = self.setup, self.options
        if not self.corrected:
            return setup.controls or ((),) * self.table.last
        found = [
            identify(self.table, setup.graph, setup.controls, [x], [options.y]) for x in options.x
        ]
        stages = zip(*(one.controls for one in found), strict=True)
        return tuple(as_names(name for names in stage for name in names) for stage in stages)

    def scores(self, name: Any) -> np.ndarray:
        """Return a column among the selected."""
        return self.recall(("scores", name), lambda: self.table.numbers(name, self.table.last))

    @cached_property
    def observed(self) -> dict[Any, Observed]:
        y, prob = self.scores(self.options.y), self.options.prob
        return {x: Observed.of(self.scores(x), y, prob) for x in self.options.x}

    def ends(self, result: Result) -> Any:
        """Return the estimate and its interval: three numbers, or a table of them by term."""
        table: pd.DataFrame = result.summary(self.options.prob)[ENDS]
        return table if result.draws.ndim == 3 else tuple(table.iloc[0])

    @property
    def interval(self) -> str:
        return f"{100 * self.options.prob:g}% interval"

    @property
    def everyone(self) -> str:
        """Whom the corrected figures describe."""
        if self.within_overlap:
            return "the applicants who had a real chance of selection"
        return "all applicants" if self.table.nested else "the applicant population"

    @property
    def other_grounds(self) -> bool:
        """Whether people of one score on a predictor were also chosen on something else."""
        return len({name for stage in self.controls for name in stage} | {*self.options.x}) > 1

    def name(self, column: Any) -> str:
        return str(self.options.labels.get(column, column))

    def names(self, columns: Iterable[Any], joiner: str = "and") -> str:
        return joined(map(self.name, columns), joiner)

    def attempt[T](self, what: str, part: Callable[..., Iterable[T]], *args: Any) -> list[T]:
        """Return a part of the report; or nothing, keeping the reason for its own section."""
        try:
            return list(part(self, *args))
        except SelbiasError as error:
            self.omitted[what] = self.reason(error)
            return []

    def reason(self, error: SelbiasError) -> str:
        """Return an error's cause, without the detail that quotes data or advice on the call."""
        if isinstance(error, NotRecoverableError):
            return (
                "In the graph, selection is related to these measures in a way that the controls "
                "do not account for, so the selected cannot stand in for the rest."
            )
        if isinstance(error, OverlapError):
            return "Some applicants had no real chance of selection, and nobody stands in for them."
        if isinstance(error, GraphError):
            return "It involves a column that the graph of selection leaves out."
        cause = error.public.partition(". ")[0].rstrip(".")
        if "=" in cause:
            return "These data, with this method, do not allow it."
        for column in self.table.frame.columns:
            cause = cause.replace(repr(str(column)), self.name(column))
        return f"{cause}."
