import json

import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import lcnn


def test_evaluate_matches_scikit_learn_and_scipy(run_cli, model_path, write_file, new_customers):
    scores = json.loads(run_cli("evaluate", model_path, write_file(new_customers), "--json").stdout)
    model, true_labels = lcnn.load(model_path), new_customers["churn"]
    predicted_labels = model.predict(new_customers)
    probabilities = model.predict_proba(new_customers)
    error_count = int((predicted_labels != true_labels).sum())
    binomial_test = stats.binomtest(error_count, 100, alternative="less")
    expected = {
        "rows": 100,
        "accuracy": metrics.accuracy_score(true_labels, predicted_labels),
        "majority_rate": true_labels.value_counts().max() / 100,
        "balanced_accuracy": metrics.balanced_accuracy_score(true_labels, predicted_labels),
        "log_loss": metrics.log_loss(true_labels, probabilities),
        "auc": metrics.roc_auc_score(true_labels, probabilities[:, 1]),
        "effective_rows": None,
        "seen_share": 0,
        "error_bound": binomial_test.proportion_ci(0.95).high,
    }
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        true_labels, predicted_labels, average=None
    )
    assert scores.pop("classes")["yes"] == pytest.approx(
        {"rows": support[1], "precision": precision[1], "recall": recall[1]}
    )
    positive_scores = scores.pop("positive_class")
    assert positive_scores["prevalence"] == pytest.approx(1 - expected["majority_rate"])
    assert scores == pytest.approx(expected, abs=1e-3)


def test_evaluate_warns_and_omits_bound_on_training_rows(
    run_cli, model_path, write_file, customers, new_customers
):
    for frame, percentage_prefix in (
        (customers[::-1], "100%"),
        (pd.concat([customers[:25], new_customers]), "2"),
    ):
        result = run_cli("evaluate", model_path, write_file(frame))
        assert f"About {percentage_prefix}" in result.stderr and "training rows" in result.stderr
        assert "at most" not in result.stdout


def test_evaluate_threshold_zero_recalls_every_positive(
    run_cli, model_path, write_file, new_customers
):
    options = ["--positive", "yes", "--threshold", 0, "--json"]
    scores = json.loads(run_cli("evaluate", model_path, write_file(new_customers), *options).stdout)
    assert [class_scores["recall"] for class_scores in scores["classes"].values()] == [0, 1]


def test_evaluate_counts_unknown_labels_as_errors_and_skips_missing_labels(
    run_cli, model_path, write_file, new_customers
):
    new_customers["churn"] = lcnn.load(model_path).predict(new_customers)
    new_customers.loc[:19, "churn"] = None
    new_customers.loc[20:27, "churn"] = "paused"
    result = run_cli("evaluate", model_path, write_file(new_customers), "--json")
    scores = json.loads(result.stdout)
    assert (scores["rows"], scores["accuracy"]) == (80, 0.9)
    assert "no class 'paused'" in result.stderr and "Skipped 20 rows" in result.stderr


def test_evaluate_requires_target_option_for_renamed_label_column(
    run_cli, model_path, write_file, new_customers
):
    data_path = write_file(new_customers.rename(columns={"churn": "left"}))
    arguments = ("evaluate", model_path, data_path)
    run_cli(*arguments).assert_error("'churn'", "--target")
    run_cli(*arguments, "-t", "plan").assert_error("none of the model's classes")
    assert run_cli(*arguments, "-t", "left").exit_status == 0


def test_evaluate_keeps_bound_for_chance_duplicates_of_training_rows(
    run_cli, write_file, customers, new_customers, tmp_path
):
    model = lcnn.LCNNClassifier(max_iter=2).fit(customers[["age", "plan"]], customers["churn"])
    model_path = tmp_path / "two_columns.lcnn"
    lcnn.save(model, model_path)
    result = run_cli("evaluate", model_path, write_file(new_customers), "-t", "churn")
    assert "duplicates in the training table" in result.stderr and "at most" in result.stdout
    result = run_cli("evaluate", model_path, write_file(customers), "-t", "churn")
    assert "at most" not in result.stdout
