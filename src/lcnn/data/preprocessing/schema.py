"""`Schema`, the only path from raw input to `ParsedRows`, for both fitting and prediction."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_list, quote_value
from lcnn.common.html_tables import render_html_table
from lcnn.data.column_names import (
    check_unique_names,
    find_column_indices,
    find_similar_name,
    match_column_names,
)
from lcnn.data.columns.base import (
    CellFeatures,
    ColumnFeatures,
    ColumnType,
    FittedColumn,
    ParseContext,
    ValueSummary,
)
from lcnn.data.columns.numeric import NumericColumn
from lcnn.data.columns.registry import deserialize_column, serialize_column
from lcnn.data.columns.statistics import round_stored_fraction
from lcnn.data.conversion import convert_input, convert_matrix_to_frame
from lcnn.data.frame import Frame, Matrix, generate_column_names
from lcnn.data.parallel import map_columns
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.type_inference import ColumnTypeDetector

# Up to this many rows, Arrow's fixed cost per column exceeds that of parsing each cell in Python.
_MAX_FAST_PATH_ROW_COUNT = 16


class Schema:
    """The fitted columns of a model's input.

    Attributes
    ----------
    columns : list of ColumnType
        All training columns in order, including the ignored ones.
    has_column_names : bool
        Whether the training columns had names. If so, later input is matched by name.
    cardinalities : list of int
        The number of categories of each feature in `ParsedRows.codes`.
    numeric_feature_sources, categorical_feature_sources, text_feature_sources : list of int
        For each feature in `ParsedRows.numbers`, `codes` and `texts`, its index in `columns`.
    """

    def __init__(self, columns: Sequence[ColumnType], has_column_names: bool) -> None:
        self.columns = list(columns)
        self.has_column_names = has_column_names
        self.cardinalities: list[int] = []
        self.numeric_feature_sources: list[int] = []
        self.categorical_feature_sources: list[int] = []
        self.text_feature_sources: list[int] = []
        for column_index, column in enumerate(columns):
            self.numeric_feature_sources += [column_index] * column.numeric_feature_count
            self.text_feature_sources += [column_index] * column.text_feature_count
            for cardinality in column.cardinalities:
                self.cardinalities.append(cardinality)
                self.categorical_feature_sources.append(column_index)
        self._column_names = [column.name for column in columns]
        self._used_indices = [index for index, column in enumerate(columns) if column.is_used]
        self._is_all_numeric = all(isinstance(column, NumericColumn) for column in columns)
        self._has_plain_numbers = {
            columns[i].is_plain_number for i in self.numeric_feature_sources
        } == {True}

    @property
    def used_columns(self) -> list[ColumnType]:
        """The columns that the model reads."""
        return [self.columns[column_index] for column_index in self._used_indices]

    @classmethod
    def fit(cls, X: Any, estimator_name: str = "LCNNClassifier") -> tuple[Self, ParsedRows]:
        """Detect and fit the columns of `X`. Return the schema and the parsed rows."""
        return cls.fit_with_details(X, estimator_name)[:2]

    @classmethod
    def fit_with_details(
        cls,
        X: Any,
        estimator_name: str,
        numeric_names: Sequence[str] = (),
        text_names: Sequence[str] = (),
    ) -> tuple[Self, ParsedRows, list[FittedColumn]]:
        """Extend `fit` with the result of each dense column. The names override the types."""
        data = convert_input(X)
        _check_nonempty(data, estimator_name)
        if isinstance(data, np.ndarray):
            results = _fit_matrix_columns(data)
            schema = cls([result.column for result in results], has_column_names=False)
            return schema, ParsedRows.from_matrix(data), results
        if not isinstance(data, Frame):
            return cls._create_for_matrix(data.shape[1]), ParsedRows.from_matrix(data), []
        check_unique_names(data.column_names, data.column_names)
        data = data.mark_numeric(find_column_indices(numeric_names, data.column_names))
        data = data.mark_text(find_column_indices(text_names, data.column_names))
        if conflicts := sorted(data.declared_numeric_names & data.declared_text_names):
            raise DataError(f"{conflicts[0]!r} is in both numeric_features and text_features.")
        detector = ColumnTypeDetector(data)
        results = map_columns(detector.fit_column, len(data.column_names), data.row_count)
        schema = cls([result.column for result in results], data.has_column_names)
        if not schema._used_indices:
            reasons = sorted({result.column.describe_values(result.values) for result in results})
            raise DataError(
                f"No column is usable: each is {' or '.join(reasons)}. "
                "Add a numeric, date, categorical or text column."
            )
        return schema, schema.stack_columns(results), results

    def stack_columns(self, fitted_columns: Sequence[FittedColumn]) -> ParsedRows:
        """Return the training rows, given the `FittedColumn` of each of `columns`."""
        features = (fitted.column.encode_values(fitted.values) for fitted in fitted_columns)
        return self._stack_features(features, len(fitted_columns[0].values))

    def parse_rows(self, X: Any, estimator_name: str = "LCNNClassifier") -> ParsedRows:
        """Parse `X` as at fit. Named columns match in any order; extras are skipped."""
        if isinstance(X, ParsedRows):
            return X
        if type(X) is np.ndarray and X.ndim == 2 and X.dtype.char in "fd":
            data: Matrix | Frame = X
        else:
            data = convert_input(X)
        if not isinstance(data, Frame):
            self._check_column_count(data.shape[1], estimator_name)
            if self._is_all_numeric:
                return ParsedRows.from_matrix(data)
            data = convert_matrix_to_frame(data)
        frame_indices = self.locate_columns(data, estimator_name)
        parsed_rows = self._parse_by_row(data, frame_indices)
        return self._parse_by_column(data, frame_indices) if parsed_rows is None else parsed_rows

    def locate_columns(self, frame: Frame, estimator_name: str = "the model") -> dict[int, int]:
        """Map the index in `columns` of each used column to its index in `frame`."""
        frame_names = frame.column_names
        # A frame can match an unnamed schema by name if it has the generated names.
        if not frame.has_column_names or not (
            self.has_column_names or frame_names[:2] == self._column_names[:2]
        ):
            self._check_column_count(len(frame_names), estimator_name)
            return {column_index: column_index for column_index in self._used_indices}
        if frame_names == self._column_names:
            return {column_index: column_index for column_index in self._used_indices}
        matches = match_column_names(self._column_names, frame_names)
        frame_indices = {
            column_index: frame_index
            for column_index in self._used_indices
            if (frame_index := matches[column_index]) is not None
        }
        if len(frame_indices) < len(self._used_indices):
            raise self._create_absent_columns_error(frame_names, matches, estimator_name)
        check_unique_names([frame_names[index] for index in frame_indices.values()], frame_names)
        return frame_indices

    def summarize_column(self, column_index: int, rows: ParsedRows) -> ValueSummary:
        """Return the distribution in `rows` of the values of `columns[column_index]`."""
        numbers = rows.numbers[:, _find_equal_range(self.numeric_feature_sources, column_index)]
        codes = rows.codes[:, _find_equal_range(self.categorical_feature_sources, column_index)]
        dense_numbers = numbers if isinstance(numbers, np.ndarray) else numbers.toarray()
        texts = rows.texts[:, _find_equal_range(self.text_feature_sources, column_index)]
        features = ColumnFeatures(list(dense_numbers.T), list(codes.T), list(texts.T))
        return self.columns[column_index].summarize_values(features)

    def to_json(self) -> dict[str, Any]:
        """Return the schema's JSON object. The keys are part of the file format."""
        column_count = len(self.columns)
        if not self.has_column_names and self.columns == _create_matrix_columns(column_count):
            return {"n_numbers": column_count}
        stored_columns = [serialize_column(column) for column in self.columns]
        return {"named": self.has_column_names, "columns": stored_columns}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_json`."""
        if "n_numbers" in stored:
            return cls._create_for_matrix(stored["n_numbers"])
        return cls([deserialize_column(column) for column in stored["columns"]], stored["named"])

    def __repr__(self) -> str:
        descriptions = [f"{column.name}: {column.kind}" for column in self.columns]
        return f"Schema({format_list(descriptions, formatter=str)})"

    def _repr_html_(self) -> str:
        rows = [
            (
                column.name,
                column.kind,
                getattr(column, "reason", ""),
                format_list(getattr(column, "categories", ()), 4),
            )
            for column in self.columns
        ]
        caption = f"The model reads {len(self._used_indices):,} of {len(rows):,} columns."
        return render_html_table(caption, ("column", "kind", "reason", "categories"), rows, "<<<<")

    @classmethod
    def _create_for_matrix(cls, column_count: int) -> Self:
        return cls(_create_matrix_columns(column_count), has_column_names=False)

    def _parse_by_row(self, frame: Frame, frame_indices: Mapping[int, int]) -> ParsedRows | None:
        """Parse a small batch without Arrow. Return None if any cell needs `_parse_by_column`."""
        is_small = 0 < frame.row_count <= _MAX_FAST_PATH_ROW_COUNT
        if not is_small or frame.get_rows is None or frame.notation.missing_tokens:
            return None
        if not (rows := frame.get_rows()):
            return None
        features = CellFeatures([], [], [])
        for row in rows:
            for column_index, frame_index in frame_indices.items():
                if not self.columns[column_index].append_cell_features(row[frame_index], features):
                    return None
        return ParsedRows(
            np.array(features.numbers, np.float64).reshape(len(rows), -1),
            np.array(features.codes, np.int32).reshape(len(rows), -1),
            np.array(features.texts, object).reshape(len(rows), -1),
        )

    def _parse_by_column(self, frame: Frame, frame_indices: Mapping[int, int]) -> ParsedRows:
        columns = {
            frame_index: self.columns[column_index]
            for column_index, frame_index in frame_indices.items()
        }
        if extra_tokens := frame.notation.missing_tokens:
            columns = {
                frame_index: replace(column, missing_tokens=(*column.missing_tokens, *extra_tokens))
                for frame_index, column in columns.items()
            }
        context = ParseContext(frame, columns)
        numbers = None
        if frame.get_numbers and not extra_tokens and self._has_plain_numbers:
            numbers = frame.get_numbers([frame_indices[i] for i in self.numeric_feature_sources])
        indices = [
            i for i, column in columns.items() if numbers is None or not column.is_plain_number
        ]

        def parse_column(position: int) -> ColumnFeatures:
            column = columns[indices[position]]
            return column.encode_values(column.parse_cells(context, indices[position]))

        features = map_columns(parse_column, len(indices), frame.row_count)
        return self._stack_features(features, frame.row_count, numbers)

    def _stack_features(
        self,
        all_features: Iterable[ColumnFeatures],
        row_count: int,
        numbers: np.ndarray | None = None,
    ) -> ParsedRows:
        """Stack `all_features`, which have no numbers if `numbers` is given."""
        if numbers is None:
            numbers = np.empty((row_count, len(self.numeric_feature_sources)), order="F")
        codes = np.empty((row_count, len(self.categorical_feature_sources)), np.int32)
        texts = np.empty((row_count, len(self.text_feature_sources)), object)
        number_views, code_views, text_views = iter(numbers.T), iter(codes.T), iter(texts.T)
        for features in all_features:
            for feature in features.numbers:
                next(number_views)[:] = feature
            for feature in features.codes:
                next(code_views)[:] = feature
            for feature in features.texts:
                next(text_views)[:] = feature
        return ParsedRows(numbers, codes, texts)

    def _check_column_count(self, column_count: int, estimator_name: str) -> None:
        # scikit-learn's estimator checks match this message.
        if column_count != len(self.columns):
            raise DataError(
                f"X has {column_count} features, but {estimator_name} is expecting "
                f"{len(self.columns)} features as input."
            )

    def _create_absent_columns_error(
        self, frame_names: Sequence[str], matches: Sequence[int | None], estimator_name: str
    ) -> DataError:
        absent_names = [
            self._column_names[index] for index in self._used_indices if matches[index] is None
        ]
        unmatched_names = [name for index, name in enumerate(frame_names) if index not in matches]
        similar_name = find_similar_name(absent_names[0], unmatched_names)
        noun = "columns" if len(absent_names) > 1 else "column"
        hint = (
            f"Add the missing {noun}."
            if similar_name is None
            else f"Did you mean {quote_value(similar_name)}?"
        )
        return DataError(
            f"The data lacks the {noun} {format_list(absent_names)}, which {estimator_name} was "
            f"fitted on. {hint}"
        )


def _create_matrix_columns(column_count: int) -> list[ColumnType]:
    return [NumericColumn(name) for name in generate_column_names(column_count)]


def _fit_matrix_columns(matrix: np.ndarray) -> list[FittedColumn]:
    missing_counts = np.isnan(matrix).sum(axis=0).tolist()
    return [
        FittedColumn(
            NumericColumn(name, missing_fraction=round_stored_fraction(count / len(matrix))),
            values,
            count,
        )
        for name, values, count in zip(
            generate_column_names(matrix.shape[1]), matrix.T, missing_counts, strict=True
        )
    ]


def _find_equal_range(sorted_values: Sequence[int], value: int) -> slice:
    return slice(bisect_left(sorted_values, value), bisect_right(sorted_values, value))


def _check_nonempty(data: Matrix | Frame, estimator_name: str) -> None:
    shape = (data.row_count, len(data.column_names)) if isinstance(data, Frame) else data.shape
    for size, axis_name in zip(shape, ("sample", "feature"), strict=True):
        # scikit-learn's estimator checks match this message.
        if not size:
            raise DataError(
                f"Found array with 0 {axis_name}(s) (shape={shape}) while a minimum of 1 is "
                f"required by {estimator_name}."
            )
