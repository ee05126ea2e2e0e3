"""The properties of a dataset that the search adapts to."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from lcnn.engine.dataset import EncodedDataset
from lcnn.tabular.training.config import CandidateConfig

# From this many sparse inputs, the first layer is nearly all of a network's time and size.
MIN_VOCABULARY_SIZE = 2000


class DatasetProfile(NamedTuple):
    """A dataset's dimensions, and whether it is a matrix of word counts or has text columns."""

    n_rows: int
    n_dense_inputs: int
    n_classes: int
    is_bag_of_words: bool
    has_text: bool = False

    @classmethod
    def from_dataset(cls, dataset: EncodedDataset) -> Self:
        """Measure `dataset`. This reads every sparse value, so a fit calls it once."""
        n_rows, n_dense_inputs = dataset.features.dense.shape
        if dataset.sample_weights is not None:
            n_rows = int(np.count_nonzero(dataset.sample_weights))
        has_text = dataset.features.sparse_with_tokens is not None
        is_bag_of_words = not has_text and _is_bag_of_words(dataset.features.sparse)
        return cls(n_rows, n_dense_inputs, dataset.n_classes, is_bag_of_words, has_text)

    def reads_tokens(self, config: CandidateConfig) -> bool:
        """Return whether each first-layer unit of `config` has a weight for every word."""
        return self.is_bag_of_words or (self.has_text and config.text_encoding == "ngrams")


def _is_bag_of_words(sparse: csr_array | None) -> bool:
    """Distinguish word counts from a one-hot encoded table, which needs deeper networks.

    Documents differ in length, and most of their words are rare. A table's rows have about the
    same number of values, and its numeric columns are dense.
    """
    if sparse is None or sparse.shape[1] < MIN_VOCABULARY_SIZE:
        return False
    row_lengths = np.diff(sparse.indptr)
    if row_lengths.std() < 0.2 * row_lengths.mean():
        return False
    densities = np.bincount(sparse.indices) / len(row_lengths)
    fraction_in_full_columns = densities[densities > 0.95].sum() / densities.sum()
    fraction_in_frequent_columns = densities[densities > 0.3].sum() / densities.sum()
    return bool(fraction_in_full_columns < 0.05 and fraction_in_frequent_columns < 0.4)
