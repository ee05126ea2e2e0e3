import csv
import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse
from sklearn import datasets

from lcnn.cli.main import main


@pytest.fixture(autouse=True)
def disable_downloads(monkeypatch):
    def raise_offline_error(*_, **__):
        raise OSError("offline")

    monkeypatch.setattr(datasets, "fetch_openml", raise_offline_error)


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str
    directory: Path

    @property
    def rows(self):
        assert self.exit_code == 0, self.stderr
        return pd.read_csv(self.directory / "results.csv")

    def read_table(self, name):
        assert self.exit_code == 0, self.stderr
        with (self.directory / f"{name}.csv").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def has_error(self, *fragments):
        last_line = self.stderr.splitlines()[-1]
        has_fragments = all(fragment in last_line for fragment in fragments)
        return self.exit_code != 0 and last_line.startswith("Error") and has_fragments


@pytest.fixture
def run_reproduce(capsys, data_directory, tmp_path):
    """Return a function that runs `lcnn reproduce --quick`, with extra keywords as `--set`."""

    def run_command(name, *flags, data=data_directory, output="out", **settings):
        arguments = ["reproduce", name, "--quick", "-o", tmp_path / output, *flags]
        arguments += ["--data", data] if data else []
        arguments += [f"--set={key}={value}" for key, value in settings.items()]
        exit_code = main(list(map(str, arguments)))
        return CommandResult(exit_code, *capsys.readouterr(), tmp_path / output)

    return run_command


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    """Small substitute datasets with the layout and names of the real ones."""
    directory = tmp_path_factory.mktemp("data")
    for subdirectory in ("tabular", "tuning", "libsvm", "vision/mnist"):
        (directory / subdirectory).mkdir(parents=True)
    write_tables(directory)
    write_libsvm_files(directory / "libsvm")
    write_images(directory / "vision")
    return directory


def make_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)).round(3), columns=["a", "b", "c"])
    frame["kind"] = rng.choice(["red", "green", "blue"], n_rows)
    frame["target"] = np.where(frame["a"] + 2 * (frame["kind"] == "red") > 0.5, "yes", "no")
    frame.loc[::9, "b"] = frame.loc[::13, "kind"] = np.nan
    return frame


def write_tables(directory):
    datasets.load_iris(as_frame=True).frame.to_csv(directory / "tabular/iris.csv.gz", index=False)
    make_table(90, 0).to_csv(directory / "tabular/sonar.csv.gz", index=False)
    make_table(600, 1).to_csv(directory / "tuning/flights.csv.gz", index=False)


def write_libsvm_files(directory):
    X = sparse.random_array((500, 12), density=0.4, random_state=0).tocsr()
    y = np.where(X[:, :6].sum(axis=1) > X[:, 6:].sum(axis=1), 1, -1)
    rows_by_stem = {
        "a9a": slice(400),
        "a9a.t": slice(400, 500),
        "w8a": slice(400),
        "w8a.t": slice(100),
        "protein.val": slice(300),
    }
    for stem, rows in rows_by_stem.items():
        with gzip.open(directory / f"{stem}.svm.gz", "wb") as file:
            datasets.dump_svmlight_file(X[rows].toarray(), y[rows], file, zero_based=False)


def write_idx(path, array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


def write_images(directory):
    digits = datasets.load_digits()
    images = np.kron(15 * digits.images, np.ones((3, 3))).astype(np.uint8)
    images = np.pad(images, ((0, 0), (2, 2), (2, 2)))
    for prefix, rows in (("train", slice(300)), ("t10k", slice(300, 360))):
        write_idx(directory / f"mnist/{prefix}-images-idx3-ubyte.gz", images[rows])
        write_idx(directory / f"mnist/{prefix}-labels-idx1-ubyte.gz", digits.target[rows])
    for index in range(90):
        partition = "train" if index < 60 else "test"
        class_directory = directory / "cifar10" / partition / f"c{digits.target[index]}"
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index]).convert("RGB").save(class_directory / f"{index}.png")
