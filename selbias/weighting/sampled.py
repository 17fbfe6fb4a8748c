"""What all selection models that are sampled by NUTS share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from selbias.errors import DataError
from selbias.weighting.nuts import check_settings, sample
from selbias.weighting.sampler_health import SamplerHealth

if TYPE_CHECKING:
    from xarray import DataTree

_MOST_R_HAT = 1.05
_LEAST_ESS = 100
_MOST_DIVERGENT_SHARE = 0.02


@dataclass(frozen=True, kw_only=True)
class Sampled:
    """The settings of a sampler, and a run that is refused unless it converged."""

    draws: int = 1000
    tune: int = 500
    chains: int = 4
    target_accept: float = 0.9

    def __post_init__(self) -> None:
        check_settings(draws=self.draws, tune=self.tune, chains=self.chains)
        if not 0 < self.target_accept < 1:
            raise DataError(f"target_accept must lie between 0 and 1; got {self.target_accept!r}.")

    def _run(self, model: Any, seed: int, names: Sequence[str]) -> tuple["DataTree", SamplerHealth]:
        trace = sample(
            model,
            draws=self.draws,
            tune=self.tune,
            chains=self.chains,
            seed=seed,
            target_accept=self.target_accept,
        )
        health = SamplerHealth.of(trace, names)
        divergent = health.divergences > _MOST_DIVERGENT_SHARE * self.draws * self.chains
        if divergent or health.r_hat > _MOST_R_HAT or health.ess < _LEAST_ESS:
            raise DataError(
                f"The selection model did not converge ({health}), so its weights cannot be "
                f"trusted. Raise {'target_accept' if divergent else 'draws and tune'}, as in "
                f"selbias.weighting.{type(self).__name__}(..., draws={4 * self.draws}, "
                f"tune={4 * self.tune}, target_accept=0.99). In a model of your own, standardise "
                "the predictors and give every parameter a proper prior. The default, "
                "weighting='logistic', needs no sampler."
            )
        return trace, health
