"""Classify texts from their TF-IDF matrices, with lcnn and two peers. The output is Markdown.

    python benchmarks/documents.py CORPORA

The directory CORPORA holds NLTK's `abc`, `brown`, `pros_cons` and `webtext`, unzipped.
"""

import argparse
import re
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import lcnn

# For each corpus: a glob of its files, the slice of a file's stem that is the label, and a regular
# expression of the markup to remove.
CORPORA = {
    "abc": ("*.txt", slice(None), "^$"),
    "brown": ("c[a-r][0-9][0-9]", slice(2), r"/\S+"),
    "pros_cons": ("Integrated*.txt", slice(None), r"</?\w+>"),
    "webtext": ("*.txt", slice(None), "^$"),
}
METHODS = {
    "lcnn": partial(lcnn.LCNNClassifierCV, n_jobs=1, random_state=0),
    "logistic regression": partial(
        LogisticRegressionCV, Cs=[1, 10, 100, 1000], scoring="neg_log_loss", max_iter=1000
    ),
    "LightGBM": partial(LGBMClassifier, n_jobs=1, verbose=-1, random_state=0),
}
N_ROWS = 5000


def read_labeled_lines(directory: Path) -> list[tuple[str, str]]:
    """Return the text and the label of each nonblank line of the corpus in `directory`."""
    file_pattern, label_slice, markup_pattern = CORPORA[directory.name]
    return [
        (re.sub(markup_pattern, "", line), file.stem[label_slice])
        for file in sorted(directory.glob(file_pattern))
        for line in file.read_text(encoding="latin-1").splitlines()
        if line.strip()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", type=Path)
    directory = parser.parse_args().corpora
    warnings.simplefilter("ignore")
    lcnn.LCNNClassifier(max_iter=1).fit([[0], [1]], [0, 1])  # Compiles the engine before timing.
    print(f"| corpus | columns | classes | {' | '.join(METHODS)} | lcnn's weights |")
    print("| --- |" + " ---: |" * (len(METHODS) + 3))
    for name in CORPORA:
        lines = read_labeled_lines(directory / name)
        train, test = train_test_split(lines, train_size=N_ROWS, test_size=N_ROWS, random_state=0)
        train_texts, y_train = zip(*train, strict=True)
        test_texts, y_test = zip(*test, strict=True)
        vectorizer = TfidfVectorizer(ngram_range=(1, 2))
        X_train, X_test = vectorizer.fit_transform(train_texts), vectorizer.transform(test_texts)
        models = {method: create_model() for method, create_model in METHODS.items()}
        cells = []
        for model in models.values():
            with threadpool_limits(1):
                start = time.process_time()
                model.fit(X_train, np.array(y_train))
                seconds = time.process_time() - start
            loss = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
            error = np.mean(model.predict(X_test) != np.array(y_test))
            cells.append(f"{error:.1%}, {loss:.2f}, {seconds:.1f} s")
        shape = f"{X_train.shape[1]:,} | {len(set(y_train))}"
        weights = f"{models['lcnn'].n_parameters_ / 1e6:.1f} million"
        print(f"| `{name}` | {shape} | {' | '.join(cells)} | {weights} |", flush=True)


if __name__ == "__main__":
    main()
