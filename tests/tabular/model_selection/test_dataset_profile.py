import numpy as np
import pytest
from scipy.sparse import csr_array, hstack
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from lcnn import LCNNClassifierCV
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.tabular.model_selection.dataset_profile import MIN_VOCABULARY_SIZE, DatasetProfile


def generate_word_counts(n_rows, seed):
    """Return documents in which one class favors the even word indices, and the other the odd."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_rows)
    rows = np.repeat(np.arange(n_rows), rng.integers(20, 60, n_rows))
    words = 2 * (2500 * rng.random(len(rows)) ** 3).astype(int)
    words += (y[rows] + (rng.random(len(rows)) < 0.3)) % 2
    return csr_array((np.ones(len(rows)), (rows, words)), shape=(n_rows, 5000)), y


@pytest.mark.parametrize("n_rows", [600, 2500], ids=["all_folds", "screening"])
def test_search_on_word_counts_is_small_and_matches_linear_model(n_rows):
    (X, y), test_set = generate_word_counts(n_rows, 0), generate_word_counts(2000, 1)
    model = LCNNClassifierCV(random_state=0).fit(X, y)
    assert model.score(*test_set) > LogisticRegression().fit(X, y).score(*test_set) - 0.02
    assert model.n_parameters_ < 200 * X.shape[1]


@pytest.mark.parametrize(
    ("n_numbers", "density", "has_words"),
    [(0, 1, False), (12, 1, False), (12, 0.99, False), (12, 0.4, False), (12, 1, True)],
    ids=["one-hot", "with numbers", "a few zeros", "many zeros", "numbers beside words"],
)
def test_profile_distinguishes_encoded_table_from_word_counts(n_numbers, density, has_words):
    rng, (words, y) = np.random.default_rng(0), generate_word_counts(2000, 0)
    one_hot = OneHotEncoder().fit_transform(rng.integers(2000, size=(2000, 2)))
    numbers = rng.normal(size=(2000, n_numbers)) * (rng.random((2000, n_numbers)) < density)
    table = csr_array(hstack([words if has_words else one_hot, csr_array(numbers)]))
    assert table.shape[1] > MIN_VOCABULARY_SIZE
    profiles = [
        DatasetProfile.from_dataset(
            EncodedDataset(FeatureMatrix(np.empty((2000, 0)), matrix), y, 2)
        )
        for matrix in (table, words)
    ]
    assert [profile.is_bag_of_words for profile in profiles] == [False, True]
