"""Run lcnn and its peers on tables with text columns, and print the comparison as Markdown.

    python benchmarks/text_columns.py DIRECTORY_OR_TABLE... --results benchmarks/results/text.csv

Each table contributes up to 6,000 rows, in three stratified folds. Fits that are already in the
results file are skipped. To run a method again, delete its rows.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import create_lcnn, find_tables, load_table, measure_fold, warm_up_estimator
from peers import EstimatorFactory, create_preprocessor, fill_missing_categories, get_text_columns
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

import lcnn

MAX_ROWS, N_FOLDS = 6000, 3
# The peers read a string column with this many distinct values as text. It is skrub's default.
MIN_TEXT_CARDINALITY = 40
BASELINE = "logistic regression"


def get_high_cardinality_columns(X: pd.DataFrame) -> list[str]:
    """Return the names of the string columns that the peers read as text."""
    return [name for name in get_text_columns(X) if X[name].nunique() >= MIN_TEXT_CARDINALITY]


def create_logistic_regression(X: pd.DataFrame, thread_count: int) -> BaseEstimator:
    """Return the baseline: TF-IDF of words, word pairs and character 3-4-grams, with C tuned."""
    text_columns = get_high_cardinality_columns(X)
    preprocessor = create_preprocessor(X.drop(columns=text_columns)).set_params(sparse_threshold=1)
    for index, name in enumerate(text_columns):
        vectorizer = make_union(
            TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), min_df=2, sublinear_tf=True),
        )
        preprocessor.transformers.append((f"text{index}", vectorizer, name))
    model = LogisticRegressionCV(Cs=[0.1, 0.3, 1, 3, 10, 30], cv=3, scoring="neg_log_loss")
    return make_pipeline(FunctionTransformer(fill_missing_categories), preprocessor, model)


def create_catboost(X: pd.DataFrame, thread_count: int) -> BaseEstimator:
    """Return CatBoost with every string column as a category, and the text columns also as text."""
    from catboost import CatBoostClassifier

    copy_names = {f"{name} (text)": name for name in get_high_cardinality_columns(X)}

    def add_text_copies(frame: pd.DataFrame) -> pd.DataFrame:
        frame = fill_missing_categories(frame)
        return frame.assign(**{copy: frame[name].str.lower() for copy, name in copy_names.items()})

    model = CatBoostClassifier(
        cat_features=get_text_columns(X),
        text_features=list(copy_names),
        one_hot_max_size=10 if len(get_text_columns(X)) >= 24 else None,  # As in `peers.py`.
        thread_count=thread_count,
        random_seed=0,
        verbose=False,
        allow_writing_files=False,
    )
    return make_pipeline(FunctionTransformer(add_text_copies), model)


def create_skrub(X: pd.DataFrame, thread_count: int) -> BaseEstimator:
    """Return skrub's default pipeline: `StringEncoder` and histogram gradient boosting."""
    from skrub import tabular_pipeline

    return tabular_pipeline("classifier")


METHODS: dict[str, EstimatorFactory] = {
    "lcnn": create_lcnn,
    BASELINE: create_logistic_regression,
    "skrub": create_skrub,
    "CatBoost": create_catboost,
}


def measure_method(
    method: str, X: pd.DataFrame, y: np.ndarray, fold: tuple[np.ndarray, np.ndarray]
) -> dict[str, float]:
    """Return the scores and CPU time of one fit on one thread, and lcnn's file size."""
    model = METHODS[method](X.iloc[fold[0]], 1)
    scores = measure_fold(lambda *_: model, X, y, fold, thread_count=1)
    file_megabytes = np.nan
    if method == "lcnn":
        with tempfile.TemporaryDirectory() as directory:
            lcnn.save(model, path := Path(directory, "model.lcnn"))
            file_megabytes = path.stat().st_size / 1e6
    names = ("error", "log_loss", "fit_cpu_seconds")
    return {name: scores[name] for name in names} | {"file_megabytes": file_megabytes}


def print_summary(results: pd.DataFrame) -> None:
    """Print each method's log-loss and CPU seconds per table, and its ratios to lcnn's."""
    means = results.groupby(["table", "method"]).mean()
    methods = [method for method in METHODS if method in set(results["method"])]
    print(f"| table | {' | '.join(methods)} | lcnn's file |")
    print("| --- |" + " ---: |" * (len(methods) + 1))
    for table in results["table"].unique():
        rows = means.loc[table].reindex(methods)
        cells = [f"{row.log_loss:.3f}, {row.fit_cpu_seconds:.1f} s" for row in rows.itertuples()]
        print(f"| `{table}` | {' | '.join(cells)} | {rows['file_megabytes'].max():.1f} MB |")
    for measure in ("log_loss", "fit_cpu_seconds"):
        values = results.pivot(index=["table", "fold"], columns="method", values=measure)
        for peer in methods[1:] if "lcnn" in methods else []:
            paired_means = values[["lcnn", peer]].dropna().groupby("table").mean()
            ratios = paired_means["lcnn"] / paired_means[peer]
            print(
                f"\nlcnn's {measure} over {peer}'s, on the folds that both ran: "
                f"{np.exp(np.log(ratios).mean()):.3f} {ratios.round(3).to_dict()}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--folds", type=int, default=N_FOLDS, help="maximum number of folds")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    tables, completed_keys = find_tables(options.tables), set()
    if options.results.exists():
        completed_keys = set(pd.read_csv(options.results, index_col=[0, 1, 2]).index)
    if "lcnn" in options.methods:
        warm_up_estimator(create_lcnn, 1)
    for method in options.methods:
        for table, path in tables.items():
            X, y = (values[:MAX_ROWS] for values in load_table(path))
            folds = list(StratifiedKFold(N_FOLDS, shuffle=True, random_state=0).split(X, y))
            for fold_index, fold in enumerate(folds[: options.folds]):
                if (table, method, fold_index) in completed_keys:
                    continue
                key = {"table": table, "method": method, "fold": fold_index}
                row = pd.DataFrame([key | measure_method(method, X, y, fold)])
                needs_header = not options.results.exists()
                row.to_csv(
                    options.results, mode="a", header=needs_header, index=False, float_format="%.5g"
                )
    results = pd.read_csv(options.results)
    print_summary(results[results["table"].isin(tables)])


if __name__ == "__main__":
    main()
