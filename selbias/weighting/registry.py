"""From what a user passes as ``weighting=`` to a method."""

from typing import Any

from selbias import weighting
from selbias.errors import DataError, suggestion
from selbias.weighting.base import Weighting

METHODS = {
    "logistic": "Logistic",
    "entropy": "Entropy",
    "raking": "Raking",
    "kmm": "KMM",
    "ulsif": "ULSIF",
    "kliep": "KLIEP",
    "nuts": "PyMCLogistic",
}


def resolve_weighting(choice: Any) -> Weighting:
    """Accept a name, a configured method, a classifier, or a PyMC model or a builder of one."""
    if isinstance(choice, str):
        if choice not in METHODS:
            raise DataError(f"Unknown weighting={choice!r}. {suggestion(choice, METHODS)}")
        return getattr(weighting, METHODS[choice])()
    if isinstance(choice, type):
        raise DataError(f"weighting= takes an instance: write {choice.__name__}() with brackets.")
    if isinstance(choice, Weighting):
        return choice
    if hasattr(choice, "get_params"):
        return weighting.Classifier(choice)
    if hasattr(choice, "observed_RVs") or callable(choice):
        return weighting.PyMCModel(choice)
    raise DataError(
        f"weighting= takes a name ({', '.join(METHODS)}), an object from selbias.weighting, a "
        f"scikit-learn classifier or a PyMC model; got {type(choice).__name__}."
    )
