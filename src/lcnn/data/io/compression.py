"""Transparent decompression of gzip, bzip2, xz, Zstandard and single-table zip files."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import PurePosixPath
from typing import IO

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_list

ZIP_SIGNATURE = b"PK\x03\x04"
# What zipfile raises for a corrupted, encrypted or unsupported archive.
ZIP_ERRORS = (zipfile.BadZipFile, EOFError, OSError, RuntimeError, UnicodeError, zlib.error)

# Signature -> standard library module, and its exception unless that is OSError. The modules are
# optional parts of a Python build, so they are imported on demand.
_CODECS = {
    rb"\x1f\x8b": ("compression.gzip", None),
    rb"BZh[1-9](1AY&SY|\x17rE8P)": ("compression.bz2", None),
    rb"\xfd7zXZ\0": ("compression.lzma", "LZMAError"),
    rb"\(\xb5/\xfd": ("compression.zstd", "ZstdError"),
}
_SIGNATURE_BYTES = 10
_WORKBOOK_ENTRY_PATTERN = re.compile(r"xl/.*|\[Content_Types\]\.xml|mimetype|content\.xml")
_AUXILIARY_ENTRY_PATTERN = re.compile(r"\.|(readme|licen[cs]e)\b", re.IGNORECASE)


@contextmanager
def open_decompressed(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """Yield a seekable stream of the decompressed content, or `stream` if it is uncompressed."""
    prefix = stream.read(_SIGNATURE_BYTES)
    stream.seek(0)
    for signature, (module_name, error_name) in _CODECS.items():
        if re.match(signature, prefix):
            module = import_module(module_name)
            error_type = getattr(module, error_name) if error_name else OSError
            with _translate_errors(name, error_type), module.open(stream) as decompressed_stream:
                yield decompressed_stream
            return
    if not prefix.startswith(ZIP_SIGNATURE):
        yield stream
        return
    try:
        entry_stream = _open_table_entry(zipfile.ZipFile(stream), name)
    except ZIP_ERRORS as error:
        raise DataError(f"{name} is not a readable workbook or zip archive ({error}).") from None
    if entry_stream is None:
        stream.seek(0)
        yield stream
    else:
        with _translate_errors(name, zipfile.BadZipFile), entry_stream:
            yield entry_stream


def _open_table_entry(archive: zipfile.ZipFile, name: str) -> IO[bytes] | None:
    """Open the only data file in `archive`. Return None if the archive is itself a workbook."""
    if any(map(_WORKBOOK_ENTRY_PATTERN.fullmatch, archive.namelist())):
        return None
    entry_names = [
        entry.filename
        for entry in archive.infolist()
        if not entry.is_dir()
        and not _AUXILIARY_ENTRY_PATTERN.match(PurePosixPath(entry.filename).name)
    ]
    if len(entry_names) != 1:
        content = format_list(entry_names) if entry_names else "no data file"
        raise DataError(f"The zip archive {name} contains {content}. Extract one table from it.")
    return archive.open(entry_names[0])


@contextmanager
def _translate_errors(name: str, error_type: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (error_type, OSError, EOFError, zlib.error) as error:
        if getattr(error, "errno", None):  # A system call failed, such as a write to the output.
            raise
        raise DataError(
            f"The compressed file {name} is truncated or corrupted ({error})."
        ) from None
