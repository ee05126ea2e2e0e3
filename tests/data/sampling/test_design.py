import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.design import create_design
from lcnn.data.sampling.masking import restrict_dates
from lcnn.data.sampling.splitting import create_folds, encode_groups
from lcnn.data.sampling.time_order import parse_timestamps
from lcnn.data.sampling.validation_summary import ValidationSummary


def build_design(columns, labels, **options):
    schema, rows = Schema.fit(pd.DataFrame(columns))
    labels = np.asarray(labels, np.int32)
    return create_design(restrict_dates(schema, rows, labels), rows, labels, **options)


def format_levels(levels):
    return [f"k{level}" for level in levels]


def convert_days(days):
    return pd.to_datetime(18_267 + days, unit="D")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("seed", range(10))
def test_independent_rows_raise_no_false_alarm(seed):
    rng = np.random.default_rng(seed)
    zip_codes, ages = rng.integers(100, size=800), rng.integers(18, 80, 800)
    columns = {
        "zip": format_levels(zip_codes),
        "store_id": format_levels(rng.integers(50, size=800)),
        "age": ages,
        "income": rng.lognormal(size=800).round(2),
        "date": convert_days(np.sort(rng.integers(500, size=800))),
    }
    labels = rng.random(800) < expit(rng.normal(0, 1.5, 100)[zip_codes] + (ages - 60) / 10)
    assert build_design(columns, labels).summary == ValidationSummary()


def test_threshold_on_an_integer_is_not_an_entity(rng):
    scores = np.sort(rng.integers(100, size=600))
    design = build_design({"score": scores, "x": rng.normal(size=600)}, scores > 40)
    assert design.summary == ValidationSummary()


def test_correlated_discrete_rows_are_not_duplicates(rng):
    labels = rng.integers(2, size=500)
    votes = (rng.random((500, 18)) < 0.07) ^ labels[:, None]
    assert len(np.unique(votes, axis=0)) < 400
    assert build_design(votes * 1.0, labels).summary == ValidationSummary()


@pytest.mark.parametrize(
    ("name", "layout", "has_constant_labels", "is_numeric"),
    [
        ("patient_id", "random", False, False),
        ("code", "random", True, False),
        ("code", "equal", False, False),
        ("code", "consecutive", False, False),
        ("subject", "random", False, True),
        ("birth_weight", "random", True, True),
    ],
)
def test_entities_are_detected_and_split_into_novel_and_recurring_rows(
    rng, name, layout, has_constant_labels, is_numeric
):
    entities = rng.permutation(640) // 8 if layout == "equal" else rng.integers(80, size=640)
    entities = np.sort(entities) if layout == "consecutive" else entities
    rates = rng.integers(2, size=80) if has_constant_labels else rng.beta(0.7, 0.7, 80)
    labels = (rng.random(640) < rates[entities]).astype(int)
    values = rng.normal(size=80)[entities] if is_numeric else format_levels(entities)
    design = build_design({name: values, "x": rng.normal(size=640)}, labels)
    assert design.summary == ValidationSummary(entity_column=name)
    is_novel = design.novel_weights > 0
    assert 0 < is_novel.mean() < 1
    for train_rows, test_rows in create_folds(5, labels, design.fold_groups, seed=0):
        assert not np.isin(entities[test_rows[is_novel[test_rows]]], entities[train_rows]).any()


def test_rows_of_an_entity_with_one_label_share_a_weight(rng):
    entities = np.arange(200).repeat(rng.geometric(1 / 3, 200))
    labels = rng.integers(2, size=200)[entities]
    columns = {"income": rng.normal(size=200)[entities], "price": rng.random(len(entities))}
    weights = build_design(columns, labels).discount_repeats(None, labels)
    np.testing.assert_allclose(np.bincount(labels, weights), np.bincount(labels))
    assert len(np.unique(np.bincount(entities, weights).round(9))) == 2  # One for each class.


def test_named_entity_is_detected_from_its_features_alone(rng):
    speakers, labels = np.arange(600) // 50, np.arange(600) % 2
    pitch = rng.normal(size=12)[speakers] + 0.3 * rng.normal(size=600)
    design = build_design({"speaker": format_levels(speakers), "pitch": pitch}, labels)
    assert design.summary.entity_column == "speaker"


