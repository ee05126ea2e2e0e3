"""Reading a file for fitting: features, labels, sample weights, groups and notes for the user."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_list, quote_value
from lcnn.data.cells import is_string_array
from lcnn.data.column_names import find_column_index, find_column_indices
from lcnn.data.columns.base import FittedColumn
from lcnn.data.columns.dates import DateColumn
from lcnn.data.columns.ignored import IgnoredColumn
from lcnn.data.frame import Frame
from lcnn.data.io.file_metadata import TrainingFileMetadata
from lcnn.data.io.formats import libsvm
from lcnn.data.io.read_options import ReadOptions, TableStream
from lcnn.data.io.reader import open_table, read_all_chunks
from lcnn.data.io.streams import TableSource
from lcnn.data.io.target import Target, describe_unlabeled_rows, parse_target, validate_target
from lcnn.data.parsing.categories import FactorizedCells
from lcnn.data.parsing.number_scan import scan_numbers
from lcnn.data.parsing.numbers import parse_number_column
from lcnn.data.preprocessing.data_checks import collect_training_notes
from lcnn.data.preprocessing.type_inference import ColumnTypeDetector
from lcnn.data.sampling.splitting import encode_group_cells
from lcnn.data.sampling.time_order import parse_time_cells

type ArgumentRole = Literal["weight", "group", "time"]
# Why a column other than the target is not a feature. Each is also a command line option.
type _NonFeatureRole = Literal["drop"] | ArgumentRole

_MAX_LISTED_COLUMNS = 40


@dataclass(frozen=True)
class ColumnRoles:
    """The columns named in command line options, each by name or by 1-based number."""

    target: str | None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    numeric: Sequence[str] = ()
    text: Sequence[str] = ()


@dataclass(frozen=True)
class TrainingData:
    """The labeled rows of a training file."""

    features: Frame
    target: Target
    sample_weights: np.ndarray | None
    groups: np.ndarray | None
    timestamps: np.ndarray | None
    fitted_columns: list[FittedColumn]  # Every column except the target, in file order.
    format_description: str
    notes: list[str]
    metadata: TrainingFileMetadata

    @property
    def labels(self) -> np.ndarray:
        """The class of each row."""
        return self.target.classes[self.target.codes]


def read_training_data(
    source: TableSource, roles: ColumnRoles, options: ReadOptions
) -> TrainingData:
    """Read `source`, drop its unlabeled rows and infer the type of each feature column."""
    options = replace(options, expected_names=(roles.target,) if roles.target else ())
    with open_table(source, options) as table:
        return _parse_table(table, roles, options)


def _parse_table(table: TableStream, roles: ColumnRoles, options: ReadOptions) -> TrainingData:
    target_index = _find_target_index(table, roles.target)
    index_by_role = _find_role_columns(roles, table.column_names)
    role_by_index = _find_non_feature_columns(
        roles, index_by_role, table.column_names, target_index
    )
    categorical_indices = find_column_indices(roles.categorical, table.column_names)
    numeric_indices = find_column_indices(roles.numeric, table.column_names)
    text_indices = find_column_indices(roles.text, table.column_names)
    _check_declared_types(
        table.column_names,
        numeric=numeric_indices,
        categorical=categorical_indices,
        text=text_indices,
    )
    frame = read_all_chunks(table).mark_numeric(numeric_indices).mark_text(text_indices)
    first_index = libsvm.detect_first_index(frame)
    frame = libsvm.align_features(frame, first_index)
    time_index = index_by_role.get("time")
    if (
        time_index is not None
        and role_by_index[time_index] == "time"
        and _is_date(frame, time_index)
    ):
        del role_by_index[time_index]  # A date stays a feature, since it is never extrapolated.
    feature_indices = [
        index
        for index in range(len(table.column_names))
        if index != target_index and index not in role_by_index
    ]
    if not feature_indices and frame.matrix is None:
        target_name = quote_value(table.column_names[target_index])
        raise DataError(f"The table has no feature column, only the target {target_name}.")

    target, labeled_frame, detector = _parse_target_and_detect_types(
        frame, target_index, feature_indices, categorical_indices, options.notation.missing_tokens
    )
    notes = [*table.notes, *describe_unlabeled_rows(frame, np.flatnonzero(target.codes < 0))]
    if table.guessed_cell:
        notes.append(
            f"The encoding {table.encoding} is a guess, which gives "
            f"{quote_value(table.guessed_cell)}. If that is wrong, pass --encoding."
        )
    target = replace(target, codes=target.codes[target.codes >= 0])
    fitted_columns = {
        column_index: detector.fit_column(feature_index)
        for feature_index, column_index in enumerate(feature_indices)
    }
    notes += [f"In {quote_value(target.name)}, {note}." for note in target.notes]
    notes += collect_training_notes(
        list(fitted_columns.values()), target.codes, "exclude it with --drop {}"
    )
    for column_index, role in role_by_index.items():
        fitted_columns[column_index] = _ignore_column(labeled_frame, column_index, role)

    sample_weights, groups, timestamps = (
        parse_column(labeled_frame, index_by_role[role]) if role in index_by_role else None
        for role, parse_column in ROLE_PARSERS.items()
    )
    return TrainingData(
        features=detector.frame,
        target=target,
        sample_weights=sample_weights,
        groups=groups,
        timestamps=timestamps,
        fitted_columns=[fitted_columns[index] for index in sorted(fitted_columns)],
        format_description=table.format_description + ("" if table.has_header else ", no header"),
        notes=notes,
        metadata=_build_metadata(table, target, first_index, index_by_role),
    )


def parse_sample_weights(frame: Frame, column_index: int) -> np.ndarray:
    """Return a column as sample weights. Raise DataError unless all are finite and >= 0."""
    cells = frame.get_cells(column_index)
    invalid_mask = np.zeros(len(cells), bool)
    if is_string_array(cells):
        invalid_mask = scan_numbers(cells).unparsed_mask
    if not invalid_mask.any():
        sample_weights = parse_number_column(frame, column_index)
        invalid_mask = ~(np.isfinite(sample_weights) & (sample_weights >= 0))
    if invalid_mask.any():
        raise frame.create_cell_error(
            column_index,
            int(invalid_mask.argmax()),
            "is not a valid weight",
            "Give each row a finite number >= 0",
        )
    return sample_weights


def parse_groups(frame: Frame, column_index: int) -> np.ndarray:
    """Return a column as integer group codes. Each row with a missing value is a separate group."""
    return encode_group_cells(frame.get_cells(column_index), frame.notation.missing_tokens)


def parse_times(frame: Frame, column_index: int) -> np.ndarray:
    """Return a column of dates or numbers as floats in the same order, with NaN if missing."""
    times = parse_time_cells(frame.get_cells(column_index), frame.notation)
    if not np.fmin.reduce(times) < np.fmax.reduce(times):
        raise DataError(
            f"The column {quote_value(frame.column_names[column_index])} cannot order the rows. "
            "Give --time a column with at least 2 distinct dates or numbers."
        )
    return times


# The parser of each option whose column becomes an argument of `fit`.
ROLE_PARSERS: dict[ArgumentRole, Callable[[Frame, int], np.ndarray]] = {
    "weight": parse_sample_weights,
    "group": parse_groups,
    "time": parse_times,
}


def _is_date(frame: Frame, column_index: int) -> bool:
    detector = ColumnTypeDetector(frame.select_columns([column_index]))
    return isinstance(detector.fit_column(0).column, DateColumn)


def _find_target_index(table: TableStream, requested_name: str | None) -> int:
    if table.format_description == libsvm.FORMAT_NAME:
        return 0
    if requested_name is None:
        raise DataError(
            "Specify the label column with --target. The columns are "
            f"{format_list(table.column_names, _MAX_LISTED_COLUMNS)}."
        )
    if not table.has_header and not requested_name.isdecimal():
        raise DataError(
            f"There is no column {quote_value(requested_name)}: no header row was detected. Give "
            f"--target a number from 1 to {len(table.column_names)}, or pass --header."
        )
    return find_column_index(requested_name, table.column_names)


def _find_role_columns(roles: ColumnRoles, column_names: Sequence[str]) -> dict[ArgumentRole, int]:
    return {
        role: find_column_index(name, column_names)
        for role in ROLE_PARSERS
        if (name := getattr(roles, role))
    }


def _find_non_feature_columns(
    roles: ColumnRoles,
    index_by_role: dict[ArgumentRole, int],
    column_names: Sequence[str],
    target_index: int,
) -> dict[int, _NonFeatureRole]:
    role_by_index: dict[int, _NonFeatureRole] = dict.fromkeys(
        find_column_indices(roles.drop, column_names), "drop"
    )
    for role, column_index in index_by_role.items():
        role_by_index.setdefault(column_index, role)
    if target_index in role_by_index:
        raise DataError(
            f"The target {quote_value(column_names[target_index])} cannot also be given to "
            f"--{role_by_index[target_index]}."
        )
    return role_by_index


def _check_declared_types(column_names: Sequence[str], **indices_by_option: list[int]) -> None:
    """Raise DataError if two options declare the type of one column."""
    for first, second in combinations(indices_by_option, 2):
        if conflicts := sorted({*indices_by_option[first]} & {*indices_by_option[second]}):
            raise DataError(
                f"Column {quote_value(column_names[conflicts[0]])} cannot be given to both "
                f"--{first} and --{second}."
            )


def _parse_target_and_detect_types(
    frame: Frame,
    target_index: int,
    feature_indices: list[int],
    categorical_indices: list[int],
    missing_tokens: Sequence[str],
) -> tuple[Target, Frame, ColumnTypeDetector]:
    """Return the target of all rows, the labeled rows, and the detector of their feature types.

    Unlabeled rows may contain anything, so they are dropped before type detection. Detection then
    finds the file's missing tokens, which can reveal more unlabeled rows and need a second pass.
    """

    def detect_types(target: Target) -> tuple[Frame, ColumnTypeDetector]:
        is_labeled = target.codes >= 0
        labeled_frame = frame if is_labeled.all() else frame.take_rows(np.flatnonzero(is_labeled))
        features = labeled_frame.mark_categorical(categorical_indices)
        return labeled_frame, ColumnTypeDetector(features.select_columns(feature_indices))

    name, cells = frame.column_names[target_index], frame.get_cells(target_index)
    target = parse_target(name, cells, missing_tokens, observed_missing_tokens=set())
    validate_target(target, is_declared_categorical=target_index in categorical_indices)
    labeled_frame, detector = detect_types(target)
    refined_target = parse_target(name, cells, missing_tokens, detector.observed_missing_tokens)
    if len(refined_target.classes) < len(target.classes):
        return refined_target, *detect_types(refined_target)
    return target, labeled_frame, detector


def _ignore_column(frame: Frame, column_index: int, role: _NonFeatureRole) -> FittedColumn:
    factorized = FactorizedCells(frame.get_cells(column_index))
    missing_count = frame.row_count - factorized.count_texts(frame.notation.missing_tokens).total()
    column = IgnoredColumn(frame.column_names[column_index], reason=f"given to --{role}")
    return FittedColumn(column, factorized.indices, missing_count)


def _build_metadata(
    table: TableStream, target: Target, first_index: int, index_by_role: dict[ArgumentRole, int]
) -> TrainingFileMetadata:
    metadata = TrainingFileMetadata(
        target=target.name,
        columns=table.column_names,
        header=table.has_header,
        encoding=table.encoding,
        missing_labels=list(target.missing_tokens),
        first_index=first_index,
    )
    for role, column_index in index_by_role.items():
        metadata[role] = table.column_names[column_index]
    return metadata
