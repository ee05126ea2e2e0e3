import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from lcnn.cli.main import main


@dataclass
class CommandResult:
    exit_status: int
    stdout: str
    stderr: str

    def parse_csv(self):
        """Assert that the command succeeded, and return its standard output as a data frame."""
        assert self.exit_status == 0, self.stderr
        return pd.read_csv(io.StringIO(self.stdout), keep_default_na=False)

    def assert_error(self, *fragments):
        """Assert that the command failed with one line that contains all `fragments`."""
        assert self.exit_status != 0
        lines = self.stderr.splitlines()
        assert len(lines) == 1, self.stderr
        for fragment in fragments:
            assert fragment in lines[0]


@pytest.fixture
def run_cli(capsys):
    def run_cli(*arguments):
        exit_status = main([str(argument) for argument in arguments])
        return CommandResult(exit_status, *capsys.readouterr())

    return run_cli


@pytest.fixture
def write_file(tmp_path):
    """A function that writes a string verbatim or a data frame as CSV, and returns the path."""

    def write_file(content, name="table.csv", **csv_options):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        else:
            content.to_csv(path, index=False, **csv_options)
        return path

    return write_file


def make_customers(seed, row_count):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"{seed}{row_index:05}" for row_index in range(row_count)],
            "age": rng.integers(18, 80, row_count),
            "spend": rng.normal(900, 400, row_count).round(2),
            "plan": rng.choice(["basic", "gold", "None"], row_count),
            "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, row_count), "D"),
        }
    )
    risk = frame["age"] + 25 * (frame["plan"] == "None") + rng.normal(0, 5, row_count)
    return frame.assign(churn=np.where(risk > 55, "yes", "no"))


@pytest.fixture
def customers():
    return make_customers(0, 200)


@pytest.fixture
def new_customers():
    return make_customers(1, 100)


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """The path of a model that `lcnn fit` fitted on `customers`."""
    directory = tmp_path_factory.mktemp("model")
    data_path, model_path = directory / "customers.csv", directory / "customers.lcnn"
    make_customers(0, 200).to_csv(data_path, index=False)
    assert main(["fit", str(data_path), "--target", "churn", "-o", str(model_path)]) == 0
    return model_path
