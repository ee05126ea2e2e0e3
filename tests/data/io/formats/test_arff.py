from datetime import datetime

import pytest

from lcnn.common.exceptions import DataError

HEADER = """@relation r % comment
@attribute\tcount\tinteger % it's whole
@attribute "the note" string
@attribute grade {low, 'very high', 10%}
@data % rows
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("0.7,a,low", [0.7, "a", "low"]),
        ("0.7 , a , low % it's a, comment", [0.7, "a", "low"]),
        ("0.7\ta\t'very high'", [0.7, "a", "very high"]),
        ("1e3 'a b' 10%", [1000, "a b", "10%"]),
        (r"""?,'50% of "it\'s",\t{x}',?""", [None, '50% of "it\'s",\t{x}', None]),
        ("1,a,low,{0.5}", [1, "a", "low"]),
        ("{1 a, 2 'very high'}", [0, "a", "very high"]),
        ("{0 ?}, {2}", [None, None, "low"]),
        ("{}", [0, None, "low"]),
    ],
)
def test_row_is_read_as_format_specifies(line, expected, read_content):
    (row,) = read_content(f"{HEADER}{line}\n").to_pylist()
    assert row == dict(zip(["count", "the note", "grade"], expected, strict=True))


@pytest.mark.parametrize(
    ("date_format", "text", "expected"),
    [
        ("", "2024-02-01T17:05:00", datetime(2024, 2, 1, 17, 5)),
        ('"dd/MM/yyyy"', "01/02/2024", datetime(2024, 2, 1)),
        ("MM/dd/yy", "01/02/24", datetime(2024, 1, 2)),
        ("yyyyMMdd", "20240201", datetime(2024, 2, 1)),
        ("\"d MMM yyyy 'at' h:mm a\"", "1 Feb 2024 at 5:05 PM", datetime(2024, 2, 1, 17, 5)),
        (
            '"yyyy-MM-dd HH:mm:ss.SSSZ"',
            "2024-02-01 18:05:00.250+0100",
            datetime(2024, 2, 1, 17, 5, 0, 250_000),
        ),
        ("HH:mm", "17:05", datetime(1970, 1, 1, 17, 5)),
    ],
)
def test_date_is_parsed_with_declared_format(date_format, text, expected, read_content):
    content = f"@relation r\n@attribute day date {date_format}\n@data\n'{text}'\n?\n"
    assert read_content(content, date_order="mdy")["day"].to_pylist() == [expected, None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "1,a,low\n1,a\n", "Line 7 .* has 2 values, but the header declares 3"),
        (HEADER + "x,a,low\n", "Line 6 has 'x' for 'count'"),
        (HEADER + "1,'a,low\n", "Line 6 .* quote"),
        (HEADER + "{3 a}\n", "Line 6 .* index '3'"),
        ("@relation r\n@attribute bag relational\n", "Line 2 .* 'relational'"),
        ("@relation r\n@attribute day date yyyy-ww\n", "Line 2 .* 'ww'"),
        ("@relation r\n@attribute x real\n", "before @data"),
    ],
)
def test_error_names_line_and_value(content, message, read_content):
    with pytest.raises(DataError, match=message):
        read_content(content)
