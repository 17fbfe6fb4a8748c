"""Results of selbias as the studies of a meta-analysis: several of them, or one by group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from selbias.errors import DataError, listing, suggestion
from selbias.meta.studies import FISHER, Studies
from selbias.results.densities import CORRELATIONS, Scale
from selbias.results.result import Result

# Draws correlate by more than this many standard errors only if they share their data.
_SHARED = 4.5


def read_results(results: Any, term: Any) -> Studies:
    """Read a list or dict of results, or one result of ``by=``."""
    if isinstance(results, Result):
        sources = [_alone(results)]
        labels, draws, uncorrected = _groups(sources[0], term, "contrasts" in results.parts)
    else:
        keyed = results if isinstance(results, Mapping) else dict(enumerate(results))
        if not all(isinstance(result, Result) for result in keyed.values()):
            raise DataError(
                "A meta-analysis takes a DataFrame with the columns r and n, a list or dict of "
                "Results, or one Result of by=."
            )
        sources = [_alone(result) for result in keyed.values()]
        labels = pd.Index(list(keyed), name="study", tupleize_cols=False)
        picked = [_one(result, term) for result in sources]
        draws, uncorrected = [d for d, _ in picked], np.array([u for _, u in picked])
    require_several(len(labels))
    names = {result.name for result in sources}
    if len(names) > 1:
        raise DataError(
            f"The results must estimate one quantity; these are {listing(sorted(names))}."
        )
    if bad := [k for k, d in zip(labels, draws, strict=True) if not 0 < np.ptp(d) < np.inf]:
        raise DataError(
            "Some results have missing or constant draws.", f"Leave out {listing(bad)}."
        )

    name = names.pop()
    scale = FISHER if name in CORRELATIONS else Scale()
    # Draws at or past ±1, as after disattenuating, would dominate the moments of Fisher's z.
    quantiles = np.array([np.quantile(d, [0.05, 0.95]) for d in draws])
    if not scale.holds(quantiles).all():
        scale = Scale()
    free = [scale.free(d[scale.holds(d)]) for d in draws]
    estimates, errors = np.array([[d.mean(), d.std(ddof=1)] for d in free]).T
    origin, unit = 0.0, 1.0
    if scale.bounds is None:
        # In these units, the model's prior on the SD between studies is wide for the data's range.
        origin, unit = estimates.mean(), 5 * np.sqrt(estimates.var() + (errors**2).mean())
    titles = {result.title for result in sources}
    subject = titles.pop() if len(titles) == 1 else name
    return Studies(
        labels=labels,
        name=name,
        subject=subject[0].lower() + subject[1:] + ("" if term is None else f" ({term})"),
        estimates=(estimates - origin) / unit,
        errors=errors / unit,
        bias=np.zeros(len(labels)),
        uncorrected=uncorrected,
        frame=labels.to_frame(),
        people=sum(result.method.n_selected for result in sources),
        scale=scale,
        origin=origin,
        unit=unit,
        correlation=_correlation(draws, together=len(sources) == 1),
        extrapolates=any(result.method.extrapolates for result in sources),
        notes=_doubts(sources),
    )


def require_several(count: int) -> None:
    """Refuse fewer than two studies."""
    if count < 2:
        raise DataError(
            "A meta-analysis needs at least two studies. One earlier result can go to prior=."
        )


def _alone(result: Result) -> Result:
    """A prior that several results share would be counted once for each."""
    return result.parts.get("data_alone", result)


def _groups(result: Result, term: Any, grouped: bool) -> tuple[pd.Index, list, np.ndarray]:
    if not grouped:
        raise DataError(
            "One result can be pooled only across its groups, as from study.correlation(..., "
            "by='site'). Otherwise pass a list of results."
        )
    index = result.estimate.index
    kept = _term(index, term) if index.nlevels > 1 or term is not None else np.arange(len(index))
    draws = result.draws.reshape(-1, len(index))[:, kept]
    return index.get_level_values(0)[kept], list(draws.T), result.uncorrected.to_numpy()[kept]


def _one(result: Result, term: Any) -> tuple[np.ndarray, float]:
    if result.draws.ndim == 2:
        return result.draws.ravel(), result.uncorrected
    if "contrasts" in result.parts:
        raise DataError("Pass a result of by= by itself, and not in a list.")
    (at,) = _term(result.estimate.index, term)
    return result.draws[..., at].ravel(), result.uncorrected.iloc[at]


def _term(index: pd.Index, term: Any) -> np.ndarray:
    terms = index.get_level_values(-1)
    if index.nlevels > 2 or (index.nlevels > 1 and index.names[-1] != "term"):
        raise DataError("Pool one quantity at a time, such as study.correlation(x, y).")
    if term not in terms:
        raise DataError(f"Name the term to pool with term=. {suggestion(term, terms.unique())}")
    return np.flatnonzero(terms == term)


def _correlation(draws: list[np.ndarray], together: bool) -> np.ndarray | None:
    """Return the correlation of errors. Results of one study share their draws, which shows it."""
    count = min(map(len, draws))
    found = np.corrcoef([d[:count] for d in draws])
    if not together:
        from scipy.sparse.csgraph import connected_components

        source = connected_components(np.abs(found) > _SHARED / np.sqrt(count))[1]
        if len(set(source)) == len(draws):
            return None
        found *= source == source[:, None]
    if np.linalg.eigvalsh(found)[0] < 1e-6:
        raise DataError(
            "Some of these results repeat others, or there are more of them than draws. Pass each "
            "once, from studies with more draws if need be."
        )
    return found


def _doubts(sources: list[Result]) -> tuple[str, ...]:
    doubted = sum(r.diagnostics is not None and not r.diagnostics.ok for r in sources)
    note = f"{doubted:,} of the {len(sources):,} results that were pooled came with concerns."
    return (f"{note} See their diagnostics.",) * bool(doubted)
