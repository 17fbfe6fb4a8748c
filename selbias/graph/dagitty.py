"""Reading and writing the text format of dagitty.net."""

import re
from contextlib import suppress
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any, NoReturn

import networkx as nx
from lark import Lark, Token, Transformer_NonRecursive, UnexpectedInput
from lark.exceptions import VisitError

from selbias.errors import GraphError, suggestion
from selbias.graph.nodes import Node, by_name
from selbias.graph.roles import ROLES, WORDS, add_common_cause

if TYPE_CHECKING:
    from selbias.graph.selection_graph import SelectionGraph

# Commas separate names only inside a group: outside one, "a, b -> c" could mean two things.
_GRAMMAR = r"""
start: HEADER body "}" ";"* | body
body: (chain | setting | ";")*
setting: _name "=" _value
chain: end (ARROW end)*
end: (node | group) [marks]
node: _name
group: "{" (chain | ";" | ",")* "}"
marks: "[" (mark | ";" | ",")* "]"
mark: _name ("=" _value)?
_name: NAME | QUOTED
_value: _name | NEGATIVE

HEADER.2: /(strict\s+)?(dag|digraph|graph|pdag|mag|pag)(\s+(\w+|"[^"\n]*"))?\s*\{/i
ARROW: /<->|<-@|@->|@-@|--@|@--|->|<-|--/
NAME: /[\w.]+(-[\w.]+)*/
QUOTED: /"(\\[\s\S]|[^"\\\n])*"/
NEGATIVE: /-[\d.]+/
%ignore /\s+/
%ignore /(#|\/\/)[^\r\n]*/
%ignore /\/\*[\s\S]*?\*\//
"""
_MARKS = WORDS | {"e": "X", "source": "X", "o": "Y", "target": "Y", "a": "Xs", "s": "S"}
_MARKS |= {"l": "U", "u": "U"}
_MOST_EDGES = 1_000_000


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


def _fail(token: Token, problem: str) -> NoReturn:
    raise GraphError(f"At line {token.line}, column {token.column}: {problem}")


def _text(token: Token) -> str:
    return re.sub(r'\\(["\\\n])', r"\1", token[1:-1]) if token.type == "QUOTED" else str(token)


class _Builder(Transformer_NonRecursive):
    """Fills a DiGraph from the parse tree. Each rule returns the nodes that it mentions."""

    def __init__(self) -> None:
        super().__init__()
        self.dag = nx.DiGraph()
        self.arrows = 0

    def HEADER(self, token: Token) -> None:
        if re.match(r"(strict\s+)?(pdag|mag|pag|graph)", token, re.IGNORECASE):
            _fail(token, "only a DAG can be checked. Direct every edge and begin with 'dag {'.")

    def node(self, parts: list[Token]) -> list[str]:
        name = _text(parts[0])
        if not name.strip():
            _fail(parts[0], "a node needs a name.")
        self.dag.add_node(name)
        return [name]

    def group(self, chains: list[list[str]]) -> list[str]:
        return list(dict.fromkeys(name for chain in chains for name in chain))

    mark = marks = end = staticmethod(tuple)

    def chain(self, parts: list[Any]) -> list[str]:
        ends, arrows = parts[::2], parts[1::2]
        for position, (names, marks) in enumerate(ends):
            for mark in marks or ():
                # Marks after the last node of a chain belong to its edges.
                self._mark(None if arrows and position == len(arrows) else names, *mark)
        for (left, _), arrow, (right, _) in zip(ends, arrows, ends[1:], strict=False):
            self._join(left, arrow, right)
        return [name for names, _ in ends for name in names]

    def _mark(self, names: list[str] | None, key: Token, value: Token | None = None) -> None:
        word, setting = _text(key).casefold(), _text(value) if value else "true"
        if word not in _MARKS and value is None:
            _fail(key, f"unknown mark {_text(key)!r}. {suggestion(word, WORDS)}")
        if word == "role" or word in _MARKS:
            if names is None:
                _fail(key, f"{word!r} marks a node, not an edge. Put it on a line of its own.")
            if setting.casefold() not in ("false", "0", "no"):
                for name in names:
                    stated = self.dag.nodes[name].get("role", "")
                    self.dag.nodes[name]["role"] = f"{stated} {_MARKS.get(word, setting)}".strip()
        elif word == "pos" and names:
            try:
                across, down = map(float, setting.split(","))
            except ValueError:
                _fail(key, f'pos must be two numbers, such as pos="0.5,-1"; got {setting!r}.')
            nx.set_node_attributes(self.dag, dict.fromkeys(names, (across, down)), "pos")

    def _join(self, left: list[str], arrow: Token, right: list[str]) -> None:
        if arrow not in ("->", "<-", "<->"):
            _fail(arrow, f"the edge {arrow} has no direction. Use ->, <- or <->.")
        self.arrows += len(left) * len(right)
        if self.arrows > _MOST_EDGES:
            _fail(arrow, f"the text holds more than the limit of {_MOST_EDGES:,} edges.")
        for one, other in product(left, right):
            if arrow == "<->":
                add_common_cause(self.dag, one, other)
            else:
                self.dag.add_edge(*((one, other) if arrow == "->" else (other, one)))

    def setting(self, parts: list[Token]) -> None:
        if parts[0] == "bb":
            self.dag.graph["bb"] = _text(parts[1])


