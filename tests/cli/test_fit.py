import re

import numpy as np
import pytest

import lcnn
from lcnn.tabular.estimators.ensemble_search import EnsembleSearch


def test_fit_matches_python_api_and_prints_summary(run_cli, write_file, customers, tmp_path):
    data_path, model_path = write_file(customers), tmp_path / "m.lcnn"
    result = run_cli("fit", data_path, "--target", "churn", "-o", model_path, "--seed", 3)
    table = lcnn.read_table(data_path)
    expected_model = lcnn.LCNNClassifierCV(random_state=3)
    expected_model.fit(table.drop_columns("churn"), table["churn"])
    np.testing.assert_allclose(
        lcnn.load(model_path).predict_proba(table), expected_model.predict_proba(table)
    )
    accuracy = expected_model.estimate_.accuracy
    majority_rate = customers["churn"].value_counts(normalize=True).max()
    for fragment in ("200 rows", "id (an id)", f"{accuracy:.1%}", f"{majority_rate:.1%}"):
        assert fragment in result.stdout


def test_fit_passes_weights_and_groups_to_estimator(run_cli, write_file, customers, monkeypatch):
    fit_arguments = {}

    def record_and_interrupt(self, X, y, sample_weight, groups, timestamps, progress):
        fit_arguments.update(X=X, y=y, sample_weight=sample_weight, groups=groups)
        raise KeyboardInterrupt

    monkeypatch.setattr(EnsembleSearch, "fit", record_and_interrupt)
    customers.loc[0, "churn"] = None
    model_path = write_file("previous model", "m.lcnn")
    options = ["--weight", "age", "--group", "plan", "--drop", "joined"]
    result = run_cli("fit", write_file(customers), "-t", "churn", "-o", model_path, *options)
    assert result.exit_status == 130
    assert model_path.read_text() == "previous model"
    labeled_rows = customers[1:]
    assert fit_arguments["X"].column_names == ["id", "spend"]
    assert fit_arguments["y"].tolist() == labeled_rows["churn"].tolist()
    assert fit_arguments["sample_weight"].tolist() == labeled_rows["age"].tolist()
    assert len(set(zip(fit_arguments["groups"], labeled_rows["plan"], strict=True))) == 3
    assert len(set(fit_arguments["groups"])) == 3


@pytest.mark.parametrize(("time_column", "is_feature"), [("joined", True), ("spend", False)])
def test_time_option_validates_forward(run_cli, write_file, customers, time_column, is_feature):
    data_path = write_file(customers)
    model_path = data_path.with_suffix(".lcnn")
    options = ["--time", time_column, "--weight", "age", "--group", "age", "--time-limit", 0.3]
    result = run_cli("fit", data_path, "-t", "churn", "-o", model_path, *options)
    assert "whole groups held out, as given; forward in time, as given" in result.stdout
    assert "expected on new groups and later dates" in result.stdout
    model = lcnn.load(model_path)
    assert (time_column in model.feature_names_in_) == is_feature
    roles = {"time": time_column, "weight": "age", "group": "age"}
    assert roles.items() <= model.metadata_.items()


def test_time_option_rejects_a_column_without_order(run_cli, write_file, customers, tmp_path):
    options = ["-t", "churn", "-o", tmp_path / "m.lcnn", "--time", "plan"]
    run_cli("fit", write_file(customers), *options).assert_error("'plan' cannot order", "--time")


def test_declared_target_may_look_like_a_measurement(run_cli, write_file, customers, tmp_path):
    options = ["-t", "age", "-o", tmp_path / "m.lcnn", "--categorical", "age", "--time-limit", 0.1]
    assert run_cli("fit", write_file(customers), *options).exit_status == 0
    assert lcnn.load(tmp_path / "m.lcnn").classes_.tolist() == sorted(set(customers["age"]))


def test_fit_without_header_predicts_with_or_without_label_column(run_cli, write_file, customers):
    frame = customers[["churn", "age", "plan"]].replace({"yes": 1, "no": -1})
    data_path = write_file(frame, header=False)
    model_path = data_path.with_suffix(".lcnn")
    assert run_cli("fit", data_path, "--target", 1, "-o", model_path).exit_status == 0
    assert lcnn.load(model_path).classes_.tolist() == [-1, 1]
    predictions = run_cli("predict", model_path, data_path).parse_csv()
    assert (predictions["prediction"] == frame["churn"]).mean() > 0.85
    row_path = write_file(frame[:1].drop(columns="churn"), "new.csv", header=False)
    row_prediction = run_cli("predict", model_path, row_path).parse_csv()
    np.testing.assert_allclose(row_prediction, predictions[:1], atol=1e-4)


def test_fit_on_libsvm_predicts_files_with_other_feature_counts(run_cli, write_file):
    values = np.random.default_rng(0).normal(size=100)
    lines = [f"{'+1' if value > 0 else '-1'} 1:{value:.3f} 5:1\n" for value in values]
    data_path = write_file("".join(lines), "train.svm")
    model_path = data_path.with_suffix(".lcnn")
    assert run_cli("fit", data_path, "-o", model_path).exit_status == 0
    assert lcnn.load(model_path).n_features_in_ == 5
    for content in ("1 1:3\n-1 1:-3\n", "1 1:3 9:1\n-1 1:-3 5:1\n"):
        new_path = write_file(content)
        predictions = run_cli("predict", model_path, new_path).parse_csv()
        assert predictions["prediction"].tolist() == [1, -1]
        assert "100.00%" in run_cli("evaluate", model_path, new_path).stdout


@pytest.mark.parametrize(
    ("output_name", "expected_message"),
    [
        ("table.csv", "overwrite an input"),
        ("absent/m.lcnn", "No such directory"),
        (".", "Is a directory"),
    ],
)
def test_fit_rejects_invalid_output_path_before_fitting(
    run_cli, write_file, customers, tmp_path, output_name, expected_message
):
    data_path = write_file(customers)
    original_content = data_path.read_bytes()
    result = run_cli("fit", data_path, "-t", "churn", "-o", tmp_path / output_name)
    result.assert_error(expected_message)
    assert data_path.read_bytes() == original_content


def test_demo_exceeds_majority_rate_on_held_out_rows(run_cli):
    stdout = run_cli("demo").stdout
    accuracy, majority_rate = re.findall(r"Accuracy +([\d.]+)% \(.*?([\d.]+)%", stdout)[-1]
    assert float(accuracy) > 92 > 70 > float(majority_rate) and "at most" in stdout
