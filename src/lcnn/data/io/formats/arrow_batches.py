"""The part that all typed formats share: from Arrow record batches to a `TableStream`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pyarrow as pa

from lcnn.common.exceptions import DataError
from lcnn.data.frame import Frame
from lcnn.data.io.read_options import ReadOptions, TableStream
from lcnn.data.typed_cells import convert_pandas_extension

_BATCH_CELLS = 2**19
_PANDAS_INDEX_PREFIX = "__index_level_"


def compute_batch_size(schema: pa.Schema) -> int:
    """Return the number of rows to read at a time."""
    return max(100, _BATCH_CELLS // max(1, len(schema)))


def create_table_stream(
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    source_name: str,
    format_name: str,
    options: ReadOptions,
) -> TableStream:
    """Return the stream of `batches`, which have `schema`, without pandas' unnamed index."""
    column_indices = [
        index
        for index, name in enumerate(schema.names)
        if not name.startswith(_PANDAS_INDEX_PREFIX)
    ]
    column_names = [schema.field(index).name for index in column_indices]
    batch_size = compute_batch_size(schema)

    def convert_batch(batch: pa.RecordBatch) -> Frame:
        batch.validate(full=True)  # Arrow trusts the offsets and the UTF-8 of a file.
        columns = [
            convert_pandas_extension(batch[index], schema.field(index)) for index in column_indices
        ]
        return Frame.from_arrow(pa.record_batch(columns, column_names))

    def read_chunks() -> Iterator[Frame]:
        first_row_number = 1
        with translate_arrow_errors(source_name, format_name):
            for batch in batches:
                for start in range(0, len(batch), batch_size):
                    frame = convert_batch(batch.slice(start, batch_size))
                    locate_row = partial(_format_row_location, first_row_number)
                    yield replace(frame, notation=options.notation, locate_row=locate_row)
                    first_row_number += frame.row_count

    return TableStream(column_names, read_chunks(), format_name)


@contextmanager
def translate_arrow_errors(source_name: str, format_name: str) -> Iterator[None]:
    """Re-raise the errors of a malformed file as DataError."""
    try:
        yield
    except DataError:
        raise
    except (pa.ArrowException, OSError, LookupError, ValueError) as error:
        raise DataError(
            f"{source_name} is a truncated or corrupted {format_name} file ({error})."
        ) from None


def _format_row_location(first_row_number: int, row_index: int) -> str:
    return f"row {first_row_number + row_index}"
