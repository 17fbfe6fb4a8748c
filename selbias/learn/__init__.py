"""Training and cross-validating any scikit-learn model for the population, on a biased sample.

After Tran and Aussem, "Correcting a class of complete selection bias with external data", and
Sugiyama et al., "Covariate shift adaptation by importance weighted cross validation".
"""

from selbias.learn.estimator import ImportanceWeighted
from selbias.learn.scoring import weighted_cross_val_score

__all__ = ["ImportanceWeighted", "weighted_cross_val_score"]
