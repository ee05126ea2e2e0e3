"""Reading a file for a fitted model, in chunks and with the model's stored column types."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_list, quote_value
from lcnn.data.column_names import (
    check_unique_names,
    find_column_index,
    find_column_indices,
    match_column_names,
)
from lcnn.data.frame import Frame
from lcnn.data.io.encoding_check import EncodingCheck
from lcnn.data.io.file_metadata import TrainingFileMetadata
from lcnn.data.io.formats import libsvm
from lcnn.data.io.read_options import ReadOptions, TableStream
from lcnn.data.io.reader import open_table, read_all_chunks
from lcnn.data.io.streams import TableSource
from lcnn.data.io.target import build_class_vocabulary, describe_unlabeled_rows
from lcnn.data.parsing.categories import UNSEEN_CODE, FactorizedCells
from lcnn.data.preprocessing.data_checks import PredictionChecker
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.summary.table_summary import TableSummary

_MAX_LISTED_COLUMNS = 4


class PredictionData:
    """An open table whose columns are matched to a model's `schema` and `metadata`."""

    def __init__(
        self,
        table: TableStream,
        schema: Schema,
        metadata: TrainingFileMetadata,
        target_name: str | None,
        is_encoding_detected: bool,
        summary: TableSummary | None,
    ) -> None:
        self._table, self._schema, self._metadata = table, schema, metadata
        self._target_name = target_name or metadata.get("target")
        self._is_libsvm = table.format_description == libsvm.FORMAT_NAME
        self._encoding_check = None
        if is_encoding_detected and table.encoding:
            self._encoding_check = EncodingCheck(schema, table.encoding, metadata.get("encoding"))
        self._checker = PredictionChecker(schema, summary)
        self.column_names = table.column_names if table.has_header else self._infer_column_names()
        self._feature_indices = list(range(len(self.column_names)))
        has_extra_columns = len(self.column_names) > len(schema.columns)
        if not schema.has_column_names and self._target_name and has_extra_columns:
            self._feature_indices.remove(find_column_index(self._target_name, self.column_names))
        if not self._is_libsvm:
            # Report an absent column before any row is read.
            empty_frame = Frame(self.column_names, 0, pa.nulls)
            schema.locate_columns(empty_frame.select_columns(self._feature_indices))
        elif schema.has_column_names:
            raise DataError("The model was fitted on named columns, but a LIBSVM file has none.")

    def iter_chunks(self) -> Iterator[Frame]:
        """Iterate over the remaining chunks, each with all columns of the file."""
        return map(self._align_frame, self._table.chunks)

    def read_rows(self) -> Frame:
        """Return all remaining rows, with all columns of the file."""
        return self._align_frame(read_all_chunks(self._table))

    def select_features(self, chunk: Frame) -> Frame:
        """Return the columns of `chunk` that the model's schema can parse."""
        return chunk.select_columns(self._feature_indices)

    def parse_rows(self, chunk: Frame) -> ParsedRows:
        """Parse the feature columns of `chunk`, and check them for `collect_notes`."""
        features = self.select_features(chunk)
        if self._encoding_check:
            self._encoding_check.check_chunk(features)
        parsed_rows = self._schema.parse_rows(features, estimator_name="the model")
        self._checker.add_batch(features, parsed_rows)
        return parsed_rows

    def find_columns(self, requested_names: Sequence[str]) -> list[int]:
        """Return the indices of `requested_names`. Raise DataError if one is absent or repeated."""
        indices = find_column_indices(requested_names, self.column_names)
        check_unique_names([self.column_names[index] for index in indices], self.column_names)
        return indices

    def read_labeled_rows(self, classes: Sequence[Any]) -> tuple[Frame, np.ndarray]:
        """Return all labeled rows, and the index of each label in `classes`.

        Each label that is not in `classes` gets a distinct negative index.
        """
        target_index = self._find_target_index()
        frame = self.read_rows()
        factorized = FactorizedCells(frame.get_cells(target_index))
        missing_tokens = (*self._metadata.get("missing_labels", ()), *frame.notation.missing_tokens)
        vocabulary = build_class_vocabulary(classes, missing_tokens)
        unknown_labels = [
            text for text in factorized.count_texts() if vocabulary.encode_text(text) == UNSEEN_CODE
        ]
        unknown_codes = {text: -number for number, text in enumerate(unknown_labels, 1)}
        text_codes = [
            unknown_codes.get(text, vocabulary.encode_text(text)) for text in factorized.texts
        ]
        codes = np.array(text_codes)[factorized.indices]
        is_labeled = codes != vocabulary.missing_code
        if not (is_labeled & (codes >= 0)).any():
            actual_labels = f", only {format_list(unknown_labels)}" if unknown_labels else ""
            raise DataError(
                f"Column {quote_value(self.column_names[target_index])} contains none of the "
                f"model's classes ({format_list(vocabulary.categories)}){actual_labels}. "
                "Check --target."
            )
        self._table.notes += describe_unlabeled_rows(frame, np.flatnonzero(~is_labeled))
        if unknown_labels:
            self._table.notes.append(
                f"The model has no class {format_list(unknown_labels)}. Rows with such a label "
                f"count as errors: {(codes < 0).sum():,}."
            )
        return frame.take_rows(np.flatnonzero(is_labeled)), codes[is_labeled]

    def collect_notes(self) -> list[str]:
        """Return the notes for the user about the chunks read so far."""
        return [*self._table.notes, *self._checker.collect_notes()]

    def _find_target_index(self) -> int:
        if self._is_libsvm:
            return 0
        if self._target_name is None:
            raise DataError("The model stores no label column name. Specify it with --target.")
        is_stored_name = self._target_name == self._metadata.get("target")
        if is_stored_name and match_column_names([self._target_name], self.column_names) == [None]:
            raise DataError(
                f"The data lacks the label column {quote_value(self._target_name)}. Add it, or "
                "specify another with --target."
            )
        return find_column_index(self._target_name, self.column_names)

    def _align_frame(self, frame: Frame) -> Frame:
        """Give `frame` the matched column names and, for LIBSVM, the model's feature range."""
        first_index = self._metadata.get("first_index", 1)
        frame = libsvm.align_features(frame, first_index, len(self._schema.columns))
        return replace(frame, column_names=self.column_names)

    def _infer_column_names(self) -> list[str]:
        """Name the columns of a headerless table after the training file's, by their count."""
        column_count = len(self._table.column_names)
        schema_names = [column.name for column in self._schema.columns]
        file_names = self._metadata.get("columns", schema_names)
        non_target_names = [name for name in file_names if name != self._metadata.get("target")]
        for names in (file_names, non_target_names, schema_names):
            if len(names) == column_count:
                return names
        if not self._schema.has_column_names:
            return self._table.column_names
        raise DataError(
            f"The table has no header and {column_count} columns, but the model was fitted on "
            f"{len(non_target_names)} and a label. Use the columns of the training file."
        )


@contextmanager
def open_prediction_data(
    source: TableSource,
    schema: Schema,
    metadata: TrainingFileMetadata,
    options: ReadOptions,
    target_name: str | None = None,
    summary: TableSummary | None = None,
) -> Iterator[PredictionData]:
    """Open `source` for a model. `target_name` overrides the label column in `metadata`."""
    expect_header = schema.has_column_names and metadata.get("header", True)
    expected_names = [column.name for column in schema.used_columns]
    options = replace(
        options,
        expected_names=tuple(expected_names) if expect_header else (),
        expect_header=expect_header,
        known_names=tuple(metadata.get("columns", ())),
    )
    with open_table(source, options) as table:
        if expect_header and not table.has_header and options.header is None:
            raise DataError(
                "No row contains the model's column names "
                f"({format_list(expected_names, _MAX_LISTED_COLUMNS)}). Add a header, or pass "
                "--no-header if the columns are in the order of the training file."
            )
        yield PredictionData(
            table, schema, metadata, target_name, options.encoding is None, summary
        )
