"""What a report was asked for, checked before anything is computed."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

from selbias.analysis.checks import require_between, stage_number
from selbias.analysis.options import require_choice
from selbias.data.table import Table
from selbias.errors import DataError
from selbias.validation.bands import read_bands
from selbias.validation.groups import read_grouping
from selbias.validation.validity import Reliability

# What section 15B of the Uniform Guidelines asks for and no data file holds, with its paragraph.
DETAILS = {
    "employer": ("Employer and locations", 1),
    "dates": ("Dates of the study", 1),
    "setting": ("Problem and setting", 2),
    "job_analysis": ("Job analysis", 3),
    "jobs": ("Job titles and codes", 4),
    "criterion": ("Criterion measures", 5),
    "sample": ("Description of the sample", 6),
    "measures": ("Selection procedures", 7),
    "alternatives": ("Alternative procedures investigated", 9),
    "uses": ("Uses and applications", 10),
    "source_data": ("Source data", 11),
    "contact": ("Contact person", 12),
    "accuracy": ("Accuracy and completeness", 13),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class ReportOptions:
    """The arguments of `Study.report`, with every list of columns as a tuple."""

    x: tuple[Any, ...]
    y: Any
    labels: Mapping[Any, str]
    details: Mapping[str, str]
    reliability: Any
    reliability_se: float
    reliability_in: str
    weights: Any
    over: tuple[Any, ...]
    group: tuple[Any, ...]
    reference: Any
    stage: tuple[Any, ...]
    within: tuple[Any, ...]
    smallest_group: int
    cutoff: Any
    bands: Any
    success: float | None
    selection_ratio: float | None
    value_sd: float | None
    tenure: tuple[Any, ...]
    sd_x: float | None
    sd_y: float | None
    threshold: float
    prob: float

    @property
    def cutoffs(self) -> Mapping[Any, float]:
        return _by_column(self.cutoff, self.x)

    @property
    def references(self) -> Mapping[Any, Any]:
        return _by_column(self.reference, self.group)

    def check(self, table: Table) -> None:
        """Raise any mistake in the call, which unlike a limit of the data is not reported."""
        self._check_combinations()
        limits = {"prob": (0, 1), "threshold": (-1, 1), "success": (-inf, inf)}
        limits |= dict.fromkeys(["sd_x", "sd_y", "value_sd", "smallest_group"], (0, inf))
        for option, ends in (limits | {"selection_ratio": (0, 1)}).items():
            if (value := getattr(self, option)) is not None:
                require_between(option, value, *ends)
        for option, values in {"cutoff": self.cutoffs, "weights": self.weights or {}}.items():
            for value in values.values():
                require_between(option, value)
        if self.reliability is not None:
            Reliability(self.reliability, self.reliability_se, self.reliability_in)
        read_bands(self.bands)
        for key in self.details:
            require_choice("details", key, DETAILS)
        for name in (*self.x, self.y, *self.over):
            table.numbers(name, table.last)
        for name in (*self.within, *self.tenure, *self.labels):
            table.series(name)
        for stage in self.stage:
            stage_number(table, stage)
        for name in self.group:
            groups = read_grouping(table, name)
            groups.reference(self.references.get(name), groups.total())

    def _check_combinations(self) -> None:
        columns = [*self.x, self.y, *self.over, *self.group, *self.within]
        for wrong, message in (
            (not self.x, "A report needs at least one predictor."),
            (
                len(set(columns)) < len(columns),
                "x, y, over=, group= and within= must name different columns.",
            ),
            (
                not isinstance(self.labels, Mapping) or not isinstance(self.details, Mapping),
                "labels= and details= must be dicts of text.",
            ),
            (
                not self.group
                and (self.within or self.cutoff is not None or self.reference is not None),
                "cutoff=, within= and reference= compare groups. Add group=.",
            ),
            (
                not set(self.cutoffs) <= set(self.x),
                "With several predictors, give cutoff= by predictor, as a dict.",
            ),
            (
                not set(self.references) <= set(self.group),
                "With several columns of groups, give reference= by column, as a dict.",
            ),
            (self.weights is not None and len(self.x) < 2, "weights= needs several predictors."),
            (
                self.weights is not None
                and not (isinstance(self.weights, Mapping) and set(self.weights) == set(self.x)),
                "weights= must be a dict with a number for each predictor.",
            ),
            (self.sd_x is not None and len(self.x) > 1, "sd_x= applies to one predictor alone."),
            (
                self.reliability_se and self.reliability is None,
                "reliability_se= needs reliability=.",
            ),
            (self.value_sd and not self.selection_ratio, "value_sd= needs selection_ratio=."),
            (
                len(self.tenure) not in (0, 2),
                "tenure= takes two columns: the time employed, and whether the person left.",
            ),
        ):
            if wrong:
                raise DataError(message)


def _by_column(given: Any, columns: tuple[Any, ...]) -> Mapping[Any, Any]:
    """Return an option by column; a bare value belongs to the only column, or else to none."""
    if given is None or isinstance(given, Mapping):
        return given or {}
    return {columns[0] if len(columns) == 1 else None: given}
