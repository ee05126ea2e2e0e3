import numpy as np
import pytest

from lcnn.paper.paper_network import EngineClassifier, build_paper_network


@pytest.mark.parametrize("n_classes", [2, 3])
def test_engine_classifier_predicts_like_estimator(n_classes):
    rng = np.random.default_rng(0)
    X, y = rng.uniform(-1, 1, (400, 5)), rng.integers(n_classes, size=100)
    estimator = build_paper_network(16, 100, seed=3, strength=0.01, decay=1e-4)
    predictions = EngineClassifier(estimator).fit(X[:100], y).predict(X[100:])
    assert set(predictions) == set(y)
    # The labels are random, so a different seed or schedule would give different predictions.
    assert np.mean(predictions == estimator.fit(X[:100], y).predict(X[100:])) > 0.99
