"""Permutation importance: the increase in log-loss when one column is shuffled."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.metrics.intervals import Z_95, Interval
from lcnn.tabular.estimators.base import TableClassifier

MIN_ROWS, MAX_ROWS = 300, 2000
MAX_REPEATS = 5
# With more columns than this, groups of columns are shuffled first, and the least important
# groups are excluded.
MAX_COLUMNS = 100
_N_GROUPS, _MIN_GROUPS_KEPT = 50, 10
# A limit on rows times parameters, summed over all shuffles. It takes a few seconds.
_MAX_MULTIPLICATIONS = 5e10


class PermutationImportance(NamedTuple):
    """The importance of a model's raw columns.

    Attributes
    ----------
    columns : dict of str to Interval
        The increase in log-loss when each column is shuffled, largest first.
    n_rows : int
        The number of rows sampled.
    n_repeats : int
        The number of shuffles per column.
    n_screened_out : int
        The number of columns that screening excluded, which `columns` omits.
    """

    columns: dict[str, Interval]
    n_rows: int
    n_repeats: int
    n_screened_out: int


def compute_permutation_importance(
    model: TableClassifier, parsed: ParsedRows, labels: np.ndarray, seed: int = 0
) -> PermutationImportance:
    """Shuffle each raw column in turn. `labels` are indices into `model.classes_`."""
    schema, rng = model.schema_, np.random.default_rng(seed)
    numeric_sources = np.array(schema.numeric_feature_sources)
    categorical_sources = np.array(schema.categorical_feature_sources)
    columns = np.flatnonzero([column.is_used for column in schema.columns])
    n_used_columns = len(columns)
    n_shuffled_groups = min(n_used_columns, 2 * MAX_COLUMNS)
    row_budget = int(_MAX_MULTIPLICATIONS / model.n_parameters_ / n_shuffled_groups)
    sample = sample_row_indices(len(labels), min(MAX_ROWS, max(MIN_ROWS, row_budget)))
    parsed, labels = parsed.take_rows(sample), labels[sample]
    n_rows = len(labels)
    n_repeats = min(MAX_REPEATS, max(1, row_budget // n_rows))
    permutations = [rng.permutation(n_rows) for _ in range(n_repeats)]

    def compute_row_losses(rows: ParsedRows) -> np.ndarray:
        return -np.log(model.predict_proba(rows)[np.arange(n_rows), labels])

    baseline_losses = compute_row_losses(parsed)

    def compute_loss_increases(group: np.ndarray, permutation: np.ndarray) -> np.ndarray:
        numbers = _shuffle_columns(parsed.numbers, np.isin(numeric_sources, group), permutation)
        codes = _shuffle_columns(parsed.codes, np.isin(categorical_sources, group), permutation)
        text_mask = np.isin(schema.text_feature_sources, group)
        texts = _shuffle_columns(parsed.texts, text_mask, permutation)
        return compute_row_losses(ParsedRows(numbers, codes, texts)) - baseline_losses

    while len(columns) > MAX_COLUMNS:
        groups = np.array_split(columns, _N_GROUPS)
        groups.sort(key=lambda group: -compute_loss_increases(group, permutations[0]).mean())
        n_groups_kept = max(_MIN_GROUPS_KEPT, MAX_COLUMNS // len(groups[0]) // 2)
        columns = np.concatenate(groups[:n_groups_kept])
    importances = {}
    for column in columns:
        group = np.array([column])
        repeats = [compute_loss_increases(group, permutation) for permutation in permutations]
        importances[schema.columns[column].name] = _compute_mean_interval(np.mean(repeats, axis=0))
    ranked = dict(sorted(importances.items(), key=lambda item: -item[1].value))
    return PermutationImportance(ranked, n_rows, n_repeats, n_used_columns - len(columns))


def _compute_mean_interval(values: np.ndarray) -> Interval:
    mean, half_width = values.mean(), Z_95 * values.std() / np.sqrt(len(values))
    return Interval(mean, mean - half_width, mean + half_width)


def _shuffle_columns(
    matrix: np.ndarray, column_mask: np.ndarray, permutation: np.ndarray
) -> np.ndarray:
    """Return a copy of `matrix` whose `column_mask` columns are reordered by `permutation`."""
    if isinstance(matrix, np.ndarray):
        shuffled = matrix.copy()
        shuffled[:, column_mask] = matrix[:, column_mask][permutation]
        return shuffled
    entries = sparse.coo_array(matrix)
    rows = np.where(column_mask[entries.col], permutation.argsort()[entries.row], entries.row)
    return sparse.csr_array((entries.data, (rows, entries.col)), entries.shape)
