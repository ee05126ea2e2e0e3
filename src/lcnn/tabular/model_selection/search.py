"""The search: fit candidates on the folds, screening them on one fold first if it is large."""

from collections.abc import Sequence

import numpy as np

from lcnn.tabular.model_selection.candidate import Candidate, SearchResult
from lcnn.tabular.model_selection.dataset_profile import DatasetProfile
from lcnn.tabular.model_selection.default_candidates import (
    compute_cost_budget,
    relax_candidate,
    scale_up_candidate,
)
from lcnn.tabular.model_selection.ensemble_weights import fit_ensemble_weights
from lcnn.tabular.model_selection.feature_search import FeatureSearch
from lcnn.tabular.model_selection.noise_level import is_low_noise
from lcnn.tabular.model_selection.out_of_fold import OutOfFoldPredictions, calibrate_candidates
from lcnn.tabular.model_selection.presets import Preset
from lcnn.tabular.model_selection.scheduler import FitScheduler, Stage
from lcnn.tabular.training.config import CandidateConfig, Params
from lcnn.tabular.training.network_fitting import drop_zero_weight_rows
from lcnn.tabular.training.whitening import count_whitened_inputs
from lcnn.theory.calibration import compute_log_loss

# A fold with this many test rows ranks candidates well enough to eliminate the poor ones.
MIN_SCREENING_ROWS = 400
# Scaling up continues while each round reduces the log-loss by this fraction.
MIN_SCALE_UP_GAIN = 0.01
# Added to the log-loss in that comparison, so that scaling up stops when the loss is near 0.
LOG_LOSS_OFFSET = 0.01
# The candidates that pass screening may together cost this multiple of the budget.
BUDGET_TOLERANCE = 1.3

SCREENING_STAGE = Stage(time_fraction=0.2, progress_fraction=0.25)
SCREENED_VARIANT_STAGE = Stage(time_fraction=0.3, progress_fraction=0.33)
SCALE_UP_STAGE = Stage(time_fraction=0.3, progress_fraction=0.45)
REMAINING_FOLDS_STAGE = Stage(time_fraction=0.8, progress_fraction=0.85)
# These replace the stages above in a search without screening.
ALL_FOLDS_STAGE = Stage(time_fraction=0.7, progress_fraction=0.55)
LONG_VARIANT_STAGE = Stage(time_fraction=0.7, progress_fraction=0.7)
VARIANT_STAGE = Stage(time_fraction=0.7, progress_fraction=0.8)


def run_search(
    candidate_params: Sequence[Params],
    scheduler: FitScheduler,
    profile: DatasetProfile,
    preset: Preset,
    *,
    allow_screening: bool,
    feature_search: FeatureSearch,
) -> SearchResult:
    """Cross-validate a candidate for each of `candidate_params`.

    With `allow_screening` and a large first fold, all candidates are fitted on that fold, the best
    is scaled up, and only those that improve the ensemble are fitted on the remaining folds.
    `feature_search` adds variants with derived features, if the table gains from them.
    Raises `DivergedError` if every candidate diverges.
    """
    search = _Search(scheduler, profile, preset, feature_search)
    return search.run(candidate_params, allow_screening and preset.budget_factor > 0)


