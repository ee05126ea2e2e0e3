"""Weka's ARFF format, whose header declares the type of each column."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import batched
from typing import Any

import pyarrow as pa

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_count, format_list, quote_value
from lcnn.data.frame import Frame
from lcnn.data.io.formats.arff_header import (
    ArffSyntaxError,
    Attribute,
    parse_attribute,
    parse_date,
    split_fields,
    split_tokens,
    translate_date_format,
    unquote_token,
)
from lcnn.data.io.read_options import ReadOptions, TableStream
from lcnn.data.io.streams import LineReader

ARFF_SIGNATURE = re.compile(r"(?:\s*+%.*+)*+\s*+@relation\s", re.IGNORECASE)

_CHUNK_CELLS = 2**19
_MISSING_VALUES = ("?", "")
_NEEDS_TOKENIZER_PATTERN = re.compile(r"""['"%{]""")
_IGNORED_KEYWORDS = ("@relation", "@inputs", "@input", "@outputs", "@output")  # KEEL's too.
_WEIGHT_NOTE = "Ignored the ARFF row weights. To use them, add them as a column for --weight."


def open_arff(lines: LineReader, options: ReadOptions) -> TableStream:
    """Parse the ARFF header, and return a stream of the data rows."""
    with _locate_syntax_errors(lines):
        attributes = _read_attributes(lines)
    column_names = [attribute.name for attribute in attributes]
    notes: list[str] = []

    def build_frame(rows: Sequence[tuple[int, list[str]]]) -> Frame:
        line_numbers = [line_number for line_number, _ in rows]
        column_texts = zip(*(texts for _, texts in rows), strict=True)
        convert_column = partial(_convert_column, line_numbers=line_numbers)
        return Frame.from_columns(
            column_names,
            list(map(convert_column, attributes, column_texts, strict=True)),
            notation=options.notation,
            locate_row=lambda row_index: f"line {line_numbers[row_index]}",
        )

    rows_per_chunk = max(1, _CHUNK_CELLS // len(attributes))
    return TableStream(
        column_names,
        map(
            build_frame, batched(_read_rows(lines, attributes, notes), rows_per_chunk, strict=False)
        ),
        f"ARFF, {lines.describe_encoding()}",
        encoding=lines.encoding,
        guessed_cell=lines.guessed_cell,
        notes=notes,
    )


def _read_attributes(lines: LineReader) -> list[Attribute]:
    """Read the header, through its `@data` line."""
    attributes = []
    for line in lines:
        keyword = re.split(r"[\s%]", line.strip(), maxsplit=1)[0].lower()
        if keyword == "@attribute":
            attributes.append(parse_attribute(split_tokens(line)[1:]))
        elif keyword == "@data" and attributes:
            return attributes
        elif keyword and keyword not in _IGNORED_KEYWORDS:
            expected = "@attribute or @data" if attributes else "@attribute"
            raise ArffSyntaxError(f"starts with {quote_value(keyword)} instead of {expected}")
    raise ArffSyntaxError("ends the file before @data")


def _read_rows(
    lines: LineReader, attributes: Sequence[Attribute], notes: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and its unquoted values."""
    sparse_defaults = [
        attribute.categories[0]
        if attribute.categories
        else "0"
        if attribute.kind == "numeric"
        else ""
        for attribute in attributes
    ]
    with _locate_syntax_errors(lines):
        for line in lines:
            texts = line.split(",")
            if len(texts) == len(attributes) > 1 and not _NEEDS_TOKENIZER_PATTERN.search(line):
                yield lines.line_number, list(map(str.strip, texts))
            elif tokens := split_tokens(line):
                if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
                    notes[:] = [_WEIGHT_NOTE]
                    tokens = tokens[: -4 if tokens[-4] == "," else -3]
                if tokens[:1] == ["{"]:
                    yield lines.line_number, _parse_sparse_row(tokens, sparse_defaults)
                else:
                    yield lines.line_number, _parse_dense_row(tokens, len(attributes))


def _parse_dense_row(tokens: list[str], attribute_count: int) -> list[str]:
    """Split at commas or, if that gives the wrong count, also at whitespace."""
    if len(fields := split_fields(tokens)) == attribute_count:
        return fields
    if len(words := [unquote_token(token) for token in tokens if token != ","]) == attribute_count:
        return words
    value_count = len(fields) if "," in tokens else len(words)
    raise ArffSyntaxError(
        f"has {format_count(value_count, 'value')}, but the header declares {attribute_count:,}"
    )


def _parse_sparse_row(tokens: list[str], defaults: list[str]) -> list[str]:
    """Parse `{index value, ...}`. An omitted number is 0, and an omitted category is the first."""
    words = [token for token in tokens[1:-1] if token != ","]
    if tokens[-1] != "}" or len(words) % 2:
        raise ArffSyntaxError("is not of the form {index value, index value}")
    texts = defaults.copy()
    for index, token in batched(words, 2, strict=True):
        if not (index.isdecimal() and len(index) < 10 and int(index) < len(texts)):
            raise ArffSyntaxError(
                f"has the index {quote_value(index)}, which is not from 0 to {len(texts) - 1}"
            )
        texts[int(index)] = unquote_token(token)
    return texts


def _convert_column(
    attribute: Attribute, texts: Sequence[str], line_numbers: Sequence[int]
) -> pa.Array:
    """Return `texts` as cells of the declared type. Raise DataError for an invalid one."""
    parse_text: Callable[[str], Any]
    match attribute.kind:
        case "numeric":
            parse_text, cell_type, expected = float, pa.float64(), "a number"
        case "date":
            strptime_format = translate_date_format(attribute.date_format or "")
            parse_text = partial(parse_date, strptime_format=strptime_format)
            cell_type = pa.timestamp("us")
            expected = f"a date of the form {attribute.date_format or 'ISO 8601'}"
        case "nominal":
            parse_text = {category: category for category in attribute.categories}.__getitem__
            cell_type, expected = pa.string(), f"one of {format_list(attribute.categories)}"
        case _:
            parse_text, cell_type, expected = str, pa.string(), "text"
    value_by_text = {}
    for text in dict.fromkeys(texts):
        try:
            value_by_text[text] = None if text in _MISSING_VALUES else parse_text(text)
        except KeyError, OverflowError, ValueError:
            raise DataError(
                f"Line {line_numbers[texts.index(text)]} has {quote_value(text)} for "
                f"{quote_value(attribute.name)}, which the ARFF header declares as {expected}. "
                "Correct the line, or write ? for a missing value."
            ) from None
    cells = pa.array(list(map(value_by_text.__getitem__, texts)), cell_type)
    return cells.dictionary_encode() if attribute.kind == "nominal" else cells


@contextmanager
def _locate_syntax_errors(lines: LineReader) -> Iterator[None]:
    try:
        yield
    except ArffSyntaxError as error:
        raise DataError(f"Line {lines.line_number} of the ARFF file {error}.") from None
