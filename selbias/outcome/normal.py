"""The model of a measurement: an additive mean, with unequal and perhaps heavy-tailed noise."""

from dataclasses import dataclass
from typing import ClassVar

from selbias.glm.families import GAUSSIAN
from selbias.outcome.additive import predict_additive
from selbias.outcome.base import Prediction, Task


@dataclass(frozen=True)
class Normal:
    """Normal or Student-t noise around a mean that is averaged over how curved it is.

    Examples
    --------
    >>> import selbias as sb
    >>> pool = sb.examples.hiring_example().data
    >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"],
    ...                  outcome_model=sb.outcome.Normal())
    >>> study.mean("performance").method.outcome
    'normal'
    """

    name: ClassVar[str] = "normal"

    def predict(self, task: Task) -> Prediction:
        """Fit the model to the rows that passed, and predict for all that reached the stage."""
        centre, scale = task.values.mean(), task.sd
        return predict_additive(task, GAUSSIAN, unit=1.0, centre=centre, scale=scale)
