import datetime
import fractions
import uuid

import numpy as np
import pandas as pd
import pytest

import lcnn
from lcnn import model_file

X = np.random.default_rng(0).uniform(size=(40, 1))
CODES = (X[:, 0] > 0.5).astype(int)
LABELS = {
    "float interval": pd.cut(X[:, 0], [0, 0.5, 1]),
    "integer interval": pd.cut(10 * X[:, 0], [0, 5, 10], right=False),
    "unbounded interval": pd.cut(X[:, 0], [-np.inf, 0.5, np.inf]),
    "date interval": pd.cut(pd.to_datetime(CODES, unit="D", utc=True), 2),
    "period": pd.period_range("2024-01", periods=2, freq="Q")[CODES],
    "timedelta": [datetime.timedelta(int(code), 5) for code in CODES],
    "fraction": [fractions.Fraction(int(code), 3) for code in CODES],
    "uuid": [uuid.UUID(int=int(code)) for code in CODES],
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_loaded_model_predicts_labels_of_original_type(labels, tmp_path):
    model = lcnn.LCNNClassifier(max_iter=2, random_state=0).fit(X, labels)
    lcnn.save(model, tmp_path / "model.lcnn")
    loaded = lcnn.load(tmp_path / "model.lcnn")
    assert loaded.predict(X).tolist() == model.predict(X).tolist()
    assert list(map(str, loaded.classes_)) == list(map(str, model.classes_))


def test_interval_labels_load_as_text_without_pandas(tmp_path, monkeypatch):
    model = lcnn.LCNNClassifier(max_iter=2).fit(X, LABELS["float interval"])
    lcnn.save(model, tmp_path / "model.lcnn")
    monkeypatch.setattr(model_file, "find_spec", lambda name: None)
    assert lcnn.load(tmp_path / "model.lcnn").classes_.tolist() == ["(0.0, 0.5]", "(0.5, 1.0]"]