class _Search:
    """The mutable state of `run_search`."""

    def __init__(
        self,
        scheduler: FitScheduler,
        profile: DatasetProfile,
        preset: Preset,
        feature_search: FeatureSearch,
    ) -> None:
        self._feature_search = feature_search
        self._scheduler, self._context, self._profile = scheduler, scheduler.context, profile
        self._cost_budget = preset.budget_factor * compute_cost_budget(profile)
        self._preset = preset
        self._candidates: list[Candidate] = []

    def run(self, candidate_params: Sequence[Params], allow_screening: bool) -> SearchResult:
        candidates = [self._add_candidate(params) for params in candidate_params]
        dataset, folds = self._context.dataset, self._context.folds
        fold_indices = range(len(folds))
        test_weights = dataset.get_sample_weights(folds[0].test_rows)
        n_test_rows = len(folds[0].test_rows) if test_weights is None else (test_weights > 0).sum()
        use_screening = allow_screening and bool(n_test_rows >= MIN_SCREENING_ROWS)
        if self._context.thread_count > 1:  # The variants' features depend on no earlier fit.
            self._context.start_task(lambda: self._feature_search.screen_first_fold(self._context))
        if use_screening:
            self._scheduler.fit_on_folds(candidates, [0], SCREENING_STAGE)
            ranked = list(_compute_log_losses(*self._predict_folds([0])))
            self._fit_feature_variants(ranked, [0], SCREENED_VARIANT_STAGE)
            self._scale_up_best_candidates()
            selected = self._select_candidates()
            self._scheduler.fit_on_folds(selected, fold_indices[1:], REMAINING_FOLDS_STAGE)
        else:
            self._scheduler.fit_on_folds(candidates, fold_indices, ALL_FOLDS_STAGE)
            long_variants = self._fit_long_variants(fold_indices) if allow_screening else []
            # Ranking on a noisy table would bias the estimate, so the portfolio's order is kept.
            parents = [*long_variants[:1], *candidates]
            self._fit_feature_variants(parents, fold_indices, VARIANT_STAGE)
        finalists = self._get_fitted_candidates(fold_indices)
        return SearchResult(dataset, folds, self._candidates, finalists, use_screening)

    def _add_candidate(self, params: Params) -> Candidate:
        config = CandidateConfig.from_params(params)
        candidate = Candidate(len(self._candidates), params, config, self._estimate_cost(config))
        self._candidates.append(candidate)
        return candidate

    def _estimate_cost(self, config: CandidateConfig) -> float:
        """Estimate the seconds to fit the first fold, by formula so that it is reproducible."""
        dataset, cache = self._context.dataset, self._context.generator_cache
        rows = drop_zero_weight_rows(dataset, self._context.folds[0].train_rows)
        training_config = config.build_training_config(len(rows))
        dataset = config.select_inputs(dataset)
        if config.max_inputs is None:
            n_added = cache.fit_generator(config.encoding, config.n_bins, rows, 0).n_features
            n_added += config.whiten * count_whitened_inputs(dataset, len(rows))
        else:  # It drops the other inputs, and fits its own generators.
            n_added = min(0, config.max_inputs - dataset.features.dense.shape[1])
        seconds_per_row = training_config.estimate_seconds_per_row(dataset, n_added)
        return training_config.n_epochs * len(rows) * seconds_per_row

    def _get_fitted_candidates(self, fold_indices: Sequence[int]) -> list[Candidate]:
        """Return the candidates with a result on each fold, or raise an error if there are none."""
        fitted_candidates = [
            candidate
            for candidate in self._candidates
            if all(fold_index in candidate.fold_results for fold_index in fold_indices)
        ]
        if not fitted_candidates:
            for candidate in self._candidates:
                if candidate.error is not None:
                    raise candidate.error
        return fitted_candidates

    def _predict_folds(
        self, fold_indices: Sequence[int]
    ) -> tuple[list[Candidate], OutOfFoldPredictions]:
        candidates = self._get_fitted_candidates(fold_indices)
        dataset, folds = self._context.dataset, self._context.folds
        return candidates, calibrate_candidates(
            candidates, dataset, folds, fold_indices
        ).predictions

    def _fit_feature_variants(
        self, ranked: Sequence[Candidate], fold_indices: Sequence[int], stage: Stage
    ) -> None:
        if self._scheduler.has_time_for(stage):
            variant_params = self._feature_search.build_variants(ranked, self._context)
            if variants := [self._add_candidate(params) for params in variant_params]:
                self._scheduler.fit_on_folds(variants, fold_indices, stage, ensure_first=False)

    def _fit_long_variants(self, fold_indices: Sequence[int]) -> list[Candidate]:
        """If the labels have little noise, train the best candidates longer with less penalty."""
        if not self._scheduler.has_time_for(LONG_VARIANT_STAGE):
            return []
        candidates, predictions = self._predict_folds(fold_indices)
        losses = _compute_log_losses(candidates, predictions)
        if not is_low_noise(min(losses.values()), predictions.labels, predictions.sample_weights):
            return []
        parents = list(losses)[: self._preset.n_long_variants]
        variants = [self._add_candidate(relax_candidate(parent.params)) for parent in parents]
        self._scheduler.fit_on_folds(variants, fold_indices, LONG_VARIANT_STAGE, ensure_first=False)
        return variants

    def _scale_up_best_candidates(self) -> None:
        """Add wider and longer-trained variants of the best candidates while the log-loss falls."""
        best_loss, scaled_candidates = np.inf, set[Candidate]()
        while True:
            losses = _compute_log_losses(*self._predict_folds([0]))
            required_loss = (best_loss + LOG_LOSS_OFFSET) * (1 - MIN_SCALE_UP_GAIN)
            best_loss = min(losses.values())
            if best_loss + LOG_LOSS_OFFSET > required_loss:
                return
            parents = [
                candidate
                for candidate in list(losses)[: self._preset.n_scaled_candidates]
                if candidate not in scaled_candidates
            ]
            scaled_candidates.update(parents)
            variants = [
                self._add_candidate(params)
                for parent in parents
                for params in scale_up_candidate(parent.params, self._profile)
                if self._estimate_cost(CandidateConfig.from_params(params)) <= self._cost_budget
            ]
            if not variants:
                return
            # The number of rounds is unknown, so each reports half of the remaining progress.
            halfway = (self._scheduler.progress_fraction + SCALE_UP_STAGE.progress_fraction) / 2
            stage = SCALE_UP_STAGE._replace(progress_fraction=halfway)
            self._scheduler.fit_on_folds(variants, [0], stage, ensure_first=False)

    def _select_candidates(self) -> list[Candidate]:
        """Return the candidates with most ensemble weight on the first fold, within the budget."""
        candidates, predictions = self._predict_folds([0])
        weights = dict(zip(candidates, fit_ensemble_weights(predictions), strict=True))
        n_weighted = sum(weight > 0 for weight in weights.values())
        selected: list[Candidate] = []
        # One fold's weights are noisy, so the best of the others fill up the minimum.
        by_loss = _compute_log_losses(candidates, predictions)
        by_weight = sorted(by_loss, key=lambda candidate: -weights[candidate])
        for candidate in by_weight[: max(n_weighted, self._preset.min_finalists)]:
            total_cost = candidate.cost + sum(finalist.cost for finalist in selected)
            if not selected or total_cost <= BUDGET_TOLERANCE * self._cost_budget:
                selected.append(candidate)
        return selected


def _compute_log_losses(
    candidates: Sequence[Candidate], predictions: OutOfFoldPredictions
) -> dict[Candidate, float]:
    """Return each candidate's log-loss, lowest first."""
    all_proba, labels, sample_weights = predictions
    losses = [compute_log_loss(proba, labels, sample_weights) for proba in all_proba]
    return {candidates[index]: losses[index] for index in np.argsort(losses, kind="stable")}
