"""The attributes of Graphviz's DOT language that bear on what a causal graph says.

All others, such as colours and shapes, are looks and are passed over.
"""

import re

KEYWORDS = ("node", "edge", "graph")
DIRECTIONS = {"forward": "->", "back": "<-", "both": "<->", "none": "--"}
_HIDDEN = re.compile(r"(?i)\b(un(observ|measur)\w*|latent|hidden)\b")


def suggests_latent(word: str, setting: str) -> bool:
    """Return whether an attribute is one by which people show that a node is not measured."""
    if word == "style":
        return bool(re.search("dashed|dotted|invis", setting))
    return word in ("label", "xlabel") and bool(_HIDDEN.search(setting))


def alters_edge(word: str, setting: str) -> bool:
    """Return whether an attribute hides an edge or changes which of its ends have arrows."""
    return (
        (word == "dir" and setting != "forward")
        or (word == "arrowhead" and setting == "none")
        or (word == "style" and "invis" in setting)
    )
