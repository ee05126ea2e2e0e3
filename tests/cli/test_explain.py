import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lcnn

FORMAT_1_MODEL = Path(__file__).parents[1] / "fixtures" / "format-1" / "fit.lcnn"


def test_explain_matches_python(run_cli, model_path, write_file, new_customers):
    rows = new_customers[:6]
    table = run_cli("explain", model_path, write_file(rows), "--keep", "id").parse_csv()
    contributions = table.filter(like="contribution_")
    np.testing.assert_allclose(
        table["base_value"] + contributions.sum(axis=1),
        table[f"p_{table['explained_class'][0]}"],
        atol=1e-4,
    )
    explanation = lcnn.explain(lcnn.load(model_path), rows)
    expected = explanation.values[:, explanation.feature_names.index("age")]
    expected = expected[:, explanation.select_classes()[0]]
    np.testing.assert_allclose(table["contribution_age"], expected, atol=1e-4)


def test_explain_prints_and_plots_one_row(run_cli, model_path, write_file, new_customers, tmp_path):
    data_path, plot_path = write_file(new_customers), tmp_path / "row.svg"
    options = ["--row", 3, "--class", "no", "--background", data_path, "--plot", plot_path]
    result = run_cli("explain", model_path, data_path, *options)
    probability = lcnn.load(model_path).predict_proba(new_customers)[2, 0]
    assert result.stdout.split()[-4:] == ["Probability", "of", "no", f"{probability:.3f}"]
    assert f"age = {new_customers['age'][2]}" in plot_path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        (["--row", 101], "100 rows"),
        (["--class", "maybe"], "'maybe'"),
        (["--plot", "row.png"], "needs --row"),
        (["--row", 1, "--keep", "id"], "cannot be combined"),
        (["--tolerance", 0], "tolerance"),
    ],
)
def test_explain_rejects_invalid_options(
    run_cli, model_path, write_file, new_customers, options, fragment
):
    run_cli("explain", model_path, write_file(new_customers), *options).assert_error(fragment)


def test_predict_writes_reasons_as_csv_and_parquet(
    run_cli, model_path, write_file, new_customers, tmp_path
):
    rows = new_customers[:8].assign(age=[19, 79] * 4, plan="gold")
    arguments = ["predict", model_path, write_file(rows), "--keep", "plan", "--reasons", 2]
    table = run_cli(*arguments).parse_csv()
    assert list(table) == ["plan", "prediction", "p_no", "p_yes", "reason_1", "reason_2"]
    assert table["reason_1"].str.fullmatch(r"age = [17]9 \(\+0\.\d+\)").all()
    assert run_cli(*arguments, "-o", tmp_path / "out.parquet").exit_status == 0
    stored = pd.read_parquet(tmp_path / "out.parquet").fillna("")
    pd.testing.assert_frame_equal(stored, table, atol=1e-6)


def test_predict_writes_typed_labels_and_empty_tables_as_parquet(run_cli, write_file, tmp_path):
    X = pd.DataFrame({"x": np.arange(40.0) % 7})
    model_path, output_path = tmp_path / "m.lcnn", tmp_path / "out.parquet"
    lcnn.save(lcnn.LCNNClassifier((), max_iter=2).fit(X, np.arange(40) % 2), model_path)
    for row_count in (5, 0):
        data_path = write_file(X[:row_count])
        assert run_cli("predict", model_path, data_path, "-o", output_path).exit_status == 0
        table = pd.read_parquet(output_path)
        assert table.shape == (row_count, 3) and table["prediction"].dtype == np.int64


def test_drift_and_predict_report_another_unit(run_cli, model_path, write_file, new_customers):
    data_path = write_file(new_customers)
    assert run_cli("drift", model_path, data_path, "--fail-above", 0).stdout.startswith("None of")
    assert "unit" not in run_cli("predict", model_path, data_path).stderr
    write_file(
        new_customers.assign(age=12 * new_customers["age"], spend=new_customers["spend"] + 500)
    )
    result = run_cli("drift", model_path, data_path, "--json", "--fail-above", 0.1)
    assert json.loads(result.stdout)["drifted_columns"] == ["age", "spend"]
    assert result.exit_status == 3
    assert "Column 'age' has a median of" in run_cli("predict", model_path, data_path).stderr


def test_inspect_describes_model(run_cli, model_path, customers):
    description = json.loads(run_cli("inspect", model_path, "--json").stdout)
    assert description["classes"]["yes"] == pytest.approx((customers["churn"] == "yes").mean())
    assert description["columns"]["age"]["importance"] > 0.4
    assert description["columns"]["plan"]["kind"] == "categorical"
    assert "expected on new rows" in run_cli("inspect", model_path).stdout


def test_format_1_model_needs_background(run_cli):
    data_path = FORMAT_1_MODEL.with_name("table.parquet")
    for name in ("fit.lcnn", "autoencoder.lcnn"):
        assert "format 1" in run_cli("inspect", FORMAT_1_MODEL.with_name(name)).stdout
    run_cli("drift", FORMAT_1_MODEL, data_path).assert_error("format 1")
    arguments = ["explain", FORMAT_1_MODEL, data_path, "--row", 1]
    run_cli(*arguments).assert_error("format 1", "--background")
    assert run_cli(*arguments, "--background", data_path).exit_status == 0
