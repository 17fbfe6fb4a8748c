"""Checking and reading a selection model that a user wrote in PyMC."""

from collections.abc import Callable
from typing import Any

import numpy as np

from selbias.errors import DataError, listing
from selbias.weighting.base import Problem

_FARTHEST_LOGIT = 40.0


def checked_model(model: Any, problem: Problem) -> Any:
    """Return the model, or the one that it builds, if it is a model of these rows' selection."""
    problem.require_rows("A PyMC selection model")
    if callable(model) and not hasattr(model, "observed_RVs"):
        frame = problem.frame.copy(deep=False)
        frame[problem.name] = problem.selected
        frame.attrs = {"selected": problem.name}
        model = model(frame)
    if not hasattr(model, "observed_RVs"):
        raise DataError(
            "A selection model must be a pm.Model, or a function that returns one; got "
            f"{type(model).__name__}."
        )
    _refuse_other_data(model)
    _check_flag(model, problem)
    return model


def _refuse_other_data(model: Any) -> None:
    from pytensor.graph.traversal import graph_inputs

    def holds_data(potential: Any) -> bool:
        inputs = graph_inputs([potential], blockers=model.free_RVs)
        return any(
            np.size(v.get_value() if hasattr(v, "get_value") else getattr(v, "data", 0)) > 1
            for v in inputs
        )

    observed = [*model.observed_RVs, *filter(holds_data, model.potentials)]
    if len(observed) != 1 or not model.observed_RVs:
        raise DataError(
            "A selection model must observe the selection flag, as in pm.Bernoulli(..., "
            "observed=flag), and no other data: an outcome would feed back into the weights. This "
            f"one takes data through {listing(v.name for v in observed) or 'no variable'}."
        )
    if not model.free_RVs:
        raise DataError("The selection model has no parameters. Pass known chances as propensity=.")
    if model.discrete_value_vars:
        raise DataError(
            f"NUTS cannot sample the discrete {listing(v.name for v in model.discrete_value_vars)} "
            "in the selection model. Sum it out, and check that the observed flag has no gaps."
        )


def _check_flag(model: Any, problem: Problem) -> None:
    flag = model.observed_RVs[0]
    values = np.asarray(model.rvs_to_values[flag].eval(mode="FAST_COMPILE"))
    if values.shape != problem.selected.shape:
        found = f"has the shape {values.shape}, but this stage has {len(problem.selected):,} rows"
    elif wrong := int((values != problem.selected).sum()):
        found = f"differs from {problem.name!r} in {wrong:,} rows"
    else:
        return
    raise DataError(
        f"The selection model's observed {flag.name!r} {found}. Build it from the same rows in the "
        "same order, or pass a function that builds the model from the DataFrame it is given."
    )


def logit_function(model: Any, problem: Problem) -> Callable[..., np.ndarray]:
    """Compile every row's log odds as a function of the parameters, from the likelihood itself."""
    import pymc as pm
    from pymc.pytensorf import compile

    flag = model.observed_RVs[0]
    both = [
        pm.logp(flag, np.full(len(problem.selected), value, flag.dtype), warn_rvs=False)
        for value in (0, 1)
    ]
    evaluate = compile(model.free_RVs, both, on_unused_input="ignore", allow_input_downcast=True)

    def logit_of(*point: np.ndarray) -> np.ndarray:
        passed_over, chosen = evaluate(*point)
        if not np.allclose(np.exp(passed_over) + np.exp(chosen), 1, atol=1e-4):
            raise DataError(
                f"The selection model's {flag.name!r} must give each row a chance of 0 and of 1 "
                "that add up to one, as a Bernoulli variable does."
            )
        return np.clip(chosen - passed_over, -_FARTHEST_LOGIT, _FARTHEST_LOGIT)

    return logit_of


def with_design_weights(model: Any, problem: Problem) -> Any:
    """Return a copy in which each row's likelihood counts by its design weight."""
    import pymc as pm

    if np.ptp(problem.design_weights) == 0:
        return model
    try:
        copy = model.copy()
    except NotImplementedError as error:
        raise DataError(f"The selection model cannot take design weights: {error}.") from error
    flag = copy.observed_RVs[0]
    with copy:
        fit = pm.logp(flag, problem.selected.astype(flag.dtype), warn_rvs=False)
        pm.Potential("design weights", ((problem.design_weights - 1) * fit).sum())
    return copy