def test_groups_that_are_the_classes_are_not_held_out(rng):
    labels = np.arange(400) % 4
    assert build_design(rng.normal(size=(4, 6))[labels], labels).groups is None


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("drift", ["shocks", "reversing effect"])
def test_date_on_which_labels_depend_orders_the_rows(rng, drift, is_sorted):
    days, x = rng.integers(280, size=1000), rng.normal(size=1000)
    days = np.sort(days) if is_sorted else days
    log_odds = rng.normal(0, 1.5, 40)[days // 7] if drift == "shocks" else x * (days - 140) / 50
    labels = (rng.random(1000) < expit(log_odds)).astype(int)
    design = build_design({"x": x, "date": convert_days(days)}, labels)
    assert design.summary == ValidationSummary(time_order="column", time_column="date")
    folds = design.create_forward_folds(labels)
    assert len(folds) == 3
    assert all(days[train].max() < days[test].min() for train, test in folds)


def test_date_of_birth_is_not_a_time_order(rng):
    days = -rng.integers(5000, size=500)
    design = build_design({"date_of_birth": convert_days(days)}, days < -2500)
    assert design.summary == ValidationSummary()


def test_two_timestamps_give_one_forward_fold(rng):
    labels, years = rng.integers(2, size=100), np.repeat([2020, 2021], [90, 10])
    design = build_design({"x": rng.normal(size=100)}, labels, timestamps=years)
    ((train_rows, test_rows),) = design.create_forward_folds(labels)
    assert (len(train_rows), len(test_rows)) == (90, 10)
    assert design.fold_groups is None


def test_forward_folds_share_no_group_with_their_training_rows(rng):
    groups, labels = rng.integers(40, size=600), rng.integers(2, size=600)
    design = build_design({"x": rng.normal(size=600)}, labels, groups=groups, timestamps=range(600))
    for train_rows, test_rows in design.create_forward_folds(labels):
        assert train_rows.max() < test_rows.min()
        assert not np.isin(groups[test_rows], groups[train_rows]).any()


@pytest.mark.parametrize(
    "order", ["shift", "explained shift", "label", "label in eight files", "feature", "random"]
)
def test_only_a_shift_along_the_rows_is_a_row_order(rng, order):
    x = np.sort(rng.normal(size=1000)) if order == "feature" else rng.normal(size=1000)
    x += (order == "explained shift") * np.linspace(-2, 2, 1000)
    labels = (rng.random(1000) < expit(x + (order == "shift") * np.linspace(-2, 2, 1000))) * 1
    if order.startswith("label"):
        indices = np.lexsort((labels, np.arange(1000) // (125 if "eight" in order else 1000)))
        x, labels = x[indices], labels[indices]
    schema, rows = Schema.fit(x[:, None])
    proba = np.column_stack([expit(-x), expit(x)])
    design = build_design({"x": x}, labels).detect_row_order(schema, rows, labels, proba)
    assert design.summary.time_order == ("rows" if "shift" in order else None)


@pytest.mark.parametrize(
    "groups",
    [
        [1.0, np.nan, 1.0, np.nan],
        ["a", None, "a", None],
        pd.array(["a", pd.NA, "a", pd.NA]),
        pd.Categorical(["a", None, "a", None]),
        np.array(["2020-01-01", "NaT", "2020-01-01", "NaT"], "datetime64[D]"),
    ],
)
def test_each_row_with_a_missing_group_is_its_own_group(groups):
    assert encode_groups(groups, 4).tolist() == [0, 1, 0, 2]


@pytest.mark.parametrize(
    "timestamps",
    [
        [3, 1, None, 2],
        ["30", "4", "", "10"],
        ["13/02/2021", "28/12/2020", None, "01/01/2021"],
        pd.to_datetime(pd.Series(["2021-03-01", "2021-01-01", None, "2021-02-01"]), utc=True),
        pd.PeriodIndex(["2021-03", "2021-01", None, "2021-02"], freq="M"),
    ],
)
def test_timestamps_keep_their_order(timestamps):
    times = parse_timestamps(timestamps, 4)
    assert times[1] < times[3] < times[0]
    assert np.isnan(times[2])


@pytest.mark.parametrize("timestamps", ["date", [1, 2, 3], [5] * 4, list("abcd")])
def test_invalid_timestamps_are_rejected(timestamps):
    with pytest.raises(ValueError, match="timestamps must"):
        parse_timestamps(timestamps, 4)


def test_entity_column_is_the_id_if_two_entities_share_an_attribute(rng):
    patients, incomes = np.repeat(np.arange(100), 8), rng.lognormal(10, 1, 100).round(2)
    incomes[1] = incomes[0]
    columns = {"income": incomes[patients], "email": format_levels(patients)}
    labels = rng.integers(2, size=100)[patients]
    design = build_design(columns | {"x": rng.normal(size=800)}, labels)
    assert design.summary.entity_column == "email"
