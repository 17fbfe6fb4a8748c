"""One effect put to a study: its two arms, and the labelling of their draws as a result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis.analysis import Analysis, Estimand, Label
from selbias.analysis.effect_plan import Plan
from selbias.analysis.options import Options
from selbias.analysis.treatment import ARMS, Assignment, Treatment, assign
from selbias.data.controls import prepare_controls
from selbias.data.variables import Variable
from selbias.errors import listing
from selbias.estimands.effect import average_effect
from selbias.inference.arms import Arm, with_treatment
from selbias.inference.chain import Chain, Stage
from selbias.inference.models import OutcomeModels
from selbias.inference.moments import Draws
from selbias.inference.population import Population
from selbias.outcome.registry import resolve_outcome_model
from selbias.results.concerns import NOTABLE_EXTRAPOLATION
from selbias.results.diagnostics import Diagnostics, diagnose
from selbias.results.result import Result
from selbias.weighting.base import Weighting
from selbias.weighting.supplied import Unweighted

# With fewer of an arm's rows, confounders are shrunk like any other control.
_ROWS_PER_CONFOUNDER = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class EffectAnalysis:
    """A treatment's stage among those of selection.

    Attributes
    ----------
    selection : Analysis
        Of the outcome alone, with the plan's controls.
    options : Options
        The study's own; those of `selection` may keep it to weights.
    reweighted : bool
        Whether the treatment's models are fitted on the selected, weighted for selection.
    weighting : Weighting
        For the treatment.
    """

    selection: Analysis
    options: Options
    plan: Plan
    treatment: Treatment
    reweighted: bool
    weighting: Weighting

    @property
    def estimator(self) -> str:
        return self.options.estimator or "doubly_robust"

    @cached_property
    def outcome(self) -> Variable:
        return self.selection.variables([self.plan.outcome])[0]

    @cached_property
    def _assigned(self) -> tuple[list[Assignment], list[str]]:
        chain, level = self.selection.population.chain, self.treatment.level
        weights = chain.shares[level] if self.reweighted else chain.design_weights(level)
        about = self.selection.table, self.treatment, self.plan.adjust
        return assign(*about, weights, self.weighting, self.options.seed)

    @property
    def assignments(self) -> list[Assignment]:
        return self._assigned[0]

    @cached_property
    def arms(self) -> list[Arm]:
        arms = (self._arm(self.selection.population, one.stage) for one in self.assignments)
        modelled, tilt = [self._modelled(arm) for arm in arms], self.options.tilt
        if tilt is None or self.selection.options.tilt is not None:
            return modelled
        # What raises the odds of treatment lowers those of going without.
        return [
            replace(arm, population=tilt.applied(arm.population, arm.outcome, failing=failing))
            for arm, failing in zip(modelled, (self.treatment.name, None), strict=True)
        ]

    def result(self) -> Result:
        result = labelled(self.selection, self.treatment, self._draws, self._assigned[1])
        checks = self._arm_diagnostics(result)
        found = zip(self.assignments, checks, strict=True)
        extra = [concern for one, own in found for concern in one.concerns(own)]
        if self.reweighted:
            # Nothing else makes up for selection, so its weights are judged as standing alone.
            extra += [
                c for c in result.diagnostics.concerns if c.check in ("pareto_k", "truncation")
            ]
        models = [arm.population.models for arm in self.arms if arm.population.models]
        fits: list[Any] = [one.stage.weights for one in self.assignments]
        fits += [fit for one in models for fit in one.own_predictions()]
        names = {one.name_for([self.outcome.name]) or "" for one in models}
        missed = max(own.extrapolation for own in checks)
        missed = 1 - (1 - missed) * (1 - self.selection.extrapolation)
        method = replace(
            result.method,
            estimator=self.estimator,
            weighting=self._weighting_name(result.method.weighting),
            stabilize=self.arms[0].population.chain.stabilize,
            outcome=" and ".join(sorted(names)) or None,
            extrapolation=missed,
            extrapolates=missed > NOTABLE_EXTRAPOLATION,
        )
        diagnostics = diagnose(result.diagnostics.evidence, fits)
        shared: dict[str, Any] = {
            "method": method,
            "diagnostics": replace(diagnostics, extra=tuple(extra)),
            "notes": (*self._notes(checks), *dict.fromkeys(result.notes)),
        }
        result = restated(result, shared)
        own_checks = {
            name: replace(result.parts[name], diagnostics=own)
            for name, own in zip(ARMS, checks, strict=True)
        }
        return replace(result, parts={**result.parts, **own_checks})

    def _draws(self, population: Population) -> Draws:
        if population.draws:
            return average_effect(population, self.outcome, self.arms)
        # The selected at face value: neither selection nor confounding is corrected.
        problems = [one.stage.problem for one in self.assignments]
        if self.reweighted:
            weights = population.chain.design_weights(self.treatment.level)
            problems = [replace(problem, design_weights=weights) for problem in problems]
        arms = [self._arm(population, Stage(p, Unweighted().weigh(p))) for p in problems]
        return average_effect(population, self.outcome, arms)

    def _arm(self, population: Population, stage: Stage) -> Arm:
        """Return one arm of a population, by weights alone."""
        chain, groups, position = population.chain, population.groups, self.treatment.level
        level = max(self.outcome.level, position) if population.draws else chain.last
        if self.reweighted:
            # Such weights misstate how much the rows know, so the evidence of misfit is no guide.
            equal = np.ptp(stage.problem.design_weights) == 0
            own = Chain([stage], self.options.stabilize or (None if equal else "truncated_snips"))
            groups = replace(
                groups, codes=chain.descend(groups.codes, groups.level, level), level=0
            )
        else:
            own = with_treatment(chain, stage, position, level)
        had = chain.descend(stage.problem.selected, position, level)
        outcome = replace(
            self.outcome, values=chain.values(self.outcome, level)[had], level=own.last
        )
        plain = replace(population, chain=own, groups=groups, models=None)
        return Arm(plain, outcome, self.reweighted)

    def _modelled(self, arm: Arm) -> Arm:
        if self.estimator == "weights" or np.ptp(arm.outcome.values) == 0:
            return arm
        chain, table, name = arm.population.chain, self.selection.table, self.outcome.name
        position = 0 if self.reweighted else self.treatment.level
        # Whatever a prior takes from a confounder's terms is left as confounding, so those are
        # shrunk least, and the log odds of treatment not at all (Hahn, Murray and Carvalho).
        flexible, stage = self.estimator != "linear", chain.stages[position]
        asked = [Variable("(log odds of treatment)", c.values, position) for c in stage.index]
        confounders = {column.name for column in stage.predictors if not column.derived}
        if not flexible or _ROWS_PER_CONFOUNDER * len(confounders) > len(arm.outcome.values):
            confounders = set()
        by = () if self.selection.by is None else (self.selection.by,)
        groups = table.controls(by, table.last if self.reweighted else 0, identifiers=True)[0]
        confounders -= {column.name for column in groups}
        known = [
            prepare_controls([column.take(rows) for column in groups], one.problem.selected)[0]
            + tuple(c for c in one.predictors if c.name in confounders and not c.derived)
            for one, rows in zip(chain.stages, chain.rows, strict=False)
        ]
        own = resolve_outcome_model(self.options.outcome_model)
        models = OutcomeModels(
            replace(chain, stabilize=None),
            known,
            straight=not flexible,
            asked=asked if flexible else (),
            declared={name} if table.declared(self.plan.outcome) else (),
            own={name: own} if own else {},
        )
        corrected = self.estimator == "doubly_robust"
        return replace(arm, population=replace(arm.population, models=models, corrected=corrected))

    def _arm_diagnostics(self, result: Result) -> list[Diagnostics]:
        chain, level = self.selection.population.chain, self.treatment.level
        influence = np.zeros(len(chain.rows[0]))
        influence[chain.rows[-1]] = result.diagnostics.evidence.influence
        about = chain.shares[level], influence[chain.rows[level]], self.estimator
        return [one.diagnostics(*about) for one in self.assignments]

    def _weighting_name(self, of_selection: str | None) -> str | None:
        names = [] if of_selection in (None, Unweighted.name) else [str(of_selection)]
        names += [] if self.options.extrapolates else [self.weighting.name]
        return " and ".join(dict.fromkeys(names)) or None

    def _notes(self, checks: Sequence[Diagnostics]) -> list[str]:
        notes = [adjustment_note(self.plan)]
        if self.plan.adjust and not self.options.extrapolates and len(checks[0].balance):
            untreated, treated = (own.balance[["smd_before", "smd_after"]] for own in checks)
            before, after = (treated - untreated).abs().max()
            sizes = (
                f"{own.n_selected:,} {arm} rows are worth {own.ess:,.0f}"
                for arm, own in zip(ARMS, checks, strict=True)
            )
            notes.append(
                f"The arms' largest gap in a confounder is {before:.2f} SDs before weighting and "
                f"{after:.2f} after; {', and '.join(sizes)}."
            )
        chain = self.selection.population.chain
        if self.reweighted and self.estimator != "weights" and np.ptp(chain.ratios[-1]) > 0:
            notes.append(
                "The treatment's models were fitted with the weights for selection, so those "
                "weights must be right. Either model then suffices against confounding."
            )
        return notes


def adjustment_note(plan: Plan) -> str:
    basis = (
        "asserted, not checked against a graph"
        if plan.verdict is None
        else "checked against the graph"
    )
    return f"Adjusted for confounding by {listing(plan.adjust, most=30) or 'nothing'}: {basis}."


def labelled(
    analysis: Analysis, treatment: Treatment, estimand: Estimand, notes: Sequence[str]
) -> Result:
    """Draw an effect with its parts."""
    (outcome,), name = analysis.variables(analysis.y), treatment.name
    untreated, treated = treatment.labels
    labels = {
        "effect": Label(
            f"Average effect of {name} ({treated} against {untreated}) on {outcome.name}"
        ),
        "means": Label(
            f"Mean of {outcome.name} if everyone had each value of {name}",
            pd.Index(treatment.labels, name=name),
        ),
    }
    if outcome.binary:
        labels |= {"risk_ratio": Label("Risk ratio"), "odds_ratio": Label("Odds ratio")}
    for arm, label in zip(ARMS, treatment.labels, strict=True):
        labels[arm] = Label(f"Mean of {outcome.name} if {name} were {label} for everyone")
    result = analysis.result(estimand, labels, notes=notes)
    # Only the effect itself is compared between groups.
    parts = {key: replace(part, parts={}) for key, part in result.parts.items()}
    return replace(result, parts=parts)


def restated(result: Result, shared: dict[str, Any]) -> Result:
    """Return a result and its parts with other values in the fields that they share."""
    parts = {name: replace(part, **shared) for name, part in result.parts.items()}
    return replace(result, parts=parts, **shared)
