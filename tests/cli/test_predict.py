import csv
import io

import numpy as np
import pandas as pd
import pytest

import lcnn
from lcnn.data.io import streams

CSV_VARIANTS = {
    "european": lambda frame: frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y"),
    "reordered": lambda frame: frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False),
    "title": lambda frame: "New customers\n\n" + frame.to_csv(index=False) + ",,,,,\n",
    "uppercase": lambda frame: frame.assign(plan=frame["plan"].str.upper()).to_csv(index=False),
}


def assert_predictions_close(actual, expected):
    pd.testing.assert_frame_equal(actual, expected.reset_index(drop=True), atol=1e-4)


@pytest.fixture
def run_predict(run_cli, model_path):
    return lambda *arguments: run_cli("predict", model_path, *arguments)


def test_predict_writes_model_probabilities(
    run_predict, model_path, write_file, new_customers, tmp_path
):
    output_path = tmp_path / "out.csv"
    result = run_predict(write_file(new_customers.drop(columns="churn")), "-o", output_path)
    assert (result.exit_status, result.stdout, result.stderr) == (0, "", "")
    predictions, model = pd.read_csv(output_path), lcnn.load(model_path)
    assert list(predictions) == ["prediction", "p_no", "p_yes"]
    np.testing.assert_allclose(
        predictions[["p_no", "p_yes"]], model.predict_proba(new_customers), rtol=1e-6
    )
    assert predictions["prediction"].tolist() == model.predict(new_customers).tolist()
    assert (predictions["prediction"] == new_customers["churn"]).mean() > 0.8


@pytest.mark.parametrize("format_csv", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_predict_is_invariant_to_csv_variant_and_row_count(
    run_predict, write_file, new_customers, format_csv
):
    expected = run_predict(write_file(new_customers)).parse_csv()
    actual = run_predict(write_file(format_csv(new_customers))).parse_csv()
    assert_predictions_close(actual, expected)
    for row_index in range(3):
        row_slice = slice(row_index, row_index + 1)
        actual = run_predict(write_file(format_csv(new_customers[row_slice]))).parse_csv()
        assert_predictions_close(actual, expected[row_slice])


def test_predict_is_invariant_to_file_format_and_block_size(
    run_predict, write_file, new_customers, monkeypatch
):
    data_path = write_file(new_customers)
    expected = run_predict(data_path, "--keep", "id").parse_csv()
    new_customers.to_excel(data_path.with_suffix(".xlsx"), startrow=2, startcol=1, index=False)
    new_customers.to_parquet(data_path.with_suffix(".parquet"))
    monkeypatch.setattr(streams, "BLOCK_CHARS", 500)
    for suffix in (".csv", ".xlsx", ".parquet"):
        actual = run_predict(data_path.with_suffix(suffix), "--keep", "id").parse_csv()
        assert_predictions_close(actual, expected)


def test_predict_reports_unseen_categories_and_copies_kept_columns(
    run_predict, write_file, customers
):
    customers.loc[:49, "plan"] = "platinum"
    result = run_predict(write_file(customers), "--keep", "ID", "--keep", "plan")
    assert "'plan', 25.0% of rows (50 of 200)" in result.stderr
    header, *rows = csv.reader(io.StringIO(result.stdout))
    assert header[:3] == ["id", "plan", "prediction"]
    assert [row[:2] for row in rows] == customers[["id", "plan"]].to_numpy().tolist()


@pytest.mark.parametrize("positive_label", ["yes", "no"])
def test_predict_applies_threshold(run_predict, write_file, new_customers, positive_label):
    data_path = write_file(new_customers)
    output = run_predict(data_path, "--positive", positive_label, "--threshold", 0.1).parse_csv()
    is_positive = output["prediction"] == positive_label
    assert (is_positive == (output[f"p_{positive_label}"] >= 0.1)).all()
    assert (output["prediction"] != run_predict(data_path).parse_csv()["prediction"]).any()


def test_predict_errors_print_one_line_and_preserve_output_file(
    run_cli, run_predict, write_file, new_customers
):
    output_path = write_file("previous predictions", "out.csv")

    def predict_frame(frame, *options, **csv_options):
        return run_predict(write_file(frame, **csv_options), "-o", output_path, *options)

    predict_frame(new_customers.drop(columns="age")).assert_error("lacks the column 'age'")
    predict_frame(new_customers, header=False).assert_error("--no-header")
    predict_frame(new_customers.assign(age="old")).assert_error("'age', line 2")
    predict_frame(new_customers, "--threshold", 0.3).assert_error("--positive", "'yes'")
    predict_frame(new_customers, "--positive", "maybe").assert_error("'no', 'yes'")
    predict_frame(new_customers, "--keep", "idd").assert_error("Did you mean 'id'")
    run_cli("predict", output_path, output_path).assert_error("not an lcnn model")
    run_predict("absent.csv").assert_error("absent.csv", "No such file")
    assert output_path.read_text() == "previous predictions"


def test_predict_matches_columns_by_index_for_model_fitted_on_array(
    run_cli, write_file, customers, tmp_path
):
    X, model_path = customers[["age", "spend"]], tmp_path / "array.lcnn"
    model = lcnn.LCNNClassifier(max_iter=5).fit(X.to_numpy(), customers["churn"])
    lcnn.save(model, model_path)
    expected = model.predict_proba(X.to_numpy())[:, 1]
    for has_header in (True, False):
        predictions = run_cli("predict", model_path, write_file(X, header=has_header)).parse_csv()
        np.testing.assert_allclose(predictions["p_yes"], expected, rtol=1e-5)
    labeled_path = write_file(customers[["churn", *X]])
    assert run_cli("evaluate", model_path, labeled_path, "-t", "churn").exit_status == 0


def test_predict_rejects_non_csv_output_suffix(run_predict, write_file, customers, tmp_path):
    output_path = tmp_path / "out.xlsx"
    run_predict(write_file(customers), "-o", output_path).assert_error(".xlsx", ".csv")
    assert not output_path.exists()
