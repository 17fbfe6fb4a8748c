"""Progress bars that show only to someone watching, and only if the work takes a few seconds."""

import sys
from collections.abc import Iterable

QUIET_SECONDS = 3.0


def watched() -> bool:
    """Return whether standard error goes to a terminal or a notebook, and not to a file or pipe."""
    stream = sys.stderr
    in_notebook = type(stream).__module__.partition(".")[0] in ("ipykernel", "marimo")
    return in_notebook or (stream is not None and stream.isatty())


def progress[T](steps: Iterable[T], label: str, *, total: int | None = None) -> Iterable[T]:
    """Yield `steps`, with a bar on standard error once they have run for a while."""
    if not watched():
        return steps
    from tqdm import tqdm

    return tqdm(steps, desc=label, total=total, delay=QUIET_SECONDS, leave=False)
