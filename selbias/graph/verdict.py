"""The answer to whether selection bias can be weighted away, and its wording."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

from selbias.graph.nodes import LazySets, Node, NodeSet, in_words
from selbias.graph.search import Separators, recommend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from selbias.graph.selection_graph import SelectionGraph

OVERLAP = "Everyone must also have had some chance of selection, which a graph cannot show."
SUFFICIENT = (
    "The condition is sufficient, not necessary: other assumptions may still give an answer."
)


class Explained:
    """What all verdicts share: a truth value, sentences and a drawing."""

    graph: "SelectionGraph"
    recoverable: bool

    def sentences(self) -> list[str]:
        """Return the verdict in plain words, the conclusion first."""
        raise NotImplementedError

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the graph with the controls and any open path highlighted."""
        return self.graph.draw(self, ax=ax)

    def __bool__(self) -> bool:
        return self.recoverable

    def __repr__(self) -> str:
        return "\n".join(self.sentences())

    def _repr_html_(self) -> str:
        from selbias.graph.drawing import as_html

        conclusion, *reasons = map(escape, self.sentences())
        words = "<br>".join([f"<strong>{conclusion}</strong>", *reasons])
        return f'<p class="tex2jax_ignore mathjax_ignore">{words}</p>{as_html(self.graph, self)}'


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Verdict(Explained):
    """Whether some controls Xs separate selection from X and Y (Tran and Aussem's Theorem 1).

    Sets of nodes are frozensets that iterate by name, so ``verdict.controls == {"a", "b"}``.

    Attributes
    ----------
    recoverable : bool
        Whether the condition holds; also the verdict's truth value.
    controls : frozenset or None
        The recommended Xs, or the one that was given and passed. Empty if no weights are needed.
    open_path : list or None
        On failure, nodes from selection to a target along a path that `conditioned` leaves open.
    conditioned : frozenset
        The set that was judged: the controls given or found, or else all that could have helped.
    x, y : tuple
        The targets.
    population : frozenset
        What was taken to be measured for everyone.
    population_assumed : bool
        Whether nobody said so, and all was counted but the outcome and the effects of selection.
    controls_given : bool
        Whether one Xs was tested, rather than searched for.
    """

    graph: "SelectionGraph"
    x: tuple[Node, ...]
    y: tuple[Node, ...]
    population: NodeSet
    population_assumed: bool
    controls_given: bool
    conditioned: NodeSet
    open_path: list[Node] | None
    costs: Mapping[Node, float]
    recoverable: bool = field(init=False)
    controls: NodeSet | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "recoverable", self.open_path is None)
        object.__setattr__(self, "controls", self.conditioned if self.recoverable else None)

    @cached_property
    def minimal_sets(self) -> LazySets:
        """Every minimal valid Xs within the population, smallest first, found on demand."""
        return LazySets(self._find_sets, self._large)

    @cached_property
    def minimal_additions(self) -> LazySets:
        """Each minimal set of sample-only variables that, known for everyone, gives a valid Xs."""
        return LazySets(self._find_additions, self._large)

    @property
    def stages(self) -> tuple[Node, ...]:
        """The selection nodes, all of which the controls must separate from the targets."""
        return self.graph.stages

    @property
    def needs_weights(self) -> bool:
        """Whether selection is related to the targets at all."""
        return not self.graph.separated(self.stages, self.x + self.y)

    @property
    def vacuous(self) -> bool:
        """Whether the controls hold every target, so that the population data answer alone."""
        return self.controls is not None and self.controls.issuperset(self.x + self.y)

    @property
    def regression_unbiased(self) -> bool:
        """Whether Y ⊥ S given X, so that the regression of Y on X needs no weights."""
        return self.graph.separated(self.stages, self.y, given=self.x)

    @property
    def odds_ratio_unbiased(self) -> bool:
        """Whether the odds ratio of X and Y needs no weights."""
        return bool(self.x) and self.graph.odds_ratio_unbiased(self.x, self.y)

    def to_dict(self, *, most: int = 20) -> dict[str, Any]:
        """Return the verdict for JSON, with at most `most` sets in each list of sets."""

        def names(nodes: Any) -> list[str] | None:
            return None if nodes is None else list(map(str, nodes))

        sets, more_sets = self.minimal_sets.preview(most)
        additions, more_additions = self.minimal_additions.preview(most)
        return {
            "recoverable": self.recoverable,
            "selection": names(self.stages),
            "x": names(self.x),
            "y": names(self.y),
            "population": names(self.population),
            "population_assumed": self.population_assumed,
            "controls": names(self.controls),
            "open_path": names(self.open_path),
            "minimal_sets": list(map(names, sets)),
            "minimal_additions": list(map(names, additions)),
            "truncated": more_sets or more_additions,
            "needs_weights": self.needs_weights,
            "vacuous": self.vacuous,
            "regression_unbiased": self.regression_unbiased,
            "odds_ratio_unbiased": self.odds_ratio_unbiased,
            "text": str(self),
        }

    def sentences(self) -> list[str]:
        """Return the verdict in plain words, the conclusion first."""
        selection, targets = in_words(self.stages), in_words(self.x + self.y)
        if self.recoverable and not self.needs_weights:
            lone = in_words(n for n in self.stages + self.y if not self.graph.dag.degree(n))
            return [
                "Recoverable: no weighting needed.",
                f"In this graph, selection ({selection}) is independent of {targets}.",
                *([f"No edge touches {lone}: make sure that this is meant."] if lone else []),
            ]
        lines = list(self._success(selection, targets) if self else self._failure())
        x, y = in_words(self.x), in_words(self.y)
        if self.x and self.regression_unbiased:
            lines.append(
                f"The regression of {y} on {x} needs no weights if its form is right, "
                "though a correlation or a mean may."
            )
        elif self.odds_ratio_unbiased:
            lines.append(f"The odds ratio of {x} and {y} needs no weights.")
        if self.population_assumed:
            lines.append(
                f"Assumed to be measured for everyone: {in_words(self.population) or 'nothing'}. "
                "State the population's variables if that is wrong."
            )
        return [*lines, OVERLAP if self else SUFFICIENT]

    def _success(self, selection: str, targets: str) -> Iterator[str]:
        yield f"Recoverable: weight on {in_words(self.conditioned)}."
        if self.vacuous:
            yield (
                f"This holds only vacuously: it takes {targets} to be measured for everyone, "
                "and then the population data give the answer without the sample."
            )
        else:
            rest = in_words(node for node in self.x + self.y if node not in self.conditioned)
            yield f"Given these controls, selection ({selection}) is independent of {rest}."

    def _failure(self) -> Iterator[str]:
        controls = in_words(self.conditioned)
        if self.controls_given:
            tried = f"weighting on {controls} leaves" if controls else "without controls there is"
            yield f"The condition fails: {tried} a path open from selection to a target."
        else:
            yield (
                "The condition fails: nothing measured for everyone separates selection from "
                f"{in_words(self.x + self.y)}."
            )
        yield f"Open path: {self.graph.path_text(self.open_path or [])}."
        better = recommend(self._controls(), self.x + self.y, self.costs)
        if better is not None:
            yield f"Weight on {in_words(better)} instead." if better else "Use no controls instead."
            return
        # A few minimum cuts, since listing the additions in order can be slow on a large graph.
        additions = self._additions()
        excluded: list[Node] = []
        options: list[str] = []
        while len(options) < 3 and (found := additions.cheapest(self.costs, without=excluded)):
            options.append(in_words(found))
            excluded.append(next((node for node in self.y if node in found), list(found)[-1]))
        yield f"It would hold if you measured for everyone: {'; or '.join(options)}."

    @property
    def _large(self) -> bool:
        """Whether any set after the first may take long to find."""
        return len(self.graph.ancestry.ancestors(self.stages + self.x + self.y)) > 50

    def _controls(self) -> Separators:
        return Separators(self.graph.ancestry, self.stages, self.x + self.y, self.population)

    def _additions(self) -> Separators:
        graph, known = self.graph, self._controls().candidates
        return Separators(graph.ancestry, self.stages, self.x + self.y, graph.measured, known)

    def _find_sets(self) -> Iterator[NodeSet]:
        return self._controls().minimal()

    def _find_additions(self) -> Iterator[NodeSet]:
        return filter(None, self._additions().minimal())
