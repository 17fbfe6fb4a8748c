"""Every public function, class and method has a whole numpydoc docstring.

Pytest runs their examples as doctests, and `docs/build` makes the reference from them.
"""

import dis
import inspect
import re
from functools import cached_property
from pathlib import Path
from typing import Protocol

import pytest
from numpydoc.docscrape import NumpyDocString

import selbias as sb


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("selbias.")


def public(module):
    """Yield the name, object and class of all that a user reaches from `module`."""
    things = {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    interfaces = [one for one in things.values() if Protocol in getattr(one, "__bases__", ())]
    for path, thing in things.items():
        if inspect.ismodule(thing):
            yield from public(thing)
        elif inspect.isfunction(thing):
            yield path, thing, None
        elif inspect.isclass(thing):
            yield path, thing, None
            # An interface's methods are described once, and not by each class that has them.
            described = {name for one in interfaces if one is not thing for name in vars(one)}
            for member, method in inspect.getmembers(thing, inspect.isroutine):
                own = member[0] != "_" and (thing in interfaces or member not in described)
                if own and is_ours(method) and not isinstance(method, cached_property):
                    yield f"{path}.{member}", getattr(method, "__func__", method), thing


def can_raise(function, owner, seen):
    """Return whether it has a raise statement, or names a function of ours that can raise."""
    function = inspect.unwrap(function)
    if function in seen or not (inspect.isfunction(function) and is_ours(function)):
        return False
    seen.add(function)
    if any(step.opname == "RAISE_VARARGS" for step in dis.get_instructions(function)):
        return "raise NotImplementedError" not in inspect.getsource(function)
    names = function.__code__.co_names
    called = [function.__globals__.get(name) or getattr(owner, name, None) for name in names]
    return any(can_raise(one, owner, seen) for one in called if inspect.isfunction(one))


def gaps(thing, owner):
    """Yield what the docstring lacks."""
    doc = NumpyDocString(inspect.getdoc(thing) or "")
    if not any(doc["Summary"]):
        yield "a summary"
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return
    if ">>>" not in "".join(doc["Examples"]):
        yield "Examples"
    if Protocol in getattr(thing, "__bases__", ()):
        return
    signature = inspect.signature(thing)
    entries = doc["Parameters"] + doc["Other Parameters"]
    if inspect.isclass(thing):
        # A record lists its fields as attributes, or takes them from the class that it extends.
        docs = [NumpyDocString(inspect.getdoc(base) or "") for base in filter(is_ours, thing.mro())]
        entries = [entry for one in docs for entry in one["Parameters"] + one["Attributes"]]
    # Without a colon, numpydoc takes a list of names for a type.
    described = {name for entry in entries for name in re.findall(r"\w+", entry.name or entry.type)}
    taken = {name for name in signature.parameters if name[0] != "_"} - {"self", "cls"}
    if taken - described:
        yield f"Parameters {sorted(taken - described)}"
    if inspect.isclass(thing):
        return
    if signature.return_annotation not in (None, "None") and not (doc["Returns"] or doc["Yields"]):
        yield "Returns"
    if not doc["Raises"] and (owner is sb.Study or can_raise(thing, owner, set())):
        yield "Raises"


PUBLIC = {thing: (name, owner) for name, thing, owner in public(sb)}


@pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: PUBLIC[thing][0])
def test_the_docstring_is_whole(thing):
    lacking = list(gaps(thing, PUBLIC[thing][1]))
    assert not lacking, f"{inspect.getmodule(thing).__name__} needs {', '.join(lacking)}"


def test_the_site_has_every_public_module():
    listed = (Path(__file__).parents[1] / "docs/reference/index.rst").read_text().split()
    modules = [getattr(sb, name) for name in sb.__all__]
    assert {module.__name__ for module in filter(inspect.ismodule, modules)} <= set(listed)


def test_each_gap_is_found():
    def bare(a, b) -> int:
        """Add.

        Parameters
        ----------
        a : int
        """
        raise ValueError

    bare.__module__ = "selbias.sample"
    assert list(gaps(bare, None)) == ["Examples", "Parameters ['b']", "Returns", "Raises"]
