import json

import numpy as np
import pandas as pd
import pytest

import lcnn


@pytest.fixture
def data_path(write_file):
    rng = np.random.default_rng(0)
    risk = rng.normal(size=250)
    return write_file(
        pd.DataFrame({"risk": risk, "fraud": 1 * (risk + rng.normal(size=250) > 1.7)})
    )


def test_commands_use_the_fitted_threshold(run_cli, data_path, tmp_path):
    model_path = tmp_path / "model.lcnn"
    options = ["--costs", "false_negative=9,false_positive=1", "--scoring", "average_precision"]
    options += ["--positive", "1", "--class-weight", "1=2"]
    output = run_cli("fit", data_path, "-t", "fraud", "-o", model_path, *options).stdout
    assert output.index("Average precision") < output.index("Lift") < output.index("Accuracy")
    model = lcnn.load(model_path)
    assert (model.pos_label, model.class_weight) == (1, {1: 2})

    for options, threshold in [([], model.threshold_), (["--threshold", "0.4"], 0.4)]:
        predictions = run_cli("predict", model_path, data_path, *options).parse_csv()
        assert predictions["prediction"].equals(1 * (predictions["p_1"] >= threshold))

    scores = json.loads(run_cli("evaluate", model_path, data_path, "--json").stdout)
    assert scores["positive_class"]["threshold"] == model.threshold_
    assert scores["positive_class"]["recall"] == pytest.approx(scores["classes"]["1"]["recall"])
    output = run_cli("evaluate", model_path, data_path).stdout
    assert output.index("Average precision") < output.index("Cost") < output.index("Accuracy")


@pytest.mark.parametrize(
    "options", [["--increasing", "risk"], ["--positive", 0, "--decreasing", 1]]
)
def test_constraints_describe_the_positive_or_last_class(run_cli, data_path, tmp_path, options):
    result = run_cli("fit", data_path, "-t", "fraud", "-o", tmp_path / "model.lcnn", *options)
    assert "p_1 never falls with risk" in result.stdout
    assert "p_1 never falls with risk" in run_cli("inspect", tmp_path / "model.lcnn").stdout
    assert lcnn.load(tmp_path / "model.lcnn").monotonic_cst_ == {"risk": 1}


def test_balanced_classes_lead_with_accuracy(run_cli, model_path, write_file, new_customers):
    assert "Lift" not in run_cli("evaluate", model_path, write_file(new_customers)).stdout


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        (["--costs", "9"], "--costs must have the form NAME=NUMBER; got '9'"),
        (["--decision-metric", "min_recall=80"], "got 80"),
        (["--class-weight", "yes=2"], "--class-weight must be one of '0', '1'; got 'yes'"),
        (["--positive", "2"], "--positive must be one of"),
        (["--scoring", "best"], "best"),
        (["--increasing", "riks"], "Did you mean 'risk'?"),
        (["--increasing", "fraud"], "--increasing needs a feature column; got 'fraud'"),
        (["--increasing", "risk", "--decreasing", "1"], "'risk' cannot be"),
    ],
)
def test_invalid_options_are_named(run_cli, data_path, tmp_path, options, fragment):
    result = run_cli("fit", data_path, "-t", "fraud", "-o", tmp_path / "model.lcnn", *options)
    assert result.exit_status != 0
    assert fragment in result.stderr.splitlines()[-1]
