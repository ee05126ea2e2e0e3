import csv

import numpy as np

from lcnn.data.io.prediction_writer import open_prediction_writer


def test_prediction_writer_escapes_spreadsheet_formulas(tmp_path):
    labels = ["=1+1", "-1", "+", "@SUM(A1)", "-2+3", 'a,"b"', "+0.5"]
    output_path = tmp_path / "out.csv"
    with open_prediction_writer(output_path, labels, ["=name"]) as writer:
        writer.write_rows(np.arange(7), np.eye(7), [labels])
    with output_path.open(newline="") as file:
        header, *rows = csv.reader(file)
    expected_cells = ["'=1+1", "-1", "+", "'@SUM(A1)", "'-2+3", 'a,"b"', "+0.5"]
    assert [row[0] for row in rows] == [row[1] for row in rows] == expected_cells
    assert header == ["'=name", "prediction", *(f"p_{label}" for label in labels)]
