"""What a study was given, and the fits that its questions share."""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from selbias.analysis.analysis import Analysis
from selbias.analysis.fitting import Fitted, fit_stages
from selbias.analysis.gaps import fill_gaps
from selbias.analysis.identification import (
    Identification,
    StageControls,
    identify,
    real_for_the_rejected,
    stage_controls,
)
from selbias.analysis.known_outcomes import refuse_selection_on_outcome
from selbias.analysis.options import Options, as_names
from selbias.data.frames import require_names
from selbias.data.labels import header
from selbias.data.overview import describe_columns
from selbias.data.table import Table
from selbias.data.variables import remarks, require_complete
from selbias.errors import DataError, GraphError, listing
from selbias.weighting.base import Weighting
from selbias.weighting.registry import resolve_weighting
from selbias.weighting.supplied import Supplied, Unweighted

if TYPE_CHECKING:
    from selbias.graph import SelectionGraph

_AFTER_FITTING = {"estimator", "stabilize", "outcome_model", "draws", "tilt"}


@dataclass(frozen=True)
class NobodyLost(Unweighted):
    """Rows that nothing describes a population for. They can give an effect, and nothing else."""

    refusal: str


@dataclass(frozen=True, eq=False)
class Setup:
    """A table with its graph, any controls that the user named, and the options."""

    table: Table
    graph: "SelectionGraph | None"
    controls: StageControls | None
    options: Options
    _fits: dict[tuple[StageControls, bool], Fitted] = field(default_factory=dict)
    _roles: dict[Any, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, table: Table, graph: "SelectionGraph | None", controls: Any, options: Options
    ) -> "Setup":
        require_names("controls=", controls)
        if controls is not None and not table.nested:
            _require_population(options)
        if graph is not None:
            table = table.vouching(
                real_for_the_rejected(table, graph),
                "the graph makes it a cause of selection, so the one value that all the unselected "
                "share was taken to be real",
            )
        if controls is None and graph is None:
            if shared := _shared_controls(table):
                controls = shared
                if unused := sorted(table.unshared, key=str):
                    note = f"The population's {listing(unused)} match no column of the sample."
                    table = replace(table, notes=(*table.notes, f"{note} They were not used."))
            elif not getattr(options.weighting, "reads_own_columns", False):
                raise DataError(
                    "Say what selection depended on: give graph=, controls= or propensity="
                    + ("." if table.nested else ", and a population that shares those columns.")
                )
        named = None if controls is None else stage_controls(table, controls)
        anchors = named[0] if named is not None else graph.measured if graph is not None else ()
        anchors = tuple(name for name in anchors if name in table.frame)
        return cls(replace(table, anchors=anchors), graph, named, options)

    def __getstate__(self) -> dict[str, Any]:
        # Fits hold closures, and are made again on demand.
        return vars(self) | {"_fits": {}}

    def with_options(self, **changes: Any) -> "Setup":
        """Return the same study under other options, sharing its fits if they still apply."""
        fits = self._fits if changes.keys() <= _AFTER_FITTING else {}
        return replace(self, options=replace(self.options, **changes), _fits=fits)

    def columns(self) -> pd.DataFrame:
        """Return the table that `Study.columns` describes."""
        roles = dict.fromkeys(self.graph.measured if self.graph is not None else (), "in the graph")
        roles |= self._roles | {name: "control" for names in self.controls or () for name in names}
        roles |= dict.fromkeys(as_names(self.options.rater), "rater")
        if isinstance(self.options.weighting, Supplied):
            roles |= dict.fromkeys(self.options.weighting.columns.values(), "propensity")
        return describe_columns(self.table, roles)

    def record_roles(self, **roles: Sequence[Any]) -> None:
        """Remember what a question used columns for."""
        for role, names in roles.items():
            self._roles.update(dict.fromkeys(names, role))

    def analysis(self, x: Sequence[Any], y: Sequence[Any], by: Any = None) -> Analysis:
        """Check the graph and the columns, then fit or recall the weights and fill any gaps."""
        _require_population(self.options)
        identification = identify(self.table, self.graph, self.controls, [*x, *as_names(by)], y)
        controls = identification.all_controls
        self.record_roles(group=as_names(by), predictor=x, outcome=y, control=controls)
        # What the unselected have too is no outcome of selection, and its gaps can be modelled.
        late = [name for name in y if not self._has_early_gaps(name)]
        for name in (*y, *x):
            require_complete(self.table, name, outcomes=late, gaps=True, control=name in controls)
        for name in y:
            refuse_selection_on_outcome(self.table, name, controls)
        notes = remarks(self.table, [n for n in (*x, *y, *as_names(by)) if n not in controls], y)
        identification = replace(identification, notes=(*identification.notes, *notes))
        early = as_names(name for name in (*x, *y) if name not in late)
        fitted = self.fitted(identification.controls)
        fitted = fill_gaps(fitted, early, late, as_names(by), self.options)
        return Analysis(
            fitted=fitted, identification=identification, options=self.options, x=x, y=y, by=by
        )

    def _has_early_gaps(self, name: Any) -> bool:
        table = self.table
        early = table.nested and table.measured_from(name) < table.last
        return early and bool(table.column(name, table.last).missing.any())

    def unweighted(self, x: Sequence[Any], y: Sequence[Any], by: Any, verdict: Any) -> Analysis:
        """Return an analysis of the selected as they are, for what survives selection."""
        options = replace(
            self.options,
            weighting=Unweighted(),
            estimator="weights",
            stabilize=None,
            outcome_model=None,
        )
        analysis = Setup(self.table, None, None, options).analysis(x, y, by)
        return replace(analysis, identification=Identification(((),) * self.table.last, verdict))

    def weighted(self, x: Sequence[Any], y: Sequence[Any]) -> Fitted:
        """Return the stages whose weights recover these columns, or the graph's own."""
        _require_population(self.options)
        if self.graph is not None and not (x or y):
            x, y = self._default_targets(self.graph)
        x, y = (x, y) if y else (x[:-1], x[-1:])
        fitted = self.fitted(identify(self.table, self.graph, self.controls, x, y).controls)
        fitted.require_overlap(self.options.target)
        return fitted

    def fitted(self, controls: StageControls) -> Fitted:
        """Return the stages under some controls, with any gaps as categories of their own."""
        # Straight lines need rows, so under them margins become a table of their own.
        key = controls, self.table.margins is not None and self.options.estimator == "linear"
        if key not in self._fits:
            self._fits[key] = fit_stages(self.table, controls, self.options)
        return self._fits[key]

    def _default_targets(self, graph: "SelectionGraph") -> tuple[Sequence[Any], Sequence[Any]]:
        if graph.y:
            return graph.x, graph.y
        nodes = [name for name in self.table.frame.columns if name in graph.measured]
        unseen = [node for node in nodes if self.table.measured_from(node)]
        return [node for node in nodes if node not in unseen], unseen


