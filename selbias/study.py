"""The front door: a table, what selection depended on, and the questions that can be asked."""

import secrets
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import pandas as pd

from selbias.analysis.effects import Effects
from selbias.analysis.options import Options, as_names
from selbias.analysis.setup import Setup, choose_weighting, read_graph
from selbias.data.assembly import build_table
from selbias.data.design import Sampling
from selbias.data.frames import require_names
from selbias.errors import listing
from selbias.validation.report_methods import Reporting

if TYPE_CHECKING:
    from selbias.graph import SelectionGraph


class Study(Reporting, Effects):
    """Data whose outcomes were seen for the selected alone, and how to correct for that.

    Parameters
    ----------
    data : pandas.DataFrame or polars.DataFrame
        A pool of everyone, with `selected`; or the selected alone, with `population`,
        `propensity` or `sample_weights`. It is never changed.
    selected : str or list of str, optional
        The column that marks the selected (1/0, True/False or yes/no), or one per hurdle in order.
    graph : SelectionGraph, networkx.DiGraph, dagitty text or a path, optional
        Checked before every estimate. It picks the controls, or tests those given.
    controls : list of str, optional
        The columns that selection depended on. With hurdles, each stage uses those that are
        measured by then; a list of lists, or a dict by stage, sets them stage by stage.
    propensity : str or list of str, optional
        A column of known chances of selection, or one per hurdle. Used as given.
    population : DataFrame or dict, optional
        A reference sample of the controls, a census table of their cells, or their margins.
    population_weights, sample_weights : str, optional
        Columns of design weights in the reference sample and in `data`.
    weighting : str or object, optional
        ``"logistic"`` (the default), ``"entropy"`` (the default for margins), ``"raking"``,
        ``"kmm"``, ``"ulsif"``, ``"kliep"``, ``"nuts"``, an object from `selbias.weighting`, a
        scikit-learn classifier, or a PyMC model of selection.
    stabilize : {"ipw", "snips", "truncated_ipw", "truncated_snips", "psis"}, optional
        By default, weights that stand alone are Truncated SNIPS unless they meet exact
        constraints, and weighted residuals correct the outcome model as far as it seems to misfit.
    estimator : {"doubly_robust", "weights", "linear", "model"}, optional
        By default doubly robust where the population has rows to predict for, and otherwise
        weights. The last two extrapolate past a hard cut-off: ``"linear"`` along straight lines
        (Pearson-Lawley, or FIML), and ``"model"`` with allowance for curves.
    target : {"population", "overlap"}
        ``"overlap"`` sets aside the people who had no real chance of selection.
    outcome_model : str, object or callable, optional
        A name such as ``"ordinal"``, an object from `selbias.outcome`, or a function from a
        DataFrame to a PyMC model. By default the model follows the outcome's type.
    types : dict, optional
        By column: ``"number"``, ``"category"``, ``"ordinal"``, ``"binary"``, ``"count"``,
        ``"positive"``, ``"date"``, or a list of levels from lowest to highest. A declared column is
        taken at its word.
    missing : dict or list, optional
        By column, the codes or words that stand for a missing value; or one list for all columns.
    seen : bool or dict, optional
        Whether those who selected had seen the values that a control now lacks, in all or by name.
    rater : str, optional
        A column that says who rated each selected row. Leniency is then removed from the outcome
        by partial pooling, and intervals allow for people who share a rater.
    cluster, population_cluster : str, optional
        Columns of ids, for rows that were sampled or rated together. Ids may start afresh in each
        stratum. A reference sample that has the column `cluster` is clustered by it too.
    strata, population_strata : str, optional
        Columns of the strata in which each table was sampled.
    replicate_weights, population_replicate_weights : list of str, optional
        Columns of replicate weights, or of factors on the design weight.
    replicate_scale, population_replicate_scale : str, float or list of float, optional
        ``"jk1"``, ``"jk2"``, ``"brr"``, ``"sdr"``, ``"bootstrap"``, or what multiplies each squared
        deviation (``scale * rscales`` in R's survey). By default it is inferred from the columns.
    population_counts : str, optional
        The column of counts or shares in a census table, which has no sampling noise.
    draws : int
        The number of posterior draws.
    seed : int or None
        The same seed gives the same result. None picks one, which results record.

    Raises
    ------
    DataError, GraphError
        From the constructor or an estimate, if the input cannot be used.
    NotRecoverableError, OverlapError
        From an estimate, if the graph check fails or part of the population had no real chance.

    Examples
    --------
    >>> import selbias as sb
    >>> pool = sb.examples.hiring_example().data
    >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
    >>> result = study.correlation("score", "performance")
    >>> bool(result.estimate > result.uncorrected)
    True

    References
    ----------
    Bakhos et al., *Inverse Propensity Weighting for evaluating employee assessments*.

    Tran and Aussem, *Correcting a Class of Complete Selection Bias with External Data*.
    """

    def __init__(
        self,
        data: Any,
        *,
        selected: str | Sequence[str] | None = None,
        graph: Any = None,
        controls: Any = None,
        propensity: str | Sequence[str] | None = None,
        population: Any = None,
        population_weights: str | None = None,
        sample_weights: str | None = None,
        weighting: Any = None,
        stabilize: str | None = None,
        estimator: str | None = None,
        target: str = "population",
        outcome_model: Any = None,
        types: Mapping[Any, str | Sequence[Any]] | None = None,
        missing: Any = None,
        seen: bool | Mapping[Any, bool] | None = None,
        rater: str | None = None,
        cluster: str | None = None,
        strata: str | None = None,
        replicate_weights: Sequence[str] | None = None,
        replicate_scale: str | float | Sequence[float] | None = None,
        population_counts: str | None = None,
        population_cluster: str | None = None,
        population_strata: str | None = None,
        population_replicate_weights: Sequence[str] | None = None,
        population_replicate_scale: str | float | Sequence[float] | None = None,
        draws: int = 4000,
        seed: int | None = 0,
    ) -> None:
        named = {
            "selected=": selected,
            "propensity=": propensity,
            "rater=": rater,
            "replicate_weights=": replicate_weights,
            "population_counts=": population_counts,
            "population_replicate_weights=": population_replicate_weights,
        }
        for option, value in named.items():
            require_names(option, value)
        table = build_table(
            data,
            selected=as_names(selected),
            sampling=Sampling(
                weights=sample_weights,
                strata=strata,
                cluster=cluster,
                replicate_weights=as_names(replicate_weights),
                replicate_scale=replicate_scale,
            ),
            population=population,
            population_sampling=Sampling(
                weights=population_weights,
                strata=population_strata,
                cluster=population_cluster,
                replicate_weights=as_names(population_replicate_weights),
                replicate_scale=population_replicate_scale,
            ),
            population_counts=population_counts,
            types=types,
            missing=missing,
        )
        table, method = choose_weighting(table, weighting, as_names(propensity), sample_weights)
        options = Options(
            weighting=method,
            stabilize=stabilize,
            estimator=estimator,
            target=target,
            draws=draws,
            seed=secrets.randbits(31) if seed is None else seed,
            outcome_model=deepcopy(outcome_model),
            rater=rater,
            seen=dict(seen) if isinstance(seen, Mapping) else seen,
        )
        self._setup = Setup.of(table, read_graph(graph, table), controls, options)

    @property
    def graph(self) -> "SelectionGraph | None":
        """The selection graph, if there is one."""
        return self._setup.graph

    @property
    def columns(self) -> pd.DataFrame:
        """How each column in use was read, for whom, and why.

        Returns
        -------
        pandas.DataFrame
            By column: its ``role``, its ``type``, who it is ``known_for``, how many of those have
            it ``missing``, and ``why``. It lists the columns that the study or its questions so far
            have named, and those that the rejected lack. It quotes no cell.

        Examples
        --------
        >>> import selbias as sb
        >>> pool = sb.examples.hiring_example().data
        >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"])
        >>> study.columns.loc["performance", "known_for"]
        "those who passed 'hired'"
        """
        return self._setup.columns()

    def __repr__(self) -> str:
        table = self._setup.table
        basis = "a graph" if self.graph else "no graph"
        return (
            f"<Study: {table.selected.sum():,} of {len(table.passed):,} rows selected by "
            f"{listing(table.stages)}; {self._setup.options.weighting.name}; {basis}>"
        )
