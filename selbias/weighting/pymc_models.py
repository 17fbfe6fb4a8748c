"""Selection models that are sampled by NUTS: two ready-made ones, and any of the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from selbias.data.controls import MARKER_SUFFIX, prepare_controls
from selbias.data.frames import Column, read_column, series_of
from selbias.errors import DataError
from selbias.glm.design import Design
from selbias.weighting.base import Problem, Weights, ratio_from_logit
from selbias.weighting.jackknife import Jackknife, laplace_influence
from selbias.weighting.logistic import Logistic
from selbias.weighting.nuts import compile_model
from selbias.weighting.sampled import Sampled
from selbias.weighting.user_model import checked_model, logit_function, with_design_weights
from selbias.weighting.whitened import whitened_model

MOST_CELLS = 50_000_000
# The jackknife's noise adds about (effective parameters / draws) of the weights' own variance.
_MOST_NOISE = 0.2


@dataclass(frozen=True, kw_only=True)
class PyMCLogistic(Sampled, Logistic):
    """The default selection model, written in PyMC and sampled by NUTS.

    It has the terms of `Logistic` and the prior scales that it learns. The coefficients' posterior
    is sampled rather than approximated, and each weight is its posterior mean.

    Parameters
    ----------
    terms : str, optional
        As for `Logistic`.
    draws, tune, chains : int
        Kept and discarded draws in each chain, and the number of chains.
    target_accept : float
        Higher values take smaller steps, which prevents divergences.
    """

    tune: int = 150
    target_accept: float = 0.8
    name: ClassVar[str] = "nuts"

    def weigh(self, problem: Problem) -> Weights:
        fit = self.fit_selection(problem)
        factors = [] if fit.design.indicators is None else ["spread"]
        model = whitened_model(fit, problem.selected)
        trace, health = self._run(model, problem.seed, ["coefficients", *factors])
        draws = trace["posterior"]["coefficients"].to_numpy().reshape(-1, fit.design.width).T
        chosen = fit.design.take(np.flatnonzero(problem.selected))
        ratio, slope = np.empty((2, chosen.n_rows))
        for block in chosen.blocks():
            ratios, slopes = ratio_from_logit(problem, block.times(draws))
            ratio[block.rows] = ratios.mean(axis=1)
            slope[block.rows] = (ratios * slopes).mean(axis=1) / ratio[block.rows]
        return Weights(
            ratio=ratio,
            influence=laplace_influence(fit, problem.selected, slope),
            logit=fit.design.times(draws.mean(axis=1)),
            sampler=health,
        )

    def _design(self, problem: Problem) -> Design:
        design = super()._design(problem)
        width = len(design.expand(slice(1)))
        if design.n_rows * width > MOST_CELLS:
            raise DataError(
                f"NUTS is limited to {MOST_CELLS:,} rows × features, and this model has "
                f"{design.n_rows:,} × {width:,}. Use weighting='logistic', whose approximation is "
                "at its best with so many rows."
            )
        return design


@dataclass(frozen=True)
class Hierarchical(PyMCLogistic):
    """`PyMCLogistic` with an intercept for each site, requisition or other group.

    The intercepts are normal around zero, and their standard deviation has a half-normal prior
    with a scale of 1 in log odds. Small groups therefore borrow strength from the others.

    Parameters
    ----------
    by : str or sequence of str
        The column or columns of group labels, which may be numbers.
    terms, draws, tune, chains, target_accept
        As for `PyMCLogistic`; `terms` are those of the other controls.
    """

    by: str | Sequence[str]
    tune: int = field(default=300, kw_only=True)
    target_accept: float = field(default=0.9, kw_only=True)
    name: ClassVar[str] = "hierarchical"
    reads_own_columns: ClassVar[bool] = True

    def weigh(self, problem: Problem) -> Weights:
        controls = {column.name for column in problem.controls}
        notes = tuple(
            f"Selection was also taken to depend on {column.name!r}, which is not among the "
            "controls and was not checked against a graph."
            for column in self._groups(problem)
            if column.name not in controls
        )
        return replace(super().weigh(problem), notes=notes)

    def _groups(self, problem: Problem) -> tuple[Column, ...]:
        names = self.by if isinstance(self.by, list | tuple) else [self.by]
        if not names or problem.name in names:
            raise DataError(f"by= takes columns of group labels, such as 'site'; got {self.by!r}.")
        labels = [series_of(problem.frame, name) for name in dict.fromkeys(names)]
        columns = [read_column(series.astype("category")) for series in labels]
        return prepare_controls(columns, problem.selected)[0]

    def _design(self, problem: Problem) -> Design:
        groups = self._groups(problem)
        taken = {column.name + ending for column in groups for ending in ("", MARKER_SUFFIX)}
        others = tuple(column for column in problem.controls if column.name not in taken)
        design = super()._design(replace(problem, controls=others))
        for column in groups:
            size = len(column.levels or ())
            parts = [design.indicators, sparse.eye_array(size, format="csr")[column.values]]
            design = replace(
                design,
                indicators=sparse.hstack([p for p in parts if p is not None], format="csr"),
                terms=np.append(design.terms, np.full(size, len(design.kinds))),
                kinds=(*design.kinds, "levels"),
            )
        return design


@dataclass(frozen=True)
class PyMCModel(Sampled):
    """A selection model of your own, sampled by NUTS.

    Each weight is its posterior mean. A row moves an estimate by the posterior covariance of its
    log likelihood with that estimate (the Bayesian infinitesimal jackknife), which joins the
    model's uncertainty to the sampling noise with no refit.

    Parameters
    ----------
    model : pymc.Model or callable
        A model whose one observed variable is the selection flag of the table's rows, in order. Or
        a function that builds one from a DataFrame, which hurdles, reference samples and
        ``target="overlap"`` need. The function gets the rows of each stage, with the stage's flag
        as a boolean column whose name is in ``frame.attrs["selected"]``.
    draws, tune, chains, target_accept
        As for `PyMCLogistic`.
    """

    model: Any
    name: ClassVar[str] = "pymc"
    reads_own_columns: ClassVar[bool] = True

    def weigh(self, problem: Problem) -> Weights:
        model = checked_model(self.model, problem)
        logit_of = logit_function(model, problem)
        names = [variable.name for variable in model.free_RVs]
        # Deterministics are left out of the trace, since they often have a value for every row.
        compiled = compile_model(with_design_weights(model, problem), var_names=names)
        try:
            trace, health = self._run(compiled, problem.seed, names)
        except RuntimeError as error:
            raise DataError(
                "The selection model could not be sampled. Check that its predictors have no "
                "missing values and are standardised, and see what model.debug() reports."
            ) from error
        arrays = [trace["posterior"][name].to_numpy() for name in names]
        points = list(zip(*(a.reshape(-1, *a.shape[2:]) for a in arrays), strict=True))
        jackknife = Jackknife(problem, logit_of, points)
        notes = []
        if jackknife.parameters > _MOST_NOISE * len(points):
            notes.append(
                f"The selection model has about {jackknife.parameters:,.0f} effective parameters "
                f"for {len(points):,} draws, so Monte Carlo noise widens the intervals. More draws "
                "would narrow them."
            )
        return Weights(
            ratio=jackknife.ratio,
            influence=jackknife.influence,
            logit=jackknife.logit,
            sampler=health,
            notes=tuple(notes),
        )
