"""Parquet files and partitioned directories, whose columns keep their stored types."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lcnn.common.exceptions import DataError
from lcnn.data.io import limits
from lcnn.data.io.formats.arrow_batches import (
    compute_batch_size,
    create_table_stream,
    translate_arrow_errors,
)
from lcnn.data.io.read_options import ReadOptions, TableStream
from lcnn.data.io.streams import ByteSource

PARQUET_SIGNATURE = b"PAR1\x15"

_FORMAT_NAME = "Parquet"
# Arrow's default for the legacy INT96 timestamps is nanoseconds, which overflow after 2262.
_INT96_UNIT = "us"
_MAX_DECODED_BATCH_BYTES = 2**26
_PART_SUFFIXES = ("", ".parquet", ".parq", ".pq")  # Hive writes parts without a suffix.


def open_parquet(source: ByteSource, options: ReadOptions) -> TableStream:
    """Check the sizes in the file's metadata, and return a stream of its rows."""
    import pyarrow.parquet  # Slow to import, and most inputs are CSV.

    with translate_arrow_errors(source.name, _FORMAT_NAME):
        schema = pyarrow.parquet.read_schema(source.stream)
        # A long string that is stored once may fill millions of rows, so string columns remain
        # dictionary-encoded until their decoded size is known.
        string_names = [
            field.name for field in schema if field.type in (pa.string(), pa.large_string())
        ]
        file = pyarrow.parquet.ParquetFile(
            source.stream,
            read_dictionary=string_names,
            buffer_size=2**16,
            pre_buffer=False,
            coerce_int96_timestamp_unit=_INT96_UNIT,
        )
        if not options.streaming:
            _check_declared_size(file.metadata, source)
        batches = (
            batch
            for encoded in file.iter_batches(compute_batch_size(schema), use_threads=False)
            for batch in _decode_strings(encoded, set(string_names))
        )
        return create_table_stream(schema, batches, source.name, _FORMAT_NAME, options)


def open_parquet_directory(directory: Path, options: ReadOptions) -> TableStream:
    """Return a stream of the rows of all parts. A `key=value` subdirectory adds a column."""
    import pyarrow.dataset as arrow_dataset  # Slow to import, and rarely needed.

    paths = list(map(str, _find_parts(directory)))
    arguments = {
        "format": arrow_dataset.ParquetFileFormat(coerce_int96_timestamp_unit=_INT96_UNIT),
        "partition_base_dir": str(directory),
    }
    with translate_arrow_errors(f"A part of {directory}", _FORMAT_NAME):
        dataset = arrow_dataset.dataset(paths, partitioning="hive", **arguments)
        # Arrow would drop the columns that the first part lacks, and read the key 01234 as 1234.
        schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
        stored_schema = pa.unify_schemas(schemas, promote_options="permissive")
        key_names = [name for name in dataset.schema.names if name not in stored_schema.names]
        key_schema = pa.schema(dict.fromkeys(key_names, pa.string()))
        schema = pa.unify_schemas([stored_schema, key_schema])
        partitioning = arrow_dataset.partitioning(key_schema, flavor="hive")
        dataset = arrow_dataset.dataset(paths, schema, partitioning=partitioning, **arguments)
        batches = dataset.to_batches(batch_size=compute_batch_size(schema), use_threads=False)
        return create_table_stream(schema, batches, f"A part of {directory}", _FORMAT_NAME, options)


def _find_parts(directory: Path) -> list[Path]:
    """Return the Parquet files below `directory`, with part 9 before part 10."""
    if (directory / "_delta_log").exists() or any(directory.glob("metadata/*.metadata.json")):
        raise DataError(
            f"{directory} is a Delta Lake or Iceberg table, whose files include deleted rows. "
            "Export its current version as Parquet."
        )
    paths = [
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in _PART_SUFFIXES
        and not any(part.startswith((".", "_")) for part in path.relative_to(directory).parts)
        and path.is_file()
        and (path.suffix or _has_signature(path))
    ]
    if not paths:
        raise DataError(f"{directory} is a directory without Parquet files. Give a table's path.")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda run: run[0].zfill(20), str(path)))


def _has_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE


def _check_declared_size(metadata: pa.parquet.FileMetaData, source: ByteSource) -> None:
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    if sum(row_group.total_byte_size for row_group in row_groups) > limits.MAX_BYTES_IN_MEMORY:
        raise limits.build_byte_limit_error(source.name, limits.MAX_BYTES_IN_MEMORY)
    if metadata.num_rows * metadata.num_columns > limits.MAX_CELLS_IN_MEMORY:
        raise limits.build_limit_error(source.name, f"{limits.MAX_CELLS_IN_MEMORY:,} cells")


def _decode_strings(batch: pa.RecordBatch, string_names: set[str]) -> Iterator[pa.RecordBatch]:
    """Yield `batch` in slices of bounded size, with the columns `string_names` decoded."""
    string_indices = [
        index for index, name in enumerate(batch.schema.names) if name in string_names
    ]
    max_row_bytes = sum(
        pc.max(pc.binary_length(batch[index].dictionary)).as_py() or 0 for index in string_indices
    )
    rows_per_slice = max(1, _MAX_DECODED_BATCH_BYTES // (1 + max_row_bytes))
    for start in range(0, len(batch), rows_per_slice):
        columns = batch.slice(start, rows_per_slice).columns
        for index in string_indices:
            columns[index] = columns[index].dictionary_decode()
        yield pa.record_batch(columns, batch.schema.names)
