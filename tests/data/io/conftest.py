import io

import pytest
import xlsxwriter

import lcnn


@pytest.fixture(scope="session")
def read_content():
    """A function that applies `read_table` to bytes or to UTF-8 text."""

    def read_content(content, **options):
        content = content.encode() if isinstance(content, str) else content
        return lcnn.read_table(io.BytesIO(content), **options)

    return read_content


@pytest.fixture
def build_sheet():
    """A function that returns an .xlsx file of `rows`, after `edit(workbook, sheet)`."""

    def build_sheet(rows, edit=lambda workbook, sheet: None):
        content = io.BytesIO()
        with xlsxwriter.Workbook(content, {"default_date_format": "yyyy-mm-dd"}) as workbook:
            sheet = workbook.add_worksheet("Data")
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
            edit(workbook, sheet)
        return content.getvalue()

    return build_sheet
