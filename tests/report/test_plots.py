import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

from lcnn import report
from lcnn.report.plots.style import shorten_labels


def draw_plot(plot, findings):
    ax = Figure().subplots()
    plot(ax, findings)
    return ax


def get_line_points(ax, label_prefix):
    line = next(line for line in ax.lines if line.get_label().startswith(label_prefix))
    return line.get_xydata()


def test_plot_confusion_matches_scikit_learn(examined_table):
    findings, X, y = examined_table
    expected = metrics.confusion_matrix(y, findings.model.predict(X))
    for text in draw_plot(report.plot_confusion, findings).texts:
        assert int(text.get_text()) == expected[text.get_position()[::-1]]


def test_plot_roc_area_matches_scikit_learn(examined_table):
    findings, _, y = examined_table
    area = metrics.auc(*get_line_points(draw_plot(report.plot_roc, findings), "“1”").T)
    assert area == pytest.approx(metrics.roc_auc_score(y == 1, findings.proba[:, 1]))


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8])
def test_plot_precision_recall_matches_scikit_learn(examined_table, threshold):
    findings, _, y = examined_table
    y_true, y_predicted = np.eye(y.max() + 1)[y], findings.proba >= threshold
    if findings.positive_index is not None:
        y_true, y_predicted = y_true[:, 1], y_predicted[:, 1]
    ax = draw_plot(report.plot_precision_recall, findings)
    for name, metric in (("precision", metrics.precision_score), ("recall", metrics.recall_score)):
        expected = metric(y_true.ravel(), y_predicted.ravel())
        assert np.interp(threshold, *get_line_points(ax, name).T) == pytest.approx(expected)


def test_plot_reliability_follows_diagonal_only_for_calibrated_probabilities(examined_table):
    findings, X, _ = examined_table
    rng, X = np.random.default_rng(0), pd.concat([X] * 50)
    proba = findings.model.predict_proba(X)
    sampled_labels = (rng.random((len(X), 1)) > proba.cumsum(axis=1)).sum(axis=1)

    def measure_max_deviation(labels):
        ax = draw_plot(report.plot_reliability, report.examine(findings.model, X, labels))
        return np.abs(np.diff(ax.containers[0][0].get_xydata())).max()

    assert measure_max_deviation(sampled_labels) < 0.08
    assert measure_max_deviation(proba.argmax(axis=1)) > 0.3


def test_plot_importance_sorts_columns_by_importance(examined_table):
    findings, _, _ = examined_table
    tick_labels = draw_plot(report.plot_importance, findings).get_yticklabels()
    assert [label.get_text() for label in tick_labels] == ["strong", "weak", "noise"]


def test_plot_error_by_rows_falls_below_majority_baseline(examined_table):
    findings, _, y = examined_table
    errors = get_line_points(draw_plot(report.plot_error_by_rows, findings), "held-out")[:, 1]
    assert errors[-1] < errors[0]
    assert errors[-1] < 0.6 * (1 - np.bincount(y).max() / len(y))


def test_plot_penalty_error_varies_with_penalty(examined_table):
    findings, _, _ = examined_table
    errors = get_line_points(draw_plot(report.plot_penalty, findings), "held-out")[:, 1]
    assert len(set(errors)) > 1


def test_plot_loss_by_epoch_shows_decreasing_training_loss(examined_table):
    findings, _, _ = examined_table
    losses = get_line_points(draw_plot(report.plot_loss_by_epoch, findings), "training")[:, 1]
    assert losses[-1] < 0.7 * losses[0]


def test_shorten_labels_keeps_prefixes_unless_they_collide():
    assert shorten_labels(["Adelie penguin", "Emu"], 8) == ["Adelie …", "Emu"]
    assert shorten_labels(["Adelie penguin 1", "Adelie penguin 2"], 8) == ["Ade…in 1", "Ade…in 2"]
