"""Training and cross-validating any scikit-learn model for the population, on a biased sample.

After Tran and Aussem, "Correcting a class of complete selection bias with external data", and
Sugiyama et al., "Covariate shift adaptation by importance weighted cross validation".
"""

import warnings
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from selbias.data.frames import as_frame
from selbias.errors import DataError, listing
from selbias.study import Study


def weighted_cross_val_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    weights: Any,
    cv: Any = 5,
    groups: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
) -> float:
    """Estimate a model's score in the population, by weighting both the fits and the scores.

    Parameters
    ----------
    estimator : scikit-learn estimator
        It, or the last step of its pipeline, must accept ``sample_weight``.
    X, y : array-like
        The biased sample.
    weights : array-like
        One for each row, such as ``study.weights()``. A Series is matched to `X` by its index.
    cv, groups, scoring, n_jobs
        As for `sklearn.model_selection.cross_val_score`, with one scorer.

    Returns
    -------
    float
        The mean score, each fold counting as much as its rows' weights.
    """
    X, y, groups = indexable(X, y, groups)
    weights = _aligned(weights, X)
    folds = check_cv(cv, y, classifier=is_classifier(estimator)).split(X, y, groups)
    scorer = check_scoring(estimator, scoring)

    def score(train: np.ndarray, test: np.ndarray) -> tuple[float, float]:
        model = _fit(estimator, _safe_indexing(X, train), _safe_indexing(y, train), weights[train])
        with config_context(enable_metadata_routing=False):
            held_out = _safe_indexing(X, test), _safe_indexing(y, test)
            return scorer(model, *held_out, sample_weight=weights[test]), weights[test].sum()

    jobs = (delayed(score)(train, test) for train, test in folds if weights[test].any())
    scores, masses = zip(*Parallel(n_jobs=n_jobs)(jobs), strict=True)
    return float(np.average(scores, weights=masses))


def _model_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class ImportanceWeighted(MetaEstimatorMixin, BaseEstimator):
    """Fit a model with importance weights, and choose its settings by weighted cross-validation.

    Parameters
    ----------
    estimator : scikit-learn estimator
        It, or the last step of its pipeline, must accept ``sample_weight``.
    population : DataFrame, array or dict, optional
        A reference sample of the controls, or their margins, as for `Study`. The columns of an
        array are called ``"x0"``, ``"x1"`` and so on. Without a population, the weights are the
        ``sample_weight`` given to `fit`, such as ``study.weights()``.
    controls : list of str, optional
        By default every column of the population. They may be features, the outcome, or columns
        of the ``auxiliary`` table given to `fit`.
    outcome : str, optional
        What the population calls `y`. By default its own name, or else ``"y"``.
    population_weights, weighting, stabilize, seed
        As for `Study`.
    param_grid : dict or list of dict, optional
        Settings of `estimator` to choose among. Use this and not an outer ``GridSearchCV``, which
        would score each setting on the biased sample.
    cv, scoring, n_jobs
        As for `weighted_cross_val_score`.

    Attributes
    ----------
    estimator_ : scikit-learn estimator
        The model fitted to all rows.
    weights_ : numpy.ndarray or None
        The weights that it was given.
    best_params_, best_score_, cv_results_
        With `param_grid`: the winner, its score, and ``params`` and ``mean_test_score`` for all.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        population: Any = None,
        controls: Any = None,
        outcome: str | None = None,
        population_weights: str | None = None,
        weighting: Any = None,
        stabilize: str | None = None,
        seed: int | None = 0,
        param_grid: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.population = population
        self.controls = controls
        self.outcome = outcome
        self.population_weights = population_weights
        self.weighting = weighting
        self.stabilize = stabilize
        self.seed = seed
        self.param_grid = param_grid
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        auxiliary: Any = None,
        groups: Any = None,
    ) -> Self:
        """Estimate the weights once, on all rows, then tune and fit the model.

        Parameters
        ----------
        X, y : array-like
        sample_weight : array-like, optional
            The sample's design weights; or, without a population, the importance weights.
        auxiliary : DataFrame, optional
            Controls that are not features, with a row for each row of `X`.
        groups : array-like, optional
            For a `cv` that splits by group.
        """
        _weight_keyword(self.estimator)
        weights = None if sample_weight is None else _aligned(sample_weight, X)
        if self.population is not None:
            weights = self._weigh(X, y, weights, auxiliary)
        elif weights is None:
            warnings.warn(
                "ImportanceWeighted has neither population= nor sample_weight, so it corrects "
                "nothing.",
                stacklevel=2,
            )
        model = self.estimator
        if self.param_grid is not None:
            self._search(X, y, np.ones(len(y)) if weights is None else weights, groups)
            model = _with(model, self.best_params_)
        self.estimator_ = _fit(model, X, y, weights)
        self.weights_ = weights
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict with the fitted model."""
        return self._model.predict(X)

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the fitted model's class probabilities."""
        return self._model.predict_proba(X)

    @available_if(_model_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the fitted model's log class probabilities."""
        return self._model.predict_log_proba(X)

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the fitted model's decision function."""
        return self._model.decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the fitted model's own score; on biased rows, pass their weights."""
        with config_context(enable_metadata_routing=False):
            return self._model.score(X, y, sample_weight=sample_weight)

    @property
    def classes_(self) -> np.ndarray:
        return self._model.classes_

    @property
    def n_features_in_(self) -> int:
        return self._model.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self._model.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), deepcopy(get_tags(self.estimator))
        for name in ("estimator_type", "classifier_tags", "regressor_tags", "input_tags"):
            setattr(tags, name, getattr(inner, name))
        tags.target_tags = inner.target_tags
        return tags

    @property
    def _model(self) -> Any:
        check_is_fitted(self, "estimator_")
        return self.estimator_

    def _weigh(self, X: Any, y: Any, design: np.ndarray | None, auxiliary: Any) -> np.ndarray:
        sample, population = _table(X), self.population
        if not isinstance(population, Mapping):
            population = _table(population)
        if auxiliary is not None:
            extra = _table(_matched(auxiliary, X, "auxiliary"))
            if len(extra) != len(sample):
                raise DataError(f"auxiliary= needs one row for each of the {len(sample):,} of X.")
            extra = extra.set_axis(sample.index)
            sample = pd.concat(
                [sample, extra.drop(columns=sample.columns, errors="ignore")], axis=1
            )
        outcome = self.outcome or getattr(y, "name", None) or "y"
        if np.ndim(y) == 1 and outcome not in sample:
            sample[outcome] = pd.Series(y).array
        controls = self.controls
        if controls is None:
            controls = [name for name in population if name != self.population_weights]
            if unknown := [name for name in controls if name not in sample]:
                raise DataError(
                    f"The population has {listing(unknown)}, but the sample has only "
                    f"{listing(sample.columns)}. Name the outcome with outcome=, pass other "
                    "controls as fit(auxiliary=...), or choose among them with controls=."
                )
        if design is not None:
            sample["(sample_weight)"] = design
        study = Study(
            sample,
            population=population,
            controls=controls,
            population_weights=self.population_weights,
            sample_weights=None if design is None else "(sample_weight)",
            weighting=self.weighting,
            stabilize=self.stabilize,
            seed=self.seed,
        )
        return study.weights().to_numpy(copy=True)

    def _search(self, X: Any, y: Any, weights: np.ndarray, groups: Any) -> None:
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        # Every setting meets the same folds, even if the splitter shuffles.
        shared = {"cv": list(splitter.split(*indexable(X, y, groups))), "scoring": self.scoring}
        settings = list(ParameterGrid(self.param_grid))
        scores = Parallel(n_jobs=self.n_jobs)(
            delayed(weighted_cross_val_score)(
                _with(self.estimator, setting), X, y, weights=weights, **shared
            )
            for setting in settings
        )
        best = int(np.nanargmax(scores))
        self.cv_results_ = {"params": settings, "mean_test_score": np.array(scores)}
        self.best_params_, self.best_score_ = settings[best], scores[best]


