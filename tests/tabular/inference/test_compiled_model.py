import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, is_dataclass, replace
from itertools import count, pairwise
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.engine.dataset import FeatureMatrix
from lcnn.engine.native.library import NativeLibrary
from lcnn.engine.network import ACTIVATIONS, Network, PiecewiseLinearEncoding
from lcnn.tabular.features.derived.arithmetic import OPERATORS, ArithmeticFeature
from lcnn.tabular.features.derived.features import (
    NO_DERIVED_FEATURES,
    DerivedFeatures,
    attach_derived_features,
    gather_cells,
)
from lcnn.tabular.features.derived.group_tables import GroupTable, hash_tokens, tokenize_cells
from lcnn.tabular.inference.compiled import model as compiled_module
from lcnn.tabular.inference.ensemble import EnsembleMember, EnsembleModel, SingleNetworkModel
from lcnn.theory.calibration import Calibration

f32 = np.float32
CARDINALITIES = [2, 7, 1, 30]
WORDS = ["a", "ab", "red", "wine", "winery", "é", "日", "nananana", ","]
EXTREME_NUMBERS = [np.nan, np.inf, -np.inf, 1e300, -3e9, 2.0**53 + 2, 1e-310, -0.0, -0.1]


def make_rows(rng, row_count, number_count=5, category_count=4, text_count=0):
    """Return repeated, skewed and extreme numbers, and codes that include unseen and missing."""
    numbers = rng.normal(size=(row_count, number_count)).round(1)
    numbers[:, 1::2] = np.exp(9 * numbers[:, 1::2])
    is_extreme = rng.random(numbers.shape) < 0.1
    numbers[is_extreme] = rng.choice(EXTREME_NUMBERS, is_extreme.sum())
    code_stops = np.array(CARDINALITIES[:category_count], int) + 1
    codes = rng.integers(-1, code_stops, (row_count, category_count), np.int32)
    texts = [" ".join(rng.choice(WORDS, rng.integers(6))) for _ in range(row_count * text_count)]
    return ParsedRows(numbers, codes, np.array(texts, object).reshape(row_count, text_count))


def make_derived_features(rng, rows):
    numeric_indices, categorical_indices = (4, 0, 1), (1, 3)
    tokens = tokenize_cells(gather_cells(rows, numeric_indices, categorical_indices))
    tables = []
    for key_length in (1, 2, 3):
        cell_indices, hash_range = rng.permutation(5)[:key_length], int(rng.integers(99, 2**27))
        hashes = np.unique(hash_tokens(tokens[::2, cell_indices]) % hash_range).astype(np.int32)
        values = rng.normal(size=(len(hashes), key_length)).astype(np.float16)
        tables.append(GroupTable(tuple(cell_indices.tolist()), hash_range, hashes, values))
    arithmetic = [ArithmeticFeature(name, (0, 2), *rng.normal(size=2)) for name in OPERATORS]
    return DerivedFeatures(numeric_indices, categorical_indices, tuple(tables), tuple(arithmetic))


def make_encoding(rng, dense):
    """Return wide and steep segments that overlap, and that begin exactly at values of `dense`."""
    segment_count = rng.choice([0, 3, 40]) if dense.size else 0
    columns = rng.integers(max(1, dense.shape[1]), size=segment_count).astype(np.int32)
    lower_bounds = dense[rng.integers(len(dense), size=segment_count), columns]
    upper_bounds = lower_bounds + rng.choice([1e-4, 0.25, 1.5], segment_count).astype(f32)
    return PiecewiseLinearEncoding(columns, lower_bounds, upper_bounds)


def make_network(rng, features, output_count):
    """Return a network of odd widths, some of whose inputs are pruned."""
    encoding, reads_tokens = make_encoding(rng, features.dense), bool(rng.integers(2))
    sparse_count = (features.include_tokens() if reads_tokens else features).n_sparse
    input_count = features.dense.shape[1] + len(encoding) + sparse_count
    hidden_widths = rng.choice([1, 2, 7, 16, 33, 70], rng.integers(4))
    shapes = list(pairwise([input_count, *hidden_widths, output_count]))
    weights = [rng.normal(size=shape).astype(f32) / f32(shape[0] + 1) ** 0.5 for shape in shapes]
    weights = [matrix * (rng.random((len(matrix), 1)) < 0.8) for matrix in weights]
    biases = [rng.normal(size=unit_count).astype(f32) for _, unit_count in shapes]
    activation = str(rng.choice(list(ACTIVATIONS)))
    return Network(weights, biases, activation, encoding, reads_tokens=reads_tokens)


