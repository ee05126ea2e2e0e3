"""The paper's network for tables, as an estimator and as a direct call of the training engine."""

from typing import Any, Self

import numpy as np

from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.engine.network import PiecewiseLinearEncoding
from lcnn.engine.training_loop import train_network
from lcnn.tabular.estimators.base import derive_seed
from lcnn.tabular.estimators.classifier import LCNNClassifier
from lcnn.tabular.training.config import CandidateConfig


def build_paper_network(
    width: float, epochs: float, seed: int, strength: float = 0, decay: float = 0, **overrides: Any
) -> LCNNClassifier:
    """Return a network with one tanh layer and squared error, with lcnn's extensions disabled."""
    network = LCNNClassifier(
        (int(width),),
        "tanh",
        loss="squared",
        complexity_penalty=strength,
        l2_penalty=decay,
        max_iter=int(epochs),
        early_stopping=False,
        encoding=None,
        calibration=None,
        random_state=seed,
    )
    return network.set_params(**overrides)


class EngineClassifier:
    """Trains the network of `estimator`, from `build_paper_network`, on preprocessed arrays.

    It omits the estimator's data checks and column summaries, which the baselines do not have and
    which take longer than training on a small table. Labels must be class indices.
    """

    def __init__(self, estimator: LCNNClassifier) -> None:
        self._config = CandidateConfig.from_estimator(estimator)
        self._seed = derive_seed(estimator.random_state)

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Train on all rows of `X`."""
        self._network = train_network(
            EncodedDataset(_convert_features(X), y.astype(np.int32), max(2, int(y.max()) + 1)),
            np.arange(len(y), dtype=np.int32),
            self._config.build_training_config(len(y)),
            PiecewiseLinearEncoding.create_empty(),
            self._seed,
        ).network
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the class index of each row of `X`."""
        logits = self._network.compute_logits(_convert_features(X))
        return logits.argmax(axis=1) if logits.shape[1] > 1 else (logits[:, 0] > 0).astype(int)


def _convert_features(X: np.ndarray) -> FeatureMatrix:
    return FeatureMatrix(np.ascontiguousarray(X, np.float32))
