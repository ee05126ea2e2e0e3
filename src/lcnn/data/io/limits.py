"""Input size limits. Exceeding one raises an error before memory is exhausted."""

from lcnn.common.exceptions import DataError

MAX_BYTES_IN_MEMORY = 2 * 2**30  # Decompressed size of a table that is loaded into memory.
MAX_WORKBOOK_BYTES = 512 * 2**20  # Decompressed size. A workbook cannot be streamed.
MAX_LINE_BYTES = 4 * 2**20
MAX_CELL_BYTES = 128 * 2**10
MAX_COLUMNS = 50_000
MAX_SPARSE_COLUMNS = 2_000_000
MAX_CLASSES = 1_000
MAX_CELLS_IN_MEMORY = 500_000_000
MAX_JSON_CELLS = 100_000_000  # JSON Lines is loaded whole, as Python objects.
MAX_SHEET_CELLS = 100_000_000  # Cells in a sheet's used range, including blank cells.


def build_limit_error(source_name: str, limit: str) -> DataError:
    """Return the error for exceeding `limit`, a number with its unit."""
    return DataError(f"{source_name} exceeds the limit of {limit}. Use a subset of the data.")


def build_byte_limit_error(source_name: str, max_bytes: int) -> DataError:
    """Return the error for a decompressed size above `max_bytes`."""
    return build_limit_error(source_name, f"{max_bytes >> 20:,} MiB after decompression")
