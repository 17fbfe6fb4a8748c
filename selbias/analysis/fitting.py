"""Fitting the weights of every stage, and deciding what to do where overlap fails."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from selbias.analysis.identification import StageControls
from selbias.analysis.norms import NORMAL_NOTE, with_normal_rows
from selbias.analysis.options import Options, as_names
from selbias.data.frames import Column
from selbias.data.margins import read_margins
from selbias.data.table import Table
from selbias.errors import OverlapError, SelbiasError
from selbias.glm.fit import one_blas_thread
from selbias.inference.chain import Chain, Stage
from selbias.inference.models import OutcomeModels
from selbias.inference.moments import Doubt
from selbias.inference.noise import Noise
from selbias.inference.unmatched import UNMATCHED_NOTE, unmatched
from selbias.overlap.extrapolation import uncarried
from selbias.overlap.search import Overlap, find_overlap
from selbias.weighting.base import Problem, Weighting, Weights
from selbias.weighting.logistic import Logistic
from selbias.weighting.supplied import Supplied, Unweighted


@dataclass(frozen=True, eq=False)
class Fitted:
    """The stages under one choice of controls, with the outcome models fitted on them so far.

    `uncarried` has, for each stage's rows, the share of people like them that weights miss.
    `doubts` are as in `Scope`, and `gappy` has the share of each column that was filled in.
    """

    table: Table
    stages: tuple[Stage, ...]
    overlap: tuple[Overlap, ...]
    uncarried: tuple[np.ndarray, ...]
    notes: tuple[str, ...]
    noise: Noise
    doubts: tuple[Doubt, ...] = ()
    gappy: dict[Any, float] = field(default_factory=dict)
    leniency: dict[Any, Any] = field(default_factory=dict, init=False)
    filled: dict[Any, "Fitted"] = field(default_factory=dict, init=False)
    _chains: dict[str | None, Chain] = field(default_factory=dict, init=False)
    _models: dict[Any, OutcomeModels] = field(default_factory=dict, init=False)
    _known: dict[Any, tuple[Column, ...]] = field(default_factory=dict, init=False)

    @property
    def lacks_overlap(self) -> bool:
        return any(overlap.regions for overlap in self.overlap)

    def require_overlap(self, target: str) -> None:
        """Refuse on behalf of an estimator that needs weights."""
        for stage, overlap in zip(self.stages, self.overlap, strict=True):
            if overlap.regions and target == "overlap":
                raise OverlapError(
                    "target='overlap' can set people aside at the first hurdle alone, and some had "
                    f"no real chance at {stage.problem.name!r}: {' '.join(overlap.regions)} Remove "
                    "such people from the whole pool yourself, or extrapolate with "
                    "estimator='linear' or 'model'."
                )
            overlap.require()

    def chain(self, stabilize: str | None) -> Chain:
        return self._chains.setdefault(stabilize, Chain(self.stages, stabilize))

    def weights_chain(self, stabilize: str | None) -> Chain:
        """Return the chain for weights that stand alone, by default as Bakhos et al. recommend."""
        balanced = all(stage.weights.balanced for stage in self.stages)
        return self.chain(stabilize or ("snips" if balanced else "truncated_snips"))

    def models(self, levels: dict[Any, int], *, straight: bool = False) -> OutcomeModels:
        """Return outcome models that use the given columns from the levels where they are known."""
        key = straight, frozenset(item for item in levels.items() if item[1] < self.table.last)
        if key not in self._models:
            known = [self.known_columns(levels, level) for level in range(self.table.last)]
            declared = {str(name) for name in self.table.frame if self.table.declared(name)}
            self._models[key] = OutcomeModels(self.chain(None), known, straight, declared)
        return self._models[key]

    def known_columns(self, levels: dict[Any, int], level: int) -> tuple[Column, ...]:
        names = tuple(sorted((name for name in levels if levels[name] <= level), key=str))
        if (names, level) not in self._known:
            self._known[names, level] = self.table.controls(names, level, identifiers=True)[0]
        return self._known[names, level]


@one_blas_thread()
def fit_stages(table: Table, controls: StageControls, options: Options) -> Fitted:
    """Fit each stage's weights; with margins, also find what those leave unknown."""
    if table.margins is None or not controls[0]:
        return _fit_stages(table, controls, options)
    given = table.margins_of(controls[0]) or {}
    margins = read_margins(given, table.frame, reached=False)
    if options.estimator == "linear":
        rows = with_normal_rows(table, controls[0], options.seed)
        fitted = _fit_stages(rows, controls, replace(options, weighting=Logistic()))
        shares, notes = fitted.stages[0].problem.target, [NORMAL_NOTE]
        values = [column.column.values for column in read_margins(given, rows.frame, reached=False)]
    else:
        fitted, notes = _fit_stages(table, controls, options), []
        shares, values = fitted.chain("snips").shares[-1], [m.column.values for m in margins]
    pairs = [frozenset(map(str, pair)) for pair in table.correlations]
    doubt = unmatched(margins, pairs, values, shares, fitted.noise)
    notes += [UNMATCHED_NOTE] * (doubt is not None)
    return replace(fitted, notes=(*fitted.notes, *notes), doubts=(doubt,) if doubt else ())


