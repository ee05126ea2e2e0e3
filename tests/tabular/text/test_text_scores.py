import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from lcnn import LCNNClassifier, LCNNClassifierCV
from lcnn.tabular.features.cache import GeneratorCache
from lcnn.tabular.features.text_scores import MAX_SCORE_COUNT, store_scores
from lcnn.tabular.training.config import CandidateConfig
from lcnn.tabular.training.network_fitting import fit_network

WORDS = [
    "".join(word) for word in np.random.default_rng(0).choice(list("abdefgiklmnoprstu"), (400, 6))
]


def make_titles(seed, row_count, class_count):
    """Return titles of five words. One of many rare words decides the label."""
    indices = np.random.default_rng(seed).integers(200, size=(row_count, 5))
    indices[:, 1:] += 200
    titles = [" ".join(np.take(WORDS, row)) for row in indices]
    return pd.DataFrame({"title": titles}), indices[:, 0] % class_count


def encode_table(X, y, **design_options):
    data = LCNNClassifierCV()._encode_training_set(X, y, None, scale=True, **design_options)
    return data, GeneratorCache(data.dataset, data.feature_source)


@pytest.mark.parametrize("class_count", [2, 4])
def test_network_without_tokens_learns_rare_words(class_count):
    model = LCNNClassifier(16, text_encoding="components", max_iter=10, random_state=0)
    model.fit(*make_titles(0, 1500, class_count))
    assert model.score(*make_titles(1, 300, class_count)) > 0.9


def test_scores_read_only_the_labels_of_the_fitted_rows():
    X, y = make_titles(0, 300, 3)
    other_labels, rows = np.r_[y[:200], y[200:][::-1]], np.arange(200)
    first, second = (
        encode_table(X, labels)[1].fit_text_scores(rows) for labels in (y, other_labels)
    )
    np.testing.assert_array_equal(first.values, second.values)


def test_training_rows_get_no_evidence_from_their_own_group():
    X, _ = make_titles(0, 300, 2)
    groups = np.arange(300).repeat(3)
    y = np.random.default_rng(1).integers(2, size=300)[groups]
    _, cache = encode_table(X.iloc[groups].assign(x=np.sin(np.arange(900))), y, groups=groups)
    scores = cache.fit_text_scores(np.arange(900))
    assert roc_auc_score(y, scores.values[:, 0]) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("text_encoding", ["ngrams", "components"])
def test_merged_network_equals_the_network_on_stored_scores(text_encoding, reviews):
    data, cache = encode_table(*reviews)
    config = CandidateConfig(
        max_iter=2, encoding="bins", feature_generators="all", text_encoding=text_encoding
    )
    rows = np.arange(len(reviews[1]))
    fitted = fit_network(config, data.dataset, rows, 0, generator_cache=cache)
    features = store_scores(data.encoder, fitted.text_scores).transform(data.parsed_rows)
    expected = fitted.network.compute_logits(fitted.derived_inputs.augment_features(features))
    actual = fitted.compute_logits(data.dataset.features, rows)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_score_count_is_limited_with_many_classes():
    X, y = make_titles(0, 400, 40)
    model = LCNNClassifier(4, max_iter=1, random_state=0).fit(X, y.astype(str))
    assert model.model_.encoder.text_encoders[0].score_count == MAX_SCORE_COUNT
    assert np.isfinite(model.predict_proba(X)).all()
