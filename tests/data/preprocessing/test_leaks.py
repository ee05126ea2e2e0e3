import numpy as np
import pytest

from lcnn.data.preprocessing.leaks import is_target_leak

LABELS = np.sort(np.random.default_rng(0).integers(0, 3, 300))
NOISE = np.random.default_rng(1).normal(size=300)


@pytest.mark.parametrize(
    ("values", "is_ordinal", "expected"),
    [
        (LABELS + NOISE / 100, True, True),
        ((LABELS * 2 + (NOISE > 0)) * 5 % 7, False, True),
        (np.where(LABELS == 0, np.nan, LABELS), True, True),
        (LABELS + NOISE / 3, True, False),
        (np.zeros(300), True, False),
        (np.zeros(300, int), False, False),
        (np.arange(300), False, False),
    ],
)
def test_is_target_leak_detects_only_columns_that_determine_label(values, is_ordinal, expected):
    assert is_target_leak(values, LABELS, is_ordinal) == expected


def test_is_target_leak_ignores_noise_with_rare_class():
    assert not is_target_leak(NOISE, (np.arange(300) < 6).astype(int), is_ordinal=True)
