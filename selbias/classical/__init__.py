"""The classical corrections for range restriction and unreliability, from summary statistics.

Every SD ratio ``u`` is the SD among the selected over the SD in the population. All the formulas
assume linear regressions with constant error variance.
"""

from selbias.classical.cases import (
    InadmissibleWarning,
    bivariate_direct,
    case_i,
    case_ii,
    case_iii,
    case_iv,
    case_v,
    disattenuate,
)
from selbias.classical.correction import Correction, correct
from selbias.classical.multivariate import MatrixCorrection, pearson_lawley
from selbias.classical.reliability import population_reliability, selected_reliability, true_score_u

__all__ = [
    "Correction",
    "InadmissibleWarning",
    "MatrixCorrection",
    "bivariate_direct",
    "case_i",
    "case_ii",
    "case_iii",
    "case_iv",
    "case_v",
    "correct",
    "disattenuate",
    "pearson_lawley",
    "population_reliability",
    "selected_reliability",
    "true_score_u",
]
