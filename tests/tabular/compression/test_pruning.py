import numpy as np
import pytest
from scipy import sparse

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.feature_map import FeatureMap, select_columns
from lcnn.data.preprocessing.schema import Schema
from lcnn.engine.network import Network
from lcnn.tabular.compression.pruning import prune_student
from lcnn.tabular.compression.student import Student, compute_full_size, compute_min_sizes
from lcnn.tabular.compression.student_columns import StudentColumns
from lcnn.tabular.features.binning import find_quantile_bins
from lcnn.tabular.features.derived.features import NO_DERIVED_FEATURES
from lcnn.tabular.features.piecewise_linear import get_feature_generator
from lcnn.tabular.inference.ensemble import EnsembleMember, SingleNetworkModel
from lcnn.tabular.training.config import CandidateConfig
from lcnn.theory.calibration import Calibration


def encode_table(X):
    schema, parsed = Schema.fit(X)
    encoder = Encoder.fit(parsed, schema.cardinalities)
    return schema, encoder, parsed, encoder.transform(parsed)


def create_random_student(schema, encoder, features, layer_sizes, rng):
    bins = find_quantile_bins(features.dense, 3)
    input_sizes = [features.dense.shape[1] + len(bins) + features.n_sparse, *layer_sizes[:-1]]
    weights = [
        rng.normal(0, n_inputs**-0.5, (n_inputs, n_outputs)).astype(np.float32)
        for n_inputs, n_outputs in zip(input_sizes, layer_sizes, strict=True)
    ]
    biases = [rng.normal(0, 0.3, n_outputs).astype(np.float32) for n_outputs in layer_sizes]
    network = Network(weights, biases, "silu", bins)
    feature_map = FeatureMap.from_encoder(schema, encoder)
    columns = StudentColumns.from_features(NO_DERIVED_FEATURES, schema, feature_map)
    return Student(network, columns, np.ones(len(schema.columns), bool))


@pytest.mark.parametrize("seed", range(12))
def test_pruned_student_respects_max_size_and_predicts_from_raw_rows(mixed_table, seed):
    rng = np.random.default_rng(seed)
    X = mixed_table[0] if seed % 3 else sparse.random(200, 30, 0.2, "csr", random_state=seed)
    schema, encoder, parsed, features = encode_table(X)
    layer_sizes = [*rng.integers(1, 12, rng.integers(1, 3)), rng.integers(2, 5)]
    student = create_random_student(schema, encoder, features, layer_sizes, rng)
    feature_map, n_generated = (
        student.feature_map,
        get_feature_generator(student.network).n_features,
    )
    assert student.size == compute_full_size(feature_map, n_generated, layer_sizes)
    min_size = int(compute_min_sizes(feature_map, len(layer_sizes) - 1, layer_sizes[-1]).min())
    calibration = Calibration.create_uncalibrated()

    for max_size in (rng.integers(min_size, student.size), min_size):
        pruned = prune_student(student, features, max_size, rng)
        pruned_schema, pruned_encoder, pruned_rows = select_columns(
            schema, encoder, parsed, pruned.column_mask
        )
        member = EnsembleMember([pruned.network], calibration, CandidateConfig())
        model = SingleNetworkModel(pruned_encoder, [member])
        assert model.n_parameters == pruned.size <= max_size
        expected = calibration.compute_probabilities(pruned.compute_logits(features))
        for rows in (pruned_schema.parse_rows(X), pruned_rows):
            np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-6)
    assert pruned.size == min_size


def test_prune_student_removes_constant_components_first_and_preserves_logits(mixed_table):
    rng = np.random.default_rng(0)
    schema, encoder, _, features = encode_table(mixed_table[0])
    student = create_random_student(schema, encoder, features, [6, 3], rng)
    network, (dense_sources, sparse_sources, _) = student.network, student.feature_map
    generated_sources = get_feature_generator(network).get_source_columns(dense_sources)
    sources = np.concatenate([dense_sources, generated_sources, sparse_sources])
    names = np.array(mixed_table[0].columns)
    city_mask = names[sources] == "city"
    # Large weights that are equal for every city, and a unit whose output is a large constant.
    network.weights[0][city_mask] = rng.normal(0, 1, 6)
    network.weights[0][:, 2], network.biases[0][2] = 0, 3
    n_redundant = (len(sources) + 1 + 3) + 5 * np.count_nonzero(city_mask)

    pruned = prune_student(student, features, student.size - n_redundant, rng)

    assert pruned.hidden_layer_sizes == (5,)
    assert names[pruned.column_mask].tolist() == ["amount", "count", "member", "joined"]
    expected_logits = student.compute_logits(features)
    np.testing.assert_allclose(pruned.compute_logits(features), expected_logits, atol=1e-4)


def test_sparse_column_saliency_includes_rows_without_stored_entry():
    X = sparse.csr_matrix(np.random.default_rng(0).random((400, 20)) < 0.3, dtype=float)
    schema, encoder, _, features = encode_table(X)
    student = create_random_student(schema, encoder, features, [1, 2], np.random.default_rng(0))
    # Column 7 saturates the softmax, so the rows where it is nonzero have no gradient.
    student.network.weights[0][7], student.network.weights[1][:] = 50, [-1, 1]
    pruned = prune_student(student, features, student.size // 2, np.random.default_rng(0))
    assert pruned.column_mask[7] and not pruned.column_mask.all()
