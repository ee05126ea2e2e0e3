import json

import numpy as np
import pandas as pd


def test_predict_prints_no_note_for_one_unseen_row(run_cli, write_file, model_path, customers):
    rows = pd.concat([customers] * 20, ignore_index=True)
    rows.loc[0, "plan"] = "platinum"
    assert run_cli("predict", model_path, write_file(rows)).stderr == ""


def test_predict_reports_wholly_missing_column_once(run_cli, write_file, model_path, customers):
    result = run_cli("predict", model_path, write_file(customers.assign(age=np.nan)))
    assert result.stderr == "In 'age', all 200 values are missing, unlike in training.\n"


def test_numeric_option_overrides_identifier_detection(run_cli, write_file, customers):
    command = ["inspect", write_file(customers), "--target", "churn", "--json", "--numeric"]
    assert json.loads(run_cli(*command, "id").stdout)["columns"]["id"]["kind"] == "numeric"
    run_cli(*command, "plan").assert_error("'plan', line 2", "is not a number")
    run_cli(*command, "age", "--categorical", "age").assert_error("'age' cannot be given to both")
