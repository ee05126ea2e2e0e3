"""Loading of the tabular datasets, from the `--data` directories or else from OpenML."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn import datasets

from lcnn.data.columns.numeric import NumericColumn
from lcnn.data.io.reader import read_table
from lcnn.data.preprocessing.schema import Schema
from lcnn.paper.published import TABLE_10, load_uci_table
from lcnn.paper.runner.result_store import DatasetNotFoundError

# Only this many of a text column's most frequent values are one-hot encoded.
_MAX_CATEGORIES = 20
_MIN_ROWS = 20
_TABLE_PATH_TEMPLATE = "tabular/{}.csv[.gz]"
_LIBSVM_PATH_TEMPLATE = "libsvm/{}.svm[.gz]"

# Each dataset's OpenML name and version, or its id if an incomplete copy has the same name. A
# download is used only if it has the paper's row count.
_OPENML_DATASETS: dict[str, tuple[str, int] | int] = {
    "pima": ("diabetes", 1),
    "heart_statlog": ("heart-statlog", 1),
    "haberman": ("haberman", 1),
    "hepatitis": ("hepatitis", 1),
    "ionosphere": ("ionosphere", 1),
    "transfusion": ("blood-transfusion-service-center", 1),
    "fertility": ("fertility", 1),
    "australian": ("Australian", 4),
    "crx": ("credit-approval", 1),
    "mammographic": 45557,
    "german": ("credit-g", 1),
    "planning_relax": ("planning-relax", 1),
    "sonar": ("sonar", 1),
    "house_votes": ("vote", 1),
    "balance": ("balance-scale", 1),
    "wholesale": ("wholesale-customers", 1),
    "glass": ("glass", 1),
    "seeds": ("seeds", 1),
    "blogger": ("blogger", 1),
    "ilpd": ("ilpd", 1),
    "teaching_assistant": ("tae", 1),
    "zoo": ("zoo", 1),
    "letter": ("letter", 1),
    "hayes_roth": ("hayes-roth", 1),
    "breast_cancer_wisconsin": ("breast-w", 1),
    "spectf": ("SPECTF", 2),
    "horse_colic": ("colic", 2),
    "miniboone": ("MiniBooNE", 1),
    "a9a": ("a9a", 1),
    "w8a": ("w8a", 1),
    "seismic": ("SensIT-Vehicle-Seismic", 1),
    "webspam": ("webspam_wst", 1),
}


@dataclass(frozen=True)
class TabularDataset:
    """A raw table, its numeric encoding with NaN for missing values, and 0-based labels."""

    table: pa.Table
    features: np.ndarray
    labels: np.ndarray

    def take_rows(self, indices: np.ndarray) -> TabularDataset:
        """Return the rows at `indices`."""
        table = self.table.take(indices)
        return TabularDataset(table, self.features[indices], self.labels[indices])

    def iter_checksum_arrays(self) -> Iterator[np.ndarray]:
        """Yield the arrays that identify the dataset's contents."""
        yield from (np.nan_to_num(self.features, nan=np.inf), self.labels)


class SparseDataset(NamedTuple):
    """A LIBSVM dataset. `partitions` is "train", "validation" or "test" for each row."""

    features: Any
    labels: np.ndarray
    partitions: np.ndarray

    def iter_checksum_arrays(self) -> Iterator[np.ndarray]:
        """Yield the arrays that identify the dataset's contents."""
        yield from (self.features.data, self.features.indices.astype(np.int64), self.labels)


def find_path(directories: Sequence[Path], *relative_paths: str) -> Path | None:
    """Return the first of `relative_paths` that exists, searching `directories` in order."""
    paths = (directory / path for directory in directories for path in relative_paths)
    return next((path for path in paths if path.exists()), None)


def load_table(directories: Sequence[Path], name: str) -> TabularDataset:
    """Read `tabular/NAME.csv.gz`. The label is the column `target`, or else the last column."""
    if not directories:
        return _download_table(name)
    relative_paths = (
        f"{subdirectory}/{name}{suffix}"
        for subdirectory in ("tabular", "tabular_variants", "tuning", ".")
        for suffix in (".csv.gz", ".csv")
    )
    path = find_path(directories, *relative_paths)
    if path is None:
        raise DatasetNotFoundError(f"--data has no {_TABLE_PATH_TEMPLATE.format(name)}.")
    try:
        table = read_table(path)
        target_name = "target" if "target" in table.column_names else table.column_names[-1]
        return _build_dataset(table.drop_columns(target_name), table[target_name])
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def load_libsvm(directories: Sequence[Path], name: str) -> SparseDataset:
    """Read those of `libsvm/NAME.svm.gz`, `NAME.val.svm.gz` and `NAME.t.svm.gz` that exist."""
    if not directories:
        return _download_libsvm(name)
    stems = {"train": name, "validation": f"{name}.val", "test": f"{name}.t"}
    paths = {
        partition: path
        for partition, stem in stems.items()
        if (path := find_path(directories, f"libsvm/{stem}.svm.gz", f"libsvm/{stem}.svm"))
    }
    if not paths:
        raise DatasetNotFoundError(f"--data has no {_LIBSVM_PATH_TEMPLATE.format(name)}.")
    try:
        arrays = datasets.load_svmlight_files(list(map(str, paths.values())))
        matrices, labels = arrays[::2], arrays[1::2]
        return SparseDataset(
            sparse.csr_array(sparse.vstack(matrices)),
            _encode_labels(np.concatenate(labels)),
            np.repeat(list(paths), list(map(len, labels))),
        )
    except (ValueError, EOFError) as error:
        raise ValueError(f"Cannot read the LIBSVM files of {name}: {error}") from error