def _require_population(options: Options) -> None:
    if isinstance(options.weighting, NobodyLost):
        raise DataError(options.weighting.refusal)


def _shared_controls(table: Table) -> list[Any]:
    """Return the columns that both tables have, unless a slip may hide one or add one."""
    lone = {header(n): n for n in table.frame.columns if n not in {*table.shared, *table.roles}}
    for name in sorted(table.unshared, key=str):
        key = header(name)
        within = [n for n in lone if min(len(n), len(key)) > 2 and (n in key or key in n)]
        if near := get_close_matches(key, lone, n=1, cutoff=0.8) or within:
            raise DataError(
                f"The population has {name!r} and the sample has {lone[near[0]]!r}. If they are "
                "one column, spell both alike; if not, name the controls in controls=."
            )
    names = [n for n in sorted(table.shared, key=str) if table.roles.get(n) != "cluster"]
    names = [name for name in names if not table.measured_from(name)]
    for name in names if table.margins is None else ():
        series = table.series(name, table.last)
        whole = series.dtype.kind in "iuf" and (series % 1 == 0).all()
        # Measurements this close together would have ties.
        dense = whole and series.is_unique and np.ptp(series) < len(series) ** 2 / 20
        if dense and not table.declared(name):
            raise DataError(
                f"Both tables have {name!r}, which looks like an ID and would become a control. "
                f"Name the controls in controls=, or keep it with types={{{name!r}: 'number'}}."
            )
    return names


def choose_weighting(
    table: Table, weighting: Any, propensity: Sequence[str], sample_weights: str | None
) -> tuple[Table, Weighting]:
    """Return the method of weighting, and the table as that method understands it."""
    alone = bool(table.selected.all()) and table.margins is None
    if propensity:
        if weighting is not None or not (table.nested or alone):
            raise DataError(
                "propensity= already fixes the weights. Leave out weighting= and population=."
            )
        if len(propensity) != table.last:
            raise DataError(f"propensity= needs one column for each of {listing(table.stages)}.")
        for name in propensity:
            table.series(name)
        method = Supplied(dict(zip(table.stages, propensity, strict=True)))
        return replace(table, nested=not alone), method
    if not alone:
        default = "logistic" if table.margins is None else "entropy"
        return table, resolve_weighting(default if weighting is None else deepcopy(weighting))
    if table.nested:
        return table, NobodyLost(
            f"Every row is selected by {table.stages[-1]!r}, so nothing describes the others. "
            "Include the unselected rows, or drop selected= and give population=."
        )
    if sample_weights is None or weighting is not None:
        refusal = (
            "Say who the population is: selected= for a pool that holds the unselected too, or "
            "population= for a reference sample or margins."
        )
        if weighting is not None:
            raise DataError(refusal)
        return table, NobodyLost(refusal)
    return table, Unweighted()


def read_graph(graph: Any, table: Table) -> "SelectionGraph | None":
    """Accept what `SelectionGraph` or `load_graph` does; selection defaults to `selected`."""
    if graph is None:
        return None
    from selbias.graph import SelectionGraph, load_graph
    from selbias.graph.sources import as_digraph

    if isinstance(graph, SelectionGraph):
        return deepcopy(graph)
    if isinstance(graph, PathLike) or (isinstance(graph, str) and not re.search("->|<-|{", graph)):
        return load_graph(graph)
    try:
        return SelectionGraph(graph)
    except GraphError:
        if table.selected.all() and table.margins is None:
            # Where nobody was lost, a graph need not say how.
            graph = as_digraph(graph)
            graph.add_nodes_from(table.stages)
        elif not table.nested:
            raise
        return SelectionGraph(graph, selection=list(table.stages))
