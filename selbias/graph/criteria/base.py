"""The one interface behind which every criterion stands: a question in, a finding out."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from selbias.graph.backdoor import Backdoor
from selbias.graph.diagram import Diagram
from selbias.graph.nodes import Node, NodeSet
from selbias.graph.search import Separation


@dataclass(frozen=True, kw_only=True, eq=False)
class Question:
    """What is wanted, and what is measured.

    Attributes
    ----------
    query : {"joint", "marginal", "conditional", "effect"}
    stages : tuple
        The selection nodes, all of which are 1 in the sample.
    population, sample : frozenset
        What is measured for everyone, and on the selected.
    controls, adjust : collection or None
        Sets to test instead of searching: what to weight on, and the confounders.
    """

    graph: Diagram
    query: str
    stages: tuple[Node, ...]
    x: tuple[Node, ...]
    y: tuple[Node, ...]
    population: NodeSet
    sample: frozenset[Node]
    controls: Collection[Node] | None = None
    adjust: Collection[Node] | None = None
    costs: Mapping[Node, float] = field(default_factory=dict)

    @cached_property
    def backdoor(self) -> Backdoor:
        return Backdoor(self.graph.ancestry, self.x, self.y)

    @property
    def wanted(self) -> str:
        """The query in symbols."""
        if self.query == "effect":
            return chance(self.y, [f"do({_commas(self.x)})"])
        return chance(self.y, self.x) if self.query == "conditional" else chance(self.x + self.y)

    def selected(self, nodes: Iterable[Node], given: Collection[Node] = ()) -> str:
        """Write a probability among the selected."""
        rest = [node for node in nodes if node not in given]
        return chance(rest, [*given, *(f"{stage}=1" for stage in self.stages)])

    def shift(self, controls: Collection[Node]) -> str:
        """Write the weight that gives the selected the population's distribution of `controls`."""
        return f"{chance(controls)} / {self.selected(controls)}" if controls else "1"


@dataclass(frozen=True, kw_only=True, eq=False)
class Finding:
    """What one criterion makes of a question.

    Attributes
    ----------
    criterion : str
    controls, adjustment : frozenset
        What to weight on and what to adjust for; on failure, what was tried.
    path : list or None
        On failure, a path that those sets leave open.
    search, confounders : Separation or None
        What every valid set of controls, and of confounders, has to do.
    formula, weights : str
        The query from what can be measured, and the weight of a selected row.
    reason : str
        The independence that the formula rests on, in words.
    """

    criterion: str
    controls: NodeSet = field(default_factory=NodeSet)
    adjustment: NodeSet = field(default_factory=NodeSet)
    path: list[Node] | None = None
    search: Separation | None = None
    confounders: Separation | None = None
    formula: str = ""
    weights: str = "1"
    reason: str = ""

    def __bool__(self) -> bool:
        return self.path is None


# None means that the criterion does not apply.
type Criterion = Callable[[Question], Finding | None]


def chance(nodes: Iterable[Node], given: Iterable[Node] = ()) -> str:
    """Write a probability in the population; that of no nodes is empty."""
    left, right = _commas(nodes), _commas(given)
    return left and (f"P({left} | {right})" if right else f"P({left})")


def total(over: Iterable[Node], *factors: str) -> str:
    """Write a product of `factors`, summed over the values of some nodes."""
    names = _commas(over)
    return " ".join(filter(None, [names and f"Σ_{{{names}}}", *factors]))


def _commas(nodes: Iterable[Node]) -> str:
    return ", ".join(map(str, nodes))
