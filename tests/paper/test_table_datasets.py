import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.utils import Bunch

from lcnn.paper.datasets import load_libsvm, load_table
from lcnn.paper.runner.result_store import DatasetNotFoundError
from lcnn.paper.splits import make_stratified_permutation, preprocess_split


@pytest.fixture
def load_modified_table(data_directory, tmp_path):
    """Return a function that transforms a valid table, saves it and loads it."""

    def save_and_load(transform):
        frame = transform(pd.read_csv(data_directory / "tabular/sonar.csv.gz"))
        frame.to_csv(tmp_path / "modified.csv", index=False)
        return load_table([tmp_path], "modified")

    return save_and_load


def replace_cell(frame, value):
    return frame.assign(a=frame["a"].mask(frame.index == 4, value))


def test_load_table_parses_units_and_missing_tokens(load_modified_table):
    def add_units_and_tokens(frame):
        return frame.assign(a=frame["a"].astype(str) + " kg").astype(object).fillna("?")

    expected = load_modified_table(lambda frame: frame).features
    np.testing.assert_array_equal(load_modified_table(add_units_and_tokens).features, expected)


@pytest.mark.parametrize(
    ("transform", "expected_message"),
    [
        (lambda frame: replace_cell(frame.astype({"a": str}), "1o"), "'1o' is not a number"),
        (lambda frame: replace_cell(frame, np.inf), "infinite"),
        (
            lambda frame: frame.rename(columns={"target": "class"})[["class", "a"]],
            "or else the last",
        ),
        (lambda frame: frame.assign(target="yes"), "has 1 in 90 rows"),
        (lambda frame: frame[:6], "6 rows"),
    ],
)
def test_load_table_error_names_invalid_file(load_modified_table, transform, expected_message):
    with pytest.raises(ValueError, match=rf"modified\.csv: .*{expected_message}"):
        load_modified_table(transform)


def test_preprocess_split_ignores_test_rows_when_fitting(data_directory):
    dataset = load_table([data_directory], "sonar")
    train_indices, test_indices = np.arange(60), np.arange(60, 90)
    perturbed_features = dataset.features.copy()
    perturbed_features[test_indices] *= 100
    split, perturbed_split = (
        preprocess_split(X, dataset.labels, train_indices, test_indices)
        for X in (dataset.features, perturbed_features)
    )
    assert np.array_equal(split.X_train, perturbed_split.X_train)
    assert split.X_train.shape == (60, 6)
    assert (split.X_train.min(), split.X_train.max()) == pytest.approx((-1, 1))
    assert np.isnan(dataset.features[::13, 3:]).all()
    assert np.isfinite(split.X_test).all()


def test_stratified_permutation_keeps_class_proportions_in_slices():
    labels = np.repeat([0, 1, 2], [700, 200, 100])
    permutation = make_stratified_permutation(labels, 3)
    assert sorted(permutation) == list(range(1000))
    for start in (0, 333):
        class_counts = np.bincount(labels[permutation[start:][:100]])
        assert class_counts == pytest.approx([70, 20, 10], abs=1)


def test_load_table_decodes_and_validates_download(monkeypatch):
    codes = np.resize([0, 1, 2, np.nan], 625)
    bunch = Bunch(
        data=np.c_[np.arange(625), codes],
        target=np.repeat(["B", "L", "R"], [49, 288, 288]).astype(object),
        feature_names=["weight", "side"],
        categories={"side": ["x", "y", "z"]},
    )
    monkeypatch.setattr(datasets, "fetch_openml", lambda *_, **__: bunch)
    dataset = load_table([], "balance")
    assert np.bincount(dataset.labels).tolist() == [288, 288]
    assert dataset.table["side"][:4].to_pylist() == ["y", "z", None, "x"]
    with pytest.raises(DatasetNotFoundError, match="625 rows, but the paper's has 208"):
        load_table([], "sonar")
    with pytest.raises(DatasetNotFoundError, match="cannot be downloaded"):
        load_table([], "a9a")
    bunch.target = None
    with pytest.raises(DatasetNotFoundError, match="no label"):
        load_table([], "balance")


def test_load_libsvm_assigns_last_downloaded_rows_to_test(monkeypatch):
    bunch = Bunch(data=sparse.eye(48_842, 5, format="csr"), target=np.resize([-1.0, 1.0], 48_842))
    monkeypatch.setattr(datasets, "fetch_openml", lambda *_, **__: bunch)
    assert load_libsvm([], "a9a").partitions.tolist() == ["train"] * 32_561 + ["test"] * 16_281
