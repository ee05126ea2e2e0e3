"""The classifiers that lcnn is compared with, each configured to take a raw pandas frame."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

# Takes the training frame and the thread count.
type EstimatorFactory = Callable[[pd.DataFrame, int], BaseEstimator]


def get_text_columns(X: pd.DataFrame) -> list[str]:
    """Return the names of the non-numeric columns."""
    return list(X.select_dtypes(exclude="number").columns)


def get_numeric_columns(X: pd.DataFrame) -> list[str]:
    """Return the names of the numeric columns."""
    return list(X.select_dtypes(include="number").columns)


def fill_missing_categories(X: pd.DataFrame) -> pd.DataFrame:
    """Replace the missing values of text columns with a category."""
    return X.fillna(dict.fromkeys(get_text_columns(X), "(missing)"))


def create_preprocessor(X: pd.DataFrame) -> ColumnTransformer:
    """Return a transformer that imputes and scales numbers, and one-hot encodes text."""
    scaler = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore", max_categories=300, sparse_output=False)
    return make_column_transformer((scaler, get_numeric_columns(X)), (encoder, get_text_columns(X)))


def create_catboost(X: pd.DataFrame, thread_count: int) -> BaseEstimator:
    """Return CatBoost with native categorical features."""
    from catboost import CatBoostClassifier

    text_columns = get_text_columns(X)
    model = CatBoostClassifier(
        cat_features=text_columns,
        # The default builds statistics for column combinations, which takes minutes on this many.
        one_hot_max_size=10 if len(text_columns) >= 24 else None,
        thread_count=thread_count,
        random_seed=0,
        verbose=False,
        allow_writing_files=False,
    )
    return make_pipeline(FunctionTransformer(fill_missing_categories), model)


def create_lightgbm(X: pd.DataFrame, thread_count: int) -> BaseEstimator:
    """Return LightGBM with native categorical features."""
    from lightgbm import LGBMClassifier

    dtypes = dict.fromkeys(get_text_columns(X), "category")
    model = LGBMClassifier(n_jobs=thread_count, random_state=0, verbose=-1)
    return make_pipeline(FunctionTransformer(lambda frame: frame.astype(dtypes)), model)


def create_random_forest(X: pd.DataFrame, thread_count: int) -> BaseEstimator:
    """Return scikit-learn's default random forest."""
    model = RandomForestClassifier(n_jobs=thread_count, random_state=0)
    return make_pipeline(create_preprocessor(X), model)


class TunedSVC(BaseEstimator):
    """An RBF SVM with C and gamma selected on inner folds, then refitted with probabilities."""

    def __init__(self, n_jobs: int) -> None:
        self.n_jobs = n_jobs

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        default_gamma = 1 / X.var(axis=0).sum()
        gammas = [default_gamma * factor for factor in (0.05, 0.3, 1, 3)]
        grid = {"C": [0.3, 3, 30, 300], "gamma": gammas}
        folds = StratifiedKFold(3, shuffle=True, random_state=0)
        search = GridSearchCV(SVC(), grid, cv=folds, refit=False, n_jobs=self.n_jobs).fit(X, y)
        self.model_ = SVC(**search.best_params_, probability=True, random_state=0).fit(X, y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model_.predict(X)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.model_.predict_proba(X)


def create_svm(X: pd.DataFrame, thread_count: int) -> BaseEstimator:
    """Return an RBF SVM that tunes itself."""
    return make_pipeline(create_preprocessor(X), TunedSVC(thread_count))


def create_mlp(X: pd.DataFrame, thread_count: int) -> BaseEstimator:
    """Return scikit-learn's default `MLPClassifier`."""
    return make_pipeline(create_preprocessor(X), MLPClassifier(random_state=0))


def create_realmlp(X: pd.DataFrame, thread_count: int, **params: Any) -> BaseEstimator:
    """Return RealMLP with its tuned defaults, overridden by `params`."""
    from pytabkit import RealMLP_TD_Classifier

    medians = X[get_numeric_columns(X)].median().fillna(0).to_dict()
    dtypes = dict.fromkeys(get_text_columns(X), "category")
    # RealMLP rejects missing numbers.
    imputer = FunctionTransformer(
        lambda frame: fill_missing_categories(frame).fillna(medians).astype(dtypes)
    )
    model = RealMLP_TD_Classifier(device="cpu", n_threads=thread_count, random_state=0, **params)
    return make_pipeline(imputer, model)


def create_bagged_realmlp(X: pd.DataFrame, thread_count: int) -> BaseEstimator:
    """Return a five-fold ensemble of RealMLP, configured for log-loss."""
    return create_realmlp(X, thread_count, n_cv=5, val_metric_name="cross_entropy", use_ls=False)


PEERS: dict[str, EstimatorFactory] = {
    "LightGBM": create_lightgbm,
    "random forest": create_random_forest,
    "MLPClassifier": create_mlp,
    "RBF SVM": create_svm,
    "CatBoost": create_catboost,
    "RealMLP": create_realmlp,
    "RealMLP bagged": create_bagged_realmlp,
}
