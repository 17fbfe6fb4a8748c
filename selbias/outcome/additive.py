"""What the built-in outcome models share: an additive mean, averaged over how curved it is.

A family gives the mean h(η) and a variance function V. A row's variance is V times a dispersion
that has a log-linear model of its own, so only two moments are assumed (McCullagh and Nelder,
"Generalized linear models", chapter 10).
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from selbias.data.frames import Column
from selbias.glm.averaging import Candidates
from selbias.glm.design import Design
from selbias.glm.families import GAMMA, GAUSSIAN, Family
from selbias.glm.fit import Fit, fit_glm
from selbias.outcome.base import Prediction, Response, Slopes, Task
from selbias.outcome.tails import tempered

# Blocks of curved terms, each with the prior probability of each SD that its coefficients may have.
CURVES = {
    ("focus smooth", "index"): {0.0: 0.4, 0.1: 0.4, 0.35: 0.2},
    ("smooth", "pair"): {0.0: 0.4, 0.1: 0.4, 0.35: 0.2},
    ("focus pair",): {0.0: 0.4, 0.1: 0.4, 0.35: 0.2},
    ("focus index",): {0.0: 0.4, 0.1: 0.4, 0.35: 0.2},
}
ALL_LINEAR = 0.3
SHARE_OF_BLOCK = {"pair": 0.3}
# Guesses of a coefficient's SD, from which the pilot fit learns; the other terms keep theirs.
_LEARNED = {
    "levels": 0.3,
    "few levels": 0.5,
    "values": 0.05,
    "level pair": 0.015,
    "level focus pair": 0.04,
    "linear": 0.5,
}
_PILOT = {"smooth": 0.05, "pair": 0.015} | dict.fromkeys(
    ["focus smooth", "focus pair", "index", "focus index"], 0.04
)
_UNSHRUNK = {"focus linear": 2.0, "asked": 2.0}
DISPERSION = {"focus linear": 0.18, "linear": 0.06, "levels": 0.1, "focus smooth": 0.03}
# Rows count by their precision in the fit of the mean, but within this factor: were the model
# wrong where the noise is large, it would otherwise never find out.
MOST_PRECISION = 2
TRUST = 0.5
FLOOR = 1.0


def mean_design(task: Task, *, straight: bool) -> Design:
    controls = _first_readings(task.controls) if straight else task.controls
    design = task.problem.basis.design(
        controls, focus=_first_readings(task.focus), index=task.index, straight=straight
    )
    if not task.asked:
        return design
    terms = np.array([(term - term.mean()) / term.std() for term in task.asked.values()])
    return design.with_features(terms, "asked", list(task.asked))


def predict_additive(
    task: Task,
    family: Family,
    *,
    unit: float,
    centre: float = 0.0,
    scale: float = 1.0,
    straight: bool = False,
    dispersed: bool = True,
) -> Prediction:
    """Fit a pilot, then the dispersion of its residuals, and then the averaged mean.

    Parameters
    ----------
    task : Task
    family : Family
        For the variable less `centre`, over `scale`.
    unit : float
        The variable's SD on the scale of the linear predictor, which the priors are stated in.
    straight : bool
        Whether to keep to linear terms and a constant dispersion.
    dispersed : bool
        False if the mean fixes the variance, as for a yes-or-no outcome.
    """
    y = (task.values - centre) / scale
    carried = 0.0 if task.variance is None else task.variance / scale**2
    everyone = mean_design(task, straight=straight)
    design = everyone.take(task.passed)
    linear = sum(kind == "linear" for kind in design.kinds)
    priors: dict[str, Any] = {
        "scales": {k: unit * s for k, s in (_LEARNED | _PILOT | _UNSHRUNK).items()},
        # Slopes shrunk towards zero would pull r down where selection has made them collinear.
        "floors": {
            k: unit * s for k, s in (_UNSHRUNK | {"linear": FLOOR * max(linear, 1) ** -0.5}).items()
        },
        # Another model's predictions can be fitted exactly, yet are far from certain.
        "least_dispersion": 0.1 * np.mean(carried) / family.variance(np.array(y.mean())),
    }
    dispersion = None if dispersed or task.variance is not None else 1.0
    weights, response, start, spread, relative = (
        task.weights,
        y,
        None,
        None,
        np.ones(everyone.n_rows),
    )
    if dispersed:
        pilot = fit_glm(design, y, family, weights=weights, **priors)
        squares = (y - pilot.mean) ** 2 / (1 - pilot.leverage) + carried + 1e-12
        spread, relative = fit_dispersion(task, squares / family.variance(pilot.mean), straight)
        start, own = pilot.coefficients, relative[task.passed]
        if task.variance is None:
            weights = weights * (np.median(own) / own).clip(1 / MOST_PRECISION, MOST_PRECISION)
            if family is GAUSSIAN:
                response = pilot.mean + tempered(y - pilot.mean, np.sqrt(own), task.weights)
    fit = fit_glm(
        design,
        response,
        family,
        weights=weights,
        dispersion=dispersion,
        candidates=_candidates(design, unit),
        start=start,
        **priors,
    )
    model = Additive(task, everyone, fit, response - y, spread, relative, centre, scale)
    return model.prediction(TRUST)


def fit_dispersion(
    task: Task, squares: np.ndarray, constant: bool
) -> tuple[tuple[Fit, Design], np.ndarray]:
    """Return a model of the squared residuals with every row's design, and what it predicts."""
    controls, focus = ((), ()) if constant else (task.controls, (*task.index, *task.focus))
    design = task.problem.basis.design(
        _first_readings(controls), focus=_first_readings(focus), flexible=False
    )
    fit = fit_glm(design.take(task.passed), squares, GAMMA, scales=DISPERSION, weights=task.weights)
    # An exponential would explode on a far-out row, so it stops a little past what was seen.
    logs = design.times(fit.coefficients).clip(fit.predictor.min() - 1, fit.predictor.max() + 1)
    return (fit, design), np.exp(logs)


