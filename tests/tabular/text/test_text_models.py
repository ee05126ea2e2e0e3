import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import lcnn
from lcnn import LCNNClassifier, LCNNClassifierCV
from lcnn.cli.main import main
from lcnn.data.conversion import convert_input
from lcnn.data.io.encoding_check import EncodingCheck
from lcnn.report.learning_curves import compute_learning_curves

FAST_PARAMS = {"hidden_layer_sizes": 16, "max_iter": 15, "random_state": 0}


def test_ensemble_learns_words_of_every_script(ensemble, new_reviews):
    kinds = [column.kind for column in ensemble.schema_.columns]
    assert kinds == ["text", "categorical", "text", "categorical", "numeric"]
    assert ensemble.score(*new_reviews) > 0.95
    assert {params["text_encoding"] for params in ensemble.cv_results_["params"]} == {
        "ngrams",
        "components",
    }


@pytest.mark.parametrize("text_encoding", ["ngrams", "components"])
def test_network_learns_from_text_alone(text_encoding, reviews, new_reviews):
    model = LCNNClassifier(**FAST_PARAMS, text_encoding=text_encoding)
    model.fit(reviews[0][["review"]], reviews[1])
    assert model.score(*new_reviews) > 0.9
    assert lcnn.diagnose(model, *new_reviews).n_rows == len(new_reviews[1])


def test_random_labels_give_an_estimate_at_chance(reviews):
    labels = np.random.default_rng(5).random(len(reviews[1])) < 0.5
    model = LCNNClassifierCV(cv=3, n_jobs=1, random_state=0).fit(reviews[0], labels)
    assert model.estimate_.accuracy < 0.6


def test_seed_determines_the_model(ensemble, reviews, new_reviews):
    model = LCNNClassifierCV(cv=3, n_jobs=2, random_state=0).fit(*reviews)
    X = new_reviews[0]
    np.testing.assert_array_equal(model.predict_proba(X), ensemble.predict_proba(X))


def test_unusual_cells_give_the_same_valid_probabilities_in_any_batch(ensemble, unusual_reviews):
    proba = ensemble.predict_proba(unusual_reviews)
    assert proba.min() > 0
    np.testing.assert_allclose(proba.sum(axis=1), 1, atol=1e-6)
    for index in range(len(proba)):
        row_proba = ensemble.predict_proba(unusual_reviews.iloc[[index]])
        np.testing.assert_allclose(row_proba[0], proba[index], atol=1e-4)


@pytest.mark.parametrize("missing_value", [None, np.nan, "", " n/a "])
def test_missing_values_are_equivalent(ensemble, new_reviews, missing_value):
    X = new_reviews[0][:5]
    expected = ensemble.predict_proba(X.assign(review=" ", job=" "))
    actual = ensemble.predict_proba(X.assign(review=missing_value, job=missing_value))
    np.testing.assert_array_equal(actual, expected)


def test_file_keeps_predictions_and_no_rare_token(ensemble, reviews, unusual_reviews, tmp_path):
    lcnn.save(ensemble, path := tmp_path / "model.lcnn")
    expected = ensemble.predict_proba(unusual_reviews)
    for loaded in (lcnn.load(path), pickle.loads(pickle.dumps(ensemble))):
        np.testing.assert_array_equal(loaded.predict_proba(unusual_reviews), expected)
    content = path.read_bytes()
    assert b" great " in content
    assert not any(part in content for part in (b"zanz", b"ibar", b"quix", b"juggler"))


def test_rows_that_differ_only_in_text_are_not_training_rows(reviews, new_reviews):
    model = LCNNClassifier(**FAST_PARAMS).fit(reviews[0][["review"]], reviews[1])
    assert lcnn.certify(model, *new_reviews).upper_bound < 0.2
    with pytest.raises(ValueError, match="train"):
        lcnn.certify(model, *reviews)


