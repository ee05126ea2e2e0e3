import numpy as np
import pytest

from lcnn.paper import published
from lcnn.paper.runner.aggregation import format_gain, format_mean_std
from lcnn.paper.runner.summary import Table
from lcnn.paper.statistics import (
    apply_holm_correction,
    compute_interval_half_width,
    estimate_epochs_to_target,
    run_friedman_test,
    run_wilcoxon_tests,
)


def test_rank_tests_give_known_values_on_published_table_3():
    names = published.load_uci_table(3)
    scores = {
        method: [published.get_uci_value(3, name, method) for name in names]
        for method in published.METHODS
    }
    assert run_friedman_test(scores).statistic == pytest.approx(80.2, abs=0.05)
    p_values = [result.p_value for result in run_wilcoxon_tests(scores, "lcnn").values()]
    assert p_values == pytest.approx([1.17e-6, 1.73e-6, 1.92e-6, 1.30e-6, 2.5e-3], rel=0.03)


def test_rank_tests_detect_consistent_ranking():
    baseline = np.linspace(0.5, 0.8, 10)
    scores = {"low": baseline, "high": baseline + np.arange(2, 12) / 100, "middle": baseline + 0.01}
    result = run_friedman_test(scores)
    assert result.statistic == pytest.approx(20)  # n_datasets * (n_methods - 1)
    assert result.mean_ranks == {"low": 3, "high": 1, "middle": 2}
    assert run_wilcoxon_tests(scores, "high")["low"][:4] == pytest.approx((10, 0, 0, 0.065))


def test_rank_tests_treat_rounding_errors_as_ties():
    scores = {"a": [0.1 + 0.2] * 5, "b": [0.3] * 5, "c": [0.3] * 5}
    assert run_friedman_test(scores).p_value == 1
    assert run_wilcoxon_tests(scores, "a")["b"] == (0, 5, 0, 0, 1, 1)


def test_holm_correction_matches_manual_calculation():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.7]) == pytest.approx([0.09, 0.04, 0.09, 0.7])


def test_format_mean_std_handles_any_sample_size():
    cells = [format_mean_std(values) for values in ([], [0.5], [0.5, 0.7])]
    assert cells == ["-", "50.00", "60.00 ± 14.14"]


def test_format_gain_pairs_runs_by_seed():
    # The gains are 1, 2 and 3 points: t(2) = 4.303, and the standard error is 1/√3.
    rows, control_rows = (
        [{"seed": seed, "accuracy": accuracy} for seed, accuracy in enumerate(accuracies)]
        for accuracies in ([0.51, 0.72, 0.93, 0], [0.5, 0.7, 0.9])
    )
    assert format_gain(rows, control_rows) == "+2.00 ± 2.48"
    assert format_gain(rows[:1], control_rows) == "+1.00"
    assert format_gain(rows, []) == "-"


def test_fold_corrected_interval_covers_true_gain():
    """Compare a nearest-mean rule with a constant rule on one feature, where the gain is known."""
    rng, n_rows, n_trials = np.random.default_rng(0), 50, 400
    gains = np.empty((n_trials, 20))
    for trial in range(n_trials):
        y = np.resize([-1, 1], n_rows)
        x = 0.5 * y + rng.normal(size=n_rows)
        for repeat in range(4):
            for fold, test_indices in enumerate(rng.permutation(n_rows).reshape(5, -1)):
                y_pred = np.sign(x[test_indices] - np.delete(x, test_indices).mean())
                y_test = y[test_indices]
                gains[trial, 5 * repeat + fold] = np.mean(y_pred == y_test) - np.mean(y_test == 1)
    errors = abs(gains.mean(axis=1) - gains.mean())
    corrected_coverage, naive_coverage = (
        np.mean(errors <= [compute_interval_half_width(row, n_folds) for row in gains])
        for n_folds in (5, None)
    )
    assert naive_coverage < 0.9 < 0.94 < corrected_coverage


def test_estimate_epochs_to_target_interpolates_on_log_scale():
    errors = np.array([0.5, 0.3, 0.1])
    assert estimate_epochs_to_target(0.6, [1, 2, 8], errors) == 1
    assert estimate_epochs_to_target(0.2, [1, 2, 8], errors) == pytest.approx(4)
    assert estimate_epochs_to_target(0.05, [1, 2, 8], errors) is None


def test_table_right_aligns_only_numeric_columns():
    rows = [["rows", "gain", "state"], ["1,000", "+0.5 ± 1.2 (3)", "clean"], ["20", "-", "-"]]
    assert Table("", rows).alignment == "<><"
