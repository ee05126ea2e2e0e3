"""Behavior that is observable only in a subprocess: imports, pipes and signals."""

import gzip
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

from lcnn.cli.main import _TEXT_COMMAND_PATTERN

LCNN_COMMAND = [sys.executable, "-m", "lcnn"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

requires_signals = pytest.mark.skipif(
    sys.platform == "win32", reason="Windows cannot signal a single process"
)


def trace_imports(*arguments, **subprocess_options):
    """Run `lcnn` in a subprocess, and return its imported modules and standard output."""
    command = [sys.executable, "-X", "importtime", "-m", "lcnn", *arguments]
    process = subprocess.run(command, check=True, **PIPES, **subprocess_options)
    module_names = {line.split("|")[-1].strip() for line in process.stderr.decode().splitlines()}
    return module_names, process.stdout.decode()


def test_help_imports_no_slow_library():
    module_names, stdout = trace_imports("--help")
    assert "typer" in module_names
    assert not module_names & {"numpy", "pyarrow", "sklearn", "torch", "rich"}
    assert all(command in stdout for command in ("demo", "inspect", "fit", "predict", "evaluate"))


def test_predict_reads_gzipped_stdin_without_training_libraries(
    run_cli, model_path, write_file, new_customers
):
    data_path = write_file(new_customers)
    gzipped_data = gzip.compress(data_path.read_bytes())
    module_names, stdout = trace_imports("predict", model_path, "-", input=gzipped_data)
    assert stdout == run_cli("predict", model_path, data_path).stdout
    assert not module_names & {"numba", "sklearn", "torch"}


def test_predict_on_csv_imports_no_slow_library(run_cli, model_path, write_file, new_customers):
    data_path = write_file(new_customers)
    module_names, stdout = trace_imports("predict", model_path, data_path)
    assert stdout == run_cli("predict", model_path, data_path).stdout
    assert not module_names & {"scipy", "narwhals", "numba", "sklearn", "pandas.core"}


@pytest.mark.parametrize(
    ("command", "is_blocked"),
    [
        ("fit rows.csv --target y", True),
        ("predict model.lcnn rows.CSV.gz", True),
        ("fit rows.csv.parquet --target y", False),
        ("evaluate model.lcnn export.csv/rows.parquet", False),
        ("predict model.lcnn rows.csv --reasons 1 --background rows.parquet", False),
    ],
)
def test_pandas_is_blocked_only_if_every_table_is_text(command, is_blocked):
    assert bool(_TEXT_COMMAND_PATTERN.match(command.replace(" ", "\0"))) == is_blocked


def test_predict_exits_silently_on_broken_pipe(model_path, write_file, customers):
    data_path = write_file(pd.concat([customers] * 100))
    with subprocess.Popen([*LCNN_COMMAND, "predict", model_path, data_path], **PIPES) as process:
        assert process.stdout.readline().startswith(b"prediction")
        process.stdout.close()
        assert process.stderr.read() == b""


@requires_signals
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_fit_preserves_previous_model_on_signal(write_file, customers, tmp_path, signal_number):
    data_path = write_file(pd.concat([customers] * 100))
    model_path = write_file("previous model", "m.lcnn")
    with subprocess.Popen(
        [*LCNN_COMMAND, "fit", data_path, "--target", "churn", "-o", model_path],
        # A background test run ignores SIGINT, and the subprocess would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **PIPES,
    ) as process:
        next(line for line in process.stderr if line.startswith(b"Fitting"))
        process.send_signal(signal_number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + signal_number
    assert model_path.read_text() == "previous model"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.lcnn", "table.csv"]


@requires_signals
def test_predict_removes_partial_output_on_sigterm(model_path, write_file, customers, tmp_path):
    header, rows = customers.to_csv(index=False).split("\n", 1)
    data_path = write_file(f"{header}\n{rows * 3000}")
    command = [*LCNN_COMMAND, "predict", model_path, data_path, "-o", tmp_path / "out.csv"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and len(list(tmp_path.iterdir())) == 1:
            time.sleep(0.005)
        process.terminate()
    assert process.returncode == 143 and list(tmp_path.iterdir()) == [data_path]


def test_unknown_option_prints_one_line_with_suggestion(run_cli):
    run_cli("fit", "data.csv", "--taget", "y").assert_error("--taget", "--target")


def test_fit_imports_neither_scikit_learn_nor_numba(write_file, customers, tmp_path):
    arguments = write_file(customers), "--target", "churn", "-o", tmp_path / "m.lcnn"
    module_names, _ = trace_imports("fit", *arguments, "--preset", "fast")
    assert not module_names & {"numba", "sklearn", "torch"}
