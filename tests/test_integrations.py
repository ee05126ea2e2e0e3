"""The documented recipes for shap, MLflow and FastAPI."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lcnn

ROOT = Path(__file__).parents[1]


def list_fragments(page_name):
    text = (ROOT / "docs" / page_name).read_text(encoding="utf-8")
    return re.findall(r"^```py\n(.*?)^```", text, re.S | re.M)


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"price": rng.normal(60, 20, 200), "contract": rng.choice(["a", "b"], 200)})
    y = np.where(X["price"] + 30 * (X["contract"] == "a") > 90, "yes", "no")
    X.loc[::20, "price"] = np.nan
    return lcnn.LCNNClassifier((8,), costs={"false_negative": 5}, random_state=0).fit(X, y), X


def test_shap_recipes_agree_with_explain(fitted, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    pytest.importorskip("shap")
    model, X = fitted
    namespace = {"lcnn": lcnn, "model": model, "X": X}
    conversion, explainer = list_fragments("explanations.md")
    exec(conversion, namespace)
    assert namespace["shap_values"][0, "price", "yes"].values == pytest.approx(
        lcnn.explain(model, X[:1]).values[0, 0, 1], abs=1e-4
    )
    exec(explainer, namespace)
    expected = lcnn.explain(model, X[:2], X[:50])
    np.testing.assert_allclose(namespace["shap_values"].values, expected.values, atol=1e-4)


def test_mlflow_recipe_reproduces_predictions(fitted, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("mlflow")
    model, X = fitted
    shutil.copytree(ROOT / "examples", "examples")
    lcnn.save(model, "churn.lcnn")
    X.to_csv("next_month.csv", index=False)
    exec(*list_fragments("churn-tutorial.md"), namespace := {"pd": pd})
    predictions = namespace["predictions"]
    assert predictions["prediction"].tolist() == model.predict(X).tolist()
    np.testing.assert_allclose(predictions[["p_no", "p_yes"]], model.predict_proba(X), atol=1e-4)


def test_service_returns_reasons_and_rejects_invalid_rows(fitted, tmp_path):
    test_client = pytest.importorskip("fastapi.testclient")
    model, _ = fitted
    lcnn.save(model, tmp_path / "churn.lcnn")
    create_app = runpy.run_path(str(ROOT / "examples" / "churn_service.py"))["create_app"]
    client = test_client.TestClient(create_app(tmp_path / "churn.lcnn"))
    rows = [{"price": 120, "contract": "a"}, {"price": None, "contract": "b"}]
    flagged, retained = client.post("/predict", json=rows).json()
    assert (flagged["prediction"], retained["prediction"]) == ("yes", "no")
    assert flagged["reasons"][0].startswith("price = 120 (+0.")
    for body, fragment in [([{"price": 1}], "contract"), ([rows[0] | {"price": "x"}], "price")]:
        response = client.post("/predict", json=body)
        assert response.status_code == 422 and fragment in response.text
    assert client.post("/predict", json=[]).status_code == 422
