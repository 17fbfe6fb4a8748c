"""An outcome model that a user writes as a Bambi formula."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import pandas as pd

from selbias.errors import DataError
from selbias.outcome.pymc_model import SampledOutcome

# The first name on the left of a formula that is not a function's.
_RESPONSE = re.compile(r"`([^`]+)`|([^\W\d][\w.]*+)(?!\s*\()")
_OF_CATEGORIES = ("bernoulli", "categorical", "cumulative", "sratio")


@dataclass(frozen=True)
class Bambi(SampledOutcome):
    """An outcome model from a formula. It needs the extra ``selbias[bambi]``.

    It learns from the selected, its posterior predicts for everyone, and weighted residuals correct
    what it gets wrong. A group in which nobody was selected takes its effect from the distribution
    of the others'. Columns other than the formula's response get the default model.

    Parameters
    ----------
    formula : str or bambi.Formula
        Such as ``"rating ~ score + (1|site)"`` or ``"censored(months, status) ~ score"``.
    family : str or bambi.Family
        Such as ``"gaussian"``, ``"t"``, ``"bernoulli"``, ``"cumulative"`` or ``"poisson"``.
    link, priors : optional
        As for ``bambi.Model``.
    options : dict, optional
        Other arguments of ``bambi.Model``, such as ``categorical`` or ``noncentered``.
    draws, tune, chains, target_accept
        As for `PyMCModel`.

    Raises
    ------
    DataError
        If Bambi is not installed or the formula has no response; from an estimate, if Bambi cannot
        build the model, and as for `PyMCModel`.

    References
    ----------
    Capretto, Piho, Kumar, Westfall, Yarkoni and Martin (2022), "Bambi: a simple interface for
    fitting Bayesian linear models in Python".

    Examples
    --------
    >>> import selbias as sb
    >>> pool = sb.examples.hiring_example(n=2000).data
    >>> own = sb.outcome.Bambi("performance ~ score + interview + (1|site)")
    >>> own.outcome
    'performance'
    >>> study = sb.Study(pool, selected="hired", controls=["score", "interview"], outcome_model=own)
    >>> round(study.correlation("score", "performance").estimate, 1)  # doctest: +SKIP
    0.6
    """

    formula: Any
    family: Any = "gaussian"
    _: KW_ONLY
    link: Any = None
    priors: Mapping[str, Any] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    name: ClassVar[str] = "bambi"

    def __post_init__(self) -> None:
        from importlib.util import find_spec

        super().__post_init__()
        if find_spec("bambi") is None:
            raise DataError("A formula needs Bambi: pip install 'selbias[bambi]'.")
        if "weighted(" in self._left or not _RESPONSE.search(self._left):
            raise DataError(
                "The formula needs an outcome without weights on its left, as in 'rating ~ score + "
                f"(1|site)'; got {self.formula!r}. Design weights go in sample_weights=."
            )

    @property
    def outcome(self) -> str:
        """The column that the model is for."""
        return "".join(_RESPONSE.findall(self._left)[0])

    @property
    def _left(self) -> str:
        return str(getattr(self.formula, "main", self.formula)).rpartition("~")[0]

    def _model(self, frame: pd.DataFrame) -> Any:
        import bambi

        frame = frame.astype(dict.fromkeys(frame.select_dtypes("str"), object))
        if getattr(self.family, "name", self.family) in _OF_CATEGORIES:
            frame = frame.assign(
                **{self.outcome: pd.Categorical(frame[self.outcome], ordered=True)}
            )
        try:
            with warnings.catch_warnings():
                # Bambi says this of every ordinal formula, whose thresholds take that place.
                warnings.filterwarnings("ignore", "The intercept is omitted")
                built = bambi.Model(
                    self.formula, frame, self.family, self.priors, self.link, **self.options
                )
            built.build()
        except (KeyError, ValueError, TypeError, AssertionError) as error:
            raise DataError(
                f"Bambi could not build the model of {self.outcome!r}. Check the formula's column "
                "names, that those columns have no gaps, and that the family suits the outcome.",
                f"{type(error).__name__}: {error}",
            ) from error
        return built.backend.model