def test_compression_keeps_the_informative_tokens(ensemble, reviews, new_reviews, tmp_path):
    small = lcnn.compress(ensemble, *reviews, tolerance=0.02)
    assert small.n_parameters_ <= small.compression_["curve"]["max_parameters"][0]
    assert small.n_parameters_ < ensemble.n_parameters_ / 20
    assert small.score(*new_reviews) > 0.9
    lcnn.save(small, path := tmp_path / "small.lcnn")
    X = new_reviews[0][small.compression_["columns"]]
    np.testing.assert_array_equal(lcnn.load(path).predict_proba(X), small.predict_proba(X))


def test_predict_command_imports_neither_scikit_learn_nor_numba(ensemble, new_reviews, tmp_path):
    lcnn.save(ensemble, tmp_path / "model.lcnn")
    new_reviews[0].to_csv(tmp_path / "new.csv", index=False)
    code = (
        "import sys; from lcnn.cli.main import main\n"
        "assert main(['predict', 'model.lcnn', 'new.csv', '-o', 'out.csv']) == 0\n"
        "assert not {'sklearn', 'numba'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr
    assert b"job" not in result.stderr  # A new value of a text column is normal.
    proba = pd.read_csv(tmp_path / "out.csv").iloc[:, 1:]
    np.testing.assert_allclose(proba, ensemble.predict_proba(new_reviews[0]), atol=1e-4)


def test_text_option_overrides_the_inferred_type(reviews, tmp_path, capsys):
    reviews[0].assign(label=reviews[1]).to_csv(path := tmp_path / "table.csv", index=False)
    arguments = ["inspect", str(path), "--target", "label", "--text", "plan"]
    assert main([*arguments, "--categorical", "job"]) == 0
    kinds = [line.split()[1:3] for line in capsys.readouterr().out.splitlines()]
    assert all([name, "text"] in kinds for name in ("review", "plan"))
    assert ["job", "categorical"] in kinds
    assert main([*arguments, "--categorical", "plan"]) != 0
    assert "'plan'" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::lcnn.DataWarning")
@pytest.mark.parametrize("is_predictive", [False, True])
def test_entity_names_have_tokens_only_if_their_words_predict_the_label(is_predictive):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("aeioulmnrst"), 6)) for _ in range(24)]
    first_indices, second_indices = np.divmod(np.arange(144), 12)
    labels = first_indices % 2 if is_predictive else rng.integers(2, size=144)
    names = np.char.add(np.take(words, first_indices), " ") + np.take(words, 12 + second_indices)
    X = pd.DataFrame({"customer": names.repeat(4), "x": rng.normal(labels.repeat(4))})
    model = LCNNClassifier(4, max_iter=1, random_state=0).fit(X, labels.repeat(4))
    (text_encoder,) = model.model_.encoder.text_encoders
    assert bool(text_encoder.tokens) == is_predictive
    assert np.isfinite(model.predict_proba(X)).all()


def test_monotonic_constraint_holds_beside_text(reviews, new_reviews):
    model = LCNNClassifier(**FAST_PARAMS, monotonic_cst={"age": -1}).fit(*reviews)
    X = new_reviews[0]
    changes = model.predict_proba(X.assign(age=X["age"] + 9)) - model.predict_proba(X)
    assert changes[:, 1].max() <= 1e-6
    assert model.score(*new_reviews) > 0.9


def test_learning_curves_read_the_text(reviews):
    X, y = reviews[0][["review"]][:80], reviews[1][:80]
    model = LCNNClassifier(**FAST_PARAMS, early_stopping=False).fit(X, y)
    curves = compute_learning_curves(model, model.schema_.parse_rows(X), y.astype(np.int32))
    assert curves.by_rows[-1].held_out_error.value < 0.3


def test_wrongly_guessed_encoding_is_rejected(ensemble, new_reviews):
    X = new_reviews[0][:20].assign(review=[f"отлично, ужасно {index}" for index in range(20)])
    EncodingCheck(ensemble.schema_, "cp1251", "utf-8").check_chunk(convert_input(X))
    garbled = X.assign(review=[text.encode("cp1251").decode("cp1253") for text in X["review"]])
    with pytest.raises(ValueError, match=r"'review'.*--encoding"):
        EncodingCheck(ensemble.schema_, "cp1253", "utf-8").check_chunk(convert_input(garbled))
