"""Selection graphs: whether a population quantity is recoverable, why not, and what to measure."""

from selbias.graph.gallery import gallery, load_graph
from selbias.graph.selection_graph import SelectionGraph
from selbias.graph.stages import StagedVerdict
from selbias.graph.verdict import Verdict

__all__ = ["SelectionGraph", "StagedVerdict", "Verdict", "gallery", "load_graph"]
