"""What each candidate cut score would do: who passes, who succeeds, and who is wrongly rejected."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from selbias.analysis.analysis import Analysis, Label
from selbias.analysis.checks import numbers_between, require_between
from selbias.analysis.setup import Setup
from selbias.data.table import FEWEST_SELECTED
from selbias.errors import DataError, listing
from selbias.inference.moments import Draws
from selbias.inference.population import Population
from selbias.validation.bands import Scores, Success, read_scores
from selbias.validation.charts import CutScores
from selbias.validation.drawn import as_draws, with_interval
from selbias.validation.group_means import GroupMeans, comparable, has_gaps
from selbias.validation.groups import Grouping

MOST_CUTS = 50
_ENDS = ("", "_lower", "_upper")

type CountedImpact = Callable[..., pd.DataFrame]


def cut_scores(
    setup: Setup,
    analysis: Analysis,
    counted: CountedImpact,
    *,
    cuts: Any,
    success: float | None,
    group: Any,
    reference: Any,
    prob: float,
) -> CutScores:
    """Return a row for each cut; `counted` is the study's `impact_ratios`."""
    require_between("prob", prob, 0, 1)
    if group is None and reference is not None:
        raise DataError("reference= names one of the groups, so give group= too.")
    if group is not None and setup.table.margins is not None:
        raise DataError(
            "Impact needs each group's scores among applicants, which norms do not give. Leave out "
            "group=, or give the applicants' rows."
        )
    scores = read_scores(analysis)
    (y,) = analysis.variables(analysis.y)
    if success is None and y.binary:
        success = y.values.max()
    reaching = None if success is None else Success.of(analysis, y, success)
    cuts = _read_cuts(scores, cuts)

    def estimand(population: Population) -> Draws:
        def sides(outcome: Any) -> tuple[Draws, np.ndarray]:
            found = [scores.expected(population, cut[None], outcome) for cut in cuts]
            return found[0], np.stack([one.quantities["expected"][:, 0].T for one in found], -1)

        observed = population is scores.analysis.observed
        passing = np.full((1, len(cuts)), np.nan) if observed else scores.shares(population, cuts)
        source, (_, mean) = sides(y)
        found = {"pass_rate": passing, "mean_outcome": mean}
        if reaching is not None:
            below, above = sides(reaching)[1]
            missed = (1 - passing) * below
            found |= {
                "success_rate": above,
                "false_rejections": missed,
                "false_acceptances": passing * (1 - above),
                "successes_rejected": missed / (missed + passing * above),
            }
        return as_draws(source, found)

    names = ["pass_rate", "mean_outcome"]
    if reaching is not None:
        names += ["success_rate", "false_rejections", "false_acceptances", "successes_rejected"]
    index = pd.Index(cuts, name="cut")
    result = scores.analysis.result(estimand, {name: Label(name, index) for name in names})
    columns: dict[str, Any] = {}
    for name, part in {names[0]: result, **result.parts}.items():
        drawn = np.vstack([part.estimate, part.draws.reshape(-1, len(cuts))])
        columns |= with_interval(name, drawn, prob)

    notes = list(scores.notes)
    if (unseen := np.array([scores.thin(cut[None])[0] for cut in cuts])).any():
        notes.append(
            f"Fewer than {FEWEST_SELECTED} of the selected scored under {cuts[unseen].max():g}, so "
            "how such people would do comes from the outcome model."
        )
    if group is not None:
        if scores.x.level or has_gaps(setup, analysis):
            groups = GroupMeans.of(setup, analysis, group)
            impact, left_out = _normal_impact(groups, cuts, reference, prob)
        else:
            common = {"x": analysis.x[0], "reference": reference, "prob": prob}
            impact, left_out = _lowest([counted(group, cutoff=cut, **common) for cut in cuts])
        columns, notes = columns | impact, notes + left_out
    table = CutScores(columns, index)
    table.attrs = {"x": scores.x.name, "prob": prob, "notes": (*notes, *result.notes)}
    return table


def _read_cuts(scores: Scores, cuts: Any) -> np.ndarray:
    """Return the user's cuts, or the deciles that have enough rows on either side."""
    given = cuts is not None
    cuts = numbers_between("cuts", cuts, -np.inf, np.inf, most=MOST_CUTS) if given else None
    cuts = scores.edges(10) if cuts is None else cuts
    usable = np.array([scores.counts(cut[None]).min() >= FEWEST_SELECTED for cut in cuts])
    if not (usable.all() if given else usable.any()):
        who = "selected " * (scores.analysis.estimator == "weights")
        raise DataError(
            f"A cut score needs at least {FEWEST_SELECTED} {who}rows on either side of it. Choose "
            f"cuts= within the range of {scores.x.name!r}.",
            f"These have too few: {listing(f'{cut:g}' for cut in cuts[~usable])}.",
        )
    return cuts[usable]


def _lowest(tables: list[pd.DataFrame]) -> tuple[dict[str, Any], list[str]]:
    """Return the lowest ratio in each table of impact ratios, and every group's pass rate."""
    groups = tables[0].index
    grouping = Grouping(groups.name, np.arange(len(groups)), tuple(groups))
    compared, notes = comparable(grouping, tables[0]["n"].to_numpy())
    rows = []
    for table in tables:
        others = table[compared & ~table["reference"]]
        worst = others.iloc[others["ratio"].argmin()]
        row = {f"impact_ratio{end}": worst[f"ratio{end}"] for end in _ENDS}
        row |= {"impact_group": worst.name, "reference_group": table["reference"].idxmax()}
        rows.append(row | {f"pass_rate[{g}]": rate for g, rate in table["rate"][compared].items()})
    return pd.DataFrame(rows).to_dict("list"), notes


def _normal_impact(
    groups: GroupMeans, cuts: np.ndarray, reference: Any, prob: float
) -> tuple[dict[str, Any], list[str]]:
    mean, sd = groups.standing(np.ones((1, 1)))
    rates, labels = ndtr((mean - cuts[:, None]) / sd), groups.grouping.labels
    base = groups.reference(reference, mean[0, 0])
    others = groups.compared & (np.arange(len(labels)) != base)
    worst = int(np.argmin(np.where(others, mean[0, 0], np.inf)))
    columns: dict[str, Any] = {
        **with_interval("impact_ratio", rates[..., worst] / rates[..., base], prob),
        "impact_group": [labels[worst]] * len(cuts),
        "reference_group": [labels[base]] * len(cuts),
        **{f"pass_rate[{labels[g]}]": rates[0, :, g] for g in np.flatnonzero(groups.compared)},
    }
    note = "Groups' pass rates take their scores to be normal, with one standard deviation."
    return columns, [note, *groups.notes]
