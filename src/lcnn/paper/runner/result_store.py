"""The output directory of an experiment: stores completed runs and executes pending ones.

A row is appended to `results.csv` after each run, so killing the process loses only the run in
progress. That file, `study.json` and `arrays-*.npz` contain all inputs of the tables and figures.
"""

import csv
import json
import platform
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TextIO

import numpy as np
from joblib import Parallel, delayed

from lcnn.common.atomic_write import write_atomically
from lcnn.paper.runner.result_rows import Row, format_cell, format_row, normalize_row, read_rows

# Receives the stage's name, the number of completed steps and the total number of steps.
type ProgressCallback = Callable[[str, int, int], None]

_LABELED_COLUMNS = ("decay", "rate", "dropout", "strength", "smoothing")


class Run(NamedTuple):
    """`key` has the columns that identify the run, and `execute` returns the other columns."""

    key: Row
    execute: Callable[[], Row]


class DatasetNotFoundError(Exception):
    """A dataset is unavailable. The message names the location that was searched."""


class SupportsChecksum(Protocol):
    """A dataset whose contents can be compared with those that the stored runs used."""

    def iter_checksum_arrays(self) -> Iterator[np.ndarray]:
        """Yield the arrays to checksum. Changing them prevents stored runs from resuming."""


class ResultStore:
    """The runs stored in `directory`, and the resources with which to execute more.

    `metadata` is the content of `study.json`. `unresumable_datasets` maps each dataset that has
    stored runs but is now unavailable to the reason.
    """

    def __init__(
        self,
        directory: Path,
        data_directories: Sequence[Path] = (),
        *,
        n_jobs: int = 1,
        device: str = "auto",
    ) -> None:
        self.directory = directory
        self.data_directories = data_directories
        self.n_jobs = n_jobs
        self.device = device
        self.processor_name = get_processor_name()
        self.report_progress: ProgressCallback = lambda stage, n_completed, n_total: None
        self.metadata: dict[str, Any] = {}
        self.rows: list[Row] = []
        self.unresumable_datasets: dict[str, str] = {}
        self._results_path = directory / "results.csv"
        self._metadata_path = directory / "study.json"
        self._columns: list[str] = []
        self._stage = ""
        self._invocation_number = 0
        self._expected_file_size = 0

    def load_results(self, experiment: str) -> None:
        """Read the directory, which must contain results of `experiment` or no results."""
        self.metadata = {"experiment": experiment, "data": {}, "missing": {}, "invocations": []}
        self.rows = []
        self._expected_file_size = self._get_file_size()
        if not self._metadata_path.exists():
            if self._results_path.exists():
                raise ValueError(
                    f"{self._results_path} has no accompanying study.json. Use a new directory."
                )
            return
        try:
            metadata = json.loads(self._metadata_path.read_text(encoding="utf-8-sig"))
            stored_experiment = metadata["experiment"]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{self._metadata_path} is corrupt or was not written by lcnn. Use a new directory."
            ) from error
        if not (self._results_path.exists() or self._list_checkpoints()):
            return
        if stored_experiment != experiment:
            raise ValueError(
                f"{self.directory} contains the results of {stored_experiment}, not of "
                f"{experiment}. Use another directory."
            )
        self.metadata = metadata
        if self._results_path.exists():
            self.rows = read_rows(self._results_path)

    def delete_results(self) -> None:
        """Delete the stored runs and their outputs, keeping any other file in the directory."""
        if self._metadata_path.exists():
            array_names = [row["arrays"] for row in self.rows if "arrays" in row]
            file_names = (*self.metadata.get("outputs", ()), *array_names)
            paths = [self.directory / Path(file_name).name for file_name in file_names]
            paths += self._list_checkpoints()
            for path in (self._results_path, *paths, self._metadata_path):
                path.unlink(missing_ok=True)
        self.load_results(self.metadata["experiment"])

    @contextmanager
    def claim_directory(
        self, settings: Mapping[str, str], protocol: Mapping[str, str]
    ) -> Iterator[None]:
        """Record `settings` after checking that the stored runs have the same `protocol`.

        A directory that this creates is removed on exit if no run was stored in it.
        """
        has_runs = self.rows or self._list_checkpoints()
        stored_settings = self.metadata["settings"] if has_runs else settings
        conflicts = [
            f"{name}={stored_settings.get(name)}"
            for name in protocol
            if stored_settings.get(name) != protocol[name]
        ]
        if conflicts:
            raise ValueError(
                f"The results in {self.directory} used different settings: {' '.join(conflicts)}. "
                "Resume with those values, use another directory, or pass --restart to discard "
                "the results."
            )
        self.metadata["settings"] = dict(settings)
        is_new = not self.directory.exists()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.save_metadata()
        try:
            yield
        finally:
            if is_new and list(self.directory.iterdir()) == [self._metadata_path]:
                self._metadata_path.unlink()
                self.directory.rmdir()

    def save_metadata(self) -> None:
        """Write `metadata` to `study.json`."""
        with write_atomically(self._metadata_path) as temporary_path:
            temporary_path.write_text(json.dumps(self.metadata, indent=1) + "\n", encoding="utf-8")

    def load_dataset[D: SupportsChecksum](
        self, name: str, loader: Callable[[], D], variant: str = ""
    ) -> D | None:
        """Return the result of `loader` after verifying its checksum, or None if it is missing.

        `variant` distinguishes versions of a dataset, such as its image sizes.
        """
        self.report_progress("Loading the data", 0, 1)
        try:
            dataset = loader()
        except DatasetNotFoundError as error:
            if self.find_rows(dataset=name):
                self.unresumable_datasets[name] = str(error)
            else:
                self.metadata["missing"][name] = str(error)
                self.save_metadata()
            return None
        checksum = 0
        for array in dataset.iter_checksum_arrays():
            checksum = zlib.crc32(np.ascontiguousarray(array).tobytes(), checksum)
        stored_checksum = self.metadata["data"].get(name + variant, checksum)
        if stored_checksum != checksum and self.find_rows(dataset=name):
            raise ValueError(
                f"The results in {self.directory} used a different copy of {name} (checksum "
                f"{stored_checksum}, now {checksum}). Resume with that copy, use another "
                "directory, or pass --restart to discard the results."
            )
        self.metadata["data"][name + variant] = checksum
        self.metadata["missing"].pop(name, None)
        self.save_metadata()
        return dataset

    def find_rows(self, **filters: Any) -> list[Row]:
        """Return the rows whose columns equal `filters`."""
        return [
            row
            for row in self.rows
            if all(row.get(column) == value for column, value in filters.items())
        ]

    def get_distinct_values(self, column: str, **filters: Any) -> list[Any]:
        """Return the values of `column` in the matching rows, in order of first occurrence."""
        rows = self.find_rows(**filters)
        return list(dict.fromkeys(row[column] for row in rows if column in row))

    def get_fit_seconds(self, **filters: Any) -> dict[str, list[float]]:
        """Return the fit times by method, from the invocation that timed the most methods.

        An invocation that timed "lcnn" takes precedence, because times are compared with LCNN's.
        """
        seconds_by_invocation: dict[int, dict[str, list[float]]] = {}
        for row in self.find_rows(**filters):
            seconds_by_method = seconds_by_invocation.setdefault(row["invocation"], {})
            seconds_by_method.setdefault(row["method"], []).append(row["fit_seconds"])
        return max(
            seconds_by_invocation.values(),
            key=lambda seconds_by_method: ("lcnn" in seconds_by_method, len(seconds_by_method)),
            default={},
        )

    def execute_in_parallel(self, stage: str, runs: Sequence[Run]) -> None:
        """Execute and store the pending `runs` in `n_jobs` processes. Suits short runs."""
        pending_runs = self._select_pending_runs(runs).values()
        if not pending_runs:
            return
        n_completed = len(runs) - len(pending_runs)
        self.report_progress(stage, n_completed, len(runs))
        results = Parallel(self.n_jobs, return_as="generator")(
            delayed(run.execute)() for run in pending_runs
        )
        for run, result in zip(pending_runs, results, strict=True):
            self._append_row(run.key, result)
            n_completed += 1
            self.report_progress(stage, n_completed, len(runs))

    def execute_sequentially(
        self, stage: str, keys: Sequence[Row], execute_run: Callable[[Row], Row]
    ) -> None:
        """Store `execute_run(key)` for each pending key, showing each run as a separate stage."""
        runs = [Run(key, partial(execute_run, key)) for key in keys]
        for run_number, run in self._select_pending_runs(runs).items():
            counter = f", run {run_number} of {len(runs)}" if len(runs) > 1 else ""
            self._stage = f"{stage}{counter}: {_format_run_label(run.key)}"
            self.report_run_progress(0, 1)
            self._append_row(run.key, run.execute())

    def report_run_progress(self, n_completed: int, n_total: int) -> None:
        """Report the progress of the run that `execute_sequentially` is executing."""
        self.report_progress(self._stage, n_completed, n_total)

    def update_row(self, row: Row, **values: Any) -> None:
        """Add the columns `values` to the stored `row`."""
        self._check_sole_writer()
        row.update(normalize_row(values))
        self._rewrite_results()

    def get_checkpoint_path(self, key: Row) -> Path:
        """Return the checkpoint path of a run. The file is deleted when the row is stored."""
        return self.directory / _build_file_name("unfinished", key, ".checkpoint")

    def load_arrays(self, row: Row) -> dict[str, np.ndarray]:
        """Read the `.npz` file that `row["arrays"]` names."""
        with np.load(self.directory / Path(row["arrays"]).name) as archive:
            return dict(archive)

    def _select_pending_runs(self, runs: Sequence[Run]) -> dict[int, Run]:
        """Return the runs without a row, by 1-based number. All keys have the same columns."""
        key_columns = list(runs[0].key) if runs else []

        def format_key(row: Row) -> tuple[str, ...]:
            return tuple(format_cell(row.get(column)) for column in key_columns)

        stored_keys = set(map(format_key, self.rows))
        return {
            run_number: run
            for run_number, run in enumerate(runs, 1)
            if format_key(run.key) not in stored_keys
        }

    def _list_checkpoints(self) -> list[Path]:
        return list(self.directory.glob("unfinished-*.checkpoint"))

    def _get_file_size(self) -> int:
        return self._results_path.stat().st_size if self._results_path.exists() else 0

    def _check_sole_writer(self) -> None:
        if self._get_file_size() != self._expected_file_size:
            raise ValueError(
                f"Another process modified {self._results_path}. Run one command per directory "
                "at a time."
            )

    def _append_row(self, key: Row, result: Row) -> None:
        self._check_sole_writer()
        row = key | result
        if "arrays" in row:
            row["arrays"] = _build_file_name("arrays", key, ".npz")
            with (
                write_atomically(self.directory / row["arrays"]) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                np.savez_compressed(file, **result["arrays"])
        row["invocation"] = self._invocation_number or self._record_invocation()
        row = normalize_row(row)
        self.rows.append(row)
        if row.keys() <= set(self._columns):
            with self._results_path.open("a", encoding="utf-8", newline="") as file:
                self._create_writer(file).writerow(format_row(row))
            self._expected_file_size = self._get_file_size()
        else:
            self._rewrite_results()
        self.get_checkpoint_path(key).unlink(missing_ok=True)

    def _rewrite_results(self) -> None:
        self._columns = list(dict.fromkeys(column for row in self.rows for column in row))
        with (
            write_atomically(self._results_path) as temporary_path,
            temporary_path.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = self._create_writer(file)
            writer.writeheader()
            writer.writerows(map(format_row, self.rows))
        self._expected_file_size = self._get_file_size()

    def _create_writer(self, file: TextIO) -> csv.DictWriter:
        return csv.DictWriter(file, self._columns, lineterminator="\n")

    def _record_invocation(self) -> int:
        """Return this invocation's number. Only fit times with equal numbers are comparable."""
        versions = {package: version(package) for package in ("lcnn", "scikit-learn", "scipy")}
        date = datetime.now(UTC).date().isoformat()
        invocations = self.metadata["invocations"]
        invocations.append({"date": date, "processor": self.processor_name, **versions})
        self.save_metadata()
        self._invocation_number = len(invocations)
        return self._invocation_number


def get_processor_name() -> str:
    """Return the CPU's model name, or else the machine's architecture."""
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def _format_run_label(key: Row) -> str:
    """Return a label such as "S+W+D decay=0.004 dropout=0.5". The stage names the seed."""
    names = [key[column] for column in ("network", "method") if column in key]
    parameters = (name for name in _LABELED_COLUMNS if key.get(name))
    return " ".join([*names, *(f"{name}={key[name]:g}" for name in parameters)])


def _build_file_name(prefix: str, key: Row, suffix: str) -> str:
    stem = re.sub(r"[^\w+.-]", "_", "-".join(map(format_cell, key.values())))
    return f"{prefix}-{stem}{suffix}"
