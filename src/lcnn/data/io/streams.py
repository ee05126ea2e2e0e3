"""A path or file object as decompressed bytes and as lines of text, with size limits enforced."""

import io
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import quote_value
from lcnn.data.io import limits
from lcnn.data.io.compression import open_decompressed
from lcnn.data.io.read_options import ReadOptions
from lcnn.data.io.text_encoding import (
    detect_encoding,
    find_corrupt_utf8_line,
    find_non_ascii_cell,
    is_legacy_encoding,
)

# A path, "-" for standard input, or a file object.
type TableSource = str | os.PathLike[str] | IO[Any]

BLOCK_CHARS = 2**21

_MAX_COMPRESSION_DEPTH = 2  # Such as a .csv.gz inside a .zip.
_PREFIX_BYTES = 2**22
_READ_BUFFER_BYTES = 2**22
_SIZE_CHECK_THRESHOLD_BYTES = 2**22  # The size of a shorter stream is never checked.
_CPU_CACHE_BYTES = 2**18


class ByteSource:
    """A seekable stream of decompressed bytes. `prefix` holds its first 4 MiB."""

    def __init__(self, stream: IO[bytes], name: str, is_compressed: bool) -> None:
        self.stream = stream
        self._is_compressed = is_compressed
        self.name = name
        self.prefix = stream.read(_PREFIX_BYTES)
        stream.seek(0)

    def check_size(self, max_bytes: int) -> None:
        """Raise DataError if the stream exceeds `max_bytes`, without loading it into memory."""
        offset = self.stream.tell()
        if self._is_compressed:
            byte_count = offset
            while byte_count <= max_bytes and (block := self.stream.read(_READ_BUFFER_BYTES)):
                byte_count += len(block)
        else:
            byte_count = self.stream.seek(0, os.SEEK_END)
        if byte_count > max_bytes:
            raise limits.build_byte_limit_error(self.name, max_bytes)
        self.stream.seek(offset)


class LineReader:
    """Decodes a `ByteSource` by line or by block, with universal newlines.

    `line_number` is the number of lines returned so far. `prefix` is the first block of text.
    If the encoding is a guess, `guessed_cell` is a cell whose text depends on it.
    """

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        self._needs_size_check = not options.streaming
        self.encoding = options.encoding or detect_encoding(source.prefix)
        is_guess = not options.encoding and is_legacy_encoding(self.encoding)
        # A code page would decode such a file without an error, and garble all its other text.
        if is_guess and (line_number := find_corrupt_utf8_line(source.prefix)):
            raise self._build_decoding_error(line_number, "utf-8")
        try:
            # Decoding is strict: `_decode_block` raises on an escaped byte, and names its line.
            self._text_stream = io.TextIOWrapper(source.stream, self.encoding, "surrogateescape")
        except LookupError:
            raise DataError(
                f"Unknown encoding {quote_value(self.encoding)}. Use a name such as utf-8 or "
                "cp1252."
            ) from None
        # A reader can be dropped while `source` is open, and an unclosed wrapper would then warn.
        weakref.finalize(self, self._text_stream.close)
        self.line_number = 0
        self.prefix = self._decode_block()
        self._buffer = io.StringIO(self.prefix)
        self.guessed_cell = find_non_ascii_cell(self.prefix) if is_guess else None

    def describe_encoding(self) -> str:
        """Return the encoding's name, with a decoded cell if it is a guess."""
        example = f" as in {quote_value(self.guessed_cell)}" if self.guessed_cell else ""
        return self.encoding + example

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        if not (line := self._buffer.readline()):
            self._buffer = io.StringIO(self._decode_block())
            if not (line := self._buffer.readline()):
                raise StopIteration
        self.line_number += 1
        return line

    def read_block(self) -> bytes:
        """Return the next block of complete lines as UTF-8, or `b""` at the end of the stream."""
        block = (self._buffer.read() or self._decode_block()).encode()
        # Several times faster than bytes.count, which would stall the parser threads.
        byte_values = np.frombuffer(block, np.uint8)
        for start in range(0, len(byte_values), _CPU_CACHE_BYTES):
            is_newline = byte_values[start : start + _CPU_CACHE_BYTES] == ord("\n")
            self.line_number += int(np.count_nonzero(is_newline))
        return block

    def unread_block(self, block: bytes) -> None:
        """Push `block` back, so that its lines are returned next."""
        self._buffer = io.StringIO(block.decode() + self._buffer.read())
        self.line_number -= block.count(b"\n")

    def seek_line(self, line_number: int) -> None:
        """Reposition the reader so that line `line_number`, counted from 1, is returned next."""
        self._text_stream.seek(0)
        self._buffer, self.line_number = io.StringIO(), 0
        while self.line_number < line_number - 1 and (text := self._decode_block()):
            max_splits = min(line_number - 1 - self.line_number, len(text))
            *skipped_lines, remainder = text.split("\n", max_splits)
            self._buffer = io.StringIO(remainder)
            self.line_number += len(skipped_lines)

    def _decode_block(self) -> str:
        """Decode `BLOCK_CHARS` characters and the remainder of the last line."""
        if self._needs_size_check and self._source.stream.tell() > _SIZE_CHECK_THRESHOLD_BYTES:
            self._source.check_size(limits.MAX_BYTES_IN_MEMORY)
            self._needs_size_check = False
        text = ""
        try:
            text = self._text_stream.read(BLOCK_CHARS)
            text += (line_remainder := self._text_stream.readline(limits.MAX_LINE_BYTES))
            if not text.isascii():
                text.encode()  # Raises on the surrogates that replace undecodable bytes.
        except UnicodeError as error:
            line_number = self.line_number + 1 + text.count("\n", 0, getattr(error, "start", 0))
            raise self._build_decoding_error(line_number, self.encoding) from None
        if len(line_remainder) == limits.MAX_LINE_BYTES:
            line_number = self.line_number + 1 + text.count("\n")
            raise DataError(
                f"Line {line_number} is longer than the limit of {limits.MAX_LINE_BYTES >> 20} MiB."
            )
        text = text.removeprefix("\ufeff")
        return text if text.endswith("\n") or not text else text + "\n"

    def _build_decoding_error(self, line_number: int, encoding: str) -> DataError:
        return DataError(
            f"Line {line_number} of {self._source.name} is not {encoding} text. "
            "Correct the line, or specify the file's encoding with --encoding."
        )


@contextmanager
def open_byte_source(source: TableSource) -> Iterator[ByteSource]:
    """Open `source` for random access. Compression is detected from the content."""
    with ExitStack() as stack:
        stream: Any
        is_path = isinstance(source, str | os.PathLike) and source != "-"
        name = str(source) if is_path else "the input"
        if is_path:
            stream = stack.enter_context(Path(name).open("rb"))
        elif isinstance(source, io.StringIO):
            stream = io.BytesIO(source.read().encode())
        else:
            stream = sys.stdin.buffer if source == "-" else getattr(source, "buffer", source)
        if not is_path or not stream.seekable():
            # Workbooks and Parquet files are read from their end, and a pipe cannot seek.
            temporary_file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, temporary_file)
            stream = temporary_file
        stream.seek(0)
        raw_stream = stream
        for _ in range(_MAX_COMPRESSION_DEPTH):
            stream = stack.enter_context(open_decompressed(stream, name))
        yield ByteSource(stream, name, is_compressed=stream is not raw_stream)
