"""A failed `lcnn fit` reports its cause and leaves the previous model file intact."""

import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
from sklearn.datasets import load_wine

import lcnn
from lcnn.cli.main import main

X, y = load_wine(return_X_y=True)
PREVIOUS_MODEL = "the previous model"

requires_posix = pytest.mark.skipif(
    sys.platform == "win32", reason="needs POSIX limits and signals"
)


@pytest.fixture
def fit_arguments(tmp_path):
    pd.DataFrame(X).add_prefix("x").assign(wine=y).to_csv(tmp_path / "wine.csv", index=False)
    (tmp_path / "m.lcnn").write_text(PREVIOUS_MODEL)
    return ["fit", str(tmp_path / "wine.csv"), "--target", "wine", "-o", str(tmp_path / "m.lcnn")]


def run_cli_after_setup(setup, arguments):
    imports = "import os, resource, signal, sys; from lcnn.cli.main import main"
    code = f"{imports}\n{setup}\nsys.exit(main())"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


@requires_posix
def test_fit_killed_while_saving_keeps_previous_model(fit_arguments, tmp_path):
    process = run_cli_after_setup(
        "os.fsync = lambda _: signal.raise_signal(signal.SIGKILL)", fit_arguments
    )
    assert process.returncode == -signal.SIGKILL
    assert (tmp_path / "m.lcnn").read_text() == PREVIOUS_MODEL
    assert main(fit_arguments) == 0
    assert lcnn.load(tmp_path / "m.lcnn").score(X, y) > 0.9


@requires_posix
def test_fit_reports_full_disk_and_keeps_previous_model(fit_arguments, tmp_path):
    process = run_cli_after_setup(
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))", fit_arguments
    )
    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert process.stderr.splitlines()[-1] == f"Error: {tmp_path / 'm.lcnn'}: File too large."
    assert (tmp_path / "m.lcnn").read_text() == PREVIOUS_MODEL
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.lcnn", "wine.csv"]


@pytest.mark.parametrize("read_only_name", ["m.lcnn", "."])
def test_fit_rejects_read_only_output_before_training(
    fit_arguments, tmp_path, capsys, read_only_name
):
    (tmp_path / read_only_name).chmod(0o555)
    if os.access(tmp_path / read_only_name, os.W_OK):
        pytest.skip("file permissions do not apply to this user")
    assert main(fit_arguments) == 1
    assert capsys.readouterr().err == f"Error: {tmp_path / 'm.lcnn'}: Permission denied.\n"
    assert (tmp_path / "m.lcnn").read_text() == PREVIOUS_MODEL


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("x,wine\n1,a\n2,a\n3,a\n", "class"), ("x,wine\n1,a\n2,b\n", "rows")],
)
def test_fit_rejects_one_class_and_two_rows(
    fit_arguments, tmp_path, capsys, text, expected_message
):
    (tmp_path / "wine.csv").write_text(text)
    assert main(fit_arguments) == 1
    assert expected_message in capsys.readouterr().err.splitlines()[-1]
    assert (tmp_path / "m.lcnn").read_text() == PREVIOUS_MODEL
