import numpy as np
import pytest
from scipy import sparse

import lcnn
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.duplicates import find_duplicates


def make_noisy_dataset(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 8))
    return X, (X[:, 0] + 1.3 * rng.normal(size=row_count) > 0).astype(int)


def triplicate_rows(X, y):
    return np.tile(X, (3, 1)), np.tile(y, 3)


def find_duplicate_groups(X, y):
    return find_duplicates(Schema.fit(X)[1], np.asarray(y, np.int32)).groups


@pytest.mark.parametrize("estimator_type", [lcnn.LCNNClassifier, lcnn.LCNNClassifierCV])
def test_fit_does_not_overfit_triplicated_rows(estimator_type):
    (X, y), (X_test, y_test) = make_noisy_dataset(450, 0), make_noisy_dataset(4000, 1)
    reference_model = estimator_type(random_state=0).fit(X, y)
    model = estimator_type(random_state=0).fit(*triplicate_rows(X, y))
    reference_loss, loss = (
        -np.log(estimator.predict_proba(X_test)[range(4000), y_test]).mean()
        for estimator in (reference_model, model)
    )
    assert loss < reference_loss + 0.05
    if hasattr(model, "estimate_"):
        assert model.estimate_.accuracy == pytest.approx(model.score(X_test, y_test), abs=0.06)


def test_compress_does_not_overestimate_accuracy_on_duplicated_rows():
    X, y = triplicate_rows(*make_noisy_dataset(200, 0))
    model = lcnn.LCNNClassifier(early_stopping=False, l2_penalty=0, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.95
    assert lcnn.compress(model, X, y).compression_["original_accuracy"] < 0.75


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_find_duplicates_groups_oversampled_rows_with_originals(container):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 100)) * (rng.random((300, 100)) < 0.2)
    original_indices = np.concatenate([np.arange(300), rng.integers(40, size=200)])
    groups = find_duplicate_groups(container(X[original_indices]), original_indices < 40)
    np.testing.assert_array_equal(groups, original_indices)


def test_find_duplicates_ignores_repeats_expected_in_new_rows():
    rng = np.random.default_rng(0)
    X_discrete = np.tile(rng.integers(4, size=(300, 4)), (2, 1))
    assert find_duplicate_groups(X_discrete, X_discrete[:, 0] > 1) is None
    assert find_duplicate_groups(np.ones((40, 3)), np.arange(40) % 2) is None


@pytest.mark.parametrize(("population_size", "row_count"), [(30, 800), (200, 600), (900, 900)])
def test_find_duplicates_groups_rows_with_random_repeat_counts(population_size, row_count):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(population_size, 5)), rng.integers(2, size=population_size)
    row_indices = rng.integers(population_size, size=row_count)
    groups = find_duplicate_groups(X[row_indices], y[row_indices])
    np.testing.assert_array_equal(groups[:, None] == groups, row_indices[:, None] == row_indices)


def test_replicates_with_different_labels_are_not_copies():
    rng = np.random.default_rng(0)
    _, rows = Schema.fit(np.tile(rng.normal(size=(200, 6)), (3, 1)))
    assert not find_duplicates(rows, rng.integers(2, size=600)).are_copies
    assert find_duplicates(rows, np.tile(rng.integers(2, size=200), 3)).are_copies


def test_certify_detects_training_rows_after_fit_on_duplicates():
    (X, y), (X_new, y_new) = make_noisy_dataset(400, 0), make_noisy_dataset(70, 1)
    training_data = triplicate_rows(X, y)
    model = lcnn.LCNNClassifier(random_state=0).fit(*training_data)
    for estimator in (model, lcnn.compress(model, *training_data)):
        with pytest.raises(ValueError, match="were training rows"):
            lcnn.certify(estimator, np.vstack([X, X_new]), np.concatenate([y, y_new]))
