"""Fuzz targets of the cell parsers. Each line of the input is one cell of a column."""

import json
import random
import re
from contextlib import suppress
from functools import partial

import pyarrow as pa
from numpy.testing import assert_array_equal

from lcnn.common.exceptions import DataError
from lcnn.data.frame import Frame, Notation
from lcnn.data.io.typed_table import convert_to_arrow_table
from lcnn.data.parsing.date_scan import DateScan
from lcnn.data.parsing.durations import parse_durations
from lcnn.data.parsing.number_scan import scan_numbers
from lcnn.data.parsing.numbers import parse_number_column
from lcnn.data.preprocessing.schema import Schema

VARIANT_COUNT = 500
TOKEN_PATTERN = re.compile(r"\d+|[A-Za-z]+|.")
COLUMNS = {
    "numbers": [
        ["1,234.5", "-2", "(3.25)", "4-", "1e3", "NA", " .5 ", "inf"],
        ["1.234,5", "2,5", "1 000", "1'000", "−3", "４"],
        ["<1", "1", "2", "3", ">20", "≤ 0.25", "6+", "~5"],
        ["Less than 1 year", "1", "2", "3", "4 or more", "over 9"],
        ["$67,349", "($2.50)", "<$5", "-$3", "$4", "$7"],
        ["12%", "0,5 %", "7%"],
        ["67.349 €", "900 €"],
        ["1 day", *(f"{count} days" for count in range(2, 14))],
    ],
    "dates": [
        ["2024-01-31", "2024-02-29 17:01:37.5", "NaT", "9999-12-31"],
        ["2024-03-01T12:00Z", "2024-03-01 17:30+05:30", "2024-03-01T11:30-0030"],
        ["08/13/2023 05:01:37 PM", "1/2/23 5pm", "2023/08/08 6:07:50 PM GMT+5:30"],
        ["Wed Oct 10 20:19:24 PDT 2018", "20240131T170137Z", "10/Oct/2000:13:55:36 -0700"],
        ["31st Jan 2024", "January 5, 2024 at 5:01 p.m.", "31.01.2024 17h30", "2024年1月31日"],
        ["2024-01", "Jan-24", "2024Q1", "2024-01-01/2024-01-07"],
        [*(f"202401{day}" for day in range(10, 22)), "NA"],
        ["05:01 PM", "17:45:10", "9:30 +02:00"],
    ],
    "durations": [
        ["9 days 20:17:04", "-1 days +23:00:00.5", "1 day, 2:03:04", "NaT"],
        ["36:15:00", "45:12", "-0:30", "2.03:00:00"],
        ["1h 30m", "45 min", "2 yrs, 5 secs", "3.5ms"],
        ["P9DT20H17M4S", "-PT1.5S", "P1Y2M3W"],
    ],
    "categories": [
        ["(0, 25]", "(25.0, 50.5]", "[-inf, 1e3)", ""],
        ["Yes", "yes.", "YES", "no", "true", "1", "1.0", "NA", "Köln"],
        ["01234", "90210", "1e999", "2,5", "3+", "EU", "a", "a", "b", "c", "d"],
    ],
}
SEED_SCHEMAS = {
    name: [Schema.fit(pa.table({"x": cells}))[0] for cells in columns]
    for name, columns in COLUMNS.items()
}


def scan_numbers_and_convert(cells):
    cells = cells.filter(~scan_numbers(cells).unparsed_mask)
    parse_number_column(Frame.from_columns(["x"], [cells], notation=Notation(".")), 0)


SCANNERS = {
    "numbers": scan_numbers_and_convert,
    "dates": lambda cells: DateScan(cells, (), None),
    "durations": parse_durations,
    "categories": lambda cells: SEED_SCHEMAS["categories"][0].parse_rows(pa.table({"x": cells})),
}


def create_variants(text):
    """Return `VARIANT_COUNT` cells of `text` with tokens replaced: one call parses them all."""
    rng = random.Random(text)
    cells = [TOKEN_PATTERN.findall(line[:100]) for line in text.split("\n")]
    tokens = [*(token for cell in cells for token in cell), "", "0", "60", "99", "9" * 400]
    variants = []
    for cell in map(list, rng.choices(cells, k=VARIANT_COUNT)):
        for _ in range(rng.randint(1, 3)):
            start = rng.randint(0, len(cell))
            cell[start : start + rng.randint(0, 1)] = [rng.choice(tokens)]
        variants.append("".join(cell))
    return pa.array(variants)


def parse_cells(name, content):
    text, seed_schemas = content.decode(errors="ignore"), SEED_SCHEMAS[name]
    SCANNERS[name](create_variants(text))
    table = pa.table({"x": text.split("\n")})
    with suppress(DataError):
        seed_schemas[len(content) % len(seed_schemas)].parse_rows(table)
    convert_to_arrow_table(Frame.from_arrow(table))
    schema, rows, (fitted,) = Schema.fit_with_details(table, "the model")
    fitted.column.describe_values(fitted.values)
    schema.summarize_column(0, rows)
    # What was fitted must parse again, to the same values.
    loaded_schema = Schema.from_json(json.loads(json.dumps(schema.to_json())))
    try:
        parsed_rows = loaded_schema.parse_rows(table)
    except DataError as error:
        raise AssertionError("The training cells are rejected at prediction time.") from error
    assert_array_equal(parsed_rows.numbers, rows.numbers)
    assert_array_equal(parsed_rows.codes, rows.codes)


TARGETS = {
    name: (
        ["\n".join(cells).encode() for cells in columns],
        partial(parse_cells, name),
    )
    for name, columns in COLUMNS.items()
}
