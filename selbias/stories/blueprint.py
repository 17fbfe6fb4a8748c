"""A story's PyMC model, taken apart once and compiled for drawing."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.variable import TensorConstant

from selbias.errors import DataError, listing

APPLICANT = "applicant"
POPULATION_R = "population_r"

type Values = Mapping[str, Any]


def numpy_function(inputs: Sequence[Any], outputs: Any) -> Callable[..., Any]:
    """Compile to plain NumPy calls, which is instant, and fast enough on whole columns."""
    mode = Mode(linker="py", optimizer="fast_compile")
    return pytensor.function(list(inputs), outputs, mode=mode, on_unused_input="ignore")


class _Draw:
    """Draws of some variables given others, with the generator as an argument."""

    def __init__(self, outputs: Sequence[Any], given: Mapping[str, Any]) -> None:
        self._names = list(given)
        leaves = list(graph_inputs(outputs))
        generators = [leaf for leaf in leaves if isinstance(leaf.type, RandomType)]
        # PyTensor may lock a constant later, under views made of it here, and SciPy's samplers
        # then refuse those views. Locking it first is harmless.
        for leaf in leaves:
            if isinstance(leaf, TensorConstant):
                leaf.data.setflags(write=False)
        inputs = {variable: variable.type() for variable in [*given.values(), *generators]}
        self._streams = len(generators)
        self._function = numpy_function(list(inputs.values()), clone_replace(outputs, inputs))

    def __call__(self, values: Values, rng: np.random.Generator) -> list[np.ndarray]:
        return self._function(*(values[name] for name in self._names), *rng.spawn(self._streams))


class Blueprint:
    """The variables of a generative model, by role.

    Attributes
    ----------
    model : pymc.Model
        A private copy of the model.
    columns, random_columns : dict
        The variables with one value per applicant, and those of them that are not deterministic.
    hyperparameters, constants : dict
        The other random variables, parents first, and the ``pm.Data`` values.
    """

    def __init__(self, model: pm.Model, order: Sequence[str] | None = None) -> None:
        _require_generative(model)
        # A copy reorders the variables, and their order decides which random stream each gets.
        self._order = tuple(order or model.named_vars)
        self.model = model = model.copy()
        named, dims = {name: model[name] for name in self._order}, model.named_vars_to_dims
        random = {name: v for name, v in named.items() if v in model.free_RVs}
        self.columns = {name: v for name, v in named.items() if APPLICANT in dims.get(name, ())}
        self.random_columns = {name: v for name, v in random.items() if name in self.columns}
        self.hyperparameters = {name: v for name, v in random.items() if name not in self.columns}
        self.constants = {name: v for name, v in named.items() if v in model.data_vars}
        self.parameters = self.constants | self.hyperparameters
        self.size = model.dim_lengths[APPLICANT]
        if wide := [name for name, variable in self.columns.items() if variable.ndim != 1]:
            raise DataError(f"Write {listing(wide)} as one variable per column, with no other dim.")
        if stuck := set(self.columns) & set(self.constants):
            raise DataError(f"A story draws its applicants, so {listing(stuck)} cannot be pm.Data.")
        if untagged := [
            n for n, v in self.hyperparameters.items() if self.size in graph_inputs([v])
        ]:
            raise DataError(f"{listing(untagged)} varies by applicant; give it dims={APPLICANT!r}.")
        if POPULATION_R in named and self.size in graph_inputs([named[POPULATION_R]]):
            raise DataError(f"{POPULATION_R!r} must be a formula in the parameters alone.")

    def __reduce__(self) -> tuple[Any, ...]:
        # joblib's own pickler trips over the methods that PyMC attaches to a model.
        return _restored, (self._pickled, self._order)

    @cached_property
    def _pickled(self) -> bytes:
        return cloudpickle.dumps(self.model)

    @cached_property
    def _priors(self) -> dict[str, _Draw]:
        given, priors = dict(self.constants), {}
        for name, variable in self.hyperparameters.items():
            priors[name] = _Draw([variable], given)
            given[name] = variable
        return priors

    @cached_property
    def _applicants(self) -> _Draw:
        return _Draw(list(self.columns.values()), self.parameters | {APPLICANT: self.size})

    @cached_property
    def _population_r(self) -> _Draw:
        return _Draw([self.model[POPULATION_R]], self.parameters)

    def draw_parameters(self, fixed: Values, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return every parameter: the fixed ones, and the rest from their hyperpriors."""
        values = {name: fixed.get(name, data.get_value()) for name, data in self.constants.items()}
        for (name, prior), stream in zip(
            self._priors.items(), rng.spawn(len(self._priors)), strict=True
        ):
            values[name] = fixed[name] if name in fixed else prior(values, stream)[0]
        return values

    def draw_applicants(
        self, values: Values, n: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Return n values of every column, given every parameter."""
        with np.errstate(all="ignore"):
            drawn = self._applicants({**values, APPLICANT: n}, rng)
        return dict(zip(self.columns, drawn, strict=True))

    def population_r(
        self, values: Values, x: str, y: str, n: int, rng: np.random.Generator
    ) -> float:
        """Evaluate the model's formula for the correlation, or else simulate n applicants."""
        if POPULATION_R in self.model.named_vars:
            return float(self._population_r(values, rng)[0])
        pool = self.draw_applicants(values, n, rng)
        return float(np.corrcoef(pool[x], pool[y])[0, 1])


@lru_cache(maxsize=16)
def _restored(pickled: bytes, order: tuple[str, ...]) -> Blueprint:
    """Rebuild a blueprint in a worker, once however many tasks bring it."""
    return Blueprint(cloudpickle.loads(pickled), order)


def _require_generative(model: Any) -> None:
    if not isinstance(model, pm.Model) or APPLICANT not in model.dim_lengths:
        raise DataError(
            f"A story needs a pm.Model with coords={{{APPLICANT!r}: range(n)}}, and "
            f"dims={APPLICANT!r} on every variable that has one value per applicant."
        )
    if tied := [variable.name for variable in model.observed_RVs + model.potentials]:
        raise DataError(
            f"A story only generates data, so {listing(tied)} cannot be observed or a potential. "
            "Leave the data out of the model, and pass them to story.fit."
        )
