"""Cleary's test of predictive bias among the selected, as a step-down series of regressions.

References
----------
Cleary, Test bias: prediction of grades of Negro and white students in integrated colleges.
Lautenschlager and Mendoza, A step-down hierarchical multiple regression analysis for examining
hypotheses about test bias in prediction.
"""

from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis.checks import require_between
from selbias.analysis.setup import Setup
from selbias.data.table import FEWEST_SELECTED
from selbias.errors import DataError
from selbias.outcome.variance_components import RandomIntercepts
from selbias.validation.subgroups import Comparison

NOT_TESTED = "not tested"
_COLUMNS = [
    *("n", "reference", "overall_f", "overall_p", "delta_r_squared"),
    *("slope", "slope_f", "slope_p", "slope_p_robust"),
    *("intercept", "intercept_f", "intercept_p", "df", "finding"),
]


def step_down(
    setup: Setup, x: Any, y: Any, group: Any, reference: Any, at: float | None, alpha: float
) -> pd.DataFrame:
    """Return each group's tests against the reference, on the selected who have both columns."""
    require_between("alpha", alpha, 0, 1)
    if at is not None:
        require_between("at", at)
    if len({x, y, group}) < 3:
        raise DataError("x, y and group must be different columns.")
    table, comparison = setup.table, Comparison(setup, group)
    scores, outcomes = (table.numbers(name, table.last) for name in (x, y))
    known = ~np.isnan(scores + outcomes)
    codes = np.where(known, comparison.groups.codes[table.selected], -1)
    labels, base = comparison.groups.labels, comparison.reference(reference)
    counts = np.bincount(codes[known], minlength=len(labels))
    usable = [
        count >= FEWEST_SELECTED and np.ptp(scores[codes == code]) > 0
        for code, count in enumerate(counts)
    ]
    clusters = None if table.cluster is None else table.cluster[table.selected]
    rater = setup.options.rater
    raters = None if rater is None else table.column(rater, table.last).values
    rows = []
    for code, count in enumerate(counts):
        row = {"n": count, "reference": code == base, "finding": NOT_TESTED * (code != base)}
        pair = (codes == code) | (codes == base)
        if code != base and usable[code] and usable[base] and np.ptp(outcomes[pair]) > 0:
            centred = scores[pair] - (scores[pair].mean() if at is None else at)
            shared = (None if one is None else one[pair] for one in (clusters, raters))
            row |= _tests(centred, outcomes[pair], codes[pair] == code, *shared, alpha=alpha)
        rows.append(row)
    return pd.DataFrame(rows, pd.Index(labels, name=group), _COLUMNS)


def _without_leniency(y: np.ndarray, design: np.ndarray, raters: np.ndarray) -> np.ndarray:
    """Return both, less the part of each rater's means that leaves the errors independent.

    Least squares on these is generalised least squares with a random intercept for each rater.
    """
    codes, both = pd.factorize(raters, use_na_sentinel=False)[0], np.column_stack([y, design])
    (share,), sizes = RandomIntercepts(y, design, codes).shares, np.bincount(codes)
    part = 1 - 1 / np.sqrt(1 + sizes * share / (1 - share))
    means = pd.DataFrame(both).groupby(codes).transform("mean").to_numpy()
    return both - part[codes, None] * means


def _tests(
    x: np.ndarray,
    y: np.ndarray,
    focal: np.ndarray,
    clusters: np.ndarray | None,
    raters: np.ndarray | None,
    *,
    alpha: float,
) -> dict[str, Any]:
    from statsmodels.regression.linear_model import OLS

    design = np.column_stack([np.ones(len(x)), x / x.std(), focal, focal * x / x.std()])
    if raters is not None:
        both = _without_leniency(y, design, raters)
        y, design = both[:, 0], both[:, 1:]
    errors: dict[str, Any] = {"use_t": True}
    if clusters is not None and len(np.unique(clusters)) > 2:
        errors |= {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(clusters)[0]}}
    separate, parallel = (OLS(y, design[:, :terms]).fit(**errors) for terms in (4, 3))
    level, common = (OLS(y, design[:, :terms]).fit().ssr for terms in (1, 2))
    robust = separate if clusters is not None else separate.get_robustcov_results("HC3")
    overall = separate.f_test(np.eye(4)[2:])
    slopes_differ = separate.pvalues[3] < alpha
    heights = separate if slopes_differ else parallel
    differ = ["slopes"] * int(slopes_differ) + ["intercepts"] * int(heights.pvalues[2] < alpha)
    finding = f"{' and '.join(differ) or 'lines'} differ"
    return {
        "overall_f": overall.fvalue,
        "overall_p": float(overall.pvalue),
        "delta_r_squared": (common - separate.ssr) / level,
        "slope": separate.params[3] / x.std(),
        "slope_f": separate.tvalues[3] ** 2,
        "slope_p": separate.pvalues[3],
        "slope_p_robust": robust.pvalues[3],
        "intercept": heights.params[2],
        "intercept_f": heights.tvalues[2] ** 2,
        "intercept_p": heights.pvalues[2],
        "df": overall.df_denom,
        "finding": finding if overall.pvalue < alpha else "no difference found",
    }
