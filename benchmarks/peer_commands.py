"""The script that a CatBoost or LightGBM user would write instead of each `lcnn` command.

    python benchmarks/peer_commands.py PEER COMMAND DATA MODEL OUTPUT

Each run imports only what its command needs, because `interfaces.py` times the whole process.
"""

import sys
from typing import Any

import pandas as pd

TARGET = "label"


def read_table(peer: str, path: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return the features in the form that `peer` takes, and the labels."""
    X = pd.read_csv(path, engine="pyarrow")
    y = X.pop(TARGET)
    return prepare_features(peer, X), y


def prepare_features(peer: str, X: pd.DataFrame) -> pd.DataFrame:
    """Convert dates, which neither peer takes, to integers, and text to `peer`'s categories."""
    X = X.assign(opened=pd.to_datetime(X["opened"]).astype("int64"))
    text_columns = X.select_dtypes(exclude="number").columns
    if peer == "CatBoost":
        return X.fillna(dict.fromkeys(text_columns, "(missing)"))
    return X.astype(dict.fromkeys(text_columns, "category"))


def fit_model(peer: str, X: pd.DataFrame, y: pd.Series) -> Any:
    """Fit `peer` with its default parameters."""
    if peer == "CatBoost":
        from catboost import CatBoostClassifier

        text_columns = list(X.select_dtypes(exclude="number"))
        model = CatBoostClassifier(
            cat_features=text_columns, verbose=False, allow_writing_files=False
        )
        return model.fit(X, y)
    from lightgbm import LGBMClassifier

    return LGBMClassifier(verbose=-1).fit(X, y)


def save_model(peer: str, model: Any, path: str) -> None:
    """Write `model` to `path`, in CatBoost's format or as a pickle."""
    if peer == "CatBoost":
        model.save_model(path)
    else:
        pd.to_pickle(model, path)


def load_model(peer: str, path: str) -> Any:
    """Invert `save_model`."""
    if peer == "CatBoost":
        from catboost import CatBoostClassifier

        return CatBoostClassifier().load_model(path)
    return pd.read_pickle(path)


def print_scores(model: Any, X: pd.DataFrame, y: pd.Series) -> None:
    """Print the classification report, the log-loss and the AUC."""
    from sklearn import metrics

    probabilities = model.predict_proba(X)
    print(metrics.classification_report(y, model.classes_[probabilities.argmax(axis=1)]))
    print(metrics.log_loss(y, probabilities), metrics.roc_auc_score(y, probabilities[:, 1]))


def write_report(model: Any, X: pd.DataFrame, y: pd.Series, output_path: str) -> None:
    """Write five of the eight plots of `lcnn report`, without intervals or learning curves."""
    from matplotlib.figure import Figure
    from sklearn import calibration, inspection, metrics

    print_scores(model, X, y)
    figure, scores = Figure((15, 8), layout="constrained"), model.predict_proba(X)[:, 1]
    axes, is_positive = figure.subplots(2, 3).flat, y == model.classes_[1]
    metrics.ConfusionMatrixDisplay.from_predictions(is_positive, scores > 0.5, ax=next(axes))
    metrics.RocCurveDisplay.from_predictions(is_positive, scores, ax=next(axes))
    metrics.PrecisionRecallDisplay.from_predictions(is_positive, scores, ax=next(axes))
    calibration.CalibrationDisplay.from_predictions(is_positive, scores, ax=next(axes))
    result = inspection.permutation_importance(model, X[:2000], y[:2000], scoring="neg_log_loss")
    next(axes).barh(X.columns, result.importances_mean)
    figure.savefig(output_path, format="svg")


def main(peer: str, command: str, data_path: str, model_path: str, output_path: str) -> None:
    if command == "inspect":
        print(pd.read_csv(data_path, engine="pyarrow").describe(include="all"))
        return
    X, y = read_table(peer, data_path)
    if command == "fit":
        save_model(peer, fit_model(peer, X, y), model_path)
        return
    model = load_model(peer, model_path)
    if command == "evaluate":
        print_scores(model, X, y)
    else:
        write_report(model, X, y, output_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
