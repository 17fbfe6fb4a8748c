"""The methods of a study that estimate causal effects."""

from typing import TYPE_CHECKING

from selbias.analysis.estimates import Estimates

if TYPE_CHECKING:
    pass


class Effects(Estimates):
    """Average effects of a treatment."""
