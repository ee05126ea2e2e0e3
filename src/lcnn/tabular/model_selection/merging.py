"""Distilling the selected ensemble into one network, where that costs no accuracy.

On a noisy table, the members approximate one smooth function and averaging only removes their
variance. A small network learns that average, and predicts many times faster.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import issparse
from scipy.special import rel_entr

from lcnn.data.parsing.categories import UNSEEN_CODE
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.training_loop import DivergedError, train_network
from lcnn.tabular.estimators.base import TrainingSet
from lcnn.tabular.features.derived.features import (
    NO_DERIVED_FEATURES,
    DerivedFeatures,
    attach_derived_features,
)
from lcnn.tabular.inference.ensemble import EnsembleMember
from lcnn.tabular.inference.merged_model import MergedModel
from lcnn.tabular.model_selection.dead_units import remove_dead_units
from lcnn.tabular.model_selection.default_candidates import LARGE_TABLE_ROWS
from lcnn.tabular.model_selection.ensemble_builder import EnsembleSelection, build_ensemble
from lcnn.tabular.model_selection.jobs import REFIT_FOLD_INDEX, JobCancelledError
from lcnn.tabular.model_selection.noise_level import is_low_noise
from lcnn.tabular.model_selection.portfolio import round_to_two_digits
from lcnn.tabular.model_selection.scheduler import FitScheduler, Stage
from lcnn.tabular.training.augmentation import augment_rows
from lcnn.tabular.training.config import CandidateConfig
from lcnn.tabular.training.network_fitting import drop_zero_weight_rows
from lcnn.tabular.training.whitening import fit_whitening
from lcnn.theory.calibration import Calibration, compute_log_loss

# The student is kept if its divergence from the ensemble is below this fraction of the log-loss.
MAX_RELATIVE_DIVERGENCE = 0.004
# With little label noise, it is also kept below this fraction of one fold's divergence from the
# mean of all folds.
MAX_FOLD_DIVERGENCE_RATIO = 0.45
CHECK_ROW_COUNT = 1000
# Flatter targets make the student also learn the order of small probabilities.
TEMPERATURE = 2.0
# Each fold's networks label up to this many real rows, and about as many synthetic rows.
MAX_REAL_ROW_COUNT, SYNTHETIC_ROW_RANGE = 20_000, (1000, 10_000)
# Synthetic rows lose this fraction of their categories, so that the student learns unseen ones.
UNSEEN_CATEGORY_RATE = 0.02
# The student has generated features if the members that have them reach this total weight.
MIN_GENERATOR_WEIGHT = 0.1
# With more, the synthetic rows cannot cover the inputs.
MAX_DENSE_INPUT_COUNT = 256

MERGE_STAGE = Stage(time_fraction=0.9, progress_fraction=0.9)


def merge_ensemble(
    data: TrainingSet, selection: EnsembleSelection, scheduler: FitScheduler, seed: int
) -> MergedModel | None:
    """Return the selected ensemble as one network, or None if one cannot reproduce it in time."""
    dataset, encoder = data.dataset, data.encoder
    is_sparse = issparse(data.parsed_rows.numbers) or encoder.text_encoders
    if is_sparse or encoder.dense_input_count > MAX_DENSE_INPUT_COUNT:
        return None
    rows = drop_zero_weight_rows(dataset, scheduler.context.get_fold(REFIT_FOLD_INDEX).train_rows)
    labels, weights = dataset.labels[rows], dataset.get_sample_weights(rows)
    log_loss = compute_log_loss(selection.oof_proba[rows], labels, weights)
    needs_capacity = is_low_noise(log_loss, labels, weights)
    # With little noise, one network cannot match the refits of a small table, nor the variety of
    # the folds' generated features.
    if needs_capacity and (len(rows) < LARGE_TABLE_ROWS or _find_generator_config(selection)):
        return None
    distiller = _Distiller(data, selection, scheduler, rows, seed)
    try:
        student = distiller.train_student(_build_student_config(len(rows), needs_capacity))
    except JobCancelledError, DivergedError:
        return None
    divergence, fold_divergence = distiller.measure_divergences(student)
    fold_limit = MAX_FOLD_DIVERGENCE_RATIO * fold_divergence if needs_capacity else 0
    if not divergence <= max(MAX_RELATIVE_DIVERGENCE * log_loss, fold_limit):
        return None
    source_members = [replace(member, networks=[]) for member in distiller.teachers[0].members]
    return MergedModel(encoder, [student], selection.mixture_calibration, source_members)


class _Distiller:
    """Trains a student on the mean of `teachers`: the selected mixture of each fold's networks."""

    def __init__(
        self,
        data: TrainingSet,
        selection: EnsembleSelection,
        scheduler: FitScheduler,
        rows: np.ndarray,
        seed: int,
    ) -> None:
        self._data, self._rows, self._seed = data, rows, seed
        self._generator_config = _find_generator_config(selection)
        self._context, self._cache = scheduler.context, scheduler.context.generator_cache
        self._check_cancelled = scheduler.create_deadline_check(MERGE_STAGE)
        self._rng = np.random.default_rng(seed)
        self.teachers = []
        for fold_index in range(len(scheduler.context.folds)):
            networks = {
                member: [member.fold_results[fold_index].network]
                for member in selection.member_weights
            }
            teacher = build_ensemble(data.encoder, selection, networks)
            # The merged model applies the mixture's calibration itself.
            self.teachers.append(replace(teacher, calibration=Calibration.create_uncalibrated()))

    def train_student(self, config: CandidateConfig) -> EnsembleMember:
        """Return the student. Raises `JobCancelledError` at the time limit."""
        get_derived_features = self._context.start_task(self._fit_features)
        labeled_rows = self._label_rows()
        derived_features = get_derived_features()
        dataset = self._build_dataset(*labeled_rows, derived_features)
        generator = self._cache.fit_generator(
            config.encoding, config.n_bins, self._rows, REFIT_FOLD_INDEX
        )
        whitening = fit_whitening(self._data.dataset, self._rows) if config.whiten else None
        network = train_network(
            whitening.augment_dataset(dataset) if whitening else dataset,
            np.arange(len(dataset.labels)),
            config.build_training_config(len(dataset.labels)),
            generator.encoding,
            self._seed,
            check_cancelled=self._check_cancelled,
            count_available_threads=self._context.count_available_threads,
        ).network
        if whitening:
            network = whitening.merge_weights(network, dataset.features.dense.shape[1])
        network = attach_derived_features(remove_dead_units(network), derived_features)
        return EnsembleMember([network], Calibration(0.0, linear=TEMPERATURE, inverse=0.0), config)

    def measure_divergences(self, student: EnsembleMember) -> tuple[float, float]:
        """Return the Kullback-Leibler divergence from the teachers' mean, on new synthetic rows.

        The first value is the student's, and the second is a single teacher's on average.
        """
        real_rows = self._rng.choice(self._rows, CHECK_ROW_COUNT)
        parsed, parents = self._add_synthetic_rows(real_rows, CHECK_ROW_COUNT)
        parsed = parsed.take_rows(slice(CHECK_ROW_COUNT, None))
        models = [replace(self.teachers[0], members=[student]), *self.teachers]
        proba = np.array([model.compute_reference_proba(parsed) for model in models])
        weights = self._data.dataset.get_sample_weights(parents[CHECK_ROW_COUNT:])
        divergences = np.average(rel_entr(proba[1:].mean(axis=0), proba).sum(axis=2), 1, weights)
        return divergences[0], divergences[1:].mean()

    def _fit_features(self) -> DerivedFeatures:
        if (config := self._generator_config) is None:
            return NO_DERIVED_FEATURES
        return self._cache.fit_derived_inputs(
            config.derived_generator_names,
            config.max_generated_features,
            self._rows,
            REFIT_FOLD_INDEX,
            self._check_cancelled,
        ).features

    def _label_rows(self) -> tuple[ParsedRows, np.ndarray, np.ndarray]:
        """Label real and synthetic rows with one teacher each. The student averages them.

        Returns the rows, the dataset index of each one's parent, and the soft targets.
        """
        synthetic_count = int(np.clip(len(self._rows), *SYNTHETIC_ROW_RANGE))
        parts = []
        for teacher in self.teachers:
            self._check_cancelled()
            real_rows = self._rng.permutation(self._rows)[:MAX_REAL_ROW_COUNT]
            parsed, parents = self._add_synthetic_rows(real_rows, synthetic_count)
            targets = teacher.compute_reference_proba(parsed) ** (1 / TEMPERATURE)
            targets /= targets.sum(axis=1, keepdims=True)
            parts.append((parsed.numbers, parsed.codes, parents, targets))
        numbers, codes, parents, targets = map(np.concatenate, zip(*parts, strict=True))
        return ParsedRows(numbers, codes), parents, targets

    def _build_dataset(
        self,
        parsed: ParsedRows,
        parents: np.ndarray,
        targets: np.ndarray,
        derived_features: DerivedFeatures,
    ) -> EncodedDataset:
        source = self._data.dataset
        return EncodedDataset(
            derived_features.append_to(self._data.encoder.transform(parsed), parsed),
            source.labels[parents],
            source.n_classes,
            None if source.sample_weights is None else source.sample_weights[parents],
            targets.astype(np.float32, order="C"),
            monotonic_signs=source.monotonic_signs,
        )

    def _add_synthetic_rows(self, rows: np.ndarray, count: int) -> tuple[ParsedRows, np.ndarray]:
        """Return `rows` and `count` synthetic rows, with the dataset index of each parent."""
        data, rng = self._data, self._rng
        real_rows = data.parsed_rows.take_rows(rows)
        parsed, parents = augment_rows(real_rows, data.schema, count, rng, data.design.masks)
        synthetic_codes = parsed.codes[len(rows) :]
        synthetic_codes[rng.random(synthetic_codes.shape) < UNSEEN_CATEGORY_RATE] = UNSEEN_CODE
        return parsed, rows[parents]


def _find_generator_config(selection: EnsembleSelection) -> CandidateConfig | None:
    """Return the config of the main member with generated features, unless those matter little."""
    weights = selection.member_weights
    members = [member for member in weights if member.config.feature_generators]
    if sum(weights[member] for member in members) < MIN_GENERATOR_WEIGHT:
        return None
    return max(members, key=weights.__getitem__).config


def _build_student_config(row_count: int, needs_capacity: bool) -> CandidateConfig:
    """Soft targets already keep the logits small, so the student has no complexity penalty."""
    widths = (32, 16) if row_count < LARGE_TABLE_ROWS else (48, 24)
    return CandidateConfig(
        hidden_layer_sizes=(64, 48) if needs_capacity else widths,
        activation="silu",
        complexity_penalty=0.0,
        l2_penalty=round_to_two_digits(0.007 / row_count),
        input_gates="sparse",
        learning_rate=0.02,
        batch_size=128,
        max_iter=20 if needs_capacity else 8,
        early_stopping=False,
        encoding="bins+steps",
        whiten=needs_capacity,
    )
