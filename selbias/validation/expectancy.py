"""The outcome to expect in each band of a predictor."""

from typing import Any

from selbias.analysis.analysis import Analysis, Label
from selbias.data.table import FEWEST_SELECTED
from selbias.errors import listing
from selbias.results.result import Result
from selbias.validation.bands import Success, read_bands, read_scores

__all__ = ["expectancy", "read_bands"]


def expectancy(analysis: Analysis, bands: Any, success: float | None) -> Result:
    """Return the mean outcome, or the share that reaches `success`, in each band."""
    scores = read_scores(analysis)
    (y,) = analysis.variables(analysis.y)
    outcome = y if success is None else Success.of(analysis, y, success)
    title = (
        f"Mean of {y.name}" if success is None else f"Share with {y.name} of {success:g} or more"
    )
    edges = scores.edges(bands)
    scores.require_filled(edges)
    labels, notes = scores.labels(edges), list(scores.notes)
    if (thin := scores.thin(edges)).any():
        notes.append(
            f"Fewer than {FEWEST_SELECTED} of the selected are in {listing(labels[thin])}, so the "
            "outcome model speaks for those people and no uncorrected value is given."
        )
    return scores.analysis.result(
        lambda population: scores.expected(population, edges, outcome),
        {"expected": Label(f"{title}, by band of {scores.x.name}", labels)},
        notes=notes,
    )
