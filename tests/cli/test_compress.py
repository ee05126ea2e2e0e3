import numpy as np
import pandas as pd

import lcnn


def test_compress_output_predicts_from_selected_columns(
    run_cli, write_file, model_path, customers, new_customers, tmp_path
):
    data_path, output_path = write_file(customers), tmp_path / "small.lcnn"
    result = run_cli("compress", model_path, data_path, "-o", output_path, "--max-parameters", 25)
    assert result.exit_status == 0, result.stderr
    compressed_model = lcnn.load(output_path)
    column_names = compressed_model.compression_["columns"]
    assert compressed_model.n_parameters_ <= 25 and "joined" not in column_names
    assert result.stdout.count("selected") == 1 and ", ".join(column_names) in result.stdout

    new_path = write_file(new_customers[column_names], "new.csv")
    predictions = run_cli("predict", output_path, new_path).parse_csv()
    assert (predictions["prediction"] == new_customers["churn"]).mean() > 0.85
    assert "were training rows" in run_cli("evaluate", output_path, data_path).stderr


def test_compress_reuses_group_column_of_fit(run_cli, write_file, tmp_path):
    rng, person_ids = np.random.default_rng(0), np.arange(60).repeat(5)
    frame = pd.DataFrame(rng.normal(size=(60, 8))[person_ids].round(3), columns=list("abcdefgh"))
    frame = frame.assign(person=person_ids, label=rng.integers(2, size=60)[person_ids])
    data_path = write_file(frame)
    model_path, output_path = tmp_path / "model.lcnn", tmp_path / "small.lcnn"
    result = run_cli("fit", data_path, "-t", "label", "--group", "person", "-o", model_path)
    assert result.exit_status == 0

    assert run_cli("compress", model_path, data_path, "-o", output_path).exit_status == 0
    assert max(lcnn.load(output_path).compression_["curve"]["accuracy"]) < 0.7
    ungrouped_path = write_file(frame.drop(columns="person"), "ungrouped.csv")
    result = run_cli("compress", model_path, ungrouped_path, "-o", output_path)
    result.assert_error("--group person")


def test_compress_errors_print_one_line_and_write_no_file(
    run_cli, write_file, model_path, customers, tmp_path
):
    output_path = tmp_path / "small.lcnn"

    def run_compress(*options):
        return run_cli("compress", model_path, write_file(customers), *options)

    run_compress("-o", model_path).assert_error("overwrite")
    run_compress("-o", output_path, "--weight", "mass").assert_error("mass")
    assert "one point" in run_compress("-o", output_path, "--tolerance", 1).stderr
    customers.loc[0, "churn"] = "perhaps"
    run_compress("-o", output_path).assert_error("no class", "1 row")
    assert not output_path.exists()
