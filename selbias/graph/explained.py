"""What all verdicts share: a truth value, sentences and a drawing."""

from html import escape
from typing import TYPE_CHECKING

from selbias.graph.diagram import Diagram

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OVERLAP = "Everyone must also have had some chance of selection, which a graph cannot show."
SUFFICIENT = (
    "The condition is sufficient, not necessary: other assumptions may still give an answer."
)


class Explained:
    """An answer about a graph that can say why."""

    graph: Diagram
    recoverable: bool

    def sentences(self) -> list[str]:
        """Return the verdict in plain words, the conclusion first."""
        raise NotImplementedError

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the graph with the controls and any open path highlighted.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, a new figure that fits the graph.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        GraphError
            If the graph is too large to draw.

        Examples
        --------
        >>> import selbias as sb
        >>> ax = sb.load_graph("hiring").check().plot()
        """
        from selbias.graph.drawing import draw

        return draw(self.graph, self, ax)

    def __bool__(self) -> bool:
        return self.recoverable

    def __repr__(self) -> str:
        return "\n".join(self.sentences())

    def _repr_html_(self) -> str:
        from selbias.graph.drawing import as_html

        conclusion, *reasons = map(escape, self.sentences())
        words = "<br>".join([f"<strong>{conclusion}</strong>", *reasons])
        return f'<p class="tex2jax_ignore mathjax_ignore">{words}</p>{as_html(self.graph, self)}'
