"""A 4 KiB sketch of the training rows, which detects when a model is evaluated on them.

Each sampled row sets one bit of a Bloom filter. A row cannot be recovered from one bit, which many
other rows also map to, but a table's overall hit rate estimates its overlap with the training rows.

Numbers are rounded to the coarsest grid that keeps the rows distinct, so that the rows are
recognized after an export with fewer digits.

A fingerprint is a uint8 array: the sampling level (one in 2**level rows is sampled), the
percentage of repeated rows, the packed filter, and the grid as int8 exponents of 2. There is one
exponent per numeric feature, one for all, or none for exact numbers. This layout is part of the
file format.
"""

from dataclasses import replace
from zlib import crc32

import numpy as np
from scipy.special import bdtrc

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.subsampling import sample_row_indices

_FILTER_BIT_COUNT = 2**15
_MAX_SAMPLE_ROW_COUNT = _FILTER_BIT_COUNT // 4
_BLOCK_CELL_COUNT = 2**18
_SIGNIFICANCE_LEVEL = 1e-3
_GRID_OFFSET = 2 + _FILTER_BIT_COUNT // 8
# The grids that are tried, as the base-2 logarithm of the steps per standard deviation.
_GRID_RESOLUTIONS = (2, 5, 8, 12, 16)
# The percentage of rows that a grid may add to those that equal another.
_MAX_ADDED_REPEAT_PERCENTAGE = 2
# Keeps the grid's boundaries away from round numbers, and 0 in the cell 0.
_GRID_PHASE = 0.4142


def compute_fingerprint(rows: ParsedRows) -> np.ndarray:
    """Return the fingerprint of `rows`."""
    exact_fingerprint = _build_filter(hash_rows(rows))
    scale_exponents = _estimate_scale_exponents(rows)
    for resolution in _GRID_RESOLUTIONS:
        exponents = (scale_exponents - resolution).clip(-127, 127).astype(np.int8)
        fingerprint = _build_filter(hash_rows(_round_numbers(rows, exponents)))
        if fingerprint[1] <= exact_fingerprint[1] + _MAX_ADDED_REPEAT_PERCENTAGE:
            return np.concatenate([fingerprint, exponents.view(np.uint8)])
    return exact_fingerprint


def _build_filter(row_hashes: np.ndarray) -> np.ndarray:
    """Return a fingerprint without its grid."""
    distinct_hashes, counts = np.unique(row_hashes, return_counts=True)
    sampling_level = ((len(distinct_hashes) - 1) // _MAX_SAMPLE_ROW_COUNT).bit_length()
    repeat_percentage = round(100 * counts[counts > 1].sum() / len(row_hashes))
    filter_bits = np.zeros(_FILTER_BIT_COUNT, bool)
    filter_bits[_compute_bit_indices(distinct_hashes, sampling_level)] = True
    header = np.array([sampling_level, repeat_percentage], np.uint8)
    return np.concatenate([header, np.packbits(filter_bits)])


def get_repeat_fraction(fingerprint: np.ndarray) -> float:
    """Return the fraction of training rows that equal another training row.

    It estimates the fraction of new rows that equal a training row by chance.
    """
    return float(fingerprint[1]) / 100


def estimate_seen_fraction(fingerprint: np.ndarray, rows: ParsedRows) -> float:
    """Estimate the fraction of distinct `rows` that were training rows.

    Return 0 unless the filter has significantly more hits than its false positives explain.
    """
    filter_bits = np.unpackbits(fingerprint[2:_GRID_OFFSET])
    rows = _round_numbers(rows, fingerprint[_GRID_OFFSET:].view(np.int8))
    hits = filter_bits[_compute_bit_indices(np.unique(hash_rows(rows)), int(fingerprint[0]))]
    false_positive_rate = filter_bits.mean()
    if not hits.any():
        return 0.0
    if bdtrc(int(hits.sum()) - 1, len(hits), false_positive_rate) > _SIGNIFICANCE_LEVEL:
        return 0.0
    return float((hits.mean() - false_positive_rate) / (1 - false_positive_rate))


def hash_rows(rows: ParsedRows) -> np.ndarray:
    """Return a uint64 hash of each row. Saved fingerprints depend on these exact values."""
    numbers, codes = rows.numbers, rows.codes
    if rows.texts.size:
        checksums = np.array([crc32(text.encode()) for text in rows.texts.flat], np.int64)
        codes = np.hstack([codes, checksums.reshape(rows.texts.shape)])
    number_count = numbers.shape[1]
    feature_count = number_count + codes.shape[1]
    weights = _mix_bits(np.arange(1, feature_count + 1, dtype=np.uint64)) | np.uint64(1)
    sums = np.zeros(len(rows), np.uint64)
    if isinstance(numbers, np.ndarray):
        for block in _split_rows(len(rows), feature_count):
            sums[block] = _get_canonical_bits(numbers[block]) @ weights[:number_count]
    else:
        terms = _get_canonical_bits(numbers.data) * weights[numbers.indices]
        prefix_sums = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
        sums += np.diff(prefix_sums[numbers.indptr])
    for block in _split_rows(len(rows), codes.shape[1]):
        sums[block] += codes[block].astype(np.uint64) @ weights[number_count:]
    return _mix_bits(sums)


def _estimate_scale_exponents(rows: ParsedRows) -> np.ndarray:
    """Return log2 of each dense feature's standard deviation, or of all sparse values' size."""
    with np.errstate(all="ignore"):
        if isinstance(rows.numbers, np.ndarray):
            sample = rows.numbers[sample_row_indices(len(rows), 1000)].astype(float)
            scales = np.ma.masked_invalid(sample).std(axis=0).filled(0)
        else:
            magnitudes = np.abs(rows.numbers.data[:100_000])
            scales = np.array([np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 0])
        return np.floor(np.log2(np.where(np.isfinite(scales) & (scales > 0), scales, 1)))


@np.errstate(over="ignore", invalid="ignore")
def _round_numbers(rows: ParsedRows, exponents: np.ndarray) -> ParsedRows:
    """Return `rows` with each number replaced by the index of its grid cell."""
    if not len(exponents):
        return rows
    multipliers = np.broadcast_to(2.0 ** -exponents.astype(np.float32), rows.numbers.shape[1])
    numbers = rows.numbers.astype(np.float32)
    if isinstance(numbers, np.ndarray):
        values = numbers
    else:
        values, multipliers = numbers.data, multipliers[numbers.indices]
    values *= multipliers
    values += np.float32(_GRID_PHASE)
    np.floor(values, out=values)
    return replace(rows, numbers=numbers)


def _split_rows(row_count: int, feature_count: int) -> list[slice]:
    step = max(1, _BLOCK_CELL_COUNT // max(1, feature_count))
    return [slice(start, start + step) for start in range(0, row_count, step)]


def _compute_bit_indices(row_hashes: np.ndarray, sampling_level: int) -> np.ndarray:
    """Return each sampled row's filter bit. Sampling by hash selects the same rows in any table."""
    is_sampled = row_hashes <= np.uint64((2**64 - 1) >> sampling_level)
    return row_hashes[is_sampled] % np.uint64(_FILTER_BIT_COUNT)


def _get_canonical_bits(values: np.ndarray) -> np.ndarray:
    """Return the float32 bit patterns, with one NaN and with 0 for ±0 so that sparse rows agree."""
    with np.errstate(over="ignore"):
        rounded_values = np.add(values, 0, dtype=np.float32)
    rounded_values[np.isnan(rounded_values)] = np.nan
    return rounded_values.view(np.uint32).astype(np.uint64)


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Apply the finalizer of the SplitMix64 generator."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
