"""The text after a flag, read as the value that the Python option takes."""

import csv
import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any

_TRUTH = {"yes": True, "true": True, "no": False, "false": False}


def names(text: str) -> list[str]:
    """Split a list at its commas, but for those in double quotes."""
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [name for cell in cells if (name := cell.strip())]


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ArgumentTypeError(f"{text!r} is not a number")
    return value


def numbers(text: str) -> list[float]:
    return [number(cell) for cell in names(text) or [text]]


def type_or_levels(values: list[str]) -> Any:
    return values[0] if len(values) == 1 else [number_or_text(value) for value in values]


def number_or_text(text: str) -> Any:
    try:
        return number(text)
    except ArgumentTypeError:
        return text


def number_or_names(text: str) -> Any:
    found = [number_or_text(name) for name in names(text)]
    return found[0] if len(found) == 1 else found


def probability(text: str) -> float:
    if isinstance(value := number_or_text(text), str) or not 0 < value < 1:
        raise ArgumentTypeError(f"it must lie between 0 and 1, such as 0.9; got {text!r}")
    return value


def truth(text: str) -> bool:
    if text.casefold() not in _TRUTH:
        raise ArgumentTypeError(f"write yes or no; got {text!r}")
    return _TRUTH[text.casefold()]


def separator(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


def bands(text: str) -> Any:
    """Read a count of bands, or cut scores; a comma after a lone cut score marks it as one."""
    return int(text) if text.strip().isdecimal() else numbers(text)


def mean_and_sd(values: list[str]) -> dict[str, float]:
    found = [number(value) for value in values]
    if len(found) != 2 or found[1] <= 0:
        raise ArgumentTypeError(
            f"give a mean and an SD above 0, like 100,15; got {','.join(values)!r}"
        )
    return dict(zip(("mean", "sd"), found, strict=True))


def label(text: str) -> dict[str, str]:
    name, sign, words = text.partition("=")
    if not sign:
        raise ArgumentTypeError(f"write it like 'score=Reasoning test'; got {text!r}")
    return {name.strip(): words.strip()}


def one(read: Callable[[str], Any]) -> Callable[[list[str]], Any]:
    """Make a reader of a single value take a list that must hold just one."""

    def only(values: list[str]) -> Any:
        if len(values) != 1:
            raise ArgumentTypeError(f"one value is needed; got {','.join(values)!r}")
        return read(values[0])

    return only


def each(read: Callable[[str], Any]) -> Callable[[list[str]], list[Any]]:
    return lambda values: [read(value) for value in values]


def by_name(
    read: Callable[[list[str]], Any], example: str, *, bare: bool = False
) -> Callable[[str], Any]:
    """Return a reader of "a=1,2,b=3" as a dict; with `bare`, of values without names too."""

    def parse(text: str) -> Any:
        cells = names(text)
        if bare and "=" not in text:
            return read(cells)
        found: dict[str, list[str]] = {}
        for cell in cells or [""]:
            name, sign, value = (part.strip() for part in cell.rpartition("="))
            if name in found or not (name if sign else found):
                raise ArgumentTypeError(f"write it like {example}, each name once; got {text!r}")
            found.setdefault(name if sign else next(reversed(found)), []).append(value)
        return {name: read(values) for name, values in found.items()}

    return parse
