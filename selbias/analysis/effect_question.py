"""From a question about an effect to the estimator that its plan and the data allow."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from selbias.analysis.analysis import Analysis
from selbias.analysis.effect_analysis import EffectAnalysis, adjustment_note, labelled, restated
from selbias.analysis.effect_plan import Plan, plan_effect
from selbias.analysis.options import as_names
from selbias.analysis.setup import NobodyLost, Setup
from selbias.analysis.treatment import Treatment, no_overlap
from selbias.data.frames import rows_error
from selbias.data.variables import Variable, known_from, require_complete
from selbias.errors import DataError, listing
from selbias.estimands.effect import constant_effect
from selbias.estimands.regression import require_estimable
from selbias.results.result import Result
from selbias.weighting.registry import resolve_weighting
from selbias.weighting.supplied import Unweighted


def effect(
    setup: Setup,
    treatment: Any,
    outcome: Any,
    *,
    adjust: Any,
    by: Any,
    treated: Any,
    weighting: Any,
) -> Result:
    method = resolve_weighting("logistic" if weighting is None else deepcopy(weighting))
    plan = plan_effect(setup, treatment, outcome, by, adjust)
    selection = _selection(setup, plan, by)
    table, options = selection.table, setup.options
    # Without a model of selection's own, or where its controls may follow the treatment, the
    # treatment's models need its weights.
    blind = selection.estimator == "weights" and (
        options.estimator is None or plan.position == table.last or bool(selection.groups.level)
    )
    reweighted = plan.reweighted or blind
    given = Treatment.read(table, treatment, table.last if reweighted else plan.position, treated)
    given.require_both_arms(selection.observed.chain, selection.groups, by)
    selection = _supposing(selection, plan, reweighted=reweighted)
    if reweighted and selection.fitted.lacks_overlap:
        if options.tilt is not None and options.tilt.stage == treatment:
            raise DataError(
                "Confounding cannot be varied where selection lacks overlap, unless adjust= holds "
                "the controls of selection too. Add them if they came before the treatment."
            )
        return _by_least_squares(selection, plan, given)
    if reweighted:
        selection = _by_weights(selection)
    analysis = EffectAnalysis(
        selection=selection,
        options=options,
        plan=plan,
        treatment=given,
        reweighted=reweighted,
        weighting=method,
    )
    regions = [region for one in analysis.assignments for region in one.regions]
    can_trim = len(given.had) == len(table.passed)
    if regions and can_trim and options.target == "overlap":
        keep = np.all([one.overlap.supported for one in analysis.assignments], 0)
        rest = replace(setup, table=table.restrict(keep), _fits={})
        result = effect(
            rest, treatment, outcome, adjust=adjust, by=by, treated=treated, weighting=weighting
        )
        note = (
            "The effect is for those who had a real chance of either treatment, not the whole "
            f"population: {int(np.sum(~keep)):,} rows were set aside. {' '.join(regions)}"
        )
        earlier = selection.fitted.notes if len(table.passed) < len(setup.table.passed) else ()
        return restated(result, {"notes": tuple(dict.fromkeys([note, *earlier, *result.notes]))})
    if regions and not options.extrapolates:
        raise no_overlap(treatment, analysis.assignments, can_trim=can_trim)
    for one in analysis.assignments:
        if one.regions:
            one.require_a_line()
    return analysis.result()


def _selection(setup: Setup, plan: Plan, by: Any) -> Analysis:
    """Return the analysis of the outcome alone, under the plan's controls."""
    table, options, notes = setup.table, setup.options, []
    if isinstance(options.weighting, NobodyLost):
        options = replace(options, weighting=Unweighted())
        notes.append("No selection was corrected for: the rows were taken to be everybody.")
        for name in (plan.outcome, plan.treatment):
            if (gaps := table.column(name, table.last).missing).any():
                raise rows_error(
                    f"Column {name!r} is missing in {{rows}}, and leaving them out would be a "
                    "selection. Add a column that is true where it is present, and give that as "
                    "selected=, with a graph or the controls that it depended on.",
                    table.series(name, table.last),
                    gaps,
                )
    is_control = any(plan.treatment in names for names in plan.controls)
    require_complete(table, plan.treatment, outcomes=(), control=is_control)
    planned = replace(setup, graph=None, controls=plan.controls, options=options)
    # What fills a gap must know of the treatment and of every confounder, or it dilutes them.
    gappy = [
        name
        for name in dict.fromkeys([*plan.adjust, *(n for names in plan.controls for n in names)])
        if table.column(name, table.measured_from(name)).missing.any()
    ]
    left = [name for name in gappy if name in plan.adjust and table.column(name, table.last).levels]
    others = [name for name in plan.adjust if name not in (*left, by)]
    x = [plan.treatment, *others] if gappy else []
    analysis = replace(planned.analysis(x, [plan.outcome], by), x=[])
    if not analysis.fitted.stages[0].problem.target.any():
        analysis = _by_weights(analysis)
    if left:
        notes.append(
            f"Gaps in {listing(left)} were kept as a category of their own. If the treatment "
            "depended on the missing values, some confounding remains."
        )
    setup.record_roles(confounder=plan.adjust, treatment=[plan.treatment], group=as_names(by))
    found = analysis.identification
    notes += [*table.reading(plan.treatment).notes, *found.notes]
    found = replace(found, verdict=plan.verdict, notes=tuple(notes))
    complete = [n for n in plan.adjust if n not in left]
    return replace(analysis, identification=found, held=[plan.treatment, *complete])


