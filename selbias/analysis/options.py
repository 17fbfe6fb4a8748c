"""A study's options, checked once."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from selbias.data.frames import require_names
from selbias.errors import DataError, suggestion
from selbias.outcome.registry import resolve_outcome_model
from selbias.weighting.base import Weighting
from selbias.weighting.stabilize import STABILIZERS

ESTIMATORS = ("doubly_robust", "weights", "model", "linear")
TARGETS = ("population", "overlap")
FEWEST_DRAWS, MOST_DRAWS = 20, 1_000_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to estimate; None leaves a choice to what the data allow."""

    weighting: Weighting
    stabilize: str | None
    estimator: str | None
    target: str
    draws: int
    seed: int
    outcome_model: Any = None
    rater: Any = None
    seen: Any = None
    tilt: Any = None

    @property
    def extrapolates(self) -> bool:
        """Whether the estimator needs no weights, and so no overlap."""
        return self.estimator in ("model", "linear")

    def __post_init__(self) -> None:
        if resolve_outcome_model(self.outcome_model) and self.estimator in ("weights", "linear"):
            raise DataError(
                f"estimator={self.estimator!r} has no use for outcome_model=. Leave out either."
            )
        require_choice("stabilize", self.stabilize, [*STABILIZERS], optional=True)
        require_choice("estimator", self.estimator, ESTIMATORS, optional=True)
        require_choice("target", self.target, TARGETS)
        if not isinstance(self.draws, Integral) or not FEWEST_DRAWS <= self.draws <= MOST_DRAWS:
            raise DataError(
                f"draws must be a whole number from {FEWEST_DRAWS} to {MOST_DRAWS:,}; "
                f"got {self.draws!r}."
            )
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise DataError(f"seed must be a whole number from 0 up, or None; got {self.seed!r}.")


def require_choice(
    option: str, value: Any, allowed: Iterable[str], *, optional: bool = False
) -> None:
    if not (optional and value is None) and not (isinstance(value, str) and value in list(allowed)):
        raise DataError(f"Unknown {option}={value!r}. {suggestion(value, allowed)}")


def as_names(names: Any) -> tuple[Any, ...]:
    """Return None, one column name or several as a tuple without repeats."""
    if names is None:
        return ()
    if isinstance(names, str) or not isinstance(names, Iterable):
        return (names,)
    require_names("This argument", names)
    return tuple(sorted(names, key=str) if isinstance(names, set) else dict.fromkeys(names))
