import warnings

import numpy as np
import pandas as pd
import pytest

import lcnn
from lcnn.data.io.read_options import ReadOptions
from lcnn.data.io.training_data import ColumnRoles, read_training_data

ROW_COUNT = 200


def make_table(seed, start_date="2020"):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "x": rng.normal(size=ROW_COUNT),
            "plan": rng.choice(["basic", "gold", "free"], ROW_COUNT),
            "day": pd.Timestamp(start_date)
            + pd.to_timedelta(rng.integers(90, size=ROW_COUNT), "D"),
            "rare": np.where(np.arange(ROW_COUNT) < 2, rng.normal(size=ROW_COUNT), np.nan),
        }
    )
    return X, (X["x"] + rng.normal(size=ROW_COUNT) > 0).astype(int)


def collect_warnings(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", lcnn.DataWarning)
        function(*arguments)
    assert all(warning.filename == __file__ for warning in caught)
    return [str(warning.message) for warning in caught]


def create_classifier(**params):
    return lcnn.LCNNClassifier(hidden_layer_sizes=(4,), max_iter=2, random_state=0, **params)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.lcnn"
    lcnn.save(create_classifier().fit(*make_table(0)), path)
    return lcnn.load(path)


def test_ordinary_data_gives_no_warning(model):
    assert collect_warnings(create_classifier().fit, *make_table(0)) == []
    assert collect_warnings(model.predict, make_table(1)[0]) == []


@pytest.mark.parametrize("dtype", [int, str, "array"])
def test_fit_warns_once_about_label_inside_features(dtype):
    X, y = make_table(0)
    X = (
        np.c_[X["x"], y]
        if dtype == "array"
        else X.assign(x1=y.map({0: "a", 1: "b"}) if dtype is str else y)
    )
    (message,) = collect_warnings(create_classifier().fit, X, y)
    assert "leak: 'x1'" in message and "--drop" not in message


def test_fit_warns_once_about_ignored_columns():
    X, y = make_table(0)
    (message,) = collect_warnings(create_classifier().fit, X.assign(ID=X.index, unit="kg"), y)
    assert "ID (an id), unit (constant)" in message


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"plan": "platinum"}, "In 'plan', 100.0% of rows (200 of 200) have a category not seen"),
        ({"x": np.nan}, "In 'x', all 200 values are missing"),
        ({"plan": None}, "In 'plan', all 200 values are missing"),
        ({"day": pd.NaT}, "In 'day', all 200 values are missing"),
    ],
)
def test_predict_warns_once_about_column(model, changes, expected):
    (message,) = collect_warnings(model.predict, make_table(1)[0].assign(**changes))
    assert expected in message


def test_predict_does_not_warn_about_what_training_makes_likely(model):
    X = make_table(1, start_date="2020-06")[0].assign(rare=np.nan)
    X.loc[:4, "plan"] = "platinum"
    assert collect_warnings(model.predict, X) == []
    assert collect_warnings(model.predict, X[:1].assign(x=np.nan)) == []


def test_numeric_features_overrides_inferred_types():
    X, y = make_table(0)
    X = X.assign(ID=X.index, zip=[f"{index % 30:05}" for index in X.index])
    model = create_classifier(numeric_features=["ID", "zip"]).fit(X, y)
    assert [column.kind for column in model.schema_.columns[-2:]] == ["numeric", "numeric"]
    for names, message in [
        (["plan"], "Column 'plan', row 1: .* is not a number"),
        (["IDs"], "no column 'IDs'"),
        ("ID", "numeric_features must be a list"),
    ]:
        with pytest.raises(ValueError, match=message):
            create_classifier(numeric_features=names).fit(X, y)


@pytest.mark.parametrize("has_leak", [False, True])
@pytest.mark.parametrize(("group_count", "is_copied"), [(100, True), (100, False), (16, True)])
def test_leak_check_counts_each_group_once(tmp_path, group_count, is_copied, has_leak):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(group_count), 8)
    y = rng.permutation(np.arange(group_count) % 2)[groups]
    X = pd.DataFrame(rng.normal(size=(len(y), 4)), columns=list("abcd"))
    X = X.iloc[groups] if is_copied else X
    X = X.assign(email=[f"user{group}@example.com" for group in groups])
    expected = []
    if has_leak:
        X = X.assign(outcome=y if group_count == 16 else y + X["a"].to_numpy() / 20)
        expected = ["Likely target leak: 'outcome'"]
    X.assign(y=y).to_csv(tmp_path / "train.csv", index=False)
    file_notes = read_training_data(tmp_path / "train.csv", ColumnRoles("y"), ReadOptions()).notes
    for notes in (collect_warnings(create_classifier().fit, X, y), file_notes):
        assert [note.split(" alone")[0] for note in notes if "leak" in note] == expected


def test_text_features_overrides_inferred_types():
    X = pd.DataFrame({"plan": ["gold plus", "basic", "gold"] * 20, "x": np.sin(np.arange(60))})
    y = X["x"] + np.cos(7 * np.arange(60)) > 0
    model = create_classifier(text_features=["plan"]).fit(X, y)
    assert [column.kind for column in model.schema_.columns] == ["text", "numeric"]
    with pytest.raises(ValueError, match="'plan' is in both"):
        model.set_params(numeric_features=["plan"]).fit(X, y)
