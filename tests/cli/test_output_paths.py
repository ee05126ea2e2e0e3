import os
import sys

import pytest


@pytest.fixture
def data_path(write_file, customers):
    return write_file(customers)


@pytest.fixture(params=["fit", "predict", "report", "compress"])
def command(request, model_path):
    """The arguments of a command, up to its table."""
    return ["fit", "--target", "churn"] if request.param == "fit" else [request.param, model_path]


@pytest.mark.parametrize("route", ["redirect", "pipe", "hard link"])
def test_command_does_not_overwrite_its_table(command, route, data_path, run_cli, monkeypatch):
    content = data_path.read_bytes()
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, content[:1000])
    os.close(write_descriptor)
    (link_path := data_path.with_name("link.csv")).hardlink_to(data_path)
    with data_path.open() as file, os.fdopen(read_descriptor) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe if route == "pipe" else file)
        result = run_cli(*command, link_path if route == "hard link" else "-", "-o", data_path)
    result.assert_error("would overwrite an input")
    assert data_path.read_bytes() == content


def test_command_does_not_overwrite_part_of_parquet_directory(
    command, customers, run_cli, tmp_path
):
    customers.to_parquet(tmp_path / "table", partition_cols=["plan"])
    part_path = next(tmp_path.rglob("*.parquet"))
    run_cli(*command, tmp_path / "table", "-o", part_path).assert_error("would overwrite an input")


def test_predict_replaces_earlier_output_when_reading_stdin(
    model_path, data_path, write_file, run_cli, monkeypatch
):
    output_path = write_file("earlier\n", "out.csv")
    with data_path.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert run_cli("predict", model_path, "-", "-o", output_path).exit_status == 0
    assert output_path.read_text().startswith("prediction,")


def test_predict_does_not_append_stdout_to_its_table(model_path, data_path, run_cli):
    with data_path.open("a") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        result = run_cli("predict", model_path, data_path)
    result.assert_error("redirected to an input file")


def test_dash_is_never_a_file_name(command, data_path, run_cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    result = run_cli(*command, data_path, "-o", "-")
    if command[0] == "predict":
        assert len(result.parse_csv()) == 200
    else:
        result.assert_error("cannot write to standard output")
    assert list(tmp_path.iterdir()) == [data_path]
