"""Adverse impact: each group's rate of passing a hurdle or a cut score, against a reference's.

These are counts of the population's own rows, so they need no correction for selection.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from selbias.analysis.checks import require_between, stage_number
from selbias.analysis.options import as_names
from selbias.analysis.setup import NobodyLost, Setup
from selbias.data.table import FEWEST_SELECTED, Table
from selbias.errors import DataError, listing
from selbias.results.diagnostics import effective_size
from selbias.validation import impact_tests
from selbias.validation.groups import Grouping, read_grouping

# The Uniform Guidelines leave groups below this share out of the comparison of rates.
_LEAST_REFERENCE_SHARE = 0.02


def may_be_reference(counts: Any) -> Any:
    """Return which groups are large enough for others to be held to their rate."""
    return counts >= max(_LEAST_REFERENCE_SHARE * counts.sum(), FEWEST_SELECTED)


def impact_ratios(
    setup: Setup,
    group: Any,
    *,
    x: Any,
    cutoff: float | None,
    stage: Any,
    within: Any,
    reference: Any,
    prob: float,
) -> pd.DataFrame:
    """Return the table of one decision, or of every hurdle if none is named."""
    require_between("prob", prob, 0, 1)
    table, within = setup.table, as_names(within)
    if isinstance(setup.options.weighting, NobodyLost) and cutoff is None:
        raise DataError(setup.options.weighting.refusal)
    if (x is None) != (cutoff is None):
        raise DataError(
            "Give both x= and cutoff= for a cut score, or neither for actual selection."
        )
    if group in within:
        raise DataError(f"{group!r} cannot be both the groups and within=.")
    suspects = [] if within else [name for name in _categories(setup) if name != group]

    def one(stage: Any) -> pd.DataFrame:
        rows, passed = _passing(table, group, x, cutoff, as_names(stage))
        groups, known = read_grouping(table, group, rows), ~np.isnan(passed)
        scored = groups if known.all() else read_grouping(table, group, rows[known])
        decision = _Decision(table, rows[known], passed[known] == 1, scored)
        found = decision.tabulate(reference, within, suspects, prob)
        if not known.all():
            found.insert(1, "unscored", pd.Series(groups.total(~known).astype(int), groups.labels))
        return found

    if stage is None and cutoff is None and table.last > 1:
        # Only the user knows which hurdles were the employer's decisions.
        return pd.concat({name: one(name) for name in table.stages}, names=["stage"])
    return one(stage)


def _categories(setup: Setup) -> list[Any]:
    """Return the categories that selection depended on, within which a finding may change."""
    table, graph = setup.table, setup.graph
    names = [name for stage in setup.controls or () for name in stage]
    if graph is not None:
        names += [name for stage in graph.stages for name in graph.dag.predecessors(stage)]
    return [
        name
        for name in dict.fromkeys(names)
        if name in table.frame.columns
        and name not in table.stages
        and not table.measured_from(name)
        and table.column(name).levels is not None
    ]


def _passing(
    table: Table, group: Any, x: Any, cutoff: float | None, stages: tuple[Any, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the rows at risk, and whether each passes; NaN if it has no score."""
    levels = sorted(stage_number(table, stage) for stage in stages) or [0]
    level = levels[0]
    if levels[-1] - level >= len(levels):
        raise DataError(
            f"The hurdles in stage= must follow one another; the order is {listing(table.stages)}."
        )
    rows = np.flatnonzero(table.passed >= level if table.nested else ~table.selected)
    if not len(rows) or (x is None and not table.nested):
        raise DataError(
            "Rates of selection need a pool with the unselected in it. With a reference sample, "
            "give x= and cutoff= for the impact of a cut score."
        )
    if table.exact.any():
        raise DataError(
            "Tests of impact need a row for each applicant, and a table of counts has one for each "
            "cell. Give the applicants' own rows."
        )
    if table.measured_from(group, trusting=True) > level:
        raise DataError(
            f"{group!r} is not recorded for the unselected, so their rates are unknown."
        )
    if cutoff is None:
        return rows, table.passed[rows] > levels[-1]
    require_between("cutoff", cutoff)
    if table.measured_from(x) > level:
        raise DataError(
            f"{x!r} is not recorded for everyone. Add a column that is true at or above the cut "
            f"score, and estimate its rates with study.mean(that column, by={group!r})."
        )
    scores = table.numbers(x)[rows]
    return rows, np.where(np.isnan(scores), np.nan, scores >= cutoff)


