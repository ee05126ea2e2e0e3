"""The false alarms and the power of `lcnn.detect_drift`, and of the unit check in `predict`.

    python benchmarks/drift.py TABLE.csv.gz ...

Each trial splits a table at random into 1,000 new rows and up to 2,000 training rows. One random
numeric column is then shifted by half its standard deviation, or multiplied or divided by 100.
Finished tables are skipped, so a run can be resumed.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import lcnn

RESULTS_PATH = Path(__file__).parent / "results" / "drift.csv"
NEW_ROW_COUNT, MIN_TRAINING_ROW_COUNT, MAX_TRAINING_ROW_COUNT = 1000, 300, 2000
TRIAL_COUNT = 10
SMALL_BATCH_SIZE = 20


def has_unit_warning(model: lcnn.LCNNClassifier, X: pd.DataFrame) -> bool:
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict_proba(X)
    return any("Check its unit" in str(warning.message) for warning in caught)


def run_trial(table: pd.DataFrame, seed: int) -> dict[str, bool]:
    X = table.sample(min(len(table), NEW_ROW_COUNT + MAX_TRAINING_ROW_COUNT), random_state=seed)
    y, new = X.pop("target"), X[:NEW_ROW_COUNT]
    # The tests depend only on the summary, so any model will do.
    model = lcnn.LCNNClassifier((), max_iter=1, early_stopping=False, random_state=0)
    model.fit(X[NEW_ROW_COUNT:], y[NEW_ROW_COUNT:])
    result = {
        "false_alarm": bool(lcnn.detect_drift(model, new).drifted_columns),
        "false_unit_warning": has_unit_warning(model, new)
        or has_unit_warning(model, new[:SMALL_BATCH_SIZE]),
    }
    used_names = [column.name for column in model.schema_.used_columns]
    numbers = new[used_names].select_dtypes("number")
    if not len(names := numbers.columns[numbers.nunique() > 2]):
        return result
    name = np.random.default_rng(seed).choice(names)
    shifted = new.assign(**{name: new[name] + X[name].std() / 2})
    return result | {
        "shift_found": name in lcnn.detect_drift(model, shifted).drifted_columns,
        "times_100_warned": has_unit_warning(model, new.assign(**{name: new[name] * 100})),
        "over_100_warned": has_unit_warning(model, new.assign(**{name: new[name] / 100})),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--output", type=Path, default=RESULTS_PATH)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", lcnn.DataWarning)
    results = pd.read_csv(arguments.output).to_dict("records") if arguments.output.exists() else []
    for path in arguments.tables:
        name = path.name.partition(".")[0]
        if name in {result["table"] for result in results}:
            continue
        if len(table := pd.read_csv(path)) >= NEW_ROW_COUNT + MIN_TRAINING_ROW_COUNT:
            for seed in range(TRIAL_COUNT):
                results.append({"table": name, "seed": seed, **run_trial(table, seed)})
            pd.DataFrame(results).to_csv(arguments.output, index=False)
    trials = pd.DataFrame(results).set_index(["table", "seed"]).astype(float)
    print(trials.agg(["sum", "count", "mean"]).T.round(3).to_string())


if __name__ == "__main__":
    main()
