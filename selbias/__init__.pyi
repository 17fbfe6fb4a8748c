from . import classical as classical
from . import stories as stories
from . import weighting as weighting
from .errors import DataError as DataError
from .errors import GraphError as GraphError
from .errors import NotRecoverableError as NotRecoverableError
from .errors import OverlapError as OverlapError
from .errors import SelbiasError as SelbiasError
from .graph import SelectionGraph as SelectionGraph
from .graph import Verdict as Verdict
from .graph import load_graph as load_graph
from .results.result import Result as Result
from .study import Study as Study

__version__: str
