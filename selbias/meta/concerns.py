"""Reasons to doubt a meta-analysis that its sampler cannot show."""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtr

from selbias.meta.posterior import Posterior
from selbias.results.concerns import Concern

_FEW_STUDIES, _FEW_LENDERS = 5, 3
_ENOUGH_FOR_A_FUNNEL, _ASYMMETRY = 10, 0.01


def find_concerns(posterior: Posterior) -> Iterator[Concern]:
    """Look for too few studies, artefacts that too few report, and small studies that differ."""
    studies = posterior.studies
    if (count := len(studies.labels)) < _FEW_STUDIES:
        yield Concern(
            "studies",
            f"{count} studies say little about how much studies differ, so the SD and the "
            "prediction lean on its prior (tau_scale=).",
        )
    for name, artefact in studies.artefacts.items():
        lenders = artefact.known.sum()
        if lenders < _FEW_LENDERS and (~artefact.known & ~artefact.perfect).any():
            yield Concern(
                "artefacts", f"The other studies borrow their {name} from only {lenders}."
            )
    if count >= _ENOUGH_FOR_A_FUNNEL and studies.correlation is None:
        yield from _small_studies(posterior)


def _small_studies(posterior: Posterior) -> Iterator[Concern]:
    """Egger's regression of effects on their standard errors, with the moderators held."""
    rough, precision = posterior.studies.linearised()
    weights = (1 / precision + np.median(posterior["tau"]) ** 2) ** -0.5
    design = np.column_stack([posterior.moderators.design(), posterior.studies.errors])
    design, rough = design * weights[:, None], rough * weights
    slopes, squares, rank, _ = np.linalg.lstsq(design, rough, rcond=1e-8)
    if rank < design.shape[1] or (freedom := len(rough) - rank) < 1:
        return
    variance = max(squares[0] / freedom, 1) * np.linalg.inv(design.T @ design)[-1, -1]
    if 2 * stdtr(freedom, -abs(slopes[-1]) / np.sqrt(variance)) < _ASYMMETRY:
        yield Concern(
            "small_studies",
            f"Small studies found {'larger' if slopes[-1] > 0 else 'smaller'} values than large "
            f"ones (Egger's test, p < {_ASYMMETRY}). If that comes from which studies were "
            "published, the mean is biased.",
        )
