"""Compression, text encodings and the signatures of unsupported formats."""

import io
import zipfile
from compression import bz2, gzip, lzma, zstd

import pandas as pd
import pytest

from lcnn.common.exceptions import DataError

CSV = b"x,label\n" + b"1.5,a\n2.5,b\n" * 20


def build_zip(entries):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, entry in entries.items():
            archive.writestr(name, entry)
    return content.getvalue()


def compress_zip(content):
    return build_zip({"d/": "", "d/README.md": "Hi", "d/table": content, "__MACOSX/._table": "x"})


COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstd.compress, compress_zip]


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compressed_file_equals_plain_file(compress, read_content, build_sheet):
    expected = read_content(CSV).to_pydict()
    workbook = build_sheet([list(expected), *zip(*expected.values(), strict=True)])
    for content in (CSV, gzip.compress(CSV), workbook, pd.DataFrame(expected).to_parquet()):
        assert read_content(compress(content)).to_pydict() == expected


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_truncated_compressed_file_is_rejected(compress, read_content):
    with pytest.raises(DataError, match=r"truncated|not a readable"):
        read_content(compress(CSV)[:-9])


def test_zip_of_several_tables_lists_them(read_content):
    with pytest.raises(DataError, match=r"'train\.csv', 'test\.csv'"):
        read_content(build_zip({"train.csv": CSV, "test.csv": CSV}))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Köln", "Orléans", "Málaga"]),
        ("cp1252", ["Besançon", "Nîmes"]),
        ("cp1252", ["São Paulo", "Zürich", "Oslo"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1251", ["Москва", "Казань"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
        ("cp932", ["東京", "大阪"]),
        ("gb18030", ["北京", "上海", "女", "女", "女", "女", "女"]),
    ],
)
def test_legacy_encoding_is_detected(encoding, words, read_content):
    text = "city,x\n" + "".join(f"{word},1.5\n" for word in words * 10)
    assert read_content(text.encode(encoding))["city"].to_pylist() == words * 10


@pytest.mark.parametrize("word", ["Köln", "Москва", "東京"])
@pytest.mark.parametrize("row_count", [1, 50])
@pytest.mark.parametrize("invalid_byte", [b"\xe9", b"\xff", b"\x92"])
def test_invalid_byte_in_utf8_is_located(word, row_count, invalid_byte, read_content):
    content = b"city,x\nBonn,1\na" + invalid_byte + b",2\n" + f"{word},1\n".encode() * row_count
    with pytest.raises(DataError, match=r"Line 3 .* not utf-8.*--encoding"):
        read_content(content)


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_file_is_rejected_by_name(version, read_content):
    content = io.BytesIO()
    pd.DataFrame({"x": [1.5]}).to_stata(content, version=version)
    with pytest.raises(DataError, match="is a Stata file"):
        read_content(content.getvalue())


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (b"$FL2@(#) IBM SPSS STATISTICS\x02\0\0\0\xff", "an SPSS file"),
        (gzip.compress(b"X\n\0\0\0\x03\0\x04"), "an R data file"),
        (b"ORC\n\x0b\n\x02\0\0\xff", "an ORC file"),
        (b"SQLite format 3\0\x10\0", "an SQLite database"),
        (b'{\n  "x": [1, 2]\n}', "JSON, but not JSON Lines"),
        (b'{"x":{"0":1,"1":2},"y":{"0":1,"1":2}}', "JSON, but not JSON Lines"),
    ],
)
def test_unsupported_format_is_rejected_by_name(content, description, read_content):
    with pytest.raises(DataError, match=f"is {description}"):
        read_content(content)
