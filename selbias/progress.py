"""Progress bars that stay hidden unless the work takes a few seconds."""

from collections.abc import Iterable

QUIET_SECONDS = 3.0


def progress[T](steps: Iterable[T], label: str, *, total: int | None = None) -> Iterable[T]:
    """Yield `steps`, with a bar on standard error once they have run for a while."""
    from tqdm import tqdm

    return tqdm(steps, desc=label, total=total, delay=QUIET_SECONDS, leave=False)