def _download_table(name: str) -> TabularDataset:
    if name == "iris":
        bunch = datasets.load_iris()
    else:
        bunch = _fetch_openml(name, load_uci_table(3), _TABLE_PATH_TEMPLATE)
    matrix = bunch.data.toarray() if sparse.issparse(bunch.data) else bunch.data
    columns = dict(zip(bunch.feature_names, matrix.T, strict=True))
    for column_name, categories in (bunch.get("categories") or {}).items():
        if column_name in columns:
            columns[column_name] = _decode_categories(columns[column_name], categories)
    labels = bunch.target.astype(str)
    # The paper omits class B (balanced) of the balance scale dataset.
    indices = np.flatnonzero((labels != "B") | (name != "balance"))
    _check_row_count(name, len(indices), int(load_uci_table(3)[name]["rows"]))
    return _build_dataset(pa.table(columns).take(indices), pa.array(labels[indices]))


def _download_libsvm(name: str) -> SparseDataset:
    bunch = _fetch_openml(name, TABLE_10, _LIBSVM_PATH_TEMPLATE)
    n_train, n_validation, n_test = TABLE_10[name]
    _check_row_count(name, len(bunch.target), n_train + n_validation + n_test)
    partitions = np.repeat(["train", "test"], [n_train + n_validation, n_test])
    return SparseDataset(sparse.csr_array(bunch.data), _encode_labels(bunch.target), partitions)


def _fetch_openml(name: str, published_names: Container[str], path_template: str) -> Any:
    remedy = f"Pass a --data directory that contains {path_template.format(name)}."
    if name not in _OPENML_DATASETS or name not in published_names:
        raise DatasetNotFoundError(f"{name} cannot be downloaded. {remedy}")
    key = _OPENML_DATASETS[name]
    query = {"data_id": key} if isinstance(key, int) else {"name": key[0], "version": key[1]}
    try:
        bunch = datasets.fetch_openml(**query, as_frame=False, parser="liac-arff", n_retries=0)
    except (OSError, ValueError, HTTPException) as error:
        raise DatasetNotFoundError(f"Downloading failed ({error}). {remedy}") from error
    if bunch.target is None:
        raise DatasetNotFoundError(f"OpenML's copy of {name} has no label column. {remedy}")
    return bunch


def _check_row_count(name: str, n_rows: int, expected_n_rows: int) -> None:
    if n_rows != expected_n_rows:
        raise DatasetNotFoundError(
            f"OpenML's copy of {name} has {n_rows:,} rows, but the paper's has {expected_n_rows:,}."
        )


def _decode_categories(codes: np.ndarray, categories: Sequence[str]) -> pa.Array:
    return pa.array(categories).take(pa.array(codes, from_pandas=True).cast(pa.int64()))


def _build_dataset(table: pa.Table, target: Any) -> TabularDataset:
    if target.null_count:
        raise ValueError(f"{target.null_count:,} rows have no label. Remove or label them.")
    if not table.num_columns:
        raise ValueError("The table has only the label column. Add at least one feature column.")
    labels = _encode_labels(target.to_numpy(zero_copy_only=False))
    # Numbers arrive as text if they have a unit or an invalid value. Schema.fit parses the former
    # and reports the latter.
    schema, parsed_rows = Schema.fit(table)
    encoded_columns = [
        parsed_rows.numbers[:, schema.numeric_feature_sources.index(index)]
        if isinstance(schema.columns[index], NumericColumn) and not _has_numeric_type(column)
        else _encode_column(column)
        for index, column in enumerate(table.columns)
    ]
    features = np.column_stack(encoded_columns)
    if n_infinite := np.isinf(features).sum():
        raise ValueError(
            f"Features must be finite to be scaled to [-1, 1]; got {n_infinite:,} infinite."
        )
    return TabularDataset(table, features, labels)


def _encode_labels(labels: np.ndarray) -> np.ndarray:
    classes, codes = np.unique(labels, return_inverse=True)
    if len(labels) < _MIN_ROWS:
        raise ValueError(f"A dataset needs at least {_MIN_ROWS} rows; got {len(labels)} rows.")
    if not 2 <= len(classes) <= len(labels) / 2:
        raise ValueError(
            f"The label needs two or more classes of several rows each, but has {len(classes):,} "
            f"in {len(labels):,} rows. A table's label is the column `target`, or else the last "
            "column."
        )
    return codes.astype(np.int64)


def _has_numeric_type(column: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(column.type) or pa.types.is_floating(column.type)


def _encode_column(column: pa.ChunkedArray) -> np.ndarray:
    """Return a numeric column as floats, and any other one-hot encoded, with NaN if missing."""
    if _has_numeric_type(column):
        return column.to_numpy().astype(np.float64)
    texts = pc.fill_null(column.cast(pa.string()), "").to_numpy().astype(str)
    is_missing = texts == ""
    categories, counts = np.unique(texts[~is_missing], return_counts=True)
    n_indicators = 1 if len(categories) == 2 else _MAX_CATEGORIES
    most_frequent = categories[np.argsort(-counts, kind="stable")][:n_indicators]
    return np.where(is_missing[:, None], np.nan, texts[:, None] == most_frequent)
