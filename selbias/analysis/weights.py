"""The selected rows' weights as a user takes them away: one set, or their posterior."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from selbias.analysis.fitting import Fitted
from selbias.analysis.options import Options
from selbias.errors import DataError
from selbias.weighting.stabilize import STABILIZERS

if TYPE_CHECKING:
    import xarray as xr

_MOST_CELLS = 100_000_000


def weight_series(fitted: Fitted, options: Options) -> pd.Series:
    shares = fitted.weights_chain(options.stabilize).shares[-1]
    return pd.Series(shares / shares.mean(), _labels(fitted), name="weight")


def weight_draws(fitted: Fitted, options: Options) -> "xr.DataArray":
    """Multiply the stages' draws, and stabilise each product as the weights themselves are."""
    import xarray as xr

    chain = fitted.weights_chain(options.stabilize)
    if options.draws * (widest := len(chain.rows[1])) > _MOST_CELLS:
        raise DataError(
            f"{options.draws:,} draws of {widest:,} weights pass the limit of {_MOST_CELLS:,} "
            "numbers. Give the study fewer draws=."
        )
    ratios = np.ones((1, 1, len(chain.rows[-1])))
    for k, stage in enumerate(chain.stages):
        if stage.weights.ratio_draws is not None:
            drawn = stage.weights.ratio_draws(options.draws, fitted.noise.stream(f"weights {k}"))
        elif np.ptp(stage.weights.ratio) == 0:
            continue
        else:
            raise DataError(
                f"Weights by {options.weighting.name!r} have no posterior of their own. Use "
                "weighting='logistic' or a PyMC model; from_weights() works with any method."
            )
        ratios = ratios * drawn[..., np.searchsorted(chain.rows[k + 1], chain.rows[-1])]
    tame = STABILIZERS[str(chain.stabilize)][0]
    weights = np.apply_along_axis(tame, -1, ratios) * chain.design_weights(chain.last)
    return xr.DataArray(
        weights / weights.mean(axis=-1, keepdims=True),
        dims=("chain", "draw", "row"),
        coords={
            "chain": np.arange(len(weights)),
            "draw": np.arange(weights.shape[1]),
            "row": _labels(fitted).to_flat_index().to_numpy(),
        },
        name="weight",
    )


def _labels(fitted: Fitted) -> pd.Index:
    return fitted.table.frame.index[fitted.table.selected]