def parse(text: str) -> nx.DiGraph:
    """Return the graph that dagitty text describes, with its marks as ``role`` attributes."""
    builder = _Builder()
    try:
        builder.transform(_parser().parse(text))
    except UnexpectedInput as error:
        raise GraphError(_syntax_message(text, error)) from None
    except VisitError as error:
        raise error.orig_exc from None
    return builder.dag


def _syntax_message(text: str, error: UnexpectedInput) -> str:
    token = getattr(error, "token", None)
    if token is not None and token.type == "$END":
        lines = text.rstrip().split("\n")
        return (
            f"Syntax error at line {len(lines)}, column {len(lines[-1]) + 1}: the text ends too "
            "soon. Finish the last edge, or close the open bracket or brace."
        )
    found = str(token) if token else text[error.pos_in_stream or 0]
    return (
        f"Syntax error at line {error.line}, column {error.column}: unexpected {found!r}.\n"
        f"{error.get_context(text)}"
        'Write edges as a -> b or {a b} -> c, one to a line, and unusual names in "double quotes".'
    )


def _quoted(name: Any) -> str:
    return '"' + re.sub(r'(["\\\n])', r"\\\1", str(name)) + '"'


def _written(name: Node) -> str:
    return str(name) if re.fullmatch(r"[A-Za-z0-9_.]+", str(name)) else _quoted(name)


def write(graph: "SelectionGraph") -> str:
    """Return dagitty text for a graph, its roles and its positions."""
    dag = graph.dag
    members = [graph.stages, graph.x, graph.y, graph.population, graph.sample_only, graph.latent]
    marked = {words[0]: set(nodes) for words, nodes in zip(ROLES.values(), members, strict=True)}
    lines = [f"bb={_quoted(dag.graph['bb'])}"] if "bb" in dag.graph else []
    edges = []
    # Stages come first and in order, since that is how their order is read back.
    for node in dict.fromkeys([*graph.stages, *by_name(dag)]):
        children = list(map(_written, by_name(dag.succ[node])))
        if graph.is_common_cause(node):
            edges.append(" <-> ".join(children))
            continue
        marks = [word for word, nodes in marked.items() if node in nodes]
        with suppress(KeyError, TypeError, IndexError, ValueError):
            marks.append('pos="{:g},{:g}"'.format(*dag.nodes[node]["pos"]))
        lines.append(_written(node) + (f" [{','.join(marks)}]" if marks else ""))
        edges += [f"{_written(node)} -> {child}" for child in children]
    return "\n".join(["dag {", *lines, *edges, "}\n"])
