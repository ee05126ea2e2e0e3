"""Measure how a fit grows with the rows and with the length of a text column, as Markdown.

python benchmarks/text_scaling.py
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import lcnn

# The number of rows, and of words in each.
SHAPES = [(3000, 20), (30_000, 20), (3000, 200)]
N_WORDS = 20_000
MAXRSS_PER_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e3


def make_documents(n_rows: int, n_words_per_row: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return texts of random words with Zipf's frequencies, and labels that depend on the words."""
    rng = np.random.default_rng(0)
    letters = list("abcdefghiklmnoprstu")
    words = np.array(["".join(rng.choice(letters, rng.integers(3, 9))) for _ in range(N_WORDS)])
    frequencies = 1 / np.arange(1, N_WORDS + 1)
    indices = rng.choice(N_WORDS, (n_rows, n_words_per_row), p=frequencies / frequencies.sum())
    scores = rng.normal(size=N_WORDS)[indices].sum(axis=1)
    texts = [" ".join(words[row]) for row in indices]
    return pd.DataFrame({"text": texts}), scores > np.median(scores)


def measure_fit(n_rows: int, n_words_per_row: int) -> tuple[float, float]:
    """Return a fit's CPU seconds on one thread, and the megabytes that it adds to the process."""
    lcnn.LCNNClassifier(max_iter=1).fit(*make_documents(50, 10))  # Imports and compiles.
    X, y = make_documents(n_rows, n_words_per_row)
    start_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start = time.process_time()
    with threadpool_limits(1):
        lcnn.LCNNClassifierCV(n_jobs=1, random_state=0).fit(X, y)
    added_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start_memory
    return time.process_time() - start, added_memory / MAXRSS_PER_MEGABYTE


def main() -> None:
    print("| rows | words per row | CPU seconds | added peak memory |")
    print("| ---: | ---: | ---: | ---: |")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for shape in SHAPES:
            seconds, megabytes = pool.submit(measure_fit, *shape).result()
            print(f"| {shape[0]:,} | {shape[1]} | {seconds:.1f} | {megabytes:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
