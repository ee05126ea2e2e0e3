"""Compare the estimate of `fit` with the accuracy on new rows, in seeded simulations.

    python benchmarks/validation.py --results benchmarks/results/validation.csv

Each simulation draws a training table and new rows: new entities, distinct rows or later dates.
The reference is a fit without the cause of the dependence: no id, no duplicates or no date. Fits
that the results file already holds are skipped.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

import lcnn
from lcnn.data.sampling.design import create_design
from lcnn.data.sampling.masking import restrict_dates
from lcnn.engine.training_loop import compile_engine

NEW_ROW_COUNT = 8000
FIRST_DAY = 18_267  # Monday, 2020-01-06.


class Simulation(NamedTuple):
    """Tables with the label in `y`."""

    train: pd.DataFrame
    new: pd.DataFrame
    reference_train: pd.DataFrame | None = None


def draw_rows(rng: np.random.Generator, row_count: int, offsets: Any = 0) -> pd.DataFrame:
    """Return five random floats, two of which determine the log-odds together with `offsets`."""
    X = rng.normal(size=(row_count, 5))
    y = rng.random(row_count) < expit(1.2 * X[:, 0] - 0.6 * X[:, 1] + offsets)
    return pd.DataFrame(X, columns=list("abcde")).assign(y=y.astype(int))


def simulate_entities(rng: np.random.Generator) -> Simulation:
    """Eight rows per patient, with one label each and `x ~ N(1.5 y, 1)`."""

    def draw_patients(prefix: str, patient_count: int) -> pd.DataFrame:
        patients = rng.permutation(np.arange(patient_count).repeat(8))
        y = rng.integers(2, size=patient_count)[patients]
        patient_ids = [f"{prefix}{patient}" for patient in patients]
        return pd.DataFrame({"patient_id": patient_ids, "x": rng.normal(1.5 * y), "y": y})

    train = draw_patients("P", 150)
    return Simulation(train, draw_patients("Q", NEW_ROW_COUNT // 8), train[["x", "y"]])


def simulate_duplicates(rng: np.random.Generator) -> Simulation:
    """Each row repeated a random number of times, as after a join."""
    distinct = draw_rows(rng, 400)
    indices = rng.permutation(np.arange(400).repeat(rng.geometric(1 / 3, 400)))
    return Simulation(distinct.iloc[indices], draw_rows(rng, NEW_ROW_COUNT), distinct)


def simulate_drift(rng: np.random.Generator) -> Simulation:
    """Rows in date order, with a random shock to the log-odds each week."""

    def draw_weeks(first_week: int, week_count: int, row_count: int) -> pd.DataFrame:
        days = np.sort(rng.integers(7 * week_count, size=row_count))
        rows = draw_rows(rng, row_count, rng.normal(0, 2, week_count)[days // 7])
        return rows.assign(date=pd.to_datetime(FIRST_DAY + 7 * first_week + days, unit="D"))

    train = draw_weeks(0, 40, 1200)
    return Simulation(train, draw_weeks(40, 400, NEW_ROW_COUNT), train.drop(columns="date"))


def simulate_independent(rng: np.random.Generator) -> Simulation:
    """Independent rows, with a rounded number, a date and a category that has 40 effects."""
    effects = rng.normal(0, 0.7, 40)

    def draw_table(row_count: int) -> pd.DataFrame:
        regions = rng.integers(40, size=row_count)
        return draw_rows(rng, row_count, effects[regions]).assign(
            region=[f"R{region}" for region in regions],
            age=rng.integers(18, 80, row_count),
            date=pd.to_datetime(FIRST_DAY + rng.integers(700, size=row_count), unit="D"),
        )

    return Simulation(draw_table(1000), draw_table(NEW_ROW_COUNT))


SIMULATIONS: dict[str, Callable[[np.random.Generator], Simulation]] = {
    "entities": simulate_entities,
    "duplicates": simulate_duplicates,
    "drift": simulate_drift,
    "independent": simulate_independent,
}


def fit_model(table: pd.DataFrame, seed: int) -> Any:
    model = lcnn.LCNNClassifierCV(n_jobs=1, random_state=seed)
    return model.fit(table.drop(columns="y"), table["y"])


def score_model(model: Any, table: pd.DataFrame) -> tuple[float, float]:
    """Return the accuracy and the log-loss."""
    proba = model.predict_proba(table.drop(columns="y"))
    return float(np.mean(proba.argmax(axis=1) == table["y"])), log_loss(table["y"], proba)


def measure_check_seconds(model: Any, table: pd.DataFrame) -> float:
    """Return the CPU seconds that repeating the checks for dependence takes."""

    rows, labels = model.schema_.parse_rows(table), table["y"].to_numpy()
    start = time.process_time()
    design = create_design(restrict_dates(model.schema_, rows, labels), rows, labels)
    design.detect_row_order(model.schema_, rows, labels, model.oof_proba_)
    return time.process_time() - start


def run_simulation(name: str, seed: int) -> dict[str, Any]:
    simulation = SIMULATIONS[name](np.random.default_rng(seed))
    start = time.process_time()
    model = fit_model(simulation.train, seed)
    fit_seconds = time.process_time() - start
    result = {"simulation": name, "seed": seed, "estimate": model.estimate_.accuracy}
    result["accuracy"], result["log_loss"] = score_model(model, simulation.new)
    result["reference_accuracy"], result["reference_log_loss"] = (
        (np.nan, np.nan)
        if simulation.reference_train is None
        else score_model(fit_model(simulation.reference_train, seed), simulation.new)
    )
    return result | {
        "recurring_estimate": getattr(model.recurring_estimate_, "accuracy", np.nan),
        "detected": bool(model.validation_.to_json()),
        "fit_cpu_seconds": fit_seconds,
        "check_cpu_seconds": measure_check_seconds(model, simulation.train),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--simulations", nargs="+", choices=SIMULATIONS, default=[*SIMULATIONS])
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    records = (
        pd.read_csv(arguments.results).to_dict("records") if arguments.results.exists() else []
    )
    finished = {(record["simulation"], record["seed"]) for record in records}
    compile_engine()
    with threadpool_limits(1):
        for seed, name in itertools.product(range(arguments.seeds), arguments.simulations):
            if (name, seed) not in finished:
                records.append(run_simulation(name, seed))
                pd.DataFrame(records).to_csv(arguments.results, index=False, float_format="%.4f")
    means = pd.DataFrame(records).drop(columns="seed").groupby("simulation", sort=False).mean()
    print(means.T.round(4).to_string())


if __name__ == "__main__":
    main()
