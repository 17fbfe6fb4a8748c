"""The words and rounded numbers that every display of a result shares."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from selbias.errors import listing

_ESTIMATORS = {
    "doubly_robust": "Doubly robust",
    "weights": "Weights alone",
    "model": "Outcome model alone",
    "linear": "Pearson-Lawley",
}


def labels(index: Iterable[Any]) -> list[str]:
    """Return one line of text for each term."""
    return [", ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in index]


def number(value: float, sd: float) -> str:
    """Round `value` to the second significant digit of its standard deviation."""
    if math.isnan(value):
        return "-"
    if not 1e-12 * abs(value) < sd < math.inf:
        return f"{value:z.4g}"
    decimals = max(0, 1 - math.floor(math.log10(sd)))
    return f"{value:z,.{decimals}f}" if decimals <= 7 and abs(value) < 1e12 else f"{value:z.3e}"


def estimates(result: Any, prob: float = 0.95) -> pd.DataFrame:
    """Return the summary as rounded text, without an uncorrected column that would be empty."""
    table = result.summary(prob)
    rows = [
        (
            number(row.estimate, row.sd),
            f"{number(row.lower, row.sd)} to {number(row.upper, row.sd)}",
            number(row.uncorrected, row.sd),
        )
        for row in table.itertuples()
    ]
    columns = ["corrected", f"{100 * prob:g}% interval", "uncorrected"]
    text = pd.DataFrame(rows, index=labels(table.index), columns=columns)
    return text if table["uncorrected"].notna().any() else text.drop(columns="uncorrected")


def provenance(method: Any) -> dict[str, str]:
    """Say how a result was obtained and what it takes on trust."""
    how = [f"{str(method.weighting).removesuffix(' weights')} weights"] * bool(method.weighting)
    how += [f"stabilised by {method.stabilize}"] * bool(method.stabilize)
    how += [f"{method.outcome} outcome model"] * bool(
        method.outcome and method.estimator != "linear"
    )
    details = f" ({', '.join(how)})" if how else ""
    lines = {"Method": _ESTIMATORS.get(method.estimator, method.estimator) + details}
    if method.n_selected:
        population = f"; {method.n_population:,} describe the population" * bool(
            method.n_population
        )
        lines["Rows"] = f"{method.n_selected:,} selected{population}"
    controls = listing(method.controls) or "None"
    if method.checked:
        lines["Controls"] = f"{controls}: checked against the graph"
    elif method.controls:
        lines["Controls"] = f"{controls}: asserted, not checked against a graph"
    elif method.weighting:
        lines["Controls"] = "None named; how people were selected is asserted, not checked"
    lines["Extrapolates"] = _extrapolation(method)
    return lines


def _extrapolation(method: Any) -> str:
    if (share := method.extrapolation) is None:
        unlike = "Yes: a model's form stands in for people unlike any who were selected"
        return unlike if method.extrapolates else "No"
    if share < 0.005:
        return "No: to under 1% of the population"
    answer = "Yes" if method.extrapolates else "Little"
    return f"{answer}: to {share:.0%} of the population, where next to nobody was selected"


def uses_weights(checks: Any) -> bool:
    """Return whether figures on weights say anything about the result."""
    return checks.ess is not None and checks.estimator not in ("model", "linear")


def figures(checks: Any) -> dict[str, str]:
    """Return the diagnostic figures that apply, by their names in words."""
    lines = {}
    if uses_weights(checks):
        k = checks.pareto_k
        lines = {
            "Effective sample size": f"{checks.ess:,.0f} of {checks.n_selected:,} selected",
            "Largest weight": f"{checks.max_weight:.1f} times the mean",
            "Pareto k": "none: too few distinct weights" if math.isnan(k) else f"{k:z.2f}",
            "Weight truncated": f"{checks.truncated_share:.1%}",
            **_balance(checks.balance),
        }
    if (share := checks.unsupported_share) is not None:
        lines["Overlap"] = (
            f"{share:.1%} of the population is outside it" if share else "no gap found"
        )
    if (rows := checks.influential) is not None:
        lines["Largest influence"] = f"{rows['influence'].abs().max():.2f} posterior SDs"
    if checks.sampler is not None:
        lines["Sampler"] = str(checks.sampler)
    if (curve := checks.calibration) is not None:
        lines["Brier score"] = f"{curve.brier:.3f}, against {curve.baseline:.3f} for one flat rate"
    return lines


def _balance(table: pd.DataFrame) -> dict[str, str]:
    lines = {}
    for name, stem in (
        ("Largest gap in means (SDs)", "smd"),
        ("Worst variance ratio", "variance_ratio"),
        ("Largest KS distance", "ks"),
    ):
        sides = table[[f"{stem}_before", f"{stem}_after"]].dropna().astype(float)
        if len(sides):
            size = sides.where(sides > 1, 1 / sides) if stem == "variance_ratio" else sides.abs()
            before, after = (abs(sides[side].iloc[size[side].argmax()]) for side in sides)
            lines[name] = f"{before:.2f} before weighting, {after:.2f} after"
    return lines
