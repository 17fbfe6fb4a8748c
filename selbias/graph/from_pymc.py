"""The person-level DAG inside a PyMC model."""

from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np
import pymc as pm
from pymc.model_graph import fast_eval
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.shape import Shape, Shape_i

from selbias.errors import GraphError, listing, suggestion

_COVARIATES = "U(covariates)"


def person_level_dag(model: Any, selection: Any) -> nx.DiGraph:
    """Return the DAG of the variables that share the leading dimension of the selection node."""
    if not isinstance(model, pm.Model):
        raise GraphError(f"from_pymc takes a pymc.Model; got {type(model).__name__}.")
    last = selection[-1] if isinstance(selection, list | tuple) and selection else selection
    if not isinstance(last, str) or last not in model.named_vars:
        hint = suggestion(last, model.named_vars)
        raise GraphError(f"selection names {last!r}, which is not in the model. {hint}")
    people = int(fast_eval(model[last].shape)[0]) if model[last].ndim else None
    names = {variable: str(variable.name) for variable in _per_person(model, last, people)}
    # Data that hold a variable's observed values are that variable, not a node of their own.
    for variable in filter(names.__contains__, model.observed_RVs):
        for holder in set(ancestors([model.rvs_to_values[variable]])) & set(model.data_vars):
            if holder in names:
                names[holder] = variable.name

    dag = nx.DiGraph()
    dag.add_nodes_from(names.values())
    reached = set(names)
    for variable, name in names.items():
        for source in _sources(variable, names):
            reached.add(source)
            if source in names and names[source] != name:
                dag.add_edge(names[source], name)
            elif _varies_by_person(source, people):
                raise GraphError(
                    f"{name!r} depends on an unnamed array with a value per person, which a graph "
                    "cannot trace. Wrap that array in pm.Data, or use the model's own variable."
                )
    untraced = [rv.name for rv in model.observed_RVs if rv.ndim and rv not in reached]
    untraced += [term.name for term in model.potentials if names.keys() & _sources(term, names)]
    if untraced:
        raise GraphError(
            f"A graph cannot show how {listing(untraced)} relates to {last!r}. Write each variable "
            "as a distribution over all the people, selected or not, and use no pm.Potential."
        )

    covariates = [data.name for data in model.data_vars if data.name in dag]
    dag.remove_nodes_from([name for name in covariates if not dag.degree(name)])
    # A model is silent on how its covariates relate, so they must not pass for independent.
    if len(covariates := [name for name in covariates if name in dag]) > 1:
        dag.add_node(_COVARIATES, role="U")
        dag.add_edges_from((_COVARIATES, name) for name in covariates)
    return dag


def _per_person(model: pm.Model, selection: str, people: int | None) -> list[Variable]:
    variables = [*model.basic_RVs, *model.deterministics]
    if people is None:
        # The model tells one person's story.
        return variables
    dims = model.named_vars_to_dims
    dim = next(iter(dims.get(selection, ())), None)
    return [
        variable
        for variable in [*variables, *model.data_vars]
        if dim in filter(None, dims.get(variable.name, ()))
        or (
            not (dim and dims.get(variable.name) and all(dims[variable.name]))
            and variable.ndim
            and people in fast_eval(variable.shape)
        )
    ]


def _sources(variable: Variable, names: dict[Variable, str]) -> Iterator[Any]:
    """Walk back from `variable` as far as the nearest named variables, ignoring mere shapes."""

    def inputs(node: Any) -> list[Variable]:
        if node in names or node.owner is None or isinstance(node.owner.op, Shape | Shape_i):
            return []
        return node.owner.inputs

    return walk(variable.owner.inputs if variable.owner else [], inputs)


def _varies_by_person(source: Variable, people: int | None) -> bool:
    if not isinstance(source, Constant) or np.shape(source.data)[:1] != (people,):
        return False
    values = source.data
    return not (values == values[0]).all() and not np.array_equal(values, np.arange(len(values)))
