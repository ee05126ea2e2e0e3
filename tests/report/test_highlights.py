import numpy as np
from sklearn.metrics import confusion_matrix

from lcnn import report
from lcnn.report.highlights import build_highlights


def test_highlights_name_most_frequent_error_and_most_important_column(examined_table):
    findings, X, y = examined_table
    errors, importance, _ = build_highlights(findings)
    counts = confusion_matrix(y, findings.model.predict(X))
    if len(counts) == 2:
        minority = counts.sum(axis=1).argmin()
        n_correct, n_rows = counts[minority, minority], counts[minority].sum()
        assert f"correctly predicts {n_correct} of the {n_rows} rows" in errors
    else:
        np.fill_diagonal(counts, 0)
        true, predicted = np.argwhere(counts == counts.max())[0]
        assert f"errors: “{true}” predicted as “{predicted}” ({counts.max()} of" in errors
    assert "most important columns: “strong”" in importance and "noise" not in importance


def test_highlights_report_overconfidence(examined_table):
    findings, X, y = examined_table
    assert "above its accuracy" in build_highlights(report.examine(findings.model, X, y[::-1]))[-1]
