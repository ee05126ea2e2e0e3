"""Turning candidates into jobs: their seeds, their deadlines, and the progress that they report."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lcnn.data.sampling.splitting import Fold
from lcnn.engine.network import Network
from lcnn.tabular.model_selection.candidate import Candidate, FoldResult
from lcnn.tabular.model_selection.jobs import (
    REFIT_FOLD_INDEX,
    FitJob,
    JobCancelledError,
    SearchContext,
    WorkerPool,
)

# The fraction of a stage's remaining time that truncated schedules may use.
TRUNCATED_TIME_FRACTION = 0.8


class Stage(NamedTuple):
    """The end of a stage, as a fraction of the time limit and of the reported progress."""

    time_fraction: float
    progress_fraction: float


class FitScheduler:
    """Runs the fits of one search. The clock affects the results only if there is a timeout."""

    def __init__(
        self,
        context: SearchContext,
        pool: WorkerPool,
        seed: int,
        timeout_seconds: float,
        report_progress: Callable[[float], None],
    ) -> None:
        self.context = context
        self.progress_fraction = 0.0
        self._pool, self._seed, self._report_progress = pool, seed, report_progress
        self._start_time, self._timeout_seconds = time.time(), timeout_seconds

    def fit_on_folds(
        self,
        candidates: Sequence[Candidate],
        fold_indices: Sequence[int],
        stage: Stage,
        *,
        ensure_first: bool = True,
    ) -> None:
        """Fit each of `candidates` on each fold, cancelling jobs at the deadline of `stage`.

        If `ensure_first` is true, `candidates[0]` gets a truncated schedule instead. The results
        are stored in each candidate's `fold_results`.
        """
        deadline = self._get_deadline(stage)
        timeout_seconds = self._get_job_timeout(deadline, len(fold_indices))
        jobs = []
        for candidate in candidates:
            for fold_index in fold_indices:
                job = FitJob(candidate.config, fold_index, self._get_seed(candidate, fold_index))
                if ensure_first and candidate is candidates[0]:
                    jobs.append((candidate, job._replace(timeout_seconds=timeout_seconds)))
                else:
                    jobs.append((candidate, job._replace(deadline=deadline)))
        for candidate, job, result in self._run_jobs(jobs, stage):
            candidate.fold_results[job.fold_index] = result

    def fit_on_all_rows(
        self, network_counts: Mapping[Candidate, int], stage: Stage
    ) -> dict[Candidate, list[Network]]:
        """Fit each candidate `network_counts[candidate]` times, until the deadline of `stage`."""
        deadline, n_folds = self._get_deadline(stage), len(self.context.folds)
        jobs = []
        for candidate, n_networks in network_counts.items():
            for fit_index in range(n_folds, n_folds + n_networks):
                seed = self._get_seed(candidate, fit_index)
                jobs.append((candidate, FitJob(candidate.config, REFIT_FOLD_INDEX, seed, deadline)))
        networks: dict[Candidate, list[Network]] = {candidate: [] for candidate in network_counts}
        for candidate, _, result in self._run_jobs(jobs, stage):
            networks[candidate].append(result.network)
        return networks

    def fit_on_forward_folds(
        self, candidates: Sequence[Candidate], folds: Sequence[Fold], stage: Stage
    ) -> list[dict[Candidate, np.ndarray]]:
        """Return the candidates' test logits on each of `folds`, which are not the context's."""
        n_jobs, first_index = len(candidates) * len(folds), len(self.context.folds)
        timeout_seconds = self._get_job_timeout(self._get_deadline(stage), n_jobs)
        jobs = []
        for candidate in candidates:
            for fold_index, fold in enumerate(folds, first_index):
                seed = self._get_seed(candidate, fold_index)
                job = FitJob(candidate.config, fold_index, seed, np.inf, timeout_seconds, fold)
                jobs.append((candidate, job))
        logits_by_fold: list[dict[Candidate, np.ndarray]] = [{} for _ in folds]
        for candidate, job, result in self._run_jobs(jobs, stage):
            logits_by_fold[job.fold_index - first_index][candidate] = result.test_logits
        return logits_by_fold

    def has_time_for(self, stage: Stage) -> bool:
        """Return whether the deadline of `stage` is still ahead."""
        return time.time() < self._get_deadline(stage)

    def create_deadline_check(self, stage: Stage) -> Callable[[], None]:
        """Return a function that raises `JobCancelledError` after the deadline of `stage`."""

        def check_deadline() -> None:
            if not self.has_time_for(stage):
                raise JobCancelledError

        return check_deadline

    def _get_job_timeout(self, deadline: float, n_jobs: int) -> float:
        """Return the seconds that each of `n_jobs` truncated schedules may take."""
        n_rounds = -(-n_jobs // self._pool.n_workers)
        return max(0, deadline - time.time()) / n_rounds * TRUNCATED_TIME_FRACTION

    def _get_seed(self, candidate: Candidate, fit_index: int) -> int:
        """Return a distinct seed for each fit, whatever order the jobs run in."""
        return (self._seed << 64) + (candidate.index << 32) + fit_index

    def _get_deadline(self, stage: Stage) -> float:
        return self._start_time + stage.time_fraction * self._timeout_seconds

    def _run_jobs(
        self, jobs: list[tuple[Candidate, FitJob]], stage: Stage
    ) -> Iterator[tuple[Candidate, FitJob, FoldResult]]:
        """Yield the jobs that succeed, and record the error of each candidate that diverges."""
        if self._timeout_seconds == np.inf:  # Longest first, so that no core idles at the end.
            jobs = sorted(jobs, key=lambda candidate_and_job: -candidate_and_job[0].cost)
            if self.context.generator_cache.keeps_one_fold:
                jobs.sort(key=lambda candidate_and_job: candidate_and_job[1].fold_index)
        total_cost = sum(candidate.cost for candidate, _ in jobs)
        progress_per_cost = (stage.progress_fraction - self.progress_fraction) / total_cost
        results = self._pool.run_jobs([job for _, job in jobs])
        for result, (candidate, job) in zip(results, jobs, strict=True):
            self.progress_fraction += candidate.cost * progress_per_cost
            self._report_progress(self.progress_fraction)
            if isinstance(result, FoldResult):
                yield candidate, job, result
            elif result is not None:
                candidate.error = result
