"""A read-only map between integers, which kernels query with `find_value`."""

import numpy as np

from lcnn.tabular.inference.kernels.layout import EMPTY_SLOT, HASH_MULTIPLIER, VALUE_BITS

_BUCKETS_PER_KEY = 3


def build_hash_index(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the slots of a table with linear probing, and its number of buckets.

    `keys` must be non-negative, and `values` must be positive and fit in `VALUE_BITS`.
    """
    keys, bucket_count = keys.astype(np.int64), _BUCKETS_PER_KEY * len(keys)
    buckets = (keys * HASH_MULTIPLIER >> 32 & 0xFFFFFFFF) * bucket_count >> 32
    order, ranks = np.argsort(buckets), np.arange(len(keys))
    indices = np.maximum.accumulate(buckets[order] - ranks) + ranks
    # Probes never wrap around: the table extends to an empty slot after the last key.
    slots = np.full(indices.max(initial=bucket_count) + 2, EMPTY_SLOT, np.int64)
    slots[indices] = (keys << VALUE_BITS | values)[order]
    return slots, bucket_count