@dataclass(frozen=True, eq=False)
class Additive:
    """A fitted mean and dispersion, for the variable less `centre`, over `scale`.

    `tempering` is what was added to each value for the fit of the mean, and `relative` is each
    row's dispersion, from the model `spread` if there is one.
    """

    task: Task
    design: Design
    fit: Fit
    tempering: np.ndarray
    spread: tuple[Fit, Design] | None
    relative: np.ndarray
    centre: float
    scale: float

    def prediction(self, trust: float) -> Prediction:
        family, predictor = self.fit.family, self.design.times(self.fit.coefficients)
        mean = family.mean(predictor)
        variance = family.variance(mean) * self.relative
        up, down = (family.variance(family.mean(predictor + step)) for step in (0.02, -0.02))
        # By the linear predictor: the derivatives of the mean and of the log variance.
        slopes = family.slope(mean), np.log(up / down) / 0.04
        return Prediction(
            mean=self.centre + self.scale * mean,
            variance=self.scale**2 * variance,
            respond=lambda asked: self._respond(asked, variance, *slopes),
            leverage=self.fit.leverage,
            trust=trust,
        )

    def _respond(
        self, slopes: Slopes, variance: np.ndarray, steepness: np.ndarray, widening: np.ndarray
    ) -> Response:
        task, fit, scale = self.task, self.fit, self.scale
        designs = [self.design, *([self.spread[1]] if self.spread else [])]
        gradients: list = [0.0] * len(designs)
        for blocks in zip(*(design.blocks() for design in designs), strict=True):
            rows = blocks[0].rows
            by_mean, by_variance = slopes(rows)
            by_log = by_variance * (scale**2 * variance[rows, None])
            by_predictor = by_mean * (scale * steepness[rows, None]) + by_log * widening[rows, None]
            for at, (block, by) in enumerate(zip(blocks, (by_predictor, by_log), strict=False)):
                gradients[at] += block.transposed_times(by)

        # In expectation a squared residual falls short by its leverage, as in HC2.
        inflation = 1 / np.sqrt(1 - fit.leverage)
        errors, own = (task.values - self.centre) / scale - fit.mean, variance[task.passed]
        by_square = influence = np.zeros((len(errors), gradients[0].shape[1]))
        unsettled = []
        if self.spread:
            model = self.spread[0]
            by_square = (
                model.sensitivity(gradients[1]) * (self.relative[task.passed] / own)[:, None]
            )
            carried = 0 if task.variance is None else task.variance / scale**2
            influence = by_square * ((errors * inflation) ** 2 + carried - own)[:, None]
            # Where the variance function rises, the fitted dispersion falls to make up for it.
            gradients[0] -= fit.design.transposed_times(
                by_square * (own * widening[task.passed])[:, None]
            )
            unsettled.append((self._keys(model, "variance"), model.unsettled(gradients[1])))
        by_value = fit.sensitivity(gradients[0])
        influence = influence + by_value * ((errors + self.tempering) * inflation)[:, None]
        if self.tempering.any():
            # Tempering leaves the mean of the standardised residuals as it was.
            level = np.sqrt(own) @ by_value / task.weights.sum()
            influence -= np.outer(task.weights * self.tempering / np.sqrt(own), level)
        unsettled.append((self._keys(fit, "mean"), fit.unsettled(gradients[0])))
        return Response(
            rows=influence,
            unsettled=unsettled,
            to_mean=by_value / scale,
            to_variance=by_square / scale**2,
        )

    def _keys(self, fit: Fit, part: str) -> np.ndarray:
        task = self.task
        return fit.design.keys + zlib.crc32(f"{task.name} {task.problem.name} {part}".encode())


def _first_readings(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if not column.derived]


def _candidates(design: Design, unit: float) -> Candidates:
    """Return every combination of the blocks' sizes, with extra prior mass on no curve at all."""
    kinds = np.array(design.kinds)[design.terms]
    blocks = [block for block in CURVES if np.isin(kinds, block).any()]
    features = np.flatnonzero(np.isin(kinds, [kind for block in blocks for kind in block]))
    members = np.reshape(
        [np.isin(kinds[features], b) for b in blocks], (len(blocks), len(features))
    )
    shares = np.array([SHARE_OF_BLOCK.get(kind, 1.0) for kind in kinds[features]])
    choices = list(product(*(CURVES[block].items() for block in blocks)))
    sizes, chances = np.reshape(choices, (len(choices), len(blocks), 2)).transpose(2, 0, 1)
    prior = chances.prod(axis=1) * (1 - ALL_LINEAR)
    prior[0] += ALL_LINEAR
    return Candidates(features, unit * sizes @ members * shares, prior)
