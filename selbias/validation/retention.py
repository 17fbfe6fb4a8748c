"""Turnover with censoring: the share who would still be employed, had everyone been hired."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from selbias.analysis.analysis import Analysis, Label
from selbias.analysis.checks import numbers_between
from selbias.data.frames import read_flag
from selbias.data.table import FEWEST_SELECTED
from selbias.data.variables import Variable
from selbias.errors import DataError, listing
from selbias.estimands.second_moments import means
from selbias.estimands.survival import concordance, kaplan_meier
from selbias.inference.moments import Draws, Groups
from selbias.inference.population import Population
from selbias.results.diagnostics import effective_size
from selbias.results.result import Result
from selbias.validation.bands import NormalScores, read_scores
from selbias.validation.drawn import as_draws, own_stream
from selbias.validation.turnover_model import TurnoverModel

MOST_TIMES = 24
FEWEST_EVENTS = 5
_CURVE_POINTS = 8


def retention(analysis: Analysis, time: Any, event: Any, at: Any, bands: Any) -> Result:
    """Return retention at each time; with a score, by band too, and the score's concordance."""
    question = _Retention(analysis, time, event, at, bands)
    asked, curve = (
        pd.Index(times if (times % 1).any() else times.astype(int), name=time)
        for times in (question.at, question.grid)
    )
    labels = {
        "retention": Label("Share still employed", asked),
        "restricted_mean": Label(f"Mean {time} served in the first {question.at[-1]:g}"),
    }
    curves = {"curve": Label("Retention curve", curve)}
    if (scores := question.scores) is not None:
        x, named = scores.x.name, scores.labels(question.edges)
        by_band = [pd.MultiIndex.from_product([named, times]) for times in (asked, curve)]
        labels |= {
            "by_band": Label(f"Share still employed, by band of {x}", by_band[0]),
            "concordance": Label(f"Concordance: the chance that the higher {x} stays longer"),
            "hazard_ratio": Label(f"Hazard ratio for a unit of {x}, given the controls"),
        }
        curves["band_curves"] = Label(f"Retention curves, by band of {x}", by_band[1])
    return question.analysis.result(question.estimand, labels | curves, notes=question.notes())


