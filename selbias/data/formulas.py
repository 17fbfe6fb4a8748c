"""Formulas, limited to arithmetic on columns so that no formula can run arbitrary code."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.utils.code import sanitize_variable_names

from selbias.data.controls import MARKER_SUFFIX
from selbias.data.frames import Column
from selbias.data.table import Table
from selbias.data.variables import Variable, read_variables
from selbias.errors import DataError, listing, suggestion

MOST_TERMS = 100
# Numbers are read as floats, but C(grade) should name its levels [T.1] and not [T.1.0].
_WHOLE_LEVEL = re.compile(r"(?<=\d)\.0\]")
_CENTRING = re.compile(r"\b(center|scale|standardize)\(")
_NUMPY = {"abs", "clip", "exp", "log", "log10", "log1p", "log2", "maximum", "minimum", "power"}
_FUNCTIONS = {
    *("C", "I", "bs", "center", "cr", "exp", "log", "log10", "log2", "poly", "scale"),
    *("standardize", "Treatment", "Sum", "contr.treatment", "contr.sum", "contr.helmert"),
    *(f"np.{name}" for name in _NUMPY | {"sqrt", "square", "tanh", "where"}),
}
_SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.List, ast.Tuple, ast.keyword),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)


@dataclass(frozen=True)
class Regression:
    """A parsed formula, with the columns on each side."""

    text: str
    formula: Any
    outcomes: tuple[str, ...]
    predictors: tuple[str, ...]

    @property
    def has_intercept(self) -> bool:
        return any(str(term) == "1" for term in self.formula.rhs)


def parse_regression(text: str) -> Regression:
    with _explained(text):
        formula = _parse(text) if isinstance(text, str) else None
    sides = [getattr(formula, side, None) for side in ("lhs", "rhs")]
    if any(side is None or isinstance(side, tuple) or len(side) == 0 for side in sides):
        raise DataError(f"A formula reads like 'performance ~ score + site'; got {text!r}.")
    return Regression(text, formula, *(_columns_of(side) for side in sides))


def regression_variables(
    regression: Regression, table: Table, levels: dict[Any, int]
) -> tuple[list[Variable], Variable]:
    """Return the predictors without the intercept, and the outcome."""
    predictors = _side_variables(regression.text, regression.formula.rhs, table, levels)
    if regression.outcomes == (str(regression.formula.lhs),):
        return predictors, read_variables(table, regression.outcomes, levels)[0]
    outcomes = _side_variables(regression.text, regression.formula.lhs, table, levels)
    if len(outcomes) != 1:
        raise DataError(f"The left of {regression.text!r} must be one numeric outcome.")
    return predictors, outcomes[0]


def control_matrix(text: str, controls: Sequence[Column]) -> np.ndarray:
    """Evaluate the right-hand side of a selection model on the controls."""
    with _explained(text):
        side = _parse(text)
    if hasattr(side, "lhs"):
        raise DataError(f"terms= takes the right-hand side of a formula alone; got {text!r}.")
    names = [column.name for column in controls]
    used = _columns_of(side)
    for name in set(used) - set(names):
        raise DataError(f"The term {name!r} is not a varying control. {suggestion(name, names)}")
    markers = [c for c in controls if c.name.endswith(MARKER_SUFFIX) and c.name not in used]
    if unused := [n for n in names if n not in used and n not in [c.name for c in markers]]:
        raise DataError(f"terms= leaves out the controls {listing(unused)}. Add a term for each.")
    matrix = _evaluate(text, side, {column.name: _for_formula(column) for column in controls})
    return np.column_stack([matrix.to_numpy(float), *(marker.values for marker in markers)])


def _side_variables(text: str, side: Any, table: Table, levels: dict[Any, int]) -> list[Variable]:
    """Evaluate each term on all the rows where its columns are known."""
    term_level = {term: max((levels[n] for n in _columns_of([term])), default=-1) for term in side}
    whole_pool = table.nested and np.ptp(table.design_weights) == 0
    for term, level in term_level.items():
        if _CENTRING.search(str(term)) and (level or not whole_pool):
            raise DataError(
                f"{str(term)!r} would use the mean and SD of rows that are not the population. "
                "Write the constants yourself, as in I((score - 50) / 10), or get standardised "
                "coefficients from incremental_validity."
            )
    variables: dict[Any, list[Variable]] = {}
    for level in set(term_level.values()) - {-1}:
        size = int(np.sum(table.passed >= level))
        data = {}
        for name in _columns_of(side):
            column = table.column(name, max(level, levels[name]))
            if len(column.levels or ()) > MOST_TERMS:
                raise _too_many_terms(text)
            # Repeats stand in for columns that are unknown here; their terms are not kept.
            data[name] = _for_formula(column.take(np.arange(size) % len(column.values)))
        matrix = _evaluate(text, side, data)
        if matrix.shape[1] > MOST_TERMS:
            raise _too_many_terms(text)
        for term, positions in matrix.model_spec.term_indices.items():
            if term_level[term] == level:
                sources = _columns_of([term])
                variables[term] = [
                    Variable(
                        _WHOLE_LEVEL.sub("]", matrix.columns[j]),
                        matrix.iloc[:, j].to_numpy(float),
                        level,
                        sources,
                    )
                    for j in positions
                ]
    return [variable for term in side for variable in variables.get(term, [])]


def _too_many_terms(text: str) -> DataError:
    return DataError(
        f"The formula {text!r} has more than {MOST_TERMS} coefficients. Group the levels more "
        "coarsely, or keep the variable as a control or as cluster= only."
    )


def _for_formula(column: Column) -> Any:
    if column.levels is not None:
        return pd.Categorical.from_codes(column.values, pd.Index(column.levels, dtype=object))
    return column.values


def _evaluate(text: str, side: Any, data: dict[str, Any]) -> Any:
    with _explained(text), np.errstate(all="ignore"):
        matrix = side.get_model_matrix(pd.DataFrame(data), context={}, na_action="ignore")
    if (bad := ~np.isfinite(matrix.to_numpy(float))).any():
        raise DataError(
            f"In {text!r}, {listing(matrix.columns[bad.any(axis=0)])} is not a finite number in "
            f"{bad.any(axis=1).sum():,} rows. Check for the logarithm of zero or a negative value."
        )
    return matrix


def _columns_of(terms: Collection[Any] | Any) -> tuple[str, ...]:
    names: list[str] = []
    for factor in (factor for term in terms for factor in term.factors):
        if factor.eval_method.value == "lookup":
            names.append(factor.expr)
        elif factor.eval_method.value == "python":
            names += _columns_in(factor.expr)
    return tuple(dict.fromkeys(names))


def _parse(text: str) -> Any:
    """Check all code first, since formulaic evaluates calls on the left side as it parses."""
    for token in tokenize(text):
        if token.kind is token.Kind.PYTHON:
            _columns_in(token.token)
    return Formula(text)


def _columns_in(expression: str) -> list[str]:
    aliases: dict[str, str] = {}
    code = sanitize_variable_names(expression, {}, aliases)
    found = _names_in(ast.parse(code.strip(), mode="eval").body, expression)
    return [aliases.get(name, name) for name in found]


def _names_in(node: ast.AST, expression: str) -> list[str]:
    """Return the columns in an expression, refusing all but arithmetic and known functions."""
    if isinstance(node, ast.Name):
        return [] if node.id in ("Sum", "Treatment") else [node.id]
    if isinstance(node, ast.Call) and ast.unparse(node.func) in _FUNCTIONS:
        return [
            name for part in [*node.args, *node.keywords] for name in _names_in(part, expression)
        ]
    if isinstance(node, ast.Attribute) and ast.unparse(node) in _FUNCTIONS:
        return []
    if isinstance(node, _SYNTAX):
        names = [
            name for part in ast.iter_child_nodes(node) for name in _names_in(part, expression)
        ]
        # A power or shift of constants alone can take for ever to compute.
        if names or not isinstance(getattr(node, "op", None), ast.Pow | ast.LShift):
            return names
    raise DataError(
        f"{expression!r} is not allowed in a formula, because of {ast.unparse(node)!r}. Formulas "
        f"take columns, arithmetic, comparisons and the functions {', '.join(sorted(_FUNCTIONS))}. "
        "Compute anything else as a column first."
    )


@contextmanager
def _explained(text: str) -> Iterator[None]:
    try:
        yield
    except (FormulaicError, SyntaxError, ValueError, TypeError) as error:
        raise DataError(f"The formula {text!r} cannot be used: {error}") from error
