"""Selecting and fitting derived features on a fold's training rows, and on no other label."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

import numpy as np

from lcnn.data.preprocessing.scaling import estimate_dense_scales
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.network import PiecewiseLinearEncoding
from lcnn.tabular.features.derived.arithmetic import OPERATORS, ArithmeticFeature
from lcnn.tabular.features.derived.features import (
    DerivedFeatures,
)
from lcnn.tabular.features.derived.group_statistics import TableFitter
from lcnn.tabular.features.derived.inputs import DerivedInputs, drop_sparse_inputs
from lcnn.tabular.features.derived.proposals import screen_features
from lcnn.tabular.features.derived.residuals import compute_residuals
from lcnn.tabular.features.derived.screening import Grouping, Proposal
from lcnn.tabular.features.derived.source import FeatureSource

# With fewer rows or clusters, the screening cannot distinguish a feature from noise.
MIN_ROWS, MIN_CLUSTERS = 60, 20
N_INNER_FOLDS = 10


def fit_derived_inputs(
    source: FeatureSource,
    dataset: EncodedDataset,
    rows: np.ndarray,
    encoding: PiecewiseLinearEncoding,
    generators: Collection[str],
    max_proposals: int,
    check_cancelled: Callable[[], None] = lambda: None,
) -> DerivedInputs:
    """Select up to `max_proposals` proposals of `generators`, and fit them on `rows`.

    The first model, whose residuals they must explain, reads the segments of `encoding`.
    """
    clusters = None if source.clusters is None else np.unique_inverse(source.clusters[rows])[1]
    n_clusters = len(rows) if clusters is None else clusters.max() + 1
    if not source.n_columns or len(rows) < MIN_ROWS or n_clusters < MIN_CLUSTERS:
        return DerivedInputs()
    replaced_inputs = source.high_cardinality_inputs if "values" in generators else None
    dataset = dataset._replace(features=drop_sparse_inputs(dataset.features, replaced_inputs))
    residuals = compute_residuals(dataset, rows, clusters, encoding, check_cancelled)
    selection = screen_features(source, rows, clusters, residuals, generators, max_proposals)
    if not selection.z_scores:
        return DerivedInputs()

    folds = np.random.default_rng(0).permutation(n_clusters).astype(np.int32) % N_INNER_FOLDS
    inner_folds = Grouping(folds if clusters is None else folds[clusters], N_INNER_FOLDS)
    fitter = TableFitter(source, rows, residuals, inner_folds, dataset.features.dense)
    columns = sorted({column for proposal in selection.z_scores for column in proposal.columns})
    tables, training_values, arithmetic = [], [], []
    for key, proposals in _group_proposals(selection.z_scores).items():
        check_cancelled()
        cell_indices = tuple(map(columns.index, proposals[0].columns))
        if key.operator:
            arithmetic.append(_fit_arithmetic(source, rows, key, cell_indices))
            continue
        table, values = fitter.fit_table(proposals, cell_indices, selection.z_scores[proposals[0]])
        if len(table.hashes):
            tables.append(table)
            training_values.append(values)
    features = DerivedFeatures(*source.get_feature_indices(columns), (*tables,), (*arithmetic,))

    all_values, start = features.transform(source.rows), 0
    while training_values:  # The tables' features come first.
        values = training_values.pop(0)
        all_values[rows, start : start + values.shape[1]] = values
        start += values.shape[1]
    is_masked = _find_masked_values(source, features)
    return DerivedInputs(features, all_values, selection.max_z_score, replaced_inputs, is_masked)


def _find_masked_values(source: FeatureSource, features: DerivedFeatures) -> np.ndarray | bool:
    """Mark, for each row, the features that read a category that its masked version lacks."""
    if source.masked_rows is None or not features.n_features:
        return False
    is_changed = (source.masked_rows.codes != source.rows.codes)[:, features.categorical_indices]
    is_changed = np.pad(is_changed, [(0, 0), (len(features.numeric_indices), 0)])
    return np.column_stack([is_changed[:, cells].any(axis=1) for cells in features.feature_cells])


def _group_proposals(proposals: Iterable[Proposal]) -> dict[Proposal, list[Proposal]]:
    """Group the proposals that become one table, or one arithmetic feature."""
    groups = defaultdict(list)
    for proposal in proposals:
        groups[Proposal("", proposal.columns, proposal.operator)].append(proposal)
    return groups


def _fit_arithmetic(
    source: FeatureSource, rows: np.ndarray, proposal: Proposal, cell_indices: tuple[int, ...]
) -> ArithmeticFeature:
    left, right = (source.get_values(column)[rows] for column in proposal.columns)
    with np.errstate(all="ignore"):
        results = OPERATORS[proposal.operator](left, right)
    (center,), (scale,) = estimate_dense_scales(results[:, None])
    return ArithmeticFeature(proposal.operator, cell_indices, float(center), float(1 / scale))
