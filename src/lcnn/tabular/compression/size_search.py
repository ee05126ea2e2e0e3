"""Cross-validation of student sizes: the sizes, the folds and the time budget of each fold."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
from joblib import effective_n_jobs

from lcnn.data.sampling.splitting import Fold, create_folds
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.engine.blas_threads import limit_blas_threads
from lcnn.tabular.compression.distillation import Distiller
from lcnn.tabular.compression.size_selection import HeldOutPredictions
from lcnn.tabular.compression.student import Student, compute_full_size, compute_min_sizes
from lcnn.tabular.compression.student_columns import StudentColumns
from lcnn.tabular.compression.teacher import Teacher

# The sizes tried are this number of parameters times a power of two.
BASE_SIZE = 25
# Folds are added until this many rows are held out.
MIN_HELD_OUT_ROWS = 600
MAX_SCORED_CELLS = 400_000
# The students' budget, as a fraction of the teacher's fit time. Surrogate teachers and pruning
# cost extra, especially on a small table, which needs several folds.
SINGLE_FOLD_BUDGET_FRACTION, MULTI_FOLD_BUDGET_FRACTION = 0.35, 0.2
# The budget of the final training, as a multiple of one fold's budget.
FINAL_BUDGET_RATIO = 0.8


class SizeSearch:
    """Trains a student for each of `sizes`, from largest to smallest, on each fold."""

    def __init__(self, teacher: Teacher, max_parameters: int | None, seed: int) -> None:
        labels, groups = teacher.dataset.labels, teacher.design.fold_groups
        self._teacher, self._rng = teacher, np.random.default_rng(seed)
        self.distiller = Distiller(teacher)
        folds = create_folds(4 if len(labels) < 5 * MIN_HELD_OUT_ROWS else 5, labels, groups, seed)
        held_out_counts = np.cumsum([len(fold.test_rows) for fold in folds])
        self._folds = folds[: np.searchsorted(held_out_counts, MIN_HELD_OUT_ROWS) + 1]
        self._generators = [
            self.distiller.fit_generator(fold.train_rows, fold_index)
            for fold_index, fold in enumerate(self._folds)
        ]
        self._columns = [
            StudentColumns.from_features(
                teacher.fit_derived_features(fold.train_rows, fold_index),
                teacher.schema,
                self.distiller.feature_map,
            )
            for fold_index, fold in enumerate(self._folds)
        ]
        self._n_budget_units = len(self._folds) + FINAL_BUDGET_RATIO
        self._fold_seconds = self._compute_budget_seconds() / self._n_budget_units
        self._initial_widths = self.distiller.select_initial_widths(
            self._generators[0], self._fold_seconds
        )
        self.sizes = self._list_sizes(max_parameters)
        self._students_by_fold: list[list[Student]] = [[] for _ in self._folds]

    def evaluate_sizes(
        self, n_jobs: int | None, progress: Callable[[float], None]
    ) -> tuple[HeldOutPredictions, HeldOutPredictions]:
        """Train every size on each fold. Return predictions of all and of the novel test rows."""
        dataset, n_folds = self.distiller.dataset, len(self._folds)
        max_test_rows = max(2000, MAX_SCORED_CELLS // max(20, dataset.n_classes))
        test_rows_by_fold = [
            fold.test_rows[sample_row_indices(len(fold.test_rows), max_test_rows)]
            for fold in self._folds
        ]
        fold_iterators = list(
            map(self._iter_fold_predictions, count(), test_rows_by_fold, self._rng.spawn(n_folds))
        )
        n_stages, proba_by_stage = 1 + len(self.sizes), []  # The teacher, then each size.
        # The folds advance in lockstep, so that progress and Ctrl-C wait for at most one size. A
        # large table has one fold with long stages, which only this thread can interrupt.
        with ThreadPoolExecutor(effective_n_jobs(n_jobs)) as pool:
            map_folds = pool.map if n_folds > 1 else map
            run_stage = limit_blas_threads()(next)
            for stage in range(1, n_stages + 1):
                proba_by_stage.append(np.concatenate(list(map_folds(run_stage, fold_iterators))))
                progress(stage / n_stages * n_folds / self._n_budget_units)
        test_rows = np.concatenate(test_rows_by_fold)
        sample_weights = dataset.get_sample_weights(test_rows)
        predictions = HeldOutPredictions(
            student_proba=np.array(proba_by_stage[1:]),
            teacher_proba=proba_by_stage[0],
            labels=dataset.labels[test_rows],
            weights=np.ones(len(test_rows)) if sample_weights is None else sample_weights,
            decision_rule=self._teacher.decision_rule,
        )
        novel_weights = self._teacher.design.novel_weights
        if novel_weights is None or not novel_weights[test_rows].any():
            return predictions, predictions
        return predictions, predictions.reweight_rows(novel_weights[test_rows])

    def train_final_student(self, size_index: int) -> tuple[Student, int]:
        """Fine-tune a student of `sizes[size_index]` on all rows, with the original teacher.

        Return the student and its epoch count. `evaluate_sizes` must have been called.
        """
        budget_seconds = FINAL_BUDGET_RATIO * self._fold_seconds
        rows = np.arange(len(self.distiller.parsed))
        data = self.distiller.build_dataset(self._teacher.model, rows, budget_seconds, self._rng)
        students = [fold_students[size_index] for fold_students in self._students_by_fold]
        return self.distiller.fine_tune_best_student(students, data, budget_seconds)

    def _iter_fold_predictions(
        self, fold_index: int, test_rows: np.ndarray, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield probabilities for `test_rows`: first the fold teacher's, then each student's."""
        distiller, train_rows = self.distiller, self._folds[fold_index].train_rows
        fold_teacher = self._teacher.build_fold_teacher(train_rows, fold_index, rng)
        columns, test_parsed = self._columns[fold_index], distiller.parsed.take_rows(test_rows)
        design = self._teacher.design
        test_parsed = design.mask_dates(
            test_parsed, design.find_later_rows(Fold(train_rows, test_rows))
        )
        yield fold_teacher.compute_reference_proba(test_parsed)
        data = distiller.build_dataset(fold_teacher, train_rows, self._fold_seconds, rng)
        test_features = distiller.encoder.transform(test_parsed).include_tokens()
        test_features = columns.append_derived_inputs(test_features, test_parsed)
        generator = self._generators[fold_index]
        for student in distiller.iter_students(
            data, self._initial_widths, generator, columns, self.sizes, self._fold_seconds
        ):
            self._students_by_fold[fold_index].append(student)
            yield distiller.calibration.compute_probabilities(student.compute_logits(test_features))

    def _compute_budget_seconds(self) -> float:
        """Return the budget of all folds and the final training together."""
        dataset = self._teacher.dataset
        # A single network fits in far less time than its students need, hence the lower limit.
        min_seconds = 0.3 * (len(dataset.labels) / 500) ** 0.6 * (dataset.n_classes / 2) ** 0.25
        has_one_fold = len(self._folds) == 1
        fraction = SINGLE_FOLD_BUDGET_FRACTION if has_one_fold else MULTI_FOLD_BUDGET_FRACTION
        return fraction * max(self._teacher.estimate_fit_seconds(), min_seconds)

    def _list_sizes(self, max_parameters: int | None) -> list[int]:
        feature_map, n_classes = self.distiller.feature_map, self.distiller.dataset.n_classes
        widths = self._initial_widths
        n_generated_features = max(generator.n_features for generator in self._generators)
        max_size = max(
            compute_full_size(columns.feature_map, n_generated_features, (*widths, n_classes))
            for columns in self._columns
        )
        min_size = int(compute_min_sizes(feature_map, len(widths), n_classes).min())
        if max_parameters is not None and max_parameters < min_size:
            raise ValueError(
                f"max_parameters must be at least {min_size}, the size of the smallest network "
                f"for this table; got {max_parameters}."
            )
        grid = (BASE_SIZE << exponent for exponent in range(max_size.bit_length()))
        sizes = {max_size, *(size for size in grid if min_size <= size <= 0.75 * max_size)}
        return sorted(sizes | {int(min(max_parameters or max_size, max_size))}, reverse=True)
