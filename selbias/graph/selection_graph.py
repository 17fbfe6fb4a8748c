"""A causal DAG with a selection node, and the questions that it answers."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from itertools import accumulate, pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any

import networkx as nx

from selbias.errors import GraphError, listing, suggestion
from selbias.graph import dagitty
from selbias.graph.nodes import Names, Node, NodeSet, by_name
from selbias.graph.roles import declared_roles, require_acyclic, require_one_spelling
from selbias.graph.search import judge
from selbias.graph.separation import Ancestry
from selbias.graph.sources import as_digraph
from selbias.graph.stages import StagedVerdict, check_in_order
from selbias.graph.verdict import Explained, Verdict

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_NODES = 200_000


class SelectionGraph:
    """What causes what, including who gets selected.

    Parameters
    ----------
    source : networkx.DiGraph, iterable of edges, or str
        The DAG, which is copied. An edge is ``("a", "b")``, ``"a -> b"`` or ``"a <-> b"``; text
        is in dagitty's format. A node's ``role`` attribute may hold S, X, Y, Xs (measured for
        everyone), M (measured on the selected alone) or U (latent), or several of them.
    selection : node or list of nodes, optional
        The node that is 1 for the selected, or one per hurdle in order. By default, role S.
    latent : node or list of nodes
        Nodes measured for nobody, besides those of role U.

    Attributes
    ----------
    dag : networkx.DiGraph
        A frozen copy. ``a <-> b`` appears as a latent parent named ``U(a, b)``.
    selection : node
        The last stage.
    stages, x, y, population, sample_only : tuple
        The selection nodes in order, and the nodes of roles X, Y, Xs and M.
    latent, measured : frozenset
        The latent nodes, and those that are neither latent nor selection.
    """

    def __init__(self, source: Any, *, selection: Names = None, latent: Names = ()) -> None:
        self.dag = nx.freeze(as_digraph(source))
        if not 0 < len(self.dag) <= MOST_NODES:
            raise GraphError(f"A graph needs 1 to {MOST_NODES:,} nodes; got {len(self.dag):,}.")
        require_acyclic(self.dag)
        require_one_spelling(self.dag)
        self.ancestry = Ancestry(self.dag)
        roles = declared_roles(self.dag)
        self.stages = self._selection_nodes(selection, roles["S"])
        self.selection = self.stages[-1]
        self.latent = NodeSet([*roles["U"], *self._nodes(latent, "latent")])
        if self.selection in self.latent:
            raise GraphError(f"{self.selection!r} cannot be both the selection node and latent.")
        self.measured = NodeSet(self.dag.nodes - self.latent - set(self.stages))
        self.x, self.y, self.sample_only = (tuple(roles[role]) for role in ("X", "Y", "M"))
        self.population = tuple(node for node in roles["Xs"] if node in self.measured)

    @classmethod
    def from_pymc(cls, model: Any, *, selection: Names, latent: Names = ()) -> "SelectionGraph":
        """Return the graph of the variables that a PyMC model has one of per person.

        Parameters and constants are left out, since they are the same for everyone and confound
        nothing. Mark as `latent` whatever will not be a column of the data.
        """
        from selbias.graph.from_pymc import person_level_dag

        return cls(person_level_dag(model, selection), selection=selection, latent=latent)

    def check(
        self,
        x: Names = None,
        y: Names = None,
        *,
        population: Names = None,
        controls: Names = None,
        costs: Mapping[Any, float] | None = None,
    ) -> Verdict:
        """Say whether weighting the selected can recover the joint distribution of `x` and `y`.

        Parameters
        ----------
        x, y : node or list of nodes
            The predictors (none for a mean) and outcomes. By default, the declared roles.
        population : node or list of nodes, optional
            What is measured for everyone. By default, role Xs and any `controls`. Failing both,
            all but `y`, role M and the effects of selection, and the verdict says so.
        controls : node or list of nodes, optional
            One Xs to test. By default the smallest valid one is found.
        costs : mapping of node to float, optional
            What each variable costs to measure, 1 if left out. The cheapest Xs is then found.
        """
        x, y = self._targets(x, y, self.stages)
        given = None if controls is None else self._columns(controls, "controls", self.stages)
        assumed = population is None and given is None and not self.population
        if population is not None:
            known = self._known(population, "population", self.stages, given)
        elif assumed:
            effects = set().union(*(nx.descendants(self.dag, stage) for stage in self.stages))
            known = NodeSet(self.measured - effects - {*y, *self.sample_only})
        else:
            known = NodeSet([*self.population, *(given or ())])
        prices = self._costs(costs)
        conditioned, path = judge(self.ancestry, self.stages, x + y, known, given, prices)
        return Verdict(
            graph=self,
            x=x,
            y=y,
            population=known,
            population_assumed=assumed,
            controls_given=given is not None,
            conditioned=conditioned,
            open_path=path,
            costs=prices,
        )

    def check_stages(
        self,
        stages: Names = None,
        *,
        x: Names = None,
        y: Names = None,
        measured: Sequence[Names],
        controls: Sequence[Names] | None = None,
    ) -> StagedVerdict:
        """Say whether weighting one hurdle at a time recovers the distribution of `x` and `y`.

        Parameters
        ----------
        stages : list of nodes, optional
            The hurdles in order, by default the graph's own, which they must include.
        x, y : node or list of nodes
            As for `check`.
        measured : list of lists
            What is known of everyone, of those who passed stage 1, and so on: one list per stage.
            What is known at one stage is known at the later ones.
        controls : list of lists, optional
            The controls to test at each stage. By default they are found.
        """
        stages = self.stages if stages is None else self._in_order(stages)
        if missing := [stage for stage in self.stages if stage not in stages]:
            raise GraphError(f"The graph also selects on {listing(missing)}. Add that stage.")
        x, y = self._targets(x, y, stages)
        controls = [None] * len(stages) if controls is None else controls
        for option, lists in (("measured", measured), ("controls", controls)):
            if isinstance(lists, str) or not isinstance(lists, Sized) or len(lists) != len(stages):
                raise GraphError(f"{option} needs one list for each of {listing(stages)}.")
        given = [
            None if one is None else self._columns(one, "controls", stages) for one in controls
        ]
        so_far = accumulate(self._nodes(one, "measured") for one in measured)
        known = [
            self._known(nodes, "measured", stages, tested)
            for nodes, tested in zip(so_far, given, strict=True)
        ]
        return check_in_order(self, stages, x, y, known, given)

    def separated(self, one: Names, other: Names, *, given: Names = ()) -> bool:
        """Return whether `given` d-separates two sets of nodes, either of which it may overlap."""
        sources, targets = self._nodes(one, "one"), self._nodes(other, "other")
        return self.ancestry.open_path(sources, targets, self._nodes(given, "given")) is None

    def odds_ratio_unbiased(self, x: Names, y: Names, *, given: Names = ()) -> bool:
        """Return whether the odds ratio of `x` and `y` adjusted for `given` needs no weights."""
        x, y, given = self._nodes(x, "x"), self._nodes(y, "y"), self._nodes(given, "given")
        return any(self.separated(self.stages, a, given=b + given) for a, b in ((x, y), (y, x)))

    def test(
        self, data: Any, *, alpha: float = 0.05, most_rows: int = 20_000, seed: int = 0
    ) -> "pd.DataFrame":
        """Test the conditional independences that the graph implies and the data can show.

        Parameters
        ----------
        data : DataFrame
            A column per measured node. Without the selection column, every row counts as selected.
        alpha : float
            The chance that a true graph has any claim rejected.
        most_rows, seed : int
            Each test reads at most this many rows, drawn with this seed.

        Returns
        -------
        pandas.DataFrame
            One claim a row, the least plausible first: ``a`` is independent of ``b`` ``given``
            some columns, ``among`` some people. ``p_adjusted`` is corrected by Holm's method, and
            ``rejected`` says whether it is below `alpha`.
        """
        from selbias.graph.implications import check_implications

        return check_implications(self, data, alpha, most_rows, seed)

    def draw(self, verdict: Explained | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the graph, with a verdict's controls and open path highlighted."""
        from selbias.graph.drawing import draw

        return draw(self, verdict, ax)

    def to_dagitty(self) -> str:
        """Return the graph as text for dagitty.net or a ``.dag`` file."""
        return dagitty.write(self)

    def is_common_cause(self, node: Node) -> bool:
        """Return whether `node` only stands for the unmeasured cause in some ``a <-> b``."""
        shape = self.dag.in_degree(node), self.dag.out_degree(node)
        return bool(self.dag.nodes[node].get("bidirected")) and shape == (0, 2)

    def path_text(self, path: Sequence[Node]) -> str:
        """Write a path with its arrows, such as ``hired <- score <-> performance``."""
        text = str(path[0])
        for before, node in pairwise(path):
            if self.is_common_cause(before):
                text += f" <-> {node}"
            elif not self.is_common_cause(node):
                text += f" {'->' if self.dag.has_edge(before, node) else '<-'} {node}"
        return text

    def __repr__(self) -> str:
        size = f"{len(self.dag)} nodes, {self.dag.number_of_edges()} edges"
        return f"<SelectionGraph: {size}, selection on {listing(self.stages)}>"

    def _repr_html_(self) -> str | None:
        from selbias.graph.drawing import as_html

        return as_html(self, None) or None

    def _nodes(self, names: Any, option: str) -> tuple[Node, ...]:
        """Return one name or several as a tuple of distinct nodes."""
        if names in self.dag or isinstance(names, str) or not isinstance(names, Iterable):
            names = [names]
        nodes = by_name(names) if isinstance(names, set | frozenset) else list(names)
        for node in nodes:
            if node not in self.dag:
                hint = suggestion(node, by_name(self.dag))
                raise GraphError(f"{option} names {node!r}, which is not in the graph. {hint}")
        return tuple(dict.fromkeys(nodes))

    def _columns(self, names: Names, option: str, stages: Sequence[Node]) -> tuple[Node, ...]:
        """Return nodes that can be columns of the sample."""
        nodes = self._nodes(names, option)
        for node in nodes:
            if node in stages:
                raise GraphError(f"{option} names {node!r}, which is a selection node. Remove it.")
            if node in self.latent:
                raise GraphError(
                    f"{option} names {node!r}, which the graph marks as latent. "
                    "Leave it out, or drop the mark if it is measured."
                )
        return nodes

    def _known(
        self, names: Names, option: str, stages: Sequence[Node], controls: Iterable[Node] | None
    ) -> NodeSet:
        """Return the possible controls. Who was selected may well be known, but is never one."""
        nodes = [node for node in self._nodes(names, option) if node not in stages]
        known = NodeSet(self._columns(nodes, option, stages))
        if unknown := [node for node in controls or () if node not in known]:
            raise GraphError(
                f"The controls include {listing(unknown)}, but {option} does not. A control must "
                f"be known for the unselected too: add it to {option}, or choose other controls."
            )
        return known

    def _targets(
        self, x: Names, y: Names, stages: Sequence[Node]
    ) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
        y = self._columns(self.y if y is None else y, "y", stages)
        x = self._columns([n for n in self.x if n not in y] if x is None else x, "x", stages)
        if not y:
            raise GraphError("Name the outcome: pass y, or mark a node as the outcome (role Y).")
        if both := [node for node in x if node in y]:
            raise GraphError(f"{listing(both)} cannot be in both x and y. Keep it in one.")
        return x, y

    def _costs(self, costs: Any) -> dict[Node, float]:
        if costs is not None and not hasattr(costs, "items"):
            raise GraphError(f"costs must map nodes to numbers, as in {{'age': 2}}; got {costs!r}.")
        prices = {} if costs is None else dict(costs.items())
        for node in self._nodes(list(prices), "costs"):
            if not isinstance(prices[node], Real) or not 0 <= prices[node] < math.inf:
                raise GraphError(
                    f"The cost of {node!r} must be a finite number from 0 up; got {prices[node]!r}."
                )
        return prices

    def _selection_nodes(self, selection: Names, declared: list[Node]) -> tuple[Node, ...]:
        marked = set(declared)
        if len(declared) > 1:
            rank = {node: index for index, node in enumerate(self.dag)}
            # Unmarked nodes go first, so that only arrows can override the order of declaration.
            order = nx.lexicographical_topological_sort(
                self.dag, key=lambda node: rank[node] if node in marked else -1
            )
            declared = [node for node in order if node in marked]
        stages = () if selection is None else self._in_order(selection)
        # Naming the last of the declared hurdles does not undo the earlier ones.
        if list(stages) in ([], declared[-1:]):
            stages = tuple(declared)
        if not stages:
            raise GraphError(
                "The graph has no selection node. Pass selection=, or mark one: hired [selected] "
                f"in text, role='S' in networkx. Its nodes are {listing(by_name(self.dag))}."
            )
        return stages

    def _in_order(self, names: Names) -> tuple[Node, ...]:
        stages = self._nodes(names, "selection")
        for number, stage in enumerate(stages[:-1]):
            if causes := self.ancestry.ancestors([stage]).intersection(stages[number + 1 :]):
                raise GraphError(
                    f"Stage {stage!r} is listed before its cause {listing(by_name(causes))}. "
                    "List the stages in the order in which they happen."
                )
        return stages
