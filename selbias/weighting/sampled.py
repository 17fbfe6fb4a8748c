"""What the models of selection and of outcomes that are sampled by NUTS share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from selbias.errors import DataError
from selbias.weighting.nuts import check_settings, sample
from selbias.weighting.sampler_health import SamplerHealth

if TYPE_CHECKING:
    from xarray import DataTree

_MOST_R_HAT = 1.05
_LEAST_ESS = 100
_CAREFUL = 0.99
_MOST_DIVERGENT_SHARE = 0.02


@dataclass(frozen=True, kw_only=True)
class Sampled:
    """The settings of a sampler, and a run that is refused unless it converged."""

    draws: int = 1000
    tune: int = 500
    chains: int = 4
    target_accept: float = 0.9
    _subject: ClassVar[str] = "selection model"

    def __post_init__(self) -> None:
        check_settings(draws=self.draws, tune=self.tune, chains=self.chains)
        if not 0 < self.target_accept < 1:
            raise DataError(f"target_accept must lie between 0 and 1; got {self.target_accept!r}.")

    def _run(self, model: Any, seed: int, names: Sequence[str]) -> tuple["DataTree", SamplerHealth]:
        """Sample a compiled model, and once more with smaller steps and more tuning if need be."""
        for tune, accept in [(self.tune, self.target_accept), (2 * self.tune, _CAREFUL)]:
            try:
                trace = sample(
                    model,
                    draws=self.draws,
                    tune=tune,
                    chains=self.chains,
                    seed=seed,
                    target_accept=max(accept, self.target_accept),
                )
            except RuntimeError as error:
                raise DataError(
                    f"The {self._subject} could not be sampled. Check that its predictors have no "
                    "missing values and are standardised, and see what model.debug() reports."
                ) from error
            health = SamplerHealth.of(trace, names)
            divergent = health.divergences > _MOST_DIVERGENT_SHARE * self.draws * self.chains
            if not divergent and health.r_hat <= _MOST_R_HAT and health.ess >= _LEAST_ESS:
                return trace, health
        raise DataError(
            f"The {self._subject} did not converge ({health}), so it cannot be trusted. Give it "
            f"more draws, as in {type(self).__name__}(..., draws={4 * self.draws}, "
            f"tune={4 * self.tune}). In a model of your own, standardise the predictors, give "
            "every parameter a proper prior, and write group effects as an SD times standard "
            "normals. The default model needs no sampler."
        )