class _Retention:
    """Kaplan and Meier's estimate where the selected speak for all, and else Cox's model."""

    def __init__(self, analysis: Analysis, time: Any, event: Any, at: Any, bands: Any) -> None:
        self.time, self.event = _read_spells(analysis, time, event)
        self.at = numbers_between("at", at, 0, np.inf, most=MOST_TIMES)
        if not 0 < self.at[-1] <= self.time.max():
            raise DataError(
                f"The last of at= must be above 0, and within the time that someone was followed: "
                f"nothing says what happens later. Check the units of {time!r}.",
                f"The longest is {self.time.max():g}.",
            )
        ended = self.time[(self.event == 1) & (self.time <= self.at[-1])]
        spaced = np.arange(1, _CURVE_POINTS + 1) / _CURVE_POINTS
        steps = np.quantile(ended, spaced, method="inverted_cdf") if len(ended) else []
        self.grid = np.union1d(self.at, steps)
        self.scores = scores = read_scores(analysis) if analysis.x else None
        self.analysis = analysis = analysis if scores is None else scores.analysis
        self.modelled = analysis.estimator in ("linear", "model")
        x = None if scores is None else scores.x
        self.model = TurnoverModel(analysis, x, self.time, self.event, self.grid)
        if scores is not None:
            self.edges = scores.edges(bands)
            scores.require_filled(self.edges)
            self.codes = scores.selected_codes(self.edges)
            self.unseen = self._unseen(scores.thin(self.edges))

    def _unseen(self, thin: np.ndarray) -> np.ndarray:
        """Return the bands that have too few selected, or none followed to the last time."""
        return thin | (np.bincount(self.codes, self.time >= self.at[-1], len(thin)) == 0)

    def estimand(self, population: Population) -> Draws:
        observed, wanted = population is self.analysis.observed, np.isin(self.grid, self.at)
        if self.modelled and not observed:
            curves, source = self.model.retention()
            area = self.model.restricted_mean(curves[:, 0])
        else:
            curves, area, source = self._kaplan_meier(population, population.groups)
        curve = self._with_certain_ends(population, curves, np.zeros(len(self.time), int))[:, 0]
        found = {"retention": curve[:, wanted], "curve": curve, "restricted_mean": area}
        if self.scores is not None:
            by_band = self._by_band(population)
            found |= {
                "by_band": by_band[..., wanted],
                "band_curves": by_band,
                "concordance": self._concordance(population),
                "hazard_ratio": np.array([np.nan]) if observed else self.model.hazard_ratio(),
            }
        return as_draws(source, found)

    def _by_band(self, population: Population) -> np.ndarray:
        scores = self.scores
        assert scores is not None
        if population is self.analysis.observed:
            shares, seen = population.chain.shares[-1], []
            for band, unseen in enumerate(self.unseen):
                own, missing = self.codes == band, np.full(len(self.grid) + 1, np.nan)
                seen.append(
                    missing if unseen else np.average(self._pseudo(shares, own), 0, shares[own])
                )
            return np.array(seen)[None, :, :-1]
        if self.modelled or self.unseen.any() or isinstance(scores, NormalScores):
            curves = self.model.retention_by_band(scores, self.edges)
            return self._with_certain_ends(population, curves, None)
        curves = self._kaplan_meier(population, scores.groups(self.edges))[0]
        return self._with_certain_ends(population, curves, self.codes)

    def _pseudo(self, shares: np.ndarray, own: np.ndarray) -> np.ndarray:
        return kaplan_meier(self.time[own], self.event[own], shares[own], self.grid)

    def _kaplan_meier(
        self, population: Population, groups: Groups
    ) -> tuple[np.ndarray, np.ndarray, Draws]:
        """Draw each group's curve, and the first group's restricted mean."""
        chain = population.chain
        codes = chain.descend(groups.codes, groups.level, chain.last)
        pseudo = np.empty((len(codes), len(self.grid) + 1))
        for group in range(groups.count):
            pseudo[codes == group] = self._pseudo(chain.shares[-1], codes == group)
        # Where nobody has left yet, or nobody is left, there is nothing to model.
        varies = np.ptp(pseudo, axis=0) > 1e-9
        if not varies.any():
            raise DataError(f"Nobody left before {self.at[-1]:g}. Ask for a later time in at=.")
        terms = [Variable("(staying)", column, chain.last) for column in pseudo[:, varies].T]
        source = means(replace(population, groups=groups), terms)
        drawn = np.tile(pseudo[0], (*source.quantities["mean"].shape[:2], 1))
        drawn[..., varies] = source.quantities["mean"]
        curves = np.minimum.accumulate(_on_log_log_scale(drawn[..., :-1]), axis=-1)
        return curves, drawn[:, 0, -1].clip(0, self.at[-1]), source

    def _with_certain_ends(
        self, population: Population, curves: np.ndarray, codes: np.ndarray | None
    ) -> np.ndarray:
        """Give Jeffreys' interval to times by which none of a group's selected, or all, had left.

        Without `codes`, every curve rests on all of the selected.
        """
        shares, curves = population.chain.shares[-1], curves.copy()
        rng = own_stream(self.analysis, "retention")
        for group in range(curves.shape[1]):
            own = np.full(len(shares), True) if codes is None else codes == group
            time, left = self.time[own], self.event[own] == 1
            few = rng.beta(0.5, effective_size(shares[own]) + 0.5, (len(curves), 1))
            few[0] = 0
            none = self.grid < time[left].min(initial=np.inf)
            everyone = (self.grid >= time.max()) & left[time == time.max()].all()
            curves[:, group, none] = 1 - few
            if codes is not None and not self.modelled:
                curves[:, group, everyone] = few
        return curves

    def _concordance(self, population: Population) -> np.ndarray:
        assert self.scores is not None
        chain = population.chain
        score = chain.values(self.scores.x, chain.last)
        if self.modelled and population is not self.analysis.observed:
            return self.model.concordance()
        pseudo = concordance(self.time, self.event, chain.shares[-1], score)
        # The further a score lies from the middle, the more of its pairs it gets right.
        x = self.scores.x
        distance = Variable("(distance)", np.abs(x.values - np.median(x.values)), x.level)
        population = population if x.binary else population.asking([distance])
        drawn = means(population, [Variable("(concordance)", pseudo, chain.last)])
        return drawn.quantities["mean"][:, 0, 0].clip(0, 1)

    def notes(self) -> list[str]:
        if self.modelled:
            notes = [
                "Retention comes from a proportional hazards model of the controls and any score. "
                "Given those, how long a person was followed is taken to say nothing of when they "
                "would leave."
            ]
        else:
            notes = [
                "How long a person was followed is taken to say nothing of when they would leave."
            ]
        if self.scores is not None:
            notes += self.scores.notes
            if self.unseen.any():
                notes.append(
                    f"In {listing(self.scores.labels(self.edges)[self.unseen])}, fewer than "
                    f"{FEWEST_SELECTED} were selected or none was followed to {self.at[-1]:g}, so "
                    "the bands' figures come from a proportional hazards model."
                )
        return notes


def _on_log_log_scale(drawn: np.ndarray) -> np.ndarray:
    """Move a share's errors to the scale of log(−log), which keeps it between 0 and 1."""
    share = drawn[0].clip(1e-3, 1 - 1e-3)
    moved = share ** np.exp(((drawn - drawn[0]) / (share * np.log(share))).clip(-30, 30))
    return np.where(share == drawn[0], moved, drawn.clip(0, 1))


def _read_spells(analysis: Analysis, time: Any, event: Any) -> tuple[np.ndarray, np.ndarray]:
    table = analysis.table
    times = table.numbers(time, table.last)
    left = read_flag(table.series(event, table.last), table.reading(event).scores)
    if gaps := int(np.isnan(left).sum()):
        raise DataError(
            f"Column {event!r} is empty for {gaps:,} of the selected. It must say whether each one "
            "left (1) or was still employed when last seen (0)."
        )
    if negative := int((times < 0).sum()):
        raise DataError(
            f"Column {time!r} is negative for {negative:,} of the selected. It must be the time "
            "from hiring to leaving, or to when the person was last seen."
        )
    if left.sum() < FEWEST_EVENTS:
        raise DataError(
            f"Only {left.sum():.0f} of the selected left, by {event!r}; at least {FEWEST_EVENTS} "
            "are needed. Check that it is 1 for those who left."
        )
    return times, left.astype(float)
