import shutil

import numpy as np
import pandas as pd
import pytest

from lcnn.paper.baselines import METHOD_TITLES, get_solver_row_limit


def parse_mean(cell):
    return float(cell.split()[0])


def test_uci_writes_tables_for_all_methods(run_reproduce):
    result = run_reproduce("uci")
    rows = result.rows
    assert len(rows) == 2 * 7 * 2
    assert rows.groupby("method")["accuracy"].mean().between(0.75, 1).all()
    inner_table = result.read_table("table3_inner")
    optimistic_table = result.read_table("table3_test")
    for inner_row, optimistic_row in zip(inner_table, optimistic_table, strict=True):
        lcnn_rows = rows[(rows["dataset"] == inner_row["data set"]) & (rows["method"] == "lcnn")]
        expected_mean = 100 * lcnn_rows["accuracy"].mean()
        assert parse_mean(inner_row["LCNN"]) == pytest.approx(expected_mean, abs=0.06)
        assert "LCNNClassifierCV" not in optimistic_row
        assert parse_mean(optimistic_row["RBF MCM"]) >= parse_mean(inner_row["RBF MCM"]) - 1.5
    assert inner_table[1]["LCNN"].endswith("(97.33)")
    expected_baselines = set(METHOD_TITLES.values()) - {"LCNNClassifierCV"}
    assert {row["against"] for row in result.read_table("table5")} == expected_baselines
    assert "Not run. These datasets are missing: pima," in result.stdout
    assert "Repeat 1 of 1" in result.stderr
    assert (result.directory / "against_paper.png").exists()


def test_uci_random_labels_inflate_only_optimistic_table(run_reproduce, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(150, 8))).add_prefix("x")
    frame.assign(target=np.arange(150) % 2).to_csv(tmp_path / "noise.csv", index=False)
    grids = {"svm_gammas": "0.3,1,3,10", "svm_costs": "1,10,100"}
    result = run_reproduce(
        "uci", data=tmp_path, datasets="noise", methods="svm_kernel", repeats=4, **grids
    )
    inner_accuracy, optimistic_accuracy = (
        parse_mean(result.read_table(f"table3_{selection}")[0]["RBF SVM"])
        for selection in ("inner", "test")
    )
    assert 42 < inner_accuracy < optimistic_accuracy - 2


@pytest.mark.parametrize("method", ["lcnn", "nn_reg"])
def test_uci_network_selects_schedule_that_converges(run_reproduce, method):
    grids = {"rates": "1e-7,0.02", "epoch_factors": "0.01,1"}
    rows = run_reproduce("uci", datasets="iris", methods=method, **grids).rows
    assert rows["chosen"].str.endswith("epochs=30 learning_rate=0.02").all()
    assert rows["accuracy"].mean() > 0.8


def test_uci_reports_row_caps_of_large_dataset(run_reproduce):
    limits = {"large_rows": 100, "mcm_kernel_rows": 30, "repeats": 2}
    result = run_reproduce("uci", datasets="iris", methods="svm_linear,mcm_kernel", **limits)
    assert result.rows.groupby("method")["train_rows"].sum().to_dict() == {
        "mcm_kernel": 60,
        "svm_linear": 150,
    }
    assert "capped: RBF MCM 30" in result.stdout
    assert [row["data set"] for row in result.read_table("table4")] == ["iris†"]


def test_uci_caps_training_rows_at_mcm_solver_limit(run_reproduce, monkeypatch):
    monkeypatch.setattr("lcnn.tabular.estimators.mcm._MAX_LINEAR_RANK", 3)
    monkeypatch.setattr("lcnn.tabular.estimators.mcm._MAX_CELLS", 4 * 30)
    assert [get_solver_row_limit("mcm_linear", n_features) for n_features in (3, 4)] == [40, 3]
    result = run_reproduce("uci", datasets="iris", methods="mcm_kernel")
    assert set(result.rows["train_rows"]) == {30}


def test_uci_time_ratio_excludes_leaky_variant(run_reproduce, data_directory, tmp_path):
    for name in ("glass", "glass_with_id"):
        shutil.copy(data_directory / "tabular/iris.csv.gz", tmp_path / f"{name}.csv.gz")
    options = {"data": tmp_path, "datasets": "glass,glass_with_id", "methods": "lcnn,svm_linear"}
    result = run_reproduce("uci", **options)
    rows = result.rows
    is_slow = (rows["dataset"] == "glass_with_id") & (rows["method"] == "svm_linear")
    rows["fit_seconds"] = np.where(is_slow, 9, 1)
    rows.to_csv(result.directory / "results.csv", index=False)
    assert run_reproduce("uci", **options).read_table("table4")[-1]["linear SVM"] == "1.00 (0.01)"


def test_uci_times_come_from_invocation_that_ran_lcnn(run_reproduce):
    run_reproduce("uci", datasets="iris", methods="svm_linear,svm_kernel")
    iris_row, _ = run_reproduce("uci", datasets="iris", methods="lcnn").read_table("table4")
    assert list(iris_row) == ["data set", "LCNN"]


def test_uci_offline_uses_bundled_iris(run_reproduce):
    result = run_reproduce("uci", data=None, methods="svm_linear")
    assert set(result.rows["dataset"]) == {"iris"}
    assert "For pima: Downloading failed (offline)" in result.stdout


def test_scaling_reports_substitute_dataset(run_reproduce):
    result = run_reproduce("scaling", kernel_rows=200)
    max_sizes = result.rows.groupby("method")["train_rows"].max().to_dict()
    assert max_sizes == {"lcnn": 400, "nn_reg": 400, "svm_kernel": 200, "svm_linear": 400}
    assert result.rows["accuracy"].min() > 0.8
    assert "flights as a substitute for MiniBooNE" in result.stdout
    assert result.read_table("time")[-1]["RBF SVM"] == "-"


def test_fnn_runs_control_and_detects_duplicated_test_set(run_reproduce):
    result = run_reproduce("fnn")
    assert set(result.rows["method"]) == {"SE", "SE+LC-L", "SE+W", "SE+W+LC-A"}
    assert result.rows["accuracy"].min() > 0.8
    table = {row["data set"]: row for row in result.read_table("table10")}
    assert table["a9a"]["train/val/test"] == "320/80/100"
    assert [name for name, row in table.items() if "duplicate" in row["state"]] == ["w8a"]
    assert "missing: seismic, webspam. For seismic: --data has no libsvm/" in result.stdout


def test_complexity_penalty_shrinks_outputs(run_reproduce):
    result = run_reproduce("complexity", datasets="sonar")
    rows = result.rows
    mean_squares = rows[rows["method"] != "LC-A"].groupby("strength")["mean_square"].mean()
    assert mean_squares.is_monotonic_decreasing
    assert mean_squares[1] < mean_squares[0] / 5
    assert rows["vc_dimension"].max() <= 17
    assert len(result.read_table("bounds")) == len(result.read_table("effects")) == 5
