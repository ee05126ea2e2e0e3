import numpy as np
import pandas as pd
import pytest

import lcnn
from lcnn.data.preprocessing.schema import Schema

pytestmark = pytest.mark.filterwarnings("ignore::lcnn.DataWarning")

WORDS = list(map("".join, np.random.default_rng(0).choice(list("abcdefghiklmnoprstu"), (300, 6))))


def make_documents(seed, document_count, repeat_count=1):
    """Return reviews in which one word decides the label, and a distinct `x` in each row."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=document_count)
    reviews = [
        " ".join(rng.permutation([*rng.choice(WORDS, 8), "great" if label else "awful"]))
        for label in labels
    ]
    X = pd.DataFrame({"review": np.repeat(reviews, repeat_count)})
    return X.assign(x=rng.normal(size=len(X))), labels.repeat(repeat_count)


def fit_network(X, y):
    return lcnn.LCNNClassifier(16, max_iter=30, random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return fit_network(*make_documents(0, 300))


def test_repeated_sentences_are_learned_and_validated_in_groups():
    model = lcnn.LCNNClassifierCV(preset="fast", cv=3, n_jobs=1, random_state=0)
    model.fit(*make_documents(0, 60, 10))
    assert model.schema_.columns[0].kind == "text"
    assert model.validation_.entity_column == "review"
    assert model.score(*make_documents(1, 200)) > 0.85


@pytest.mark.parametrize("repeat_count", [4, 10])
def test_file_stores_no_repeated_document(repeat_count, tmp_path):
    X, y = make_documents(0, 60, repeat_count)
    X.loc[: repeat_count - 1, "review"] += " zanzibar"
    lcnn.save(fit_network(X, y), path := tmp_path / "model.lcnn")
    content = path.read_bytes()
    assert b" great " in content
    assert not any(text.encode() in content for text in [*X["review"], "zanz"])


def test_frequent_sentences_remain_categories():
    X, _ = make_documents(0, 40, 50)
    assert Schema.fit(X)[0].columns[0].cardinalities == (40,)


@pytest.mark.parametrize("cell", [None, "совсем другой текст", "совсем, другой текст."])
def test_lost_text_has_a_large_drift_effect(model, cell):
    drift = lcnn.detect_drift(model, make_documents(1, 200)[0].assign(review=cell))
    assert drift.columns[0].name == "review"
    assert drift.columns[0].effect > 0.1


def test_messages_about_another_script_mention_unknown_characters(model):
    X = make_documents(1, 200)[0].assign(review="совсем другой текст")
    expected = "missing or without any known character"
    with pytest.warns(lcnn.DataWarning, match=f"'review', all 200 values are {expected}"):
        model.predict(X)
    assert lcnn.detect_drift(model, X).columns[0].description.startswith(f"{expected} in 100%")
