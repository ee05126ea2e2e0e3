"""Feather, which is Arrow's IPC file format, and Arrow's IPC stream format."""

import pyarrow as pa

from lcnn.data.io.formats.arrow_batches import create_table_stream, translate_arrow_errors
from lcnn.data.io.read_options import ReadOptions, TableStream
from lcnn.data.io.streams import ByteSource

_FILE_SIGNATURE = b"ARROW1\0\0"
FEATHER_SIGNATURES = (_FILE_SIGNATURE, b"\xff\xff\xff\xff")

_FORMAT_NAME = "Feather"


def open_feather(source: ByteSource, options: ReadOptions) -> TableStream:
    """Return a stream of the file's rows."""
    with translate_arrow_errors(source.name, _FORMAT_NAME):
        if source.prefix.startswith(_FILE_SIGNATURE):
            reader = pa.ipc.open_file(source.stream)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = batches = pa.ipc.open_stream(source.stream)
        return create_table_stream(reader.schema, batches, source.name, _FORMAT_NAME, options)