def make_model(rng, rows, class_count=3, has_derived_features=False, **encoder_options):
    encoder = Encoder.fit(rows, CARDINALITIES[: rows.codes.shape[1]], **encoder_options)
    features, members = encoder.transform(rows), []

    def make_calibration(loss):
        offsets = rng.normal(size=class_count * rng.integers(2)).tolist()
        linear, inverse = rng.choice([(1, 0), (0, 1), (0.3, 0.6)])
        return Calibration(rng.choice([0.003, 0.1]), loss, linear, inverse, offsets)

    for weight in rng.dirichlet([1, 1, 1]):
        loss, networks = rng.choice(["log", "squared"]), []
        for _ in range(rng.integers(1, 3)):
            is_augmented = has_derived_features and rng.random() < 0.7
            derived = make_derived_features(rng, rows) if is_augmented else NO_DERIVED_FEATURES
            output_count = 1 if (loss, class_count) == ("squared", 2) else class_count
            network = make_network(rng, derived.append_to(features, rows), output_count)
            networks.append(attach_derived_features(network, derived))
        members.append(EnsembleMember(networks, make_calibration(loss), None, weight))
    return EnsembleModel(encoder, members, make_calibration("log"))


def assert_matches_reference(model, rows):
    actual, expected = model.predict_proba(rows), model.compute_reference_proba(rows)
    assert_allclose(actual, expected, atol=3e-5)
    assert_allclose(actual.sum(axis=1), 1, atol=1e-12)
    assert (actual > 0).all()


@pytest.mark.parametrize("seed", range(10))
def test_reference_logits_match_interpolation(seed):
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(50, 3)).astype(f32)
    network = replace(make_network(rng, FeatureMatrix(dense), 2), activation="tanh")
    encoding = network.piecewise_encoding
    segments = encoding.source_columns, encoding.lower_bounds, encoding.upper_bounds
    segment_values = [
        np.interp(dense[:, column], bounds, [0, 1]) - np.interp(0, bounds, [0, 1])
        for column, *bounds in zip(*segments, strict=True)
    ]
    inputs = np.column_stack([dense.astype(float), *segment_values])
    for weights, biases in zip(network.weights, network.biases, strict=True):
        inputs = np.tanh(expected := inputs @ weights + biases)
    assert_allclose(network.compute_logits(FeatureMatrix(dense)), expected, atol=3e-5)


@pytest.mark.parametrize("seed", range(36))
def test_kernels_match_reference(seed):
    rng = np.random.default_rng(seed)
    shape = [(5, 4, 0), (5, 0, 0), (0, 4, 0), (1, 1, 0), (5, 4, 2), (0, 0, 1)][seed % 6]
    rows = make_rows(rng, 450, *shape)
    model = make_model(rng, rows, rng.choice([2, 2, 3, 19]), shape[:2] == (5, 4))
    assert_matches_reference(model, rows)
    assert_matches_reference(model, make_rows(rng, 37, *shape))


@pytest.mark.parametrize(("dense_number_count", "text_count"), [(0, 0), (2, 0), (2, 1)])
def test_kernels_match_reference_on_sparse_numbers(dense_number_count, text_count):
    rng = np.random.default_rng(dense_number_count + text_count)
    dense_rows = make_rows(rng, 200, 9, 4, text_count)
    dense_rows.numbers[rng.random((200, 9)) < 0.7] = 0
    rows = replace(dense_rows, numbers=csr_array(dense_rows.numbers))
    model = make_model(rng, rows, 2, True, dense_number_count=dense_number_count)
    assert_matches_reference(model, rows)
    assert_matches_reference(model, dense_rows)


def test_small_probabilities_keep_relative_precision():
    rows = ParsedRows.from_matrix(np.linspace(-20, 20, 99)[:, None])
    weights, encoding = np.array([[0, 1]], f32), PiecewiseLinearEncoding.create_empty()
    network = Network([weights], [np.zeros(2, f32)], "relu", encoding)
    member = EnsembleMember([network], Calibration.create_uncalibrated(), None)
    model = SingleNetworkModel(Encoder.fit(rows, [], scale=False), [member])
    expected = 1 / (1 + np.exp(rows.numbers * [1, -1])) + 1e-12
    assert_allclose(model.predict_proba(rows), expected, rtol=1e-5)


