"""The one place that runs nutpie."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from selbias.errors import DataError
from selbias.progress import progress

if TYPE_CHECKING:
    from xarray import DataTree

_POLL_SECONDS = 0.1


def check_settings(*, draws: int, tune: int, chains: int) -> None:
    """Refuse settings under which convergence cannot be judged."""
    for name, value, least in [("draws", draws, 4), ("tune", tune, 1), ("chains", chains, 2)]:
        if not hasattr(value, "__index__") or value < least:
            raise DataError(f"{name} must be a whole number of at least {least}; got {value!r}.")


def compile_model(model: Any, **options: Any) -> Any:
    """Compile a PyMC model once, for many calls of `sample` on its ``with_data(...)``."""
    import nutpie

    return nutpie.compile_pymc_model(model, **options)


def sample(
    model: Any, *, draws: int, tune: int, chains: int, seed: int | None, **nutpie_options: Any
) -> "DataTree":
    """Sample a model by NUTS, with a bar on standard error if that takes long.

    Parameters
    ----------
    model : pymc.Model, or the result of `compile_model`
    draws, tune : int
        Kept and discarded draws in each chain.
    chains : int
    seed : int or None
    **nutpie_options
        Passed to ``nutpie.sample``, such as ``target_accept``.

    Returns
    -------
    xarray.DataTree
        With ``posterior`` and ``sample_stats``. Ctrl-C raises, and never returns a partial trace.
    """
    import nutpie

    check_settings(draws=draws, tune=tune, chains=chains)
    finished = 0

    def count(states: list[Any]) -> None:
        nonlocal finished
        finished = sum(state.finished_draws for state in states)

    # Left to block, nutpie swallows Ctrl-C and returns whatever it has drawn.
    running = nutpie.sample(
        compile_model(model) if hasattr(model, "free_RVs") else model,
        draws=draws,
        tune=tune,
        chains=chains,
        seed=seed,
        blocking=False,
        progress_bar=False,
        progress_callback=count,
        **{"save_warmup": False, **nutpie_options},
    )
    trace = None

    def finished_draws() -> Iterator[int]:
        nonlocal trace
        shown = 0
        while trace is None:
            with suppress(TimeoutError):
                trace = running.wait(timeout=_POLL_SECONDS)
            previous, shown = shown, finished
            yield from range(previous, shown)

    try:
        for _ in progress(finished_draws(), "Sampling", total=chains * (tune + draws)):
            pass
    except KeyboardInterrupt:
        running.cancel()
        raise
    assert trace is not None
    return trace
