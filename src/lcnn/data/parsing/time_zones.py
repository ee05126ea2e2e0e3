"""Conversion between UTC and wall-clock time, both as seconds since 1970."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# In place of a zone's name: each cell keeps the wall-clock time that it shows.
CELL_TIME_ZONE = "cell"

# Outside the years 1900 to 2099, a zone keeps the offset that it has at the nearer end.
_MIN_TIMESTAMP, _MAX_TIMESTAMP = -2_208_988_800, 4_102_444_800
# No zone changes its offset twice within this many seconds.
_MIN_TRANSITION_GAP = 86_400


def compute_utc_offsets(timestamps: np.ndarray, time_zone: str) -> np.ndarray:
    """Return the seconds by which `time_zone`, such as "Asia/Tokyo" or "+09:00", is ahead."""
    clipped = np.nan_to_num(timestamps).clip(_MIN_TIMESTAMP, _MAX_TIMESTAMP)
    seconds = np.floor(clipped).astype(np.int64)
    local_times = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", time_zone)))
    return (local_times.view(pa.int64()).to_numpy() - seconds).astype(np.float64)


def find_transitions(time_zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the timestamps, starting with -inf, at which the offset changes, and each change."""
    grid = np.arange(_MIN_TIMESTAMP, _MAX_TIMESTAMP + 1.0, _MIN_TRANSITION_GAP)
    offsets = compute_utc_offsets(grid, time_zone)
    (indices,) = np.nonzero(np.diff(offsets))
    earlier, later = grid[indices], grid[indices + 1]
    for _ in range(_MIN_TRANSITION_GAP.bit_length()):  # Bisection, down to one second.
        middle = (earlier + later) // 2
        is_before = compute_utc_offsets(middle, time_zone) == offsets[indices]
        earlier, later = np.where(is_before, middle, earlier), np.where(is_before, later, middle)
    return np.r_[-np.inf, later], np.r_[offsets[0], np.diff(offsets)[indices]]


def infer_time_zone(utc_offsets: np.ndarray) -> str:
    """Return the zone of cells that all have the same offset, else `CELL_TIME_ZONE`."""
    if not len(utc_offsets) or not (utc_offsets == utc_offsets[0]).all():
        return CELL_TIME_ZONE
    hours, minutes = divmod(abs(int(utc_offsets[0])) // 60, 60)
    return (
        f"{'-' if utc_offsets[0] < 0 else '+'}{hours:02}:{minutes:02}"
        if hours or minutes
        else "UTC"
    )
