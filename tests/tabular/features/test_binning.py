import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.tabular.features.binning import MAX_FEATURES, StepGenerator, find_quantile_bins
from lcnn.tabular.features.cache import GeneratorCache
from lcnn.tabular.features.piecewise_linear import PiecewiseLinearGenerator


def build_dataset(X, y):
    return EncodedDataset(FeatureMatrix(X.astype(np.float32)), y.astype(np.int32), int(y.max()) + 1)


def fit_steps(X, y, rows=None):
    rows = np.arange(len(y)) if rows is None else rows
    return StepGenerator().fit(build_dataset(X, y), rows).encoding


@pytest.mark.parametrize("seed", range(5))
def test_step_contains_entropy_tree_threshold(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(100, size=(600, 1)) / 10
    y = rng.random(600) < np.where(X[:, 0] > rng.uniform(3, 7), 0.9, 0.1)
    tree = DecisionTreeClassifier(criterion="entropy", max_depth=1).fit(X, y).tree_
    steps, threshold = fit_steps(X, y), tree.threshold[0]
    assert ((steps.lower_bounds < threshold) & (threshold < steps.upper_bounds)).any()


def test_steps_isolate_single_value_and_mostly_ignore_noise():
    X = np.random.default_rng(0).integers(60, size=(3000, 30)).astype(float)
    steps = fit_steps(X, X[:, 7] == 41)
    assert steps.lower_bounds[steps.source_columns == 7].tolist() == [40, 41]
    assert len(steps) < 15


def test_steps_ignore_labels_outside_training_rows():
    X = np.random.default_rng(0).normal(size=(400, 3))
    y, rows = X[:, 0] > 0, np.arange(200)
    modified_y = np.r_[y[:200], X[200:, 1] > 0]
    expected = fit_steps(X, y, rows).lower_bounds
    np.testing.assert_array_equal(fit_steps(X, modified_y, rows).lower_bounds, expected)


def test_quantile_bins_average_to_rank_and_skip_binary_columns():
    X = np.c_[np.random.default_rng(0).lognormal(size=1000), np.arange(1000) % 2].astype(np.float32)
    bins = find_quantile_bins(X, 20)
    assert bins.source_columns.tolist() == [0] * 20
    ranks = X[:, 0].argsort().argsort() / 1000
    generated = bins.transform(FeatureMatrix(X)).dense[:, X.shape[1] :]
    np.testing.assert_allclose(generated.mean(axis=1), ranks, atol=0.04)


def test_feature_count_is_bounded_on_wide_table():
    X = np.random.default_rng(0).normal(size=(300, 1000)) + np.arange(300)[:, None] % 2
    assert len(find_quantile_bins(X.astype(np.float32), 10)) <= MAX_FEATURES
    assert len(fit_steps(X, np.arange(300) % 2)) == MAX_FEATURES


def test_cache_fits_steps_separately_for_each_fold():
    X = np.random.default_rng(0).normal(size=(400, 2))
    cache = GeneratorCache(build_dataset(X, np.r_[X[:200, 0] > 0, X[200:, 1] > 0]))
    for fold_index, rows in enumerate(np.arange(400).reshape(2, 200)):
        generator = cache.fit_generator("steps", 10, rows, fold_index)
        assert generator.get_source_columns(np.arange(2)).tolist() == [fold_index]


@pytest.mark.parametrize("encoding", ["scaled", "bins", "steps", "bins+steps"])
def test_generator_round_trips_through_arrays(encoding):
    X = np.random.default_rng(0).normal(size=(200, 2))
    dataset = build_dataset(X, X[:, 0] > 0)
    generator = GeneratorCache(dataset).fit_generator(encoding, 4, np.arange(200))
    expected = generator.transform(dataset.features).dense
    assert expected.shape == (200, 2 + generator.n_features)
    restored = PiecewiseLinearGenerator.from_arrays(generator.to_arrays())
    np.testing.assert_array_equal(restored.transform(dataset.features).dense, expected)
