"""Training of a student on a teacher's probabilities, alternating with pruning."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import rel_entr

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.feature_map import FeatureMap
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.masking import add_mask_indicators
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.engine.config import TrainingConfig
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.network import Network
from lcnn.engine.training_loop import TrainingResult, train_network
from lcnn.tabular.compression.pruning import prune_student
from lcnn.tabular.compression.student import Student
from lcnn.tabular.compression.student_columns import StudentColumns
from lcnn.tabular.compression.teacher import Teacher
from lcnn.tabular.compression.text import add_token_sources, drop_components
from lcnn.tabular.features.cache import GeneratorCache
from lcnn.tabular.features.piecewise_linear import PiecewiseLinearGenerator, get_feature_generator
from lcnn.tabular.inference.ensemble import TabularModel
from lcnn.tabular.training.augmentation import augment_rows
from lcnn.tabular.training.config import CandidateConfig
from lcnn.tabular.training.monotonic_constraints import build_monotonic_signs
from lcnn.theory.calibration import Calibration

# Soft targets already keep the logits small, so the student has no complexity penalty, and its
# calibration has none to invert.
STUDENT_PARAMS: dict[str, Any] = {
    "activation": "silu",
    "complexity_penalty": 0.0,
    "l2_penalty": 3e-5,
    "input_gates": "sparse",
    "early_stopping": False,
    "n_bins": 5,
    "calibration": "inverse",
}
STUDENT_CALIBRATION = Calibration.create_uncalibrated()
WIDTHS = (16, 24, 32, 48, 64, 96, 128, 192, 256)
# The initial student is the widest whose budget allows this many steps per unit of width.
STEPS_PER_UNIT = 12
# The student has a second hidden layer, or a feature generator, if the teacher's members that
# have one reach this total weight.
MIN_DEEP_MEMBER_WEIGHT, MIN_GENERATOR_WEIGHT = 0.4, 0.25
# Real rows are repeated until they are this fraction of the training rows.
REAL_ROW_FRACTION = 0.33
# A real row's target mixes its one-hot label, with this weight, into the teacher's probabilities.
HARD_LABEL_WEIGHT = 0.1
MAX_REAL_ROWS, MAX_SYNTHETIC_CELLS = 200_000, 5_000_000
SYNTHETIC_ROW_RANGE = (2000, 200_000)
MIN_STEPS, MAX_EPOCHS = 60, 40
SALIENCY_ROWS, SELECTION_ROWS = 512, 2048
# Fractions of a fold's budget: for labeling synthetic rows, and for the initial student.
LABELING_FRACTION, INITIAL_TRAINING_FRACTION = 0.2, 0.3


class DistillationDataset(NamedTuple):
    """Real and synthetic rows with soft targets."""

    dataset: EncodedDataset
    rows: np.ndarray  # Indices into `dataset`, with the real rows repeated.
    rng: np.random.Generator  # One per fold, so that threading cannot change the result.
    parsed: ParsedRows

    def append_derived_inputs(self, columns: StudentColumns) -> DistillationDataset:
        """Return these rows with the inputs of the derived `columns`."""
        features = columns.append_derived_inputs(self.dataset.features, self.parsed)
        return self._replace(dataset=self.dataset._replace(features=features))


class Distiller:
    """Trains students for one teacher and one table.

    Time budgets are spent according to cost estimates, never the clock, so that a seed
    determines the result.
    """

    def __init__(self, teacher: Teacher) -> None:
        self.schema, self.parsed = teacher.schema, teacher.parsed
        self.encoder, self.dataset = teacher.model.encoder, teacher.dataset
        self._generator_cache, self._masks = teacher.generator_cache, teacher.design.masks
        if not self.encoder.is_scaled:  # `STUDENT_PARAMS` assume scaled inputs.
            encoder = Encoder.fit(self.parsed, self.schema.cardinalities)
            self.encoder = add_mask_indicators(encoder, self._masks)
        if self.encoder.text_encoders:
            self.encoder = drop_components(self.encoder)
        if self.encoder is not teacher.model.encoder:
            features = self.encoder.transform(self.parsed).include_tokens()
            signs = build_monotonic_signs(teacher.constraints, self.schema, self.encoder)
            self.dataset = self.dataset._replace(
                features=features, masked_features=None, monotonic_signs=signs
            )
            self._generator_cache = GeneratorCache(self.dataset)
        feature_map = FeatureMap.from_encoder(self.schema, self.encoder)
        self.feature_map = add_token_sources(feature_map, self.encoder)
        self.calibration = STUDENT_CALIBRATION
        self._n_hidden_layers = 2 if teacher.deep_member_weight >= MIN_DEEP_MEMBER_WEIGHT else 1
        generator_names = [
            name
            for name in ("bins", "steps")
            if teacher.get_generator_weight(name) >= MIN_GENERATOR_WEIGHT
        ]
        self._params: dict[str, Any] = STUDENT_PARAMS | {
            "encoding": "+".join(generator_names) or "scaled",
            "batch_size": 64 if len(self.parsed) < 2000 else 128,
        }

    def fit_generator(self, rows: np.ndarray, fold_index: int) -> PiecewiseLinearGenerator:
        """Fit the students' feature generator on a fold's training `rows`."""
        encoding, n_bins = self._params["encoding"], self._params["n_bins"]
        return self._generator_cache.fit_generator(encoding, n_bins, rows, fold_index)

    def select_initial_widths(
        self, generator: PiecewiseLinearGenerator, budget_seconds: float
    ) -> tuple[int, ...]:
        """Return the widest hidden layers that can be trained within a fold's `budget_seconds`."""

        def is_within_budget(width: int) -> bool:
            widths = (width,) * self._n_hidden_layers
            step_seconds = self._estimate_step_seconds(widths, self.dataset, generator)
            initial_seconds = INITIAL_TRAINING_FRACTION * budget_seconds
            return STEPS_PER_UNIT * width * step_seconds <= initial_seconds

        return (max(filter(is_within_budget, WIDTHS), default=WIDTHS[0]),) * self._n_hidden_layers

    def build_student_params(self, widths: tuple[int, ...]) -> dict[str, Any]:
        """Return the `LCNNClassifier` parameters of a student with hidden layers of `widths`."""
        learning_rate = round(0.05 * min(1, 32 / max(widths)) ** 0.5, 3)
        return self._params | {"hidden_layer_sizes": widths, "learning_rate": learning_rate}

    def build_dataset(
        self,
        teacher_model: TabularModel,
        rows: np.ndarray,
        budget_seconds: float,
        rng: np.random.Generator,
    ) -> DistillationDataset:
        """Label `rows` with `teacher_model`, and as many synthetic rows as the budget allows."""
        rows = rows[sample_row_indices(len(rows), MAX_REAL_ROWS)]
        n_real, n_synthetic = len(rows), self._count_synthetic_rows(teacher_model, budget_seconds)
        real_rows = self.parsed.take_rows(rows)
        parsed, parents = augment_rows(real_rows, self.schema, n_synthetic, rng, self._masks)
        parent_rows, real_indices = rows[parents], np.arange(n_real)
        labels = self.dataset.labels[parent_rows]
        soft_targets = teacher_model.compute_reference_proba(parsed).astype(np.float32, order="C")
        soft_targets[real_indices] *= 1 - HARD_LABEL_WEIGHT
        soft_targets[real_indices, labels[real_indices]] += HARD_LABEL_WEIGHT
        sample_weights = self.dataset.sample_weights
        dataset = EncodedDataset(
            self.encoder.transform(parsed).include_tokens(),
            labels,
            self.dataset.n_classes,
            None if sample_weights is None else sample_weights[parent_rows],
            soft_targets,
            monotonic_signs=self.dataset.monotonic_signs,
        )
        n_repeated_rows = n_synthetic * REAL_ROW_FRACTION / (1 - REAL_ROW_FRACTION)
        repeated_indices = np.tile(real_indices, max(1, round(n_repeated_rows / n_real)))
        training_rows = np.concatenate([repeated_indices, np.arange(n_real, len(parent_rows))])
        return DistillationDataset(dataset, training_rows, rng, parsed)

    def iter_students(
        self,
        data: DistillationDataset,
        widths: tuple[int, ...],
        generator: PiecewiseLinearGenerator,
        columns: StudentColumns,
        max_sizes: Sequence[int],
        budget_seconds: float,
    ) -> Iterator[Student]:
        """Yield a trained student for each of `max_sizes`, each pruned from the previous one."""
        initial_seconds = INITIAL_TRAINING_FRACTION * budget_seconds
        data = data.append_derived_inputs(columns)
        network = self._train_network(data, widths, generator, initial_seconds).network
        column_mask = np.ones_like(columns.feature_map.encoder_parameter_counts, bool)
        student = Student(network, columns, column_mask)
        saliency_rows = data.rng.choice(data.rows, SALIENCY_ROWS)
        saliency_features = data.dataset.features.select_rows(saliency_rows)
        # A smaller network's steps are cheaper, but not in proportion to its size.
        relative_costs = np.power(max_sizes, 0.3)
        remaining_seconds = budget_seconds * (1 - LABELING_FRACTION - INITIAL_TRAINING_FRACTION)
        size_budgets = remaining_seconds * relative_costs / relative_costs.sum()
        for max_size, size_seconds in zip(max_sizes, size_budgets, strict=True):
            student = prune_student(student, saliency_features, max_size, data.rng)
            student, _ = self._fine_tune_student(student, data, size_seconds)
            yield student

    def fine_tune_best_student(
        self, students: list[Student], data: DistillationDataset, budget_seconds: float
    ) -> tuple[Student, int]:
        """Fine-tune the student of lowest divergence on `data`. Also return the epoch count."""
        rows = data.rng.choice(data.rows, SELECTION_ROWS)
        assert data.dataset.soft_targets is not None
        soft_targets = data.dataset.soft_targets[rows]
        features, parsed = data.dataset.features.select_rows(rows), data.parsed.take_rows(rows)
        sample_weights = data.dataset.get_sample_weights(rows)

        def compute_divergence(student: Student) -> float:
            logits = student.compute_logits(student.columns.append_derived_inputs(features, parsed))
            proba = self.calibration.compute_probabilities(logits)
            return np.average(rel_entr(soft_targets, proba).sum(axis=1), weights=sample_weights)

        best_student = min(students, key=compute_divergence)
        data = data.append_derived_inputs(best_student.columns)
        return self._fine_tune_student(best_student, data, (1 - LABELING_FRACTION) * budget_seconds)

    def _count_synthetic_rows(self, teacher_model: TabularModel, budget_seconds: float) -> int:
        dense, sparse, _ = self.dataset.features
        cells_per_row = dense.shape[1] + (0 if sparse is None else sparse.nnz / len(dense))
        n_parameters, n_networks = teacher_model.n_parameters, len(teacher_model.networks)
        seconds_per_row = 1e-9 * (n_parameters / 30 + 200 * n_networks + 40 * cells_per_row)
        max_rows_by_time = LABELING_FRACTION * budget_seconds / seconds_per_row
        max_rows_by_memory = MAX_SYNTHETIC_CELLS / max(cells_per_row, 1)
        return int(np.clip(min(max_rows_by_time, max_rows_by_memory), *SYNTHETIC_ROW_RANGE))

    def _fine_tune_student(
        self, student: Student, data: DistillationDataset, budget_seconds: float
    ) -> tuple[Student, int]:
        dataset = student.select_dataset(data.dataset)
        result = self._train_network(
            data._replace(dataset=dataset),
            student.hidden_layer_sizes,
            get_feature_generator(student.network),
            budget_seconds,
            initial_network=student.network,
        )
        return replace(student, network=result.network), result.n_epochs

    def _build_training_config(self, widths: tuple[int, ...], n_epochs: int = 1) -> TrainingConfig:
        config = CandidateConfig(**self.build_student_params(widths), max_iter=n_epochs)
        return config.build_training_config(len(self.parsed))

    def _estimate_step_seconds(
        self, widths: tuple[int, ...], dataset: EncodedDataset, generator: PiecewiseLinearGenerator
    ) -> float:
        config = self._build_training_config(widths)
        return config.batch_size * config.estimate_seconds_per_row(dataset, generator.n_features)

    def _train_network(
        self,
        data: DistillationDataset,
        widths: tuple[int, ...],
        generator: PiecewiseLinearGenerator,
        budget_seconds: float,
        initial_network: Network | None = None,
    ) -> TrainingResult:
        dataset, rows, rng, _ = data
        step_seconds = self._estimate_step_seconds(widths, dataset, generator)
        n_steps = max(MIN_STEPS, budget_seconds / step_seconds)
        n_samples = int(min(n_steps * self._params["batch_size"], MAX_EPOCHS * len(rows)))
        n_epochs = -(-n_samples // len(rows))
        rows = rng.permutation(rows)[: n_samples // n_epochs]
        config, seed = self._build_training_config(widths, n_epochs), int(rng.integers(2**31))
        return train_network(
            dataset, rows, config, generator.encoding, seed, initial_network=initial_network
        )
