"""Signatures of unsupported formats, so that an error can name the format and its remedy."""

import re

from lcnn.common.exceptions import DataError

_CONVERT_REMEDY = "Convert it to a CSV, .xlsx or Parquet file."
_EXTRACT_REMEDY = "Extract the table from it."

# Description -> the pattern of the file's first bytes. An exported ".xls" is often HTML.
_UNSUPPORTED_SIGNATURES = {
    "HTML or XML": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|table|\?xml)[\s>]",
    "JSON, but not JSON Lines": rb'(\xef\xbb\xbf)?\s*(\[\s*|(?=\{\s*\n))\{\s*"[^"]*"\s*:',
    "a model file": rb'(?s).{8}\{"__metadata__":',
    "a PDF document": rb"%PDF-",
    "an image": rb"\x89PNG\r\n|\xff\xd8\xff[\xdb-\xef]|GIF8[79]a",
    "an SPSS file": rb"\$FL[23]@\(#\)",
    "a Stata file": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "a SAS file": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB",
    "an R data file": rb"RD[AX][23]\n|X\n\0\0\0",
    "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
    "an SQLite database": rb"SQLite format 3\0",
    "an HDF5 file": rb"\x89HDF\r\n",
    "a NumPy file": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x04\x05]\x95|\x80[\x02\x03][c(\]}]",
    "an ORC file": rb"(?s)ORC.{0,100}?[\0-\x08]",
    "an Avro file": rb"Obj\x01",
    "a Feather version 1 file": rb"FEA1\0",
    "a tar archive": rb"(?s).{257}ustar(\x0000|  \0)",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a\x07",
    "an LZ4 archive": rb'\x04"M\x18',
}


def reject_unsupported_format(prefix: bytes, name: str) -> None:
    """Raise DataError if the file `name`, which starts with `prefix`, has a known other format."""
    for description, signature in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, prefix):
            remedy = _EXTRACT_REMEDY if description.endswith("archive") else _CONVERT_REMEDY
            raise DataError(f"{name} is {description}. {remedy}")
