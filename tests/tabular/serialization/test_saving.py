import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import lcnn
from lcnn.common.exceptions import ModelFileError
from lcnn.model_file import read_model_file, write_model_file


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.lcnn"


def save_and_load(model, model_path):
    lcnn.save(model, model_path)
    return lcnn.load(model_path)


def test_load_restores_parameters_and_fitted_attributes(make_estimator, mixed_table, model_path):
    frame, y = mixed_table
    model = make_estimator(class_weight={"yes": 2, "no": 1}).fit(frame, y)
    loaded = save_and_load(model, model_path)
    np.testing.assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    np.testing.assert_equal(*(item.training_summary_.to_arrays() for item in (loaded, model)))
    for name in vars(model).keys() - {"model_", "schema_", "oof_proba_", "training_summary_"}:
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name), err_msg=name)


@pytest.mark.parametrize("seed", range(25))
def test_load_restores_predictions_of_random_networks(seed, model_path):
    rng = np.random.default_rng(seed)

    def choose_option(*options):
        return options[rng.integers(len(options))]

    X = rng.normal(size=(150, choose_option(1, 3, 20))) * (rng.random((150, 1)) < 0.8)
    y = rng.integers(choose_option(2, 4), size=150) * (X[:, 0] > 0)
    X = choose_option(np.asarray, np.asfortranarray, sparse.csc_array, pd.DataFrame)(X)
    model = lcnn.LCNNClassifier(
        choose_option((), 1, (5, 40)),
        choose_option("relu", "tanh", "logistic", "silu"),
        loss=choose_option("log", "squared"),
        encoding=choose_option(None, "scaled", "bins+steps"),
        calibration=choose_option(None, "auto"),
        input_gates=choose_option(None, "free"),
        max_iter=3,
        random_state=rng,
    ).fit(X, y)
    np.testing.assert_array_equal(
        save_and_load(model, model_path).predict_proba(X), model.predict_proba(X)
    )


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.int8([-1, 1]),
        np.float32([0, 2]),
        np.array(["é", "no"]),
        np.array([b"a", b"b"]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
        np.array([1, "1"], object),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        np.array([decimal.Decimal(1), decimal.Decimal(2)]),
    ],
    ids=repr,
)
def test_load_preserves_label_types(labels, model_path):
    X, y = make_moons(40)
    model = lcnn.LCNNClassifier(max_iter=1).fit(X, labels[y])
    classes = save_and_load(model, model_path).classes_
    assert classes.dtype == labels.dtype
    expected = [(label, type(label)) for label in model.classes_]
    assert [(label, type(label)) for label in classes] == expected


def test_save_omits_parameters_that_are_code(model_path):
    candidates = [lcnn.LCNNClassifier(5)]
    model = lcnn.LCNNClassifierCV(KFold(2), scoring=lambda *_: 0, candidates=candidates)
    loaded = save_and_load(model.fit(*make_moons(60)), model_path)
    assert (loaded.cv, loaded.scoring) == (5, None)
    assert [params["hidden_layer_sizes"] for params in loaded.candidates] == [5]


def test_model_file_is_reproducible_and_has_no_training_rows(mixed_table, model_path):
    frame, y = mixed_table
    model, contents = lcnn.LCNNClassifier(max_iter=2, random_state=0), []
    for n_rows in (200, 400, 400):
        lcnn.save(model.fit(frame[:n_rows], y[:n_rows]), model_path)
        contents.append(model_path.read_bytes())
    assert abs(len(contents[1]) - len(contents[0])) < 100
    assert contents[1] == contents[2]
    assert b"customer-" not in contents[1]


def test_subclass_loads_as_base_class(model_path):
    class WideClassifier(lcnn.LCNNClassifier):
        def __init__(self, factor=2):
            super().__init__(8 * factor, max_iter=1)
            self.factor = factor

    loaded = save_and_load(WideClassifier().fit(*make_moons(40)), model_path)
    assert type(loaded) is lcnn.LCNNClassifier and loaded.hidden_layer_sizes == 16


def test_failed_save_keeps_existing_file(model_path):
    model_path.write_text("old")
    with pytest.raises(NotFittedError):
        lcnn.save(lcnn.LCNNClassifier(), model_path)
    with pytest.raises(TypeError, match=r"save expects .* got DummyClassifier"):
        lcnn.save(DummyClassifier().fit(*make_moons(40)), model_path)
    assert model_path.read_text() == "old"


@pytest.mark.parametrize("header_changes", [{"kind": "forest"}, {"params": {"momentum": 0.9}}])
def test_load_reports_model_from_later_release_as_intact(header_changes, model_path):
    lcnn.save(lcnn.LCNNClassifier(max_iter=1).fit(*make_moons(40)), model_path)
    header, arrays = read_model_file(model_path)
    write_model_file(model_path, header | header_changes, arrays)
    with pytest.raises(ModelFileError, match=r"is intact.*upgrade"):
        lcnn.load(model_path)


def test_load_rejects_cardinalities_that_mismatch_schema(model_path):
    lcnn.save(
        lcnn.LCNNClassifier(max_iter=1).fit({"kind": list("abcd") * 5}, [0, 1] * 10), model_path
    )
    header, arrays = read_model_file(model_path)
    write_model_file(
        model_path, header, arrays | {"encoder.cardinalities": np.array([3], np.int32)}
    )
    with pytest.raises(ModelFileError):
        lcnn.load(model_path)


def test_load_rejects_weights_that_mismatch_encoder(model_path):
    estimator = lcnn.LCNNClassifier(max_iter=1).fit(np.arange(40).reshape(20, 2), [0, 1] * 10)
    weights = estimator.model_.networks[0].weights
    weights[0] = weights[0][1:]
    lcnn.save(estimator, model_path)
    with pytest.raises(ModelFileError) as raised:
        lcnn.load(model_path)
    assert "weights must have the shape" in str(raised.value.__cause__)


def test_load_restores_member_configs(make_estimator, mixed_table, model_path):
    model = make_estimator().fit(*mixed_table)
    expected = [member.config for member in model.model_.members]
    loaded = save_and_load(model, model_path)
    assert [member.config for member in loaded.model_.members] == expected
    assert type(loaded.model_) is type(model.model_)


def test_load_tolerates_parameters_changed_after_fit(model_path):
    X, y = make_moons(40)
    model = lcnn.LCNNClassifier(max_iter=1).fit(X, y).set_params(loss="squared", dropout=2)
    loaded = save_and_load(model, model_path)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.model_.members[0].config.loss == "log"