@dataclass(frozen=True, eq=False)
class _Decision:
    """The rows at risk in one decision, who passed, and their groups."""

    table: Table
    rows: np.ndarray
    passed: np.ndarray
    groups: Grouping

    @cached_property
    def weights(self) -> np.ndarray:
        weights = self.table.design_weights[self.rows]
        return weights / weights.mean()

    @cached_property
    def clusters(self) -> np.ndarray | None:
        return None if self.table.cluster is None else self.table.cluster[self.rows]

    def tabulate(
        self, reference: Any, within: tuple[Any, ...], suspects: list[Any], prob: float
    ) -> pd.DataFrame:
        groups, counts = self.groups, self.groups.total()
        rates = pd.DataFrame([self._rate(code, prob) for code in range(len(counts))])
        base = groups.reference(reference, rates["rate"].to_numpy() + may_be_reference(counts))
        if not rates["rate"][base]:
            raise DataError("Nobody in the reference group passes, so no impact ratio exists.")
        strata = {(name,): self._strata([name]) for name in suspects}
        strata = {within: self._strata(within)} if within else strata
        columns = [*impact_tests.POOLED, *impact_tests.STRATIFIED * bool(within), "reversed_within"]
        own = {name: 1.0 for name in columns if "ratio" in name} | {"reversed_within": ""}
        tests = [
            own if code == base else self._compare(code, base, strata, prob)
            for code in range(len(counts))
        ]
        head = pd.DataFrame({"n": counts, "passed": groups.total(self.passed).astype(int)})
        found = pd.concat([head, rates, pd.DataFrame(tests, columns=columns)], axis=1)
        found.insert(8, "reference", np.arange(len(counts)) == base)
        return found.set_axis(pd.Index(groups.labels, name=groups.name))

    def _rate(self, code: int, prob: float) -> dict[str, float]:
        """Return a group's rate with Jeffreys' interval, which is sound where few pass or none."""
        own = self.groups.codes == code
        shares, passed = self.weights[own] / self.weights[own].sum(), self.passed[own]
        rate, size = float(np.average(passed, weights=self.weights[own])), effective_size(shares)
        if self.clusters is not None and 0 < rate < 1:
            variance = np.sum(np.bincount(self.clusters[own], shares * (passed - rate)) ** 2)
            size = min(size, rate * (1 - rate) / max(variance, 1e-300))
        ends = [(1 - prob) / 2, (1 + prob) / 2]
        lower, upper = betaincinv(size * rate + 0.5, size * (1 - rate) + 0.5, ends)
        return {"rate": rate, "rate_lower": min(lower, rate), "rate_upper": max(upper, rate)}

    def _strata(self, names: Any) -> np.ndarray:
        """Number the combinations of some columns; a blank is a value like any other."""
        codes = np.zeros(len(self.rows), dtype=np.intp)
        for name in names:
            own, values = pd.factorize(
                self.table.column(name).values[self.rows], use_na_sentinel=False
            )
            codes = pd.factorize(codes * len(values) + own)[0]
        return codes

    def _compare(
        self, code: int, base: int, strata: dict[tuple[Any, ...], np.ndarray], prob: float
    ) -> dict[str, Any]:
        kept = np.flatnonzero((self.groups.codes == code) | (self.groups.codes == base))

        def pair(strata: np.ndarray) -> impact_tests.Pair:
            clusters = None if self.clusters is None else self.clusters[kept]
            focal = self.groups.codes[kept] == code
            return impact_tests.Pair(focal, self.passed[kept], self.weights[kept], clusters, strata)

        row: dict[str, Any] = impact_tests.pooled_tests(pair(np.zeros_like(kept)), prob)
        misleading: list[Any] = []
        for names, codes in strata.items():
            row |= impact_tests.stratified_tests(pair(codes[kept]), prob)
            misleading += names * impact_tests.pooling_misleads(row)
        return row | {"reversed_within": ", ".join(map(str, misleading))}
