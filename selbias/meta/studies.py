"""The studies of a meta-analysis as estimates with normal errors, whatever they were read from."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from selbias.meta.artefacts import Artefact, Attenuation, own_scale
from selbias.results.densities import Scale

FISHER = Scale((-1, 1))


@dataclass(frozen=True, kw_only=True, eq=False)
class Studies:
    """What each study found, on a scale where its error is normal: Fisher's z for a correlation.

    Attributes
    ----------
    labels : pandas.Index
    name, subject : str
        The name of the quantity, and what it is in words.
    estimates, errors : numpy.ndarray
        With their standard errors. Any quantity but a correlation is standardised.
    origin, unit : float
        What undoes that standardising.
    correlation : numpy.ndarray or None
        Of the errors, if some studies share their data.
    bias : numpy.ndarray
        An estimate's bias per unit of r: 1 / (2(n − 1)) for Fisher's z of a sample's r.
    uncorrected : numpy.ndarray
        Each study's value among its selected, in the quantity's own units.
    frame : pandas.DataFrame
        The columns that can serve as moderators.
    """

    labels: pd.Index
    name: str
    subject: str
    estimates: np.ndarray
    errors: np.ndarray
    bias: np.ndarray
    uncorrected: np.ndarray
    frame: pd.DataFrame
    people: int
    scale: Scale = FISHER
    origin: float = 0.0
    unit: float = 1.0
    correlation: np.ndarray | None = None
    artefacts: dict[str, Artefact] = field(default_factory=dict)
    attenuation: Attenuation = field(default_factory=Attenuation)
    extrapolates: bool = False
    notes: tuple[str, ...] = ()

    def own(self, values: np.ndarray) -> np.ndarray:
        """Return values in the quantity's own units."""
        return self.scale.own(self.origin + self.unit * values)

    def expected(self, effects: np.ndarray, artefacts: dict[str, np.ndarray]) -> np.ndarray:
        """Return the mean of each study's estimate, given its true effect and its artefacts."""
        if not self.bias.any():
            return effects
        seen = self.attenuation(np.tanh(effects), artefacts).r
        return FISHER.free(seen) + self.bias * seen

    def linearised(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each study's rough estimate of its true effect, with its precision."""
        artefacts = {
            name: own_scale(name, artefact.filled, artefact.perfect)
            for name, artefact in self.artefacts.items()
        }
        common, step = np.zeros(len(self.labels)), 1e-4
        for _ in range(3):
            expected = self.expected(common, artefacts)
            slope = (self.expected(common + step, artefacts) - expected) / step
            rough, precision = (
                common + (self.estimates - expected) / slope,
                (slope / self.errors) ** 2,
            )
            common = np.full_like(common, np.average(rough, weights=precision).clip(-2, 2))
        return rough, precision
