import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel

import lcnn
from lcnn import LCNNClassifier
from lcnn.tabular.explanation.explanation import Reason


def test_explanation_adds_up_and_survives_saving(make_estimator, mixed_table, tmp_path):
    frame, y = mixed_table
    model = make_estimator().fit(frame.drop(columns="id"), y)
    explanation = lcnn.explain(model, frame[:20].iloc[:, ::-1])
    assert explanation.feature_names == list(frame)[1:] and explanation.values.shape == (20, 6, 2)
    total = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(total, model.predict_proba(frame[:20]), atol=1e-9)
    assert explanation.base_values[0, 1] == pytest.approx(np.mean(y == "yes"), abs=0.02)
    assert not explanation.values[:, -1].any()
    assert ((explanation.values[:, 2, 1] > 0) == (frame["city"][:20] == "Lima"))[1:].all()
    reference = lcnn.explain(model, frame[:20], frame).values
    assert np.abs(explanation.values - reference).mean() < 0.25 * np.abs(reference).mean()
    assert {*np.argsort(model.feature_importances_)[-3:]} == {0, 2, 3}
    assert model.feature_importances_.sum() == pytest.approx(1)
    lcnn.save(model, tmp_path / "m.lcnn")
    loaded = lcnn.load(tmp_path / "m.lcnn")
    np.testing.assert_array_equal(lcnn.explain(loaded, frame[:20]).values, explanation.values)
    for label, reasons in zip(model.predict(frame[:20]), explanation.list_reasons(2), strict=True):
        assert all(reason.contribution > 0 for reason in reasons)
        assert label == "no" or reasons[0].column in ("amount", "city", "member")


def test_text_column_names_its_leading_word_and_drifts():
    rng = np.random.default_rng(0)
    y, fillers = rng.random(600) < 0.5, ["the", "box", "came", "on", "time", "and", "is", "blue"]
    texts = [
        " ".join(rng.permutation(["great" if label else "awful", *rng.choice(fillers, 7)]))
        for label in y
    ]
    X = pd.DataFrame({"noise": rng.normal(size=600), "review": texts})
    model = LCNNClassifier((8,), max_iter=20, random_state=0).fit(X[:300], y[:300])
    for label, reasons in zip(y[:4], lcnn.explain(model, X[:4]).list_reasons(1), strict=True):
        assert str(reasons[0]).startswith(f"review has '{'great' if label else 'awful'}'")
    assert model.feature_importances_[1] > 0.7
    assert lcnn.detect_drift(model, X[300:]).drifted_columns == []
    translated = X[300:].assign(review=" ".join(["paquet"] * 8))
    assert lcnn.detect_drift(model, translated).drifted_columns == ["review"]


def test_sparse_and_compressed_models_are_explained():
    rng = np.random.default_rng(0)
    X = (rng.random((300, 400)) < 0.01).astype(float)
    X[:, 350] = y = rng.random(300) < 0.4
    X = sparse.csr_array(X)
    model = LCNNClassifier((4,), max_iter=20, random_state=0).fit(X, y)
    for fitted in (model, lcnn.compress(model, X, y, n_jobs=1)):
        explanation = lcnn.explain(fitted, X[:3])
        assert (np.abs(explanation.values[:, :, 1]).argmax(axis=1) == 350).all()
        assert fitted.feature_importances_.argmax() == 350
        assert lcnn.detect_drift(fitted, X[y]).drifted_columns == ["x350"]


def test_importances_select_features():
    X = np.random.default_rng(0).normal(size=(200, 5))
    selector = SelectFromModel(LCNNClassifier((8,), random_state=0)).fit(X, X[:, 1] > X[:, 3])
    assert selector.get_support(indices=True).tolist() == [1, 3]


def test_notebook_displays_escape_markup():
    X = pd.DataFrame({"<b>": np.arange(60.0) % 10})
    y = np.where(X["<b>"] > 8, "<i>", "no")
    model = lcnn.LCNNClassifierCV(2, candidates=[{"max_iter": 5}], random_state=0).fit(X, y)
    drift = lcnn.detect_drift(model, X + 9)
    explanations = [lcnn.explain(model, X[:row_count]) for row_count in (1, 3)]
    for result in (model.schema_, model.estimate_, drift, *explanations):
        html = result._repr_html_()
        assert "<table>" in html and "&lt;" in html and "<b>" not in html and "<i>" not in html


def test_invalid_arguments_are_rejected():
    X = np.random.default_rng(0).normal(size=(30, 2))
    assert not hasattr(LCNNClassifier(), "feature_importances_")
    with pytest.raises(NotFittedError):
        lcnn.explain(LCNNClassifier(), X)
    with pytest.raises(TypeError, match="got str"):
        lcnn.detect_drift("model.lcnn", X)
    model = LCNNClassifier((), max_iter=2).fit(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="background has no rows"):
        lcnn.explain(model, X, X[:0])
    model.training_summary_ = None  # As in format 1.
    assert not hasattr(model, "feature_importances_")
    with pytest.raises(ValueError, match="Pass a background"):
        lcnn.explain(model, X)


@pytest.mark.parametrize(("cell", "expected"), [("0.5329234971888811", "0.532923"), ("012", "012")])
def test_reason_rounds_long_decimal_from_text_file(cell, expected):
    assert Reason("a", cell, 0.1).format_value() == expected
