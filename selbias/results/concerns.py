"""The rules that turn diagnostic figures into a verdict."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from selbias.errors import listing
from selbias.weighting.calibration import Calibration
from selbias.weighting.sampler_health import SamplerHealth

NOTABLE_EXTRAPOLATION = 0.05
_HEAVY_TAIL = 0.7
_FEW_ROWS, _TOO_FEW_ROWS = 50, 15
_UNEQUAL = 0.5
_CAPPED_ALONE = 0.05
# A row that moves the estimate by this many SDs accounts for half of its variance.
_DOMINANT_ROW = 0.7


class Concern(NamedTuple):
    """One finding: the check that raised it, its sentences, and whether it undoes the result."""

    check: str
    text: str
    serious: bool = False


def find_concerns(figures: Any) -> tuple[Concern, ...]:
    """Apply every rule that has figures to work on."""
    found = list(figures.extra)
    if figures.ess is not None:
        found += [*_overlap(figures), *_size(figures), *_tail(figures), *_balance(figures)]
    if figures.sampler is not None:
        found += _sampler(figures.sampler)
    if figures.calibration is not None:
        found += _calibration(figures.calibration)
    return tuple(sorted(found, key=lambda concern: not concern.serious))


def _overlap(figures: Any) -> Iterator[Concern]:
    regions, share = figures.unsupported_regions, figures.extrapolation or 0
    if figures.estimator == "unweighted" or not (regions or share > NOTABLE_EXTRAPOLATION):
        return
    if regions:
        where = "; ".join(region.rstrip(".") for region in regions)
        cause = f"Some people had no real chance of selection ({where})."
    else:
        cause = f"Hardly anyone was selected from {share:.0%} of the population."
    effect = (
        "The result does not describe them."
        if figures.estimator == "weights"
        else "For them the result rests on the outcome model's form, which no data can check."
    )
    yield Concern("overlap", f"{cause} {effect}")


def _size(figures: Any) -> Iterator[Concern]:
    weighted = figures.estimator not in ("model", "linear")
    if (size := figures.ess if weighted else figures.n_selected) < _FEW_ROWS:
        # Beside an outcome model, the weights carry only its residuals.
        rows = size if figures.estimator == "weights" else figures.n_selected
        yield Concern(
            "ess",
            f"The {figures.n_selected:,} selected rows are worth {size:.0f} equally "
            "weighted ones, so the interval is only approximate.",
            serious=rows < _TOO_FEW_ROWS,
        )
    if (largest := figures.influential["influence"].abs().max()) > _DOMINANT_ROW:
        yield Concern(
            "influence",
            f"One row moves the estimate by {largest:.1f} posterior SDs. Check it for errors; "
            "it is the first in diagnostics.influential.",
        )


def _tail(figures: Any) -> Iterator[Concern]:
    capped = figures.truncated_share
    if figures.estimator == "weights":
        # k describes the tail's shape, not its size: it can be large among near-equal weights.
        if figures.pareto_k > _HEAVY_TAIL and figures.raw_ess < _UNEQUAL * figures.n_selected:
            yield Concern(
                "pareto_k",
                f"The weights have a heavy tail (Pareto k = {figures.pareto_k:.2f}), so weights "
                "alone give too narrow an interval. The doubly robust estimator copes better.",
                serious=figures.pareto_k > 1,
            )
        if capped > _CAPPED_ALONE:
            yield Concern(
                "truncation",
                f"Stabilising removed {capped:.0%} of the weight, so some bias remains.",
            )


def _balance(figures: Any) -> Iterator[Concern]:
    if figures.estimator in ("model", "linear", "unweighted"):
        return
    table = figures.balance
    off = table[table["imbalanced"].astype(bool)].reset_index()
    controls, others = (off["variable"][off["role"] == r].unique() for r in ("control", "other"))
    if len(controls):
        alone = figures.estimator == "weights"
        effect = "Some bias remains." if alone else "The result leans on the outcome model."
        yield Concern(
            "balance",
            f"After weighting, the selected still differ from the population in "
            f"{listing(controls, most=4)} by more than chance. {effect}",
            serious=alone and bool(off["smd_after"].abs().max() > 0.25),
        )
    if len(others):
        yield Concern(
            "controls",
            f"The weights do not account for how the selected differ in {listing(others, most=4)}, "
            "so selection depended on something that they leave out. Add it to the controls.",
            serious=True,
        )


def _sampler(health: SamplerHealth) -> Iterator[Concern]:
    if not (health.r_hat <= 1.01 and health.ess >= 400 and health.divergences == 0):
        serious = not (health.r_hat <= 1.05 and health.ess >= 100)
        yield Concern(
            "sampler",
            f"The sampler {'did' if serious else 'may'} not explore the posterior well ({health}). "
            "Sample for longer, or simplify the model.",
            serious,
        )


def miscalibration(curve: Calibration) -> np.ndarray:
    """Return each group's gap from its propensity in standard errors, or 0 if it is harmless."""
    expected, found = curve.predicted * curve.count, curve.observed * curve.count
    # Anscombe's root keeps the noise of a count near 1 even where few are expected.
    z = 2 * np.abs(np.sqrt(found + 3 / 8) - np.sqrt(expected + 3 / 8))
    # A weight is the inverse of a propensity, so what matters is the ratio of the two rates.
    return z * (np.maximum(found, expected) > 1.5 * np.minimum(found, expected))


def _calibration(curve: Calibration) -> Iterator[Concern]:
    z = miscalibration(curve)
    if z[worst := z.argmax()] > 3.5:
        yield Concern(
            "calibration",
            f"The propensities are off: where they average {curve.predicted[worst]:.1%}, "
            f"{curve.observed[worst]:.1%} were selected.",
        )
