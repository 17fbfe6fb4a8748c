"""The files that a command writes, checked before any work is done."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from selbias.errors import DataError
from selbias.results.writing import destination, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ENDINGS = {"--plot": (".png", ".svg", ".pdf"), "--report": (".html", ".htm"), "--data": (".csv",)}


def check_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str | None] = ()) -> None:
    """Refuse, by its flag, an output that cannot be written or would replace a file in use."""
    taken = {Path(name).expanduser().resolve(): "an input file" for name in inputs if name}
    for flag, name in outputs.items():
        if name is None:
            continue
        target = destination(name)
        for other, use in taken.items():
            if target == other or (target.exists() and other.exists() and target.samefile(other)):
                raise DataError(f"{flag} {name} would overwrite {use}. Choose another name.")
        if flag in _ENDINGS and Path(name).suffix.lower() not in _ENDINGS[flag]:
            endings = " or ".join(_ENDINGS[flag])
            raise DataError(f"{flag} needs a name that ends in {endings}; got {name!r}.")
        if flag == "--save":
            from selbias.results.storage import require_free_or_result

            require_free_or_result(name)
        taken[target] = f"the file of {flag}"


def save_figure(figure: "Figure", path: str) -> None:
    """Write a figure in the format that its name asks for."""
    with replacing(path) as draft:
        figure.savefig(draft, dpi=130)


@contextmanager
def writing(what: str, path: str) -> Iterator[None]:
    """Say where a file went, on standard error so that standard output holds the answer alone."""
    sys.stdout.flush()
    yield
    print(f"Saved {what} to {path}", file=sys.stderr)
