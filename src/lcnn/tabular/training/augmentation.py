"""Synthetic rows near the real rows, for a teacher to label."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, vstack

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.masking import ColumnMask, apply_masks, draw_mask_selection

# A synthetic row copies a parent row, and takes up to this fraction of its cells from a donor row.
MAX_SWAP_RATE = 0.5
# In half of the rows, the remaining numbers move up to this fraction of the way to the donor's.
MAX_INTERPOLATION = 0.5
# This fraction of the synthetic texts starts as one real text and ends as another.
SPLICE_RATE = 0.5
# The fraction of synthetic rows with masked ids and dates, which teach a student novel rows.
MASK_RATE = 0.45
_RANDOM_TABLE_SIZE = 2**16


def augment_rows(
    real_rows: ParsedRows,
    schema: Schema,
    n_synthetic: int,
    rng: np.random.Generator,
    masks: Sequence[ColumnMask] = (),
) -> tuple[ParsedRows, np.ndarray]:
    """Return `real_rows` followed by `n_synthetic` new rows, and each row's parent index.

    The parent of a real row is the row itself.
    """
    parent_indices, donor_indices = rng.integers(len(real_rows), size=(2, n_synthetic))
    parents, donors = real_rows.take_rows(parent_indices), real_rows.take_rows(donor_indices)
    swap_rates = rng.uniform(0, MAX_SWAP_RATE, (n_synthetic, 1))
    texts = parents.texts
    if isinstance(real_rows.numbers, np.ndarray):
        # Cells are swapped by source column, so that all features of a date move together.
        swap_mask = rng.random((n_synthetic, len(schema.columns)), np.float32) < swap_rates
        factors = rng.uniform(-MAX_INTERPOLATION, MAX_INTERPOLATION, (n_synthetic, 1)).clip(0)
        with np.errstate(over="ignore", invalid="ignore"):
            interpolated = parents.numbers + factors * (donors.numbers - parents.numbers)
        numbers = np.where(np.isfinite(interpolated), interpolated, parents.numbers)
        numbers = np.where(swap_mask[:, schema.numeric_feature_sources], donors.numbers, numbers)
        numbers = np.concatenate([real_rows.numbers, numbers], dtype=real_rows.numbers.dtype)
        code_swap_mask = swap_mask[:, schema.categorical_feature_sources]
        codes = np.where(code_swap_mask, donors.codes, parents.codes)
        texts = np.where(swap_mask[:, schema.text_feature_sources], donors.texts, parents.texts)
    else:
        swapped = _swap_sparse_cells(parents.numbers, donors.numbers, swap_rates[:, 0], rng)
        numbers, codes = vstack([real_rows.numbers, swapped], format="csr"), parents.codes
    texts = np.concatenate([real_rows.texts, splice_texts(texts, rng)])
    augmented_rows = ParsedRows(numbers, np.concatenate([real_rows.codes, codes]), texts)
    if masks:
        is_masked = draw_mask_selection(len(masks), len(augmented_rows), rng)
        is_masked &= rng.random(len(augmented_rows)) < MASK_RATE
        is_masked[:, : len(real_rows)] = False
        augmented_rows = apply_masks(augmented_rows, masks, is_masked)
    return augmented_rows, np.concatenate([np.arange(len(real_rows)), parent_indices])


def _swap_sparse_cells(
    parents: csr_array, donors: csr_array, swap_rates: np.ndarray, rng: np.random.Generator
) -> csr_array:
    """Swap cells as for dense rows, looking up a random number only for each stored cell."""
    random_table = rng.random(_RANDOM_TABLE_SIZE)
    row_offsets = rng.integers(_RANDOM_TABLE_SIZE, size=len(swap_rates))

    def select_cells(matrix: csr_array, swapped: bool) -> csr_array:
        rows = np.arange(len(swap_rates)).repeat(np.diff(matrix.indptr))
        draws = random_table[(row_offsets[rows] + matrix.indices) % _RANDOM_TABLE_SIZE]
        values = np.where((draws < swap_rates[rows]) == swapped, matrix.data, 0)
        return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)

    return select_cells(parents, swapped=False) + select_cells(donors, swapped=True)


def splice_texts(texts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `texts` with the last words of some replaced by those of another row."""
    spliced_texts = texts.copy()
    for row, column in np.argwhere(rng.random(texts.shape) < SPLICE_RATE):
        words, other_words = texts[row, column].split(), rng.choice(texts[:, column]).split()
        fraction = rng.random()
        start = words[: round(fraction * len(words))]
        end = other_words[round(fraction * len(other_words)) :]
        spliced_texts[row, column] = " ".join(start + end)
    return spliced_texts
