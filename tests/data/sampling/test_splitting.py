import subprocess
import sys

import numpy as np

from lcnn.data.sampling.splitting import (
    assign_stratified_folds,
    draw_validation_mask,
    split_validation_rows,
)


def test_assign_stratified_folds_balances_groups_of_unequal_size():
    groups = np.repeat(np.arange(43), [300, 200, 100, *[10] * 40])
    fold_indices = assign_stratified_folds(np.zeros(1000, np.int32), groups, 5, seed=0)
    assert sorted(np.bincount(fold_indices)) == [160, 170, 170, 200, 300]


def test_assign_stratified_folds_uses_majority_class_of_mixed_group():
    groups, labels = np.repeat(np.arange(20), 5), np.tile([0, 0, 0, 0, 2, 2, 2, 2, 2, 0], 10)
    for seed in range(5):
        fold_indices = assign_stratified_folds(labels, groups, 5, seed)
        np.testing.assert_array_equal(np.bincount(fold_indices[labels == 0]), [10] * 5)


def test_split_validation_rows_keeps_groups_whole_and_every_class_in_training():
    row_indices = np.arange(300)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        groups, labels = rng.integers(100, size=300), rng.integers(2, size=300)
        train_rows, validation_rows = split_validation_rows(row_indices, labels, 0.3, seed, groups)
        assert not set(groups[train_rows]) & set(groups[validation_rows])
        assert 60 < len(validation_rows) < 120
        labels[validation_rows[-1]] = 2
        train_rows, _ = split_validation_rows(row_indices, labels, 0.3, seed, groups)
        assert 2 in labels[train_rows]


def test_draw_validation_mask_selects_whole_groups_of_each_large_class():
    labels, groups = np.repeat([0, 1, 2], [80, 10, 8]), np.arange(98) // 2
    is_validation = draw_validation_mask(labels, groups, 0.1, seed=0, min_class_size=5)
    assert not set(groups[is_validation]) & set(groups[~is_validation])
    assert np.bincount(labels[is_validation], minlength=3).tolist() == [8, 2, 0]


def test_splitting_import_does_not_load_scikit_learn():
    code = "import sys, lcnn.data.sampling.splitting; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
