"""The table that a user's outcome model is built from: everyone, with stand-ins for the unseen.

One model over all the rows codes its categories and scales its predictors alike for the selected
and the rest, and gives a group with no selected row an effect of its own. The stand-ins never enter
the likelihood.
"""

from typing import Any

import numpy as np
import pandas as pd

from selbias.outcome.base import Task


def with_stand_ins(task: Task, shift: int = 0) -> pd.DataFrame:
    """Return every row as if it had been selected; `shift` deals the same stand-ins differently.

    An unselected row takes what it lacks from a selected one. Each lends equally often, so a prior
    that is scaled to the outcome's mean and SD gets those of the selected.
    """
    problem = task.problem
    own, others = np.arange(len(problem.selected)), np.flatnonzero(~problem.selected)
    lenders = own.copy()
    turns = np.resize(np.random.default_rng(0).permutation(task.passed), len(others))
    lenders[others] = np.roll(turns, shift)
    frame, outcome = problem.frame.copy(), outcome_column(task)
    for name, series in problem.frame.items():
        lacking = series.isna().to_numpy() | (name in (outcome, problem.name))
        frame[name] = series.array.take(np.where(lacking, lenders, own))
    if outcome not in frame or pd.api.types.is_numeric_dtype(frame[outcome]):
        values = task.values[np.searchsorted(task.passed, lenders)]
        frame[outcome] = values.astype(int) if (values == values.round()).all() else values
    frame.attrs = {"outcome": outcome}
    return frame


def outcome_column(task: Task) -> Any:
    """Return the outcome's label in the table, which need not be text."""
    return next((name for name in task.problem.frame if str(name) == task.name), task.name)


def columns_with_gaps(task: Task) -> list[Any]:
    """Return the columns other than the outcome that some row lacks."""
    frame = task.problem.frame
    return [name for name in frame.columns[frame.isna().any()] if str(name) != task.name]
