"""Tables of statistics by group. A group is the rows that agree on some of their cells.

The constants of the hash function are part of the model file format.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

HASH_PRIME = 2**31 - 1
# Cells that differ by less than the reciprocal of this may have the same token.
TOKEN_SCALE = 2.0**32
# The token of a missing or infinite number, which no other number has.
MISSING_TOKEN = float(HASH_PRIME) + 0.5e9
MAX_KEY_LENGTH = 64
# With tokens below 2**32 in magnitude, a key's weighted sum fits in an int64.
HASH_COEFFICIENTS = np.array([pow(48271, 2 + index, 2**24 - 3) for index in range(MAX_KEY_LENGTH)])


@dataclass(frozen=True)
class GroupTable:
    """A row of features for each known group. Any other group's features are 0.

    Attributes
    ----------
    cell_indices : tuple of int
        The cells that identify a group.
    hash_range : int
        The modulus that shortens the hashes.
    hashes : ndarray of shape (n_groups,), int32
        The sorted, shortened hash of each known group.
    values : ndarray of shape (n_groups, n_features), float16
    """

    cell_indices: tuple[int, ...]
    hash_range: int
    hashes: np.ndarray
    values: np.ndarray

    @property
    def n_parameters(self) -> int:
        """The number of stored values."""
        return len(self.cell_indices) + 1 + self.hashes.size + self.values.size


@dataclass(frozen=True)
class MergedTables:
    """Several `GroupTable`s as one, so that the number of array operations is constant.

    Attributes
    ----------
    coefficients : ndarray of shape (n_cells, n_tables)
    hash_ranges, hash_offsets : ndarray of shape (n_tables,)
        The offsets make the hashes of different tables distinct.
    hashes : ndarray
        The sorted hashes of all tables, with their offsets.
    row_numbers : ndarray
        For each of `hashes`, its row in its own table, counting from 1.
    feature_tables, feature_offsets : ndarray of shape (n_features,)
        Each feature's table, and the index in `values` of its row 0, which is 0.
    values : ndarray of float32
    """

    coefficients: np.ndarray
    hash_ranges: np.ndarray
    hash_offsets: np.ndarray
    hashes: np.ndarray
    row_numbers: np.ndarray
    feature_tables: np.ndarray
    feature_offsets: np.ndarray
    values: np.ndarray

    @classmethod
    def from_tables(cls, tables: Sequence[GroupTable], n_cells: int) -> Self:
        """Merge one or more `tables`, whose `cell_indices` are below `n_cells`."""
        coefficients = np.zeros((n_cells, len(tables)), np.int64)
        for column, table in zip(coefficients.T, tables, strict=True):
            column[list(table.cell_indices)] = HASH_COEFFICIENTS[: len(table.cell_indices)]
        ranges = np.array([table.hash_range for table in tables], np.int64)
        offsets = ranges.cumsum() - ranges
        columns = [np.r_[0, column] for table in tables for column in table.values.T]
        lengths = np.array([len(column) for column in columns])
        widths = [table.values.shape[1] for table in tables]
        return cls(
            coefficients,
            ranges,
            offsets,
            hashes=np.concatenate([offsets[i] + table.hashes for i, table in enumerate(tables)]),
            row_numbers=np.concatenate([1 + np.arange(len(table.hashes)) for table in tables]),
            feature_tables=np.arange(len(tables)).repeat(widths),
            feature_offsets=lengths.cumsum() - lengths,
            values=np.concatenate(columns, dtype=np.float32),
        )

    def look_up_features(self, cells: np.ndarray) -> np.ndarray:
        """Return the features of all tables for `cells`, of shape (n_rows, n_cells)."""
        hashes = tokenize_cells(cells) @ self.coefficients % HASH_PRIME % self.hash_ranges
        # Searching one table at a time keeps its hashes in the CPU cache.
        queries = (hashes + self.hash_offsets).T
        indices = self.hashes.searchsorted(queries)
        is_found = self.hashes.take(indices, mode="clip") == queries
        row_numbers = self.row_numbers.take(indices, mode="clip") * is_found
        return self.values.take(row_numbers[self.feature_tables].T + self.feature_offsets)


@np.errstate(over="ignore", invalid="ignore")
def tokenize_cells(cells: np.ndarray) -> np.ndarray:
    """Return an int64 for each float64 cell, with operations that ONNX reproduces exactly.

    Fractions are rounded to float32, so that a number has the same token in either precision.
    """
    rounded = np.where(np.floor(cells) == cells, cells, cells.astype(np.float32))
    tokens = np.fmod(rounded * TOKEN_SCALE, HASH_PRIME)
    tokens[np.isnan(tokens)] = MISSING_TOKEN
    return tokens.astype(np.int64)


def hash_tokens(tokens: np.ndarray) -> np.ndarray:
    """Return the unshortened hash of each row of `tokens`, of shape (n_rows, key_length)."""
    return tokens @ HASH_COEFFICIENTS[: tokens.shape[1]] % HASH_PRIME