def _by_weights(selection: Analysis) -> Analysis:
    alone = replace(selection.options, estimator="weights", outcome_model=None)
    return replace(selection, options=alone)


def _supposing(selection: Analysis, plan: Plan, *, reweighted: bool) -> Analysis:
    """Settle the stage that a sensitivity analysis varies, and leave it to the arms if they can."""
    table, tilt = selection.table, selection.options.tilt
    if tilt is None:
        return selection
    if tilt.outcome not in (None, plan.outcome):
        raise DataError(f"The sensitivity of an effect is to its own outcome, {plan.outcome!r}.")
    tilt.outcome = plan.outcome
    if tilt.stage is None:
        stages = selection.fitted.stages[: selection.levels[plan.outcome]]
        lost = [
            k
            for k, stage in enumerate(stages)
            if not stage.problem.selected.all() or np.ptp(stage.weights.ratio) > 0
        ]
        tilt.stage = table.stages[lost[-1]] if lost else plan.treatment
    if reweighted and tilt.stage != plan.treatment:
        return selection
    return replace(selection, options=replace(selection.options, tilt=None))


def _by_least_squares(selection: Analysis, plan: Plan, treatment: Treatment) -> Result:
    """Return the effect where the treatment's models need weights, and a cut-off leaves none."""
    table = selection.table
    names = [name for name in plan.adjust if name != selection.by]
    confounders = []
    for name in names:
        level = known_from(table, name)
        for column in table.controls([name], level, identifiers=True)[0]:
            features = {column.name: column.values}
            if column.levels is not None:
                levels = list(enumerate(column.levels))[1:]
                features = {f"{column.name}[{label}]": column.values == c for c, label in levels}
            if not column.derived:
                confounders += [
                    Variable(term, values * 1.0, level, kind="number")
                    for term, values in features.items()
                ]
    treated = Variable(str(plan.treatment), treatment.had * 1.0, treatment.level, kind="number")
    require_estimable(selection.observed, [treated, *confounders], intercept=True)
    analysis = replace(
        selection, x=[name for name in names if known_from(table, name) < table.last]
    )
    (outcome,) = analysis.variables(analysis.y)
    notes = [
        adjustment_note(plan),
        "For want of overlap, this is the treatment's coefficient in the population's linear "
        "regression on it and the confounders. It assumes the same effect for everyone. If the "
        "controls came before the treatment, adding them to adjust= gives a narrower interval.",
    ]
    estimand = partial(constant_effect, treated=treated, outcome=outcome, confounders=confounders)
    return labelled(analysis, treatment, estimand, notes)
