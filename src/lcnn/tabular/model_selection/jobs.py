"""Running the search's fits through joblib, with deadlines and prompt cancellation."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from lcnn.data.sampling.design import ValidationDesign
from lcnn.data.sampling.splitting import Fold
from lcnn.engine.blas_threads import limit_blas_threads
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.engine.training_loop import DivergedError
from lcnn.tabular.features.cache import GeneratorCache
from lcnn.tabular.features.derived.source import FeatureSource
from lcnn.tabular.features.text_scores import FoldScores
from lcnn.tabular.model_selection.candidate import FoldResult
from lcnn.tabular.training.config import CandidateConfig
from lcnn.tabular.training.divergence import has_overflowing_logits
from lcnn.tabular.training.network_fitting import drop_zero_weight_rows, fit_network

# The index of the fold that trains on every row and tests none.
REFIT_FOLD_INDEX = -1


@dataclass(eq=False)
class SearchContext:
    """The data common to all jobs. Threads read it without copying; a cluster receives it once."""

    dataset: EncodedDataset
    folds: list[Fold]
    design: ValidationDesign
    feature_source: FeatureSource
    # The features with dates masked, as on a later date, if the design has a time order.
    later_features: FeatureMatrix | None = None
    is_cancelled: bool = False
    # The threads that the running jobs divide among themselves.
    thread_count: int = field(default=1, init=False)
    running_job_ids: set[int] = field(default_factory=set, init=False)
    # Dask stores an object under the hash of its content, so it would resolve an equal context to
    # the cancelled one of an earlier search.
    search_id: uuid.UUID = field(default_factory=uuid.uuid4, init=False)
    generator_cache: GeneratorCache = field(init=False)

    def __post_init__(self) -> None:
        self.generator_cache = GeneratorCache(self.dataset, self.feature_source)

    def count_available_threads(self) -> int:
        """Return one job's share of the threads. It exceeds 1 once too few jobs are left."""
        return max(1, self.thread_count // max(1, len(self.running_job_ids)))

    def check_cancelled(self) -> None:
        """Raise an exception if the search has ended."""
        if self.is_cancelled:
            raise JobCancelledError

    def start_task[T](self, function: Callable[[], T]) -> Callable[[], T]:
        """Start `function` beside the jobs, and return a function that waits for its result.

        With one thread, `function` runs at once.
        """
        if self.thread_count == 1:
            result = function()
            return lambda: result

        def run_task() -> T:
            with self.register_job(function):
                return function()

        executor = ThreadPoolExecutor(1)
        future = executor.submit(run_task)
        executor.shutdown(wait=False)
        return future.result

    @contextmanager
    def register_job(self, job: object) -> Iterator[None]:
        """Count the calling thread as busy with `job`, and limit its BLAS to one thread."""
        self.running_job_ids.add(id(job))
        try:
            with limit_blas_threads():
                yield
        finally:
            self.running_job_ids.discard(id(job))

    def get_fold(self, fold_index: int) -> Fold:
        """Return the fold at `fold_index`, which may be `REFIT_FOLD_INDEX`."""
        if fold_index != REFIT_FOLD_INDEX:
            return self.folds[fold_index]
        rows = np.arange(len(self.dataset.labels), dtype=np.int32)
        return Fold(rows, rows[:0])

    def fit_final_text_scores(self) -> FoldScores | None:
        """Return the text scores of all rows, which every network of the ensemble reads."""
        rows = drop_zero_weight_rows(self.dataset, self.get_fold(REFIT_FOLD_INDEX).train_rows)
        return self.generator_cache.fit_text_scores(rows, REFIT_FOLD_INDEX)


class FitJob(NamedTuple):
    """One network to fit on one fold."""

    config: CandidateConfig
    fold_index: int
    seed: int
    deadline: float = np.inf  # The job is cancelled when `time.time()` passes this.
    timeout_seconds: float = np.inf  # The schedule is truncated to take no longer than this.
    fold: Fold | None = None  # The rows, if `fold_index` is beyond the context's folds.


# None means that the job was cancelled.
type JobResult = FoldResult | DivergedError | None


class WorkerPool(NamedTuple):
    """`run_jobs` yields the result of each job in order, running `n_workers` jobs at a time."""

    run_jobs: Callable[[Sequence[FitJob]], Iterator[JobResult]]
    n_workers: int


class JobCancelledError(Exception):
    """Unwinds the training loop of a cancelled job."""


def run_job(context: SearchContext, job: FitJob) -> JobResult:
    """Fit the network of `job` and compute its logits on the fold's test rows."""

    def check_cancelled() -> None:
        if context.is_cancelled or time.time() > job.deadline:
            raise JobCancelledError

    start_time, fold = time.perf_counter(), job.fold or context.get_fold(job.fold_index)
    try:
        check_cancelled()
        with context.register_job(job):
            fitted = fit_network(
                job.config,
                context.dataset,
                fold.train_rows,
                job.seed,
                groups=context.design.fold_groups,
                generator_cache=context.generator_cache,
                fold_index=job.fold_index,
                timeout_seconds=job.timeout_seconds,
                check_cancelled=check_cancelled,
                count_available_threads=context.count_available_threads,
            )
            test_logits = fitted.compute_logits(context.dataset.features, fold.test_rows)
            if context.later_features is not None and len(fold.test_rows):
                is_later = context.design.find_later_rows(fold)
                later_rows = fold.test_rows[is_later]
                test_logits[is_later] = fitted.compute_logits(context.later_features, later_rows)
    except JobCancelledError:
        return None
    except DivergedError as error:
        return error
    if has_overflowing_logits(test_logits):
        return DivergedError.from_learning_rate(job.config.peak_learning_rate)
    return FoldResult(fitted.network, test_logits, time.perf_counter() - start_time)


@contextmanager
def open_worker_pool(context: SearchContext, n_jobs: int | None) -> Iterator[WorkerPool]:
    """Start `n_jobs` threads, or use the backend that `joblib.parallel_config` has selected."""
    backend, configured_n_jobs = get_active_backend(prefer="threads")
    options: dict[str, Any] = {"prefer": "threads"}
    if hasattr(backend, "client"):  # Dask would otherwise send the data again for each stage.
        options["backend"] = type(backend)(
            client=backend.client,
            scatter=[context],
            wait_for_workers_timeout=backend.wait_for_workers_timeout,
            **backend.submit_kwargs,
        )
    parallel = Parallel(
        n_jobs,
        return_as="generator" if backend.supports_return_generator else "list",
        batch_size=1,
        pre_dispatch="all",
        **options,
    )
    n_workers = backend.effective_n_jobs(n_jobs or configured_n_jobs or 1)
    if getattr(backend, "uses_threads", False):
        context.thread_count = n_workers
    with limit_blas_threads(), parallel:
        try:
            yield WorkerPool(
                lambda jobs: iter(parallel(delayed(run_job)(context, job) for job in jobs)),
                n_workers,
            )
        finally:
            context.is_cancelled = True  # After Ctrl-C or an error, stop the jobs still running.
