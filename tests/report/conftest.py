import numpy as np
import pandas as pd
import pytest

from lcnn import LCNNClassifier, report


def generate_table(seed, n_rows, n_classes):
    """Return a frame with a weak, a strong and a noise column, and its labels."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["strong", "noise"])
    X.insert(0, "weak", rng.choice(["a", "b", "c"], n_rows))
    score = 2 * X["strong"] + (X["weak"] == "a") + 0.5 * rng.normal(size=n_rows)
    return X, np.digitize(score, [1.5] if n_classes == 2 else [-1, 1.5])


@pytest.fixture(scope="session", params=[2, 3])
def examined_table(request):
    """The findings of a model with two or three classes, and the held-out `X` and `y` examined."""
    model = LCNNClassifier((8,), class_weight={0: 1.1}, max_iter=15, random_state=0)
    model.fit(*generate_table(0, 400, request.param))
    X, y = generate_table(1, 400, request.param)
    return report.examine(model, X, y), X, y
