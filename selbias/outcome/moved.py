"""A prediction changed on some rows, with the chain rule that carries its uncertainty along."""

import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from selbias.outcome.base import Prediction, Response, Slopes

# From rows' means and variances, and an error in each parameter, to their new means and variances.
type Move = Callable[..., tuple[np.ndarray, np.ndarray]]

_STEP = 1e-4


def moved(
    prediction: Prediction,
    changed: np.ndarray,
    move: Move,
    influence: np.ndarray,
    doubt: np.ndarray,
    name: str,
) -> Prediction:
    """Apply `move` to the rows that are `changed`.

    `influence` is each fitted row's on the move's parameters, and `doubt` their SDs beyond that,
    whose random numbers `name` picks.
    """
    mean, variance, none = prediction.mean, prediction.variance, np.zeros(len(doubt))
    after = np.array(move(mean, variance, *none))

    def respond(slopes: Slopes) -> Response:
        step = _STEP * np.sqrt(variance)
        # Shaped (what moves, mean or variance, row).
        jacobian = changed * np.array(
            [
                (move(mean + step, variance, *none) - after) / step,
                (move(mean, variance * (1 + _STEP), *none) - after) / (_STEP * variance),
                *(
                    (move(mean, variance, *one) - after) / _STEP
                    for one in _STEP * np.eye(len(none))
                ),
            ]
        )
        jacobian[[0, 1], [0, 1]] += ~changed
        by_parameter: dict[int, np.ndarray] = {}

        def chained(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            (by_mean, by_variance), own = slopes(rows), jacobian[:, :, rows]
            by_parameter[rows.start] = own[2:, 0] @ by_mean + own[2:, 1] @ by_variance
            one, other = (a[:, None] * by_mean + b[:, None] * by_variance for a, b in own[:2])
            return one, other

        response = prediction.respond(chained)
        gradient = np.sum(list(by_parameter.values()), axis=0)
        keys = zlib.crc32(f"{name} moved".encode()) + np.arange(len(doubt))
        return replace(
            response,
            rows=response.rows + influence @ gradient,
            unsettled=[*response.unsettled, (keys, doubt[:, None] * gradient)],
        )

    new = np.where(changed, after, [mean, variance])
    return replace(prediction, mean=new[0], variance=new[1], respond=respond)
