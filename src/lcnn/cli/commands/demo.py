"""`lcnn demo`: fit and evaluate a model on a dataset that scikit-learn bundles."""

import csv
import tempfile
from pathlib import Path

from lcnn.cli.commands.evaluate import print_scores, score_file
from lcnn.cli.commands.fit import fit_and_summarize
from lcnn.cli.terminal import print_stdout, print_table

_TARGET_NAME = "diagnosis"


def run_demo() -> None:
    """Fit and evaluate a model on the Wisconsin breast cancer dataset."""
    from lcnn.data.io.read_options import ReadOptions
    from lcnn.data.io.training_data import ColumnRoles, read_training_data
    from lcnn.metrics.decision_rule import DecisionRule

    print_stdout("Classifying tumors as malignant or benign from 30 cell measurements.")
    with tempfile.TemporaryDirectory() as directory:
        train_path, test_path = Path(directory, "train.csv"), Path(directory, "test.csv")
        _write_train_test_split(train_path, test_path)
        print_stdout()
        print_stdout("Fit on 75% of the rows")
        training_data = read_training_data(train_path, ColumnRoles(_TARGET_NAME), ReadOptions())
        model, summary = fit_and_summarize(training_data, seed=0)
        print_table(summary, "<<")
        print_stdout()
        print_stdout("Evaluate on the held-out 25%")
        print_scores(score_file(model, str(test_path), ReadOptions(), DecisionRule()))
    print_stdout()
    print_stdout("With your own data:")
    print_stdout("  lcnn fit train.csv --target COLUMN -o model.lcnn")
    print_stdout("  lcnn predict model.lcnn new.csv -o predictions.csv")


def _write_train_test_split(train_path: Path, test_path: Path) -> None:
    from sklearn.datasets import load_breast_cancer
    from sklearn.model_selection import train_test_split

    dataset = load_breast_cancer()
    labels = dataset.target_names[dataset.target]
    rows = [[*values, label] for values, label in zip(dataset.data, labels, strict=True)]
    splits = train_test_split(rows, test_size=0.25, stratify=labels, random_state=0)
    for path, split_rows in zip((train_path, test_path), splits, strict=True):
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([[*dataset.feature_names, _TARGET_NAME], *split_rows])
