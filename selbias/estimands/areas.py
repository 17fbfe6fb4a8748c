"""Means of many small groups, by multilevel regression and post-stratification.

The outcome model gets an intercept for each area, drawn from a normal distribution whose SD is
learned. An area's mean is the average of its people's predictions, except that those whose outcome
was seen count at its value. Its error has three parts: the fit, the noise in the outcomes that were
not seen, and, if the population's rows are a sample, which people that sample caught.

References
----------
Battese, Harter and Fuller, *An Error-Components Model for Prediction of County Crop Areas Using
Survey and Satellite Data*. Gelman and Little, *Poststratification into Many Categories Using
Hierarchical Logistic Regression*. Prasad and Rao, *The Estimation of the Mean Squared Error of
Small-Area Estimators*.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from selbias.data.frames import Column
from selbias.data.variables import Variable
from selbias.estimands.second_moments import positive_factor
from selbias.glm.basis import MOST_DENSE_LEVELS
from selbias.inference.chain import Chain
from selbias.inference.models import OutcomeModels
from selbias.inference.noise import Noise
from selbias.inference.units import membership
from selbias.outcome.base import Loadings, Prediction, Response

# Takes all rows' influences, and gives the errors that rows share, as through their raters.
type Shared = Callable[[np.ndarray], list[Loadings]] | None

# An area's rate of selection is drawn towards that expected of its people, as by this many rows.
_ROWS_OF_DOUBT = 3
_TRAITS, _FEWEST_DEGREES = 3, 4


def multilevel(
    models: OutcomeModels,
    outcome: Variable,
    name: str,
    codes: np.ndarray,
    trend: Sequence[Variable],
) -> OutcomeModels:
    """Return the models with an intercept for each area, centred on its traits and any trend."""
    chain = models.chain
    # A category is pooled by a prior of its own only if it is wide, and empty levels cost nothing.
    area = Column(name, codes, tuple(range(max(codes.max(), MOST_DENSE_LEVELS) + 1)))
    stages = [
        replace(stage, predictors=(*stage.predictors, area.take(rows)))
        for stage, rows in zip(chain.stages, chain.rows, strict=False)
    ]
    traits = _traits(chain, [*models.predictions(outcome)[:1]], codes)
    asked = [Variable(f"({trait} of {name})", values[codes], 0) for trait, values in traits.items()]
    return replace(
        models, chain=replace(chain, stages=stages), asked=[*asked, *trend], _cache={}, _used={}
    )


def _traits(chain: Chain, plain: Sequence[Prediction], codes: np.ndarray) -> dict[str, np.ndarray]:
    """Return what is known even of an area where nobody was selected.

    Areas with few selected rows are small, or shun selection, or hold unusual people. Were any of
    that to go with the outcome, drawing them towards the rest would bias them all one way.
    """
    target, selected = chain.first.target, chain.rows[-1]
    share = np.bincount(codes, target)
    weighted = np.bincount(codes[selected], chain.shares[-1], len(share))
    doubt = _ROWS_OF_DOUBT / len(selected)
    traits = {
        "size": np.log(np.maximum(share, share[share > 0].min())),
        "turnout": np.log((weighted + doubt) / (share + doubt)),
    }
    for one in plain:
        centred = np.bincount(codes, target * (one.mean - target @ one.mean))
        traits["composition"] = centred / share.clip(1e-300)
    return {
        name: values
        for name, values in traits.items()
        if np.ptp(values) > 1e-9 * np.abs(values).max()
    }


@dataclass(frozen=True, eq=False)
class AreaMeans:
    """Each area's mean, from predictions at each level before the outcome's.

    Attributes
    ----------
    codes : numpy.ndarray
        Each row's area, from 0.
    sizes : numpy.ndarray or None
        How many people each area has, if the population's rows list them all.
    """

    chain: Chain
    outcome: Variable
    predictions: Sequence[Prediction]
    codes: np.ndarray
    sizes: np.ndarray | None

    @cached_property
    def count(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def _net(self) -> list[np.ndarray]:
        """For each level, the weight in its area's mean of what is known of each row there."""
        chain, target = self.chain, self.chain.first.target
        share = target / np.bincount(self.codes, target, self.count).clip(1e-300)[self.codes]
        own = share
        if self.sizes is not None and not chain.first.nested:
            own = np.where(self.sizes > 0, 1 / self.sizes.clip(1), 0)[self.codes]
        net = [share.copy(), *(own[rows] for rows in chain.rows[1 : self.outcome.level + 1])]
        for k, stage in enumerate(chain.stages[: self.outcome.level]):
            net[k][stage.problem.selected] -= own[chain.rows[k + 1]]
        return net

    def _totals(self, level: int, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes[self.chain.rows[level]], values, self.count)

    @cached_property
    def _parts(self) -> list[np.ndarray]:
        values = [*(prediction.mean for prediction in self.predictions), self.outcome.values]
        return [self._totals(k, net * values[k]) for k, net in enumerate(self._net)]

    def draw(self, noise: Noise, count: int, shared: Shared) -> np.ndarray:
        """Return the estimates and then their draws, shaped (1 + draw, area)."""
        low, high = self.outcome.values.min(), self.outcome.values.max()
        *modelled, seen = self._parts
        unseen = 1 - self._totals(self.outcome.level, self._net[-1])
        if self.sizes is None:
            modelled, seen, unseen = self._parts, np.zeros(self.count), np.ones(self.count)
        mean = np.where(unseen > 1e-9, sum(modelled) / unseen.clip(1e-9), (low + high) / 2)
        fit = np.vstack([np.zeros(self.count), self._fit_errors(noise, count, shared)])
        chance = np.zeros_like(fit)
        chance[1:] = noise.stream(f"areas {self.outcome.name}").standard_normal((count, self.count))
        if self.sizes is None:
            fit, chance = fit + chance * np.sqrt(self._sampling_variance(noise)), 0 * chance
        else:
            chance *= np.sqrt(self._unseen_variance()) / unseen.clip(1e-9)
        fit /= unseen.clip(1e-9)
        if self.outcome.binary:
            share = ((mean - low) / (high - low)).clip(1e-9, 1 - 1e-9)
            moved = expit(logit(share) + fit / (high - low) / (share * (1 - share)))
            drawn = (low + (high - low) * moved + chance).clip(low, high)
        elif low >= 0:
            size = np.where(mean > 0, mean, np.inf)
            drawn = np.maximum(mean * positive_factor(fit / size) + chance, 0)
        else:
            drawn = mean + fit + chance
        return seen + unseen * drawn

    def _fit_errors(self, noise: Noise, count: int, shared: Shared) -> np.ndarray:
        chain, level = self.chain, self.outcome.level
        influence = np.zeros((len(chain.rows[min(level, 1)]), self.count))
        others: list[Loadings] = []
        response = None
        for k in range(level):
            response = self._respond(k, response)
            influence[chain.descend(np.arange(len(influence)), 1, k + 1)] += response.rows
            others += response.unsettled
        rows = chain.rows[min(level, 1)]
        if shared is not None:
            everyone = np.zeros((len(self.codes), self.count))
            everyone[rows] = influence
            others += shared(everyone)
        errors = noise.normal(influence, noise.ranks[rows], others, count)
        if (cluster := chain.first.cluster) is not None:
            # An area's intercept stands for clusters as wide as it is, but not for finer ones.
            by_row, by_cluster = (
                np.sum(one**2, axis=0) for one in (influence, membership(cluster[rows]) @ influence)
            )
            errors *= np.sqrt(1 + (by_cluster - by_row).clip(0) / errors.var(axis=0).clip(1e-300))
        return errors * noise.student(self._freedom(), count)

    def _freedom(self) -> np.ndarray:
        """Return the degrees of freedom behind the areas' variance, which was taken as known.

        An area whose own rows get the weight g in its intercept gives g² of one (Prasad and Rao).
        """
        level = self.outcome.level
        leverage = self.predictions[-1].leverage if level else 1.0
        own = self._totals(level, np.broadcast_to(leverage, self.outcome.values.shape)).clip(0, 1)
        return np.array([max(own @ own - _TRAITS - 1, _FEWEST_DEGREES)])

    def _respond(self, k: int, earlier: Response | None) -> Response:
        codes, net = self.codes[self.chain.rows[k]], self._net[k]

        def slopes(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            by_mean, by_variance = np.zeros((2, len(net[rows]), self.count))
            by_mean[np.arange(len(by_mean)), codes[rows]] = net[rows]
            if earlier is not None:
                assert earlier.to_mean is not None and earlier.to_variance is not None
                by_mean += earlier.to_mean[rows]
                by_variance += earlier.to_variance[rows]
            return by_mean, by_variance

        return self.predictions[k].respond(slopes)

    def _unseen_variance(self) -> np.ndarray:
        """Return the variance that each person's own noise, where it was not seen, gives a mean."""
        assert self.sizes is not None
        variances = [self._net[k] * one.variance for k, one in enumerate(self.predictions)]
        totals = sum(
            (self._totals(k, one) for k, one in enumerate(variances)), np.zeros(self.count)
        )
        return totals.clip(0) / self.sizes.clip(1)

    def _sampling_variance(self, noise: Noise) -> np.ndarray:
        """Return the variance that a sample of the population gives each mean.

        An area has too few rows to show its own spread, so that is pooled over the areas.
        """
        chain, table = self.chain, noise.table
        share = (
            chain.first.target
            / np.bincount(self.codes, chain.first.target).clip(1e-300)[self.codes]
        )
        share[table.exact] = 0
        values = np.zeros(len(share))
        for k, known in enumerate([*(one.mean for one in self.predictions), self.outcome.values]):
            if not k or chain.first.nested:
                values[chain.rows[k]] = known
        errors = share * (values - self._totals(0, share * values)[self.codes])
        units = np.arange(len(share)) if table.cluster is None else table.cluster
        _, first, cells = np.unique(
            units * self.count + self.codes, return_index=True, return_inverse=True
        )
        squares, own = (
            np.bincount(self.codes[first], np.bincount(cells, one) ** 2, self.count)
            for one in (errors, share)
        )
        # An area that lies within one unit says nothing of the spread.
        informative = (own * (1 - own)).sum()
        return own * (squares.sum() / informative if informative > 1e-9 else values.var())