def _fit_stages(table: Table, controls: StageControls, options: Options) -> Fitted:
    """Fit the weights for any estimator; a stage that lacks overlap gets none."""
    stages, overlaps, missed, notes = [], [], [], []
    for level in range(table.last):
        problem, preparation = _stage_problem(table, level, controls[level], options.seed)
        weights, overlap = weigh(problem, options.weighting)
        if overlap.regions and options.target == "overlap" and level == 0:
            fitted = _fit_stages(table.restrict(overlap.supported), controls, options)
            note = (
                f"The target is the region of overlap, not the whole population: "
                f"{int(np.sum(~overlap.supported)):,} rows were set aside. "
            )
            return replace(fitted, notes=(note + " ".join(overlap.regions), *fitted.notes))
        index = () if weights is None else weights.index
        missed.append(uncarried(problem, weights, overlap))
        if overlap.regions:
            weights = Unweighted().weigh(problem)
            notes.append(f"No selected row is like these people: {' '.join(overlap.regions)}")
        assert weights is not None
        earlier = as_names(
            n for names in controls[:level] for n in names if n not in controls[level]
        )
        predictors = problem.controls + table.controls(earlier, level)[0]
        if getattr(options.weighting, "reads_own_columns", False):
            predictors += weights.index
        stages.append(Stage(problem, weights, predictors, index))
        overlaps.append(overlap)
        notes += [*preparation, *weights.notes]
    remarks, noise = tuple(dict.fromkeys(notes)), Noise(table, options.seed)
    return Fitted(table, tuple(stages), tuple(overlaps), tuple(missed), remarks, noise)


def _stage_problem(
    table: Table, level: int, controls: Sequence[Any], seed: int
) -> tuple[Problem, list[str]]:
    rows = table.rows(level)
    columns, notes = table.controls(controls, level)
    design_weights = table.design_weights[rows]
    problem = Problem(
        controls=columns,
        selected=table.passed[rows] > level,
        design_weights=design_weights / design_weights.mean() if level else design_weights,
        nested=table.nested,
        margins=table.margins_of(controls),
        frame=table.frame.iloc[rows],
        cluster=None if table.cluster is None else table.cluster[rows],
        name=table.stages[level],
        seed=seed,
    )
    return problem, notes


def weigh(problem: Problem, method: Weighting) -> tuple[Weights | None, Overlap]:
    """Return a stage's weights, unless they failed for want of overlap, and its overlap."""
    if problem.nested and problem.selected.all():
        method = Unweighted()
    try:
        weights = method.weigh(problem)
    except SelbiasError:
        # A fit often fails for want of overlap, which is then the more useful thing to say.
        if (overlap := find_overlap(problem)).regions:
            return None, overlap
        raise
    if isinstance(method, Supplied) and problem.nested:
        chance = Column(method.columns[problem.name], method.read(problem))
        if not chance.missing.any() and np.ptp(chance.values) > 0:
            problem = replace(problem, controls=(*problem.controls, chance))
    return weights, find_overlap(problem, weights.logit)
