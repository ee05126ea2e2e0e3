import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import lcnn
from lcnn.report import examine
from lcnn.report.highlights import build_highlights

CONSTRAINTS = {"debt": 1, "income": -1, "late_count": 1, "is_overdue": 1}
# The rounding error of float32 logits.
TOLERANCE = 1e-5

# The sweeps contain unseen categories and extreme values on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::lcnn.DataWarning")


def make_loans(seed, row_count):
    """Return rows whose labels reward a ratio, a cross and a dip in the constrained columns."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "debt": rng.lognormal(8, 1, row_count),
            "income": rng.lognormal(8, 1, row_count),
            "late_count": rng.integers(0, 6, row_count).astype(float),
            "is_overdue": rng.random(row_count) < 0.3,
            "age": rng.uniform(-2, 2, row_count),
            "region": rng.choice(list("abcd"), row_count),
        }
    )
    logits = np.log(X["debt"] / X["income"]) + 1.5 * X["age"] ** 2 - 2
    logits += 2 * ((X["late_count"] == 2) & (X["region"] < "c"))
    logits += np.where(X["region"] == "a", -2, 1) * X["is_overdue"]
    X.loc[rng.random(row_count) < 0.1, "income"] = np.nan
    return X, np.where(rng.random(row_count) < expit(logits), "yes", "no")


def compute_max_violation(predict_proba):
    """Sweep each constrained column far beyond its range, on rows with unusual other values."""
    X, _ = make_loans(1, 24)
    X.loc[:5, "region"], X.loc[4:9, "age"], X.loc[8:11, "debt"] = "unseen", 1e6, np.nan
    numbers = np.sort(np.r_[-1e12, -1e4, np.arange(-1, 7, 0.5), np.geomspace(10, 1e5, 60), 1e12])
    violations = []
    for name, sign in CONSTRAINTS.items():
        values = [False, True] if name == "is_overdue" else numbers
        rows = X.loc[X.index.repeat(len(values))].assign(**{name: np.tile(values, len(X))})
        scores = sign * predict_proba(rows)[:, 1].reshape(len(X), -1)
        violations.append((np.maximum.accumulate(scores, axis=1) - scores).max())
    return max(violations)


# The default search differs for small and large tables.
@pytest.fixture(scope="module", params=[300, 2100])
def loans(request):
    return make_loans(0, request.param)


@pytest.fixture(scope="module")
def model(loans):
    return lcnn.LCNNClassifierCV(monotonic_cst=CONSTRAINTS, n_jobs=1, random_state=0).fit(*loans)


def test_unconstrained_network_violates_the_constraints():
    network = lcnn.LCNNClassifier(16, random_state=0).fit(*make_loans(0, 600))
    assert compute_max_violation(network.predict_proba) > 0.02


def test_ensemble_is_monotonic_and_learns_the_free_columns(model):
    assert compute_max_violation(model.predict_proba) < TOLERANCE
    X, y = make_loans(2, 1000)
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) > 0.82
    low, middle, high = (model.predict_proba(X.assign(age=age))[:, 1].mean() for age in (-2, 0, 2))
    assert min(low, high) > middle + 0.2


def test_compression_of_a_loaded_model_is_monotonic(model, loans, tmp_path):
    lcnn.save(model, tmp_path / "model.lcnn")
    small = lcnn.compress(lcnn.load(tmp_path / "model.lcnn"), *loans)
    assert small.monotonic_cst_ == CONSTRAINTS
    assert compute_max_violation(small.predict_proba) < TOLERANCE


def test_report_states_the_constraints(model, loans):
    sentences = build_highlights(examine(model, loans[0][:50], loans[1][:50]))
    assert "By construction, the probability of “yes” never rises with “income”." in sentences


def test_onnx_is_monotonic(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    lcnn.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")

    def predict_proba(X):
        X = X.astype({"is_overdue": str})
        return session.run(["probabilities"], {name: X[[name]].to_numpy() for name in X})[0]

    assert compute_max_violation(predict_proba) < TOLERANCE


@pytest.mark.parametrize(
    "params",
    [
        {"activation": "silu", "encoding": "bins+steps", "input_gates": "free"},
        {"loss": "squared", "activation": "tanh", "calibration": "inverse"},
        {"hidden_layer_sizes": (), "calibration": None, "class_weight": "balanced"},
    ],
)
def test_single_network_is_monotonic(params):
    network = lcnn.LCNNClassifier((16, 8), monotonic_cst=CONSTRAINTS, max_iter=20, random_state=0)
    network.set_params(**params).fit(*make_loans(0, 600))
    assert compute_max_violation(network.predict_proba) < TOLERANCE


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize("monotonic_cst", [[0, 0, -1], {2: -1}])
def test_columns_of_a_matrix_are_constrained_by_index(convert, monotonic_cst):
    X = np.random.default_rng(0).normal(size=(300, 3)) * [0, 1, 1]
    network = lcnn.LCNNClassifier(16, monotonic_cst=monotonic_cst, max_iter=30, random_state=0)
    network.fit(convert(X), np.abs(X[:, 2]) + X[:, 1] > 0.7)
    sweep = np.c_[np.zeros((101, 2)), np.linspace(-5, 5, 101)]
    scores = network.predict_proba(convert(sweep))[:, 1]
    assert np.diff(scores).max() < TOLERANCE
    assert scores[0] > scores[-1] + 0.1


def test_derived_features_do_not_read_constrained_columns():
    X, y = make_loans(0, 1000)
    network = lcnn.LCNNClassifier(16, feature_generators="all", max_iter=20, random_state=0)
    network.set_params(monotonic_cst=CONSTRAINTS).fit(X, y)
    for model in (network, lcnn.compress(network, X, y, max_parameters=100)):
        assert compute_max_violation(model.predict_proba) < TOLERANCE


def test_constraints_hold_beside_text_dates_and_ids():
    def add_columns(X):
        rng = np.random.default_rng(0)
        words = ["paid", "late", "called", "moved", "disputed", "refund", "again", "never"]
        return X.assign(
            note=[" ".join(rng.choice(words, 8)) for _ in range(len(X))],
            opened=pd.Timestamp("2024") + pd.to_timedelta(np.arange(len(X)), "D"),
            customer_id=[f"c{index // 4}" for index in range(len(X))],
        )

    X, y = make_loans(0, 300)
    X = add_columns(X)
    network = lcnn.LCNNClassifier(32, monotonic_cst=CONSTRAINTS, max_iter=15, random_state=0)
    fixed_values = X.loc[0, ["note", "opened", "customer_id"]].to_dict()
    for model in (network.fit(X, y), lcnn.compress(network, X, y, max_parameters=200)):
        violation = compute_max_violation(
            lambda rows, model=model: model.predict_proba(rows.assign(**fixed_values))
        )
        assert violation < TOLERANCE


def test_yes_ranks_above_no_whatever_the_case():
    X = pd.DataFrame({"is_late": ["Yes", "no"] * 50})
    network = lcnn.LCNNClassifier((), monotonic_cst={"is_late": 1}, random_state=0)
    assert network.fit(X, X["is_late"] == "Yes").predict(X[:2]).tolist() == [True, False]


def test_constraints_that_describe_the_first_class_warn():
    X, _ = make_loans(0, 300)
    y = np.where(X["debt"] > 8000, "default", "paid")
    with pytest.warns(lcnn.DataWarning, match="probability of 'paid'.*describe 'default'"):
        lcnn.LCNNClassifier((), monotonic_cst={"debt": 1}, max_iter=1).fit(X, y)


@pytest.mark.parametrize(
    ("monotonic_cst", "message"),
    [
        ({"dept": 1}, "key 'dept'.* Did you mean 'debt'"),
        ({"debt": 2}, r"monotonic_cst\['debt'\] must be one of -1, 0, 1; got 2"),
        ({"region": 1}, "'region' has the type categorical"),
        ([1, -1], r"each of the 6 columns; got \[1, -1\]"),
    ],
)
def test_invalid_constraints_are_named(monotonic_cst, message):
    with pytest.raises(ValueError, match=message):
        lcnn.LCNNClassifierCV(monotonic_cst=monotonic_cst).fit(*make_loans(0, 100))


def test_constraints_need_two_classes():
    with pytest.raises(ValueError, match="two classes; y has 3"):
        lcnn.LCNNClassifier(monotonic_cst={"debt": 1}).fit(make_loans(0, 90)[0], np.arange(90) % 3)


def test_constraint_on_ignored_id_is_rejected():
    X = pd.DataFrame({"ID": np.arange(200), "x": np.random.default_rng(0).normal(size=200)})
    model = lcnn.LCNNClassifier((4,), max_iter=2, monotonic_cst={"ID": 1})
    with pytest.raises(ValueError, match=r"'ID'.*an id.*numeric_features"):
        model.fit(X, X["x"] > 0)
    assert model.set_params(numeric_features=["ID"]).fit(X, X["x"] > 0).monotonic_cst_ == {"ID": 1}
