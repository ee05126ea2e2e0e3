"""The compiled loops of the screening, which reduces every proposal to a grouping of rows."""

import math

import numpy as np
from numpy.typing import NDArray

from lcnn.engine.kernels.jit import compile_kernel

# The group of rows that a feature has no value for.
NO_GROUP = -1


@compile_kernel
def intersect_groups(
    left: NDArray[np.int32],
    right: NDArray[np.int32],
    n_rows: int,
    first_rows: NDArray[np.int32],
    n_slots: int,
    out: NDArray[np.int32],
) -> int:
    """Number the distinct pairs of `left` and `right` in `out`, and return their count.

    `first_rows` is a hash table filled with -1, whose size `n_slots` is a power of 2.
    """
    n_groups = 0
    for row in range(n_rows):
        if left[row] < 0 or right[row] < 0:
            out[row] = NO_GROUP
            continue
        slot = (left[row] * 2654435761 + right[row] * 1640531527 >> 9) & n_slots - 1
        first = first_rows[slot]
        while first >= 0 and (left[first] != left[row] or right[first] != right[row]):
            slot = slot + 1 & n_slots - 1
            first = first_rows[slot]
        if first < 0:
            first_rows[slot], out[row] = row, n_groups
            n_groups += 1
        else:
            out[row] = out[first]
    return n_groups


@compile_kernel
def assign_bins(
    values: NDArray[np.float32],
    n_rows: int,
    edges: NDArray[np.float32],
    n_edges: int,
    out: NDArray[np.int32],
) -> None:
    """Write the number of `edges` up to each value to `out`, or 0 for NaN."""
    for row in range(n_rows):
        out[row] = values[row] == values[row]
    for index in range(n_edges):
        edge = edges[index]
        for row in range(n_rows):
            out[row] += values[row] > edge


@compile_kernel
def predict_residuals(
    cluster_ends: NDArray[np.int64],
    n_clusters: int,
    gradients: NDArray[np.float32],
    curvatures: NDArray[np.float32],
    n_outputs: int,
    shrinkage: float,
    out: NDArray[np.float32],
    groups: NDArray[np.int32],
    n_groups: int,
    sums: NDArray[np.float32],
) -> float:
    """Predict each row's residuals from the earlier rows of its group, and return a z-score.

    A prediction, which is written to `out`, is a Newton step: the sum of `gradients` over that of
    `curvatures` plus `shrinkage`. It reads no row of the row's own cluster. So if the grouping is
    uninformative, the sum of gradients times predictions is a martingale, and its z-score is
    about standard normal, however many groups there are. Its variance is the larger of the observed
    and the expected one: the first covers clusters, and the second a rare class that is absent.

    `sums` is a workspace of shape (n_groups + 1, n_outputs, 2), whose row 0 is for `NO_GROUP`.
    """
    total, variance, expected_variance, start = 0.0, 1e-12, 0.0, 0
    for index in range((n_groups + 1) * n_outputs):
        sums[2 * index], sums[2 * index + 1] = 0, shrinkage if index >= n_outputs else 1e30
    for cluster in range(n_clusters):
        end, product = cluster_ends[cluster], np.float32(0)
        for k in range(n_outputs):
            for row in range(start, end):
                index, slot = row * n_outputs + k, 2 * ((groups[row] + 1) * n_outputs + k)
                prediction = out[index] = sums[slot] / sums[slot + 1]
                product += prediction * gradients[index]
                expected_variance += prediction * prediction * curvatures[index]
            for row in range(start, end):
                index, slot = row * n_outputs + k, 2 * ((groups[row] + 1) * n_outputs + k)
                sums[slot] += gradients[index]
                sums[slot + 1] += curvatures[index]
        total, variance, start = total + float(product), variance + float(product * product), end
    return total / math.sqrt(variance if variance > expected_variance else expected_variance)


ENTRY_POINTS = [intersect_groups, assign_bins, predict_residuals]
