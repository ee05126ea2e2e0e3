import pytest

from lcnn.cli.main import main
from lcnn.paper import EXPERIMENTS
from lcnn.paper.runner.config import describe_settings
from lcnn.paper.runner.reproduction import resolve_settings


def test_missing_data_error_names_path(run_reproduce, tmp_path):
    assert run_reproduce("fnn", data=tmp_path).has_error("No run was executed", "libsvm/a9a.svm")
    assert run_reproduce("fnn", data=None).has_error("Downloading failed (offline)", "libsvm/a9a")
    assert not (tmp_path / "out").exists()
    assert run_reproduce("fnn", data=tmp_path / "absent").has_error("does not exist")


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ({"repeat": 2}, "repeats"),
        ({"repeats": 1.5}, "repeats must be an integer >= 1"),
        ({"folds": 1}, "folds must be an integer >= 2"),
        ({"strengths": "0.1,nan"}, "got nan"),
        ({"methods": "forest"}, "svm_linear"),
    ],
)
def test_invalid_setting_is_rejected(run_reproduce, override, expected_message):
    assert run_reproduce("uci", **override).has_error(expected_message)


def test_unknown_experiment_error_lists_experiments(run_reproduce):
    assert run_reproduce("table3").has_error(*EXPERIMENTS)


def test_reproduce_without_name_lists_experiments(capsys):
    assert main(["reproduce"]) == 0
    stdout = capsys.readouterr().out
    assert all(f"{name:13}{description}" in stdout for name, description in EXPERIMENTS.items())


@pytest.mark.parametrize("preset", ["quick", "default", "full"])
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_described_settings_round_trip(name, preset):
    settings = resolve_settings(name, preset)
    assert resolve_settings(name, overrides=list(describe_settings(settings))[::2]) == settings


@pytest.mark.parametrize("preset", ["default", "full"])
def test_uci_gives_both_networks_the_same_search(preset):
    settings = resolve_settings("uci", preset)
    lcnn_plan, decay_plan = (settings.plan_search(method, False) for method in ("lcnn", "nn_reg"))
    assert repr(lcnn_plan).replace("strength", "decay") == repr(decay_plan)
    _, (schedules, *_) = lcnn_plan
    assert {schedule["learning_rate"] for schedule in schedules} == set(settings.rates)
    assert len({schedule["epochs"] for schedule in schedules}) == len(settings.epoch_factors)
