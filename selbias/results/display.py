"""Results and diagnostics laid out for a terminal and for a notebook."""

import textwrap
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

import pandas as pd

from selbias.results import wording

WIDTH = 88
_MOST_ROWS = 40
# Their numbers are those of an effect's part `means`, or the input of a meta-analysis.
_NOT_SHOWN = ("treated", "untreated", "studies_alone")
_LEFT = 'style="text-align:left;vertical-align:top"'


def result_text(result: Any, prob: float = 0.95, *, most: int | None = _MOST_ROWS) -> str:
    """Lay out a result as plain text, with at most `most` rows in each table."""
    blocks = [
        f"{title}\n{table.to_string(max_rows=most, col_space=13)}"
        for title, table in _tables(result, prob)
    ]
    return "\n\n".join([*blocks, facts_text(_facts(result))])


def result_html(result: Any) -> str:
    """Lay out a result as a fragment of HTML."""
    blocks = [
        f"<p><strong>{escape(title)}</strong></p>{table.to_html(max_rows=_MOST_ROWS, border=0)}"
        for title, table in _tables(result, 0.95)
    ]
    return _fragment("".join(blocks), _facts(result))


def diagnostics_text(checks: Any) -> str:
    """Lay out the verdict and its figures as plain text."""
    verdict = textwrap.fill(checks.verdict, WIDTH)
    return f"{verdict}\n{facts_text(wording.figures(checks).items())}".rstrip()


def diagnostics_html(checks: Any) -> str:
    """Lay out the verdict and its figures as a fragment of HTML."""
    verdict = f"<p><strong>{escape(checks.verdict)}</strong></p>"
    return _fragment(verdict, wording.figures(checks).items())


def facts_text(facts: Iterable[tuple[str, str]]) -> str:
    """Set names and their wrapped sentences in two columns."""
    facts = list(facts)
    margin = max((len(name) for name, _ in facts), default=0) + 2
    return "\n".join(
        textwrap.fill(
            text,
            WIDTH,
            initial_indent=name.ljust(margin),
            subsequent_indent=" " * margin,
            break_on_hyphens=False,
            break_long_words=False,
        )
        for name, text in facts
    )


def _tables(result: Any, prob: float) -> Iterator[tuple[str, pd.DataFrame]]:
    yield result.title, wording.estimates(result, prob)
    for name, part in result.parts.items():
        if name not in _NOT_SHOWN:
            yield from _tables(part, prob)


def _facts(result: Any) -> list[tuple[str, str]]:
    facts = list(wording.provenance(result.method).items())
    if (checks := result.diagnostics) is not None:
        size = f" Effective sample size: {checks.ess:,.0f}." if wording.uses_weights(checks) else ""
        facts.append(("Diagnostics", checks.verdict + size))
    return facts + [("Note", note) for note in result.notes]


def _fragment(head: str, facts: Iterable[tuple[str, str]]) -> str:
    rows = "".join(
        f"<tr><th {_LEFT}>{escape(name)}</th><td {_LEFT}>{escape(text)}</td></tr>"
        for name, text in facts
    )
    # The classes keep MathJax from reading dollar signs in a column's name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{head}<table>{rows}</table></div>'
