"""Detection of a text file's encoding."""

import re

import chardet

# UTF-8 sequences that the bytes of other encodings rarely form by chance: a long one, or a 2-byte
# one inside a word.
_UTF8_EVIDENCE_PATTERN = re.compile(r"[\u0800-\ud7ff]|\w[\x80-\u07ff]|[\x80-\u07ff]\w")
_INVALID_BYTE_PATTERN = re.compile(r"[\udc80-\udcff]")
NON_ASCII_PATTERN = re.compile(r"[^\0-\x7f]")
_DELIMITER_PATTERN = re.compile(r"[,;|\t\n\"'{}]")
_MAX_EXAMPLE_CHARS = 40


def detect_encoding(prefix: bytes) -> str:
    """Return the encoding of the file that starts with `prefix`."""
    encoding = chardet.detect(
        prefix,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        # chardet has no prior, and prefers this rare code page for Western names like São Paulo.
        exclude_encodings=["cp1257"],
        max_bytes=len(prefix) + 1,
    )["encoding"]
    return "utf-8" if encoding in (None, "ascii") else encoding


def find_corrupt_utf8_line(prefix: bytes) -> int | None:
    """Return the number of the first invalid line, if `prefix` is otherwise UTF-8 text."""
    text = prefix.decode(errors="surrogateescape")
    invalid_indices = [match.start() for match in _INVALID_BYTE_PATTERN.finditer(text)]
    if not 0 < len(invalid_indices) <= len(_UTF8_EVIDENCE_PATTERN.findall(text)):
        return None
    return text.count("\n", 0, invalid_indices[0]) + 1


def is_legacy_encoding(encoding: str) -> bool:
    """Return whether `encoding` is a code page, which the bytes of a file cannot prove."""
    return not encoding.lower().startswith("utf")


def find_non_ascii_cell(text: str) -> str | None:
    """Return the first cell of `text` with a non-ASCII character, truncated for display."""
    if not (match := NON_ASCII_PATTERN.search(text)):
        return None
    index, radius = match.start(), _MAX_EXAMPLE_CHARS // 2
    head = _DELIMITER_PATTERN.split(text[max(0, index - radius) : index])[-1]
    return (head + _DELIMITER_PATTERN.split(text[index : index + radius])[0]).strip()
