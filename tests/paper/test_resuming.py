import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import pandas as pd
import pytest

from lcnn.cli.main import main
from lcnn.paper.experiments import uci
from lcnn.paper.runner.result_store import ResultStore, Run

SMALL_SETTINGS = {"datasets": "sonar", "methods": "svm_linear,lcnn"}


@pytest.fixture
def run_small_uci(run_reproduce):
    return partial(run_reproduce, "uci", **SMALL_SETTINGS)


def get_deterministic_columns(result):
    return result.rows.drop(columns=["fit_seconds", "invocation"])


def test_resume_after_kill_gives_same_results(run_small_uci, data_directory, tmp_path):
    results_path = tmp_path / "out" / "results.csv"
    command = [sys.executable, "-m", "lcnn", "reproduce", "uci", "--quick"]
    command += ["--data", data_directory, "-o", results_path.parent]
    command += [f"--set={key}={value}" for key, value in SMALL_SETTINGS.items()]
    with subprocess.Popen([*command, "--set=repeats=500"], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not results_path.exists():
            time.sleep(0.005)
        os.kill(process.pid, signal.SIGKILL)
    with results_path.open("a") as file:
        file.write("sonar,lcnn,499,1,0.")
    n_repeats = results_path.read_text().count("\n") // 4 + 2
    resumed = run_small_uci(repeats=n_repeats)
    assert set(resumed.rows["invocation"]) == {1, 2}
    uninterrupted = run_small_uci(output="uninterrupted", repeats=n_repeats)
    pd.testing.assert_frame_equal(*map(get_deterministic_columns, (resumed, uninterrupted)))


def test_resume_skips_completed_runs_and_redraw_needs_no_data(run_small_uci, run_reproduce):
    result = run_small_uci()
    stored_bytes = (result.directory / "results.csv").read_bytes()
    assert run_small_uci().stdout == result.stdout
    (result.directory / "table4.csv").unlink()
    assert run_reproduce("uci", "--redraw", data=None).stdout == result.stdout
    assert (result.directory / "table4.csv").exists()
    assert (result.directory / "results.csv").read_bytes() == stored_bytes


def test_resume_accepts_byte_order_mark_and_crlf(run_small_uci):
    result = run_small_uci()
    path = result.directory / "results.csv"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert run_small_uci().stdout == result.stdout
    assert list(run_small_uci(repeats=2).rows["invocation"]) == [1] * 4 + [2] * 4


def test_resume_reports_corrupt_line_number(run_small_uci):
    path = run_small_uci().directory / "results.csv"
    path.write_text(path.read_text().replace("sonar,lcnn,0,0,", "sonar,lcnn,"))
    assert run_small_uci().has_error("Line 3", "corrupt")


def test_result_store_rejects_concurrent_writer(tmp_path):
    first_store, second_store = ResultStore(tmp_path), ResultStore(tmp_path)
    for store in (first_store, second_store):
        store.load_results("fnn")
    with first_store.claim_directory({}, {}), second_store.claim_directory({}, {}):
        first_store.execute_in_parallel("", [Run({"method": "a"}, lambda: {"accuracy": 0.5})])
        with pytest.raises(ValueError, match="one command per directory"):
            second_store.execute_in_parallel("", [Run({"method": "b"}, lambda: {"accuracy": 0.7})])
    second_store.load_results("fnn")
    assert second_store.get_distinct_values("method") == ["a"]


def test_get_fit_seconds_uses_single_invocation(tmp_path):
    store = ResultStore(tmp_path)
    columns = ("method", "invocation", "fit_seconds")
    runs = [("a", 1, 9.0), ("a", 2, 1.0), ("b", 2, 2.0), ("b", 3, 7.0)]
    store.rows = [dict(zip(columns, run, strict=True)) for run in runs]
    assert store.get_fit_seconds() == {"a": [1.0], "b": [2.0]}


def test_resume_rejects_different_settings_experiment_or_data(
    run_small_uci, run_reproduce, data_directory, tmp_path
):
    directory = run_small_uci().directory
    stored_bytes = (directory / "results.csv").read_bytes()
    assert run_small_uci(epochs=5).has_error("different settings", "epochs=30", "--restart")
    assert run_reproduce("fnn", "--restart").has_error("contains the results of uci")
    other_data_directory = tmp_path / "other"
    other_data_directory.mkdir()
    shutil.copy(data_directory / "tabular/iris.csv.gz", other_data_directory / "sonar.csv.gz")
    assert run_small_uci(data=other_data_directory).has_error("different copy of sonar")
    assert (directory / "results.csv").read_bytes() == stored_bytes

    (directory / "notes.txt").write_text("user content")
    assert len(run_small_uci("--restart", epochs=5).rows) == 4
    assert (directory / "notes.txt").exists()


def test_restart_preserves_unrelated_results_file(run_small_uci, tmp_path):
    (tmp_path / "results.csv").write_text("user content")
    assert run_small_uci("--restart", output=".").has_error("Use a new directory")
    assert (tmp_path / "results.csv").read_text() == "user content"


def test_quick_trial_uses_separate_default_directory(data_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["reproduce", "uci", f"--data={data_directory}"]
    command += ["--set=methods=svm_linear", "--set=repeats=1"]
    for flags in (["--quick"], []):
        assert main([*command, *flags]) == 0
        assert ("--quick trial" in capsys.readouterr().out) == bool(flags)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["uci", "uci-quick"]


def test_keyboard_interrupt_reports_stored_runs(run_small_uci, monkeypatch):
    allowed_calls, execute_run = iter(range(3)), uci._execute_run

    def interrupt_fourth_run(*arguments):
        if next(allowed_calls, None) is None:
            raise KeyboardInterrupt
        return execute_run(*arguments)

    monkeypatch.setattr(uci, "_execute_run", interrupt_fourth_run)
    result = run_small_uci("--restart")
    assert result.exit_code == 130
    assert "with 3 runs stored" in result.stderr
    assert "without --restart to resume" in result.stderr


def test_resume_warns_about_missing_dataset(run_small_uci, tmp_path):
    run_small_uci()
    resumed = run_small_uci(data=tmp_path, repeats=2)
    assert len(resumed.rows) == 4
    assert "Warning: Some stored runs cannot be resumed. sonar is missing" in resumed.stderr
