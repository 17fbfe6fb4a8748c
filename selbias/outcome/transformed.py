"""A function of a modelled variable, predicted from that model with normal noise."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from selbias.data.variables import Variable
from selbias.outcome.base import Prediction, Response, Slopes

_STEP = 1e-3


@dataclass(frozen=True, eq=False, kw_only=True)
class Derived(Variable, ABC):
    """A function of `parent`, whose prediction follows from the parent's."""

    parent: Variable

    @abstractmethod
    def follow(self, parent: Prediction) -> Prediction: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Transformed(Derived):
    """A function such as the parent's rank, or whether it lies below a threshold.

    `moments` takes the parent's means and SDs on the rows of the level before it is known, and
    gives the function's means and variances there.
    """

    moments: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

    def follow(self, parent: Prediction) -> Prediction:
        sd = np.sqrt(parent.variance)
        here = np.array(self.moments(parent.mean, sd))
        by_mean = (self.moments(parent.mean + _STEP * sd, sd) - here) / (_STEP * sd)
        by_variance = (self.moments(parent.mean, sd * np.sqrt(1 + _STEP)) - here) / (_STEP * sd**2)

        def respond(slopes: Slopes) -> Response:
            def chained(rows: slice) -> tuple[np.ndarray, np.ndarray]:
                outer = np.array(slopes(rows))
                one, other = ((outer * by[:, rows, None]).sum(0) for by in (by_mean, by_variance))
                return one, other

            return parent.respond(chained)

        return replace(parent, mean=here[0], variance=here[1].clip(1e-12), respond=respond)
