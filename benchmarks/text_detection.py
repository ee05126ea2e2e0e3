"""Measure what text support costs on tables without text, and time the tokenizer.

    python benchmarks/text_detection.py DIRECTORY_OR_TABLE... [--tokenize TABLE COLUMN]

A table without a text column runs no text code but the detector, so that is its whole cost.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from unittest.mock import patch

import numpy as np
from accuracy import create_lcnn, find_tables, load_table, warm_up_estimator
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_union
from threadpoolctl import threadpool_limits

from lcnn.data.preprocessing.schema import Schema
from lcnn.data.text.detection import is_text
from lcnn.data.text.tokens import MIN_TOKEN_ROW_COUNT, count_frequent_tokens, count_tokens
from lcnn.data.text.words import WordSplitter

MAX_ROWS = 20_000


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the CPU seconds of one call."""
    start = time.process_time()
    function()
    return time.process_time() - start


def measure_detection(path: Path) -> tuple[list[str], float]:
    """Return the names of a table's text columns, and the CPU seconds that the detector took."""
    durations = []

    def time_detector(value_counts: Mapping[str, int]) -> bool:
        start = time.thread_time()
        result = is_text(value_counts)
        durations.append(time.thread_time() - start)
        return result

    with patch("lcnn.data.columns.categorical.is_text", time_detector):
        schema, _ = Schema.fit(load_table(path)[0][:MAX_ROWS])
    return [column.name for column in schema.columns if column.kind == "text"], sum(durations)


def print_detection(tables: dict[str, Path]) -> None:
    """Print the text columns, and the detector's share of the fit where it is slowest."""
    results = {name: measure_detection(path) for name, path in tables.items()}
    text_columns = {name: columns for name, (columns, _) in results.items() if columns}
    seconds = {name: result[1] for name, result in results.items() if name not in text_columns}
    slowest = max(seconds, key=seconds.__getitem__)
    X, y = (values[:MAX_ROWS] for values in load_table(tables[slowest]))
    warm_up_estimator(create_lcnn, 1)
    fit_seconds = measure_seconds(lambda: create_lcnn(X, 1).fit(X, y))
    print(f"Text columns in {len(tables)} tables: {text_columns}")
    print(
        f"Detector: median {1000 * np.median([*seconds.values()]):.2f} ms; at most "
        f"{1000 * seconds[slowest]:.0f} ms, {seconds[slowest] / fit_seconds:.2%} of {slowest}'s fit"
    )


def print_tokenization(texts: list[str]) -> None:
    """Print the CPU seconds to select a vocabulary and count it, beside scikit-learn's."""

    def run_tokenizer() -> None:
        splitter = WordSplitter()
        normalized = [" ".join(splitter.split_words(text)) for text in texts]
        tokens = count_frequent_tokens(np.array(normalized, object))
        count_tokens(normalized, {token: index for index, token in enumerate(tokens)})

    vectorizer = make_union(
        CountVectorizer(ngram_range=(1, 2), min_df=MIN_TOKEN_ROW_COUNT),
        CountVectorizer(analyzer="char_wb", ngram_range=(3, 4), min_df=MIN_TOKEN_ROW_COUNT),
    )
    print(
        f"Tokenizing {len(texts):,} texts: lcnn {measure_seconds(run_tokenizer):.2f} s, "
        f"scikit-learn {measure_seconds(lambda: vectorizer.fit_transform(texts)):.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--tokenize", nargs=2, metavar=("TABLE", "COLUMN"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        if options.tables:
            print_detection(find_tables(options.tables))
        if options.tokenize:
            path, column = options.tokenize
            print_tokenization(load_table(Path(path))[0][column].dropna().tolist())


if __name__ == "__main__":
    main()
