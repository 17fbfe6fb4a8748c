"""Range restriction and unreliability: what is known of them, and how they weaken a correlation.

The formulas are those of `selbias.classical`, run forwards (Hunter, Schmidt and Le, "Implications
of direct and indirect range restriction for meta-analysis methods and findings", 2006). They take
NumPy arrays and PyTensor variables alike.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from selbias.classical.formulas import to_population

ARTEFACTS = ("u_x", "reliability_x", "reliability_y")
# The sampler may try SD ratios and reliabilities that together leave no true-score variance.
_LEAST_RELIABILITY = 0.01


@dataclass(frozen=True)
class Artefact:
    """One artefact in every study, as the log of an SD ratio or the log odds of a reliability.

    Attributes
    ----------
    reported, precision : numpy.ndarray
        Both are zero where a study gives no value, or a reliability of exactly 1.
    perfect : numpy.ndarray
        Where a reliability is exactly 1. It is taken as known, and is lent to no other study.
    """

    reported: np.ndarray
    precision: np.ndarray
    perfect: np.ndarray

    @classmethod
    def of(cls, name: str, values: np.ndarray, errors: np.ndarray, n: np.ndarray) -> "Artefact":
        """Take standard errors, where none are given, to be those of an SD or a correlation."""
        perfect = (values == 1) & (name != "u_x")
        known = ~np.isnan(values) & ~perfect
        values = np.where(known, values, 0.5)
        if name == "u_x":
            reported, slope, usual = np.log(values), values, values / np.sqrt(2 * (n - 1))
        else:
            slope, usual = values * (1 - values), (1 - values**2) / np.sqrt(n - 3)
            reported = np.log(values / (1 - values))
        errors = np.maximum(np.where(np.isnan(errors), usual, errors) / slope, 1e-3)
        return cls(known * reported, known / errors**2, perfect)

    @property
    def known(self) -> np.ndarray:
        return self.precision > 0

    @property
    def filled(self) -> np.ndarray:
        """The reported values, with their mean in the gaps."""
        return np.where(self.known, self.reported, self.reported[self.known].mean())


def own_scale(name: str, free: Any, perfect: Any, xp: Any = np) -> Any:
    """Undo an artefact's logarithm or log odds, with NumPy or with ``pytensor.tensor``."""
    return xp.exp(free) if name == "u_x" else 1 - (1 - perfect) / (1 + xp.exp(free))


class Attenuated(NamedTuple):
    """The correlation that a study would see, and the reliabilities among its applicants."""

    r: Any
    reliability_x: Any
    reliability_y: Any


@dataclass(frozen=True)
class Attenuation:
    """The case (``"ii"``, ``"iv"`` or ``"none"``), and whose reliability of X is given."""

    case: str = "none"
    reliability_x_in: str = "selected"

    def __call__(self, true: Any, artefacts: Mapping[str, Any]) -> Attenuated:
        """Weaken the applicants' correlation of true scores."""
        u, selected_x, selected_y = (artefacts.get(name, 1.0) for name in ARTEFACTS)
        applicants_x = selected_x
        if "u_x" in artefacts and "reliability_x" in artefacts:
            if self.reliability_x_in == "selected":
                applicants_x = to_population(selected_x, u).clip(_LEAST_RELIABILITY, 1)
            else:
                selected_x = to_population(applicants_x, 1 / u).clip(_LEAST_RELIABILITY, 1)
        if self.case == "iv":
            r, u, loading = true, u * (selected_x / applicants_x) ** 0.5, selected_x**0.5
        else:
            r, loading = true * applicants_x**0.5, 1.0
        variance_y = 1 + (u**2 - 1) * r**2
        seen = loading * u * r * (selected_y / variance_y) ** 0.5
        return Attenuated(seen, applicants_x, 1 / (1 + variance_y * (1 / selected_y - 1)))