def _with(estimator: Any, setting: dict[str, Any]) -> Any:
    return clone(estimator).set_params(**clone(setting, safe=False))


def _weight_keyword(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise DataError(
            f"{type(estimator).__name__}.fit takes no sample_weight, so it cannot be corrected. "
            "Choose a model that does; to tune one, pass it with param_grid=."
        )
    return "sample_weight"


def _fit(estimator: Any, X: Any, y: Any, weights: np.ndarray | None) -> Any:
    with config_context(enable_metadata_routing=False):
        return clone(estimator).fit(X, y, **{_weight_keyword(estimator): weights})


def _table(data: Any) -> pd.DataFrame:
    """Return a table as it is, and an array with scikit-learn's names for its columns."""
    if hasattr(data, "columns"):
        return as_frame(data)
    if np.ndim(data) != 2 or hasattr(data, "toarray"):
        raise DataError(
            "Weights need a DataFrame or a dense 2-D array. Put any encoding in a pipeline "
            "inside ImportanceWeighted, so that it sees the raw columns."
        )
    return pd.DataFrame(data).rename(columns="x{}".format)


def _matched(values: Any, X: Any, role: str) -> Any:
    """Put labelled rows in the order of a labelled `X`, so that sorting either does no harm."""
    labelled = isinstance(values, pd.Series | pd.DataFrame) and isinstance(X, pd.DataFrame)
    if labelled and not values.index.equals(X.index):
        if not (values.index.is_unique and X.index.isin(values.index).all()):
            raise DataError(f"The index of {role} does not match that of X. Give both the same.")
        return values.loc[X.index]
    return values


def _aligned(weights: Any, X: Any) -> np.ndarray:
    weights = np.asarray(_matched(weights, X, "the weights"), dtype=float)
    rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
    if weights.shape != (rows,):
        raise DataError(f"There must be one weight for each of {rows:,} rows; got {weights.shape}.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise DataError("The weights must be finite, not negative, and not all zero.")
    return weights
