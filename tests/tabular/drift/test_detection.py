import warnings

import numpy as np
import pandas as pd
import pytest

import lcnn


def make_table(seed, row_count=1000):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "signal": rng.normal(size=row_count),
            "noise": rng.normal(size=row_count),
            "price": rng.lognormal(4, 1, row_count).round(2),
            "refund": np.where(rng.random(row_count) < 0.1, rng.lognormal(3, 2, row_count), 0),
            "third": rng.integers(4, size=row_count) / 3,
            "plan": rng.choice(["basic", "gold", None], row_count, p=[0.6, 0.3, 0.1]),
            "shop": [f"s{code}" for code in rng.integers(200, size=row_count)],
            "day": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(700, size=row_count), "D"),
        }
    )
    return table.assign(noise=table["noise"].mask(rng.random(row_count) < 0.2))


@pytest.fixture(scope="module")
def model():
    X = make_table(0)
    return lcnn.LCNNClassifier((8,), max_iter=20, random_state=0).fit(X, X["signal"] > 0)


def test_unshifted_samples_rarely_raise_alarm(model):
    tables = [make_table(seed, 500) for seed in range(1, 21)]
    assert sum(bool(lcnn.detect_drift(model, X).drifted_columns) for X in tables) <= 1
    rounded = tables[0].round({"third": 6}).astype({"signal": np.float32})
    assert lcnn.detect_drift(model, rounded).drifted_columns == []
    with warnings.catch_warnings(action="error"):
        for X in tables:
            model.predict(X), model.predict(X[:12])


def test_columns_are_ranked_by_effect(model):
    X = make_table(1)
    shifted = X.assign(noise=X["noise"] + 1, signal=X["signal"] + 0.5)
    report = lcnn.detect_drift(model, shifted)
    assert report.drifted_columns == ["signal", "noise"]
    expected = np.abs(model.predict_proba(shifted) - model.predict_proba(X))[:, 1].mean()
    assert report.columns[0].effect == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("name", "value", "description"),
    [
        ("plan", "gold", "'gold' in 100% of rows, was 28%"),
        ("plan", "silver", "an unseen category in 100% of rows, was 0%"),
        ("price", np.nan, "missing in 100% of rows, was 0%"),
        ("day", pd.Timestamp("2030"), "median 2030-01-01, was 202"),
    ],
)
def test_change_is_described(model, name, value, description):
    report = lcnn.detect_drift(model, make_table(1).assign(**{name: value}))
    assert report.drifted_columns == [name]
    assert report.columns[0].description.startswith(description)


@pytest.mark.parametrize("name", ["price", "signal"])
@pytest.mark.parametrize("factor", [100, 0.001])
def test_predict_warns_about_another_unit(model, name, factor):
    X = make_table(1, 50)
    with pytest.warns(lcnn.DataWarning, match=f"'{name}' has a median") as caught:
        model.predict(X.assign(**{name: X[name] * factor}))
    assert len(caught) == 1


def test_class_weights_cause_no_shift_on_the_training_rows(tmp_path):
    X = make_table(0)
    y = np.where(X["signal"] > 1, "stay", "churn")
    weighted_model = lcnn.LCNNClassifier(
        (8,), max_iter=5, class_weight="balanced", pos_label="churn", random_state=0
    )
    lcnn.save(weighted_model.fit(X, y), tmp_path / "model.lcnn")
    drift = lcnn.detect_drift(lcnn.load(tmp_path / "model.lcnn"), X)
    assert drift.training_frequencies["churn"] == pytest.approx(np.mean(y == "churn"))
    assert drift.training_probabilities == pytest.approx(drift.mean_probabilities, abs=1e-4)
    assert "probability of 'churn'" in drift.format_summary()