@pytest.fixture(scope="module")
def model_and_rows():
    rng = np.random.default_rng(0)
    rows = make_rows(rng, 2000, text_count=1)
    return make_model(rng, rows, has_derived_features=True), rows


def test_row_is_identical_in_any_batch_and_thread(model_and_rows, monkeypatch):
    model, rows = model_and_rows
    expected = model.predict_proba(rows)
    monkeypatch.setattr(compiled_module, "get_blas_thread_count", lambda: 3)
    batches = [np.arange(0), np.array([5]), np.arange(990, 1000), np.arange(17_001) % 1000]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(model.predict_proba, map(rows.take_rows, batches))
    for batch, actual in zip(batches, results, strict=True):
        assert_array_equal(actual, expected[batch])


def test_pickle_omits_compiled_model(model_and_rows):
    model, rows = model_and_rows
    expected = model.predict_proba(rows)
    copy = pickle.loads(pickle.dumps(model))
    assert "_compiled_model" not in vars(copy)
    assert_array_equal(copy.predict_proba(rows), expected)


@pytest.mark.skipif(os.name != "posix", reason="requires fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threaded_prediction_works_after_fork(model_and_rows):
    model, rows = model_and_rows
    with threadpool_limits(2):
        expected = model.predict_proba(rows)
        process = multiprocessing.get_context("fork").Process(
            target=lambda: assert_array_equal(model.predict_proba(rows), expected), daemon=True
        )
        process.start()
        process.join(timeout=300)
    assert process.exitcode == 0


def test_cold_cache_compiles_only_for_large_or_repeated_calls(monkeypatch):
    library = compiled_module.FORWARD_PASS_LIBRARY
    monkeypatch.setattr(library, "needs_compilation", lambda: True)
    monkeypatch.setattr(compiled_module, "_MAX_UNCOMPILED_CALLS", 2)
    monkeypatch.setattr(compiled_module, "_call_counter", count())
    batches = [ParsedRows.from_matrix(np.empty((size, 1))) for size in (100_000, 1, 500, 1)]
    assert list(map(compiled_module.should_use_kernels, batches)) == [True, False, False, True]


@pytest.mark.parametrize("error", [OSError("No space left"), ImportError("Numba needs NumPy 2")])
def test_compiler_failure_falls_back_to_numpy(model_and_rows, monkeypatch, error):
    model, rows = model_and_rows
    library = NativeLibrary("lcnn.tabular.inference.kernels.forward_pass")
    monkeypatch.setattr(library, "load", Mock(side_effect=error))
    monkeypatch.setattr(compiled_module, "FORWARD_PASS_LIBRARY", library)
    rows = rows.take_rows(slice(20))
    with pytest.warns(RuntimeWarning, match=f"use NumPy.*{error}"):
        assert_array_equal(model.predict_proba(rows), model.compute_reference_proba(rows))


def iter_corruptions(value):
    """Yield copies of a model in which one array is shorter, or one index is out of range."""
    if isinstance(value, np.ndarray) and value.size:
        yield value[1:]
        if value.ndim == 2:
            yield value[:, 1:]
        if value.dtype.kind == "i":
            yield from (np.full_like(value, index) for index in (-1, 2**30))
    elif type(value) in (list, tuple) and value and type(value[0]) is int:
        yield from ((index, *value[1:]) for index in (-1, 99))
    elif type(value) in (list, tuple):
        for index, item in enumerate(value[:3]):
            for corrupted in iter_corruptions(item):
                yield type(value)([*value[:index], corrupted, *value[index + 1 :]])
    elif is_dataclass(value):
        for field in fields(value):
            for corrupted in iter_corruptions(getattr(value, field.name)):
                yield replace(value, **{field.name: corrupted})


def test_inconsistent_model_never_reaches_kernels(model_and_rows):
    model, rows = model_and_rows
    model.check_consistency(3)
    corrupted_models = list(iter_corruptions(model))
    assert len(corrupted_models) > 100
    for corrupted in corrupted_models:
        with pytest.raises(ValueError, match=r"must (have the shape|be integers in)"):
            corrupted.check_consistency(3)
    with pytest.raises(ValueError, match="must have the shape"):
        corrupted_models[0].predict_proba(rows)
