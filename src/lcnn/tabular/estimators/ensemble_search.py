"""Fitting the tuned ensemble. `lcnn fit` uses this directly, and does not import scikit-learn."""

import time
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np

from lcnn.common.parameter_validation import N_JOBS, POSITIVE_NUMBER, Options, validate_parameters
from lcnn.data.sampling.splitting import Fold, check_class_coverage, create_folds
from lcnn.metrics.threshold_selection import DecisionObjective
from lcnn.tabular.estimators.base import (
    SHARED_PARAMETERS,
    TableClassifier,
    TrainingSet,
    derive_seed,
)
from lcnn.tabular.features.text_scores import store_scores
from lcnn.tabular.inference.ensemble import EnsembleModel
from lcnn.tabular.model_selection.dataset_profile import DatasetProfile
from lcnn.tabular.model_selection.default_candidates import build_default_candidates
from lcnn.tabular.model_selection.ensemble_builder import build_ensemble, select_ensemble
from lcnn.tabular.model_selection.estimate import EstimateScorer
from lcnn.tabular.model_selection.presets import PRESETS, PresetName
from lcnn.tabular.model_selection.scoring import build_score_function
from lcnn.tabular.training.config import (
    FEATURE_GENERATORS,
    CandidateConfig,
    FeatureGenerators,
    Params,
    parse_feature_generators,
)

DEFAULT_N_FOLDS = 5

_PARAMETER_CONSTRAINTS = {
    "preset": Options(*PRESETS),
    "feature_generators": FEATURE_GENERATORS,
    "time_limit": POSITIVE_NUMBER | Options(None),
    "n_jobs": N_JOBS,
}


class EnsembleSearch(TableClassifier):
    """`LCNNClassifierCV`, which documents it, without scikit-learn's base classes."""

    def __init__(
        self,
        cv: Any = DEFAULT_N_FOLDS,
        *,
        preset: PresetName = "default",
        scoring: Any = None,
        candidates: Any = None,
        feature_generators: FeatureGenerators = "all",
        time_limit: float | None = None,
        class_weight: Any = None,
        pos_label: Any = None,
        costs: Mapping[str, float] | None = None,
        decision_metric: str | Mapping[str, float] | None = None,
        monotonic_cst: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = None,
        numeric_features: list[str] | None = None,
        text_features: list[str] | None = None,
    ) -> None:
        self.cv = cv
        self.preset = preset
        self.scoring = scoring
        self.candidates = candidates
        self.feature_generators = feature_generators
        self.time_limit = time_limit
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.costs = costs
        self.decision_metric = decision_metric
        self.monotonic_cst = monotonic_cst
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.numeric_features = numeric_features
        self.text_features = text_features

    @property
    def best_params_(self) -> dict[str, Any]:
        """The parameters of the candidate that ranks first in `cv_results_`."""
        return self.cv_results_["params"][self.cv_results_["rank_test_score"].argmin()]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        progress: Callable[[float], None] | None = None,
        *,
        timestamps: Any = None,
    ) -> Self:
        """Run the search and fit the ensemble.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The training rows. They may contain strings, dates and missing values.
        y : array-like of shape (n_rows,)
            The labels, of any type.
        sample_weight : array-like of shape (n_rows,), default=None
            The non-negative weight of each row.
        groups : array-like of shape (n_rows,), default=None
            Rows with the same value are held out together, and a missing value is a group of one
            row. None detects repeated entities and duplicated rows. A splitter receives `groups`.
        progress : callable, default=None
            Called with the completed fraction of the work, which rises to 1.
        timestamps : array-like of shape (n_rows,), default=None
            Dates or numbers that order the rows in time, so that `estimate_` is validated forward.
            None detects a date column, or a shift along the row order.

        Returns
        -------
        LCNNClassifierCV
            This estimator, fitted.

        Raises
        ------
        ValueError
            If a parameter or the data is invalid, or if every candidate diverges.
        """
        # These load LLVM, which loading a model and predicting a few rows must not.
        from lcnn.engine.native.library import load_libraries
        from lcnn.engine.trainer import TRAINING_KERNELS
        from lcnn.tabular.features.derived.screening import SCREENING_KERNELS
        from lcnn.tabular.model_selection.feature_search import FeatureSearch
        from lcnn.tabular.model_selection.forward_validation import predict_forward
        from lcnn.tabular.model_selection.jobs import SearchContext, open_worker_pool
        from lcnn.tabular.model_selection.merging import merge_ensemble
        from lcnn.tabular.model_selection.refit import refit_members
        from lcnn.tabular.model_selection.scheduler import FitScheduler
        from lcnn.tabular.model_selection.search import run_search

        validate_parameters(self, _PARAMETER_CONSTRAINTS)
        preset = PRESETS[self.preset]
        uses_defaults = self.candidates is None or callable(self.candidates)
        fixed_candidates = [] if uses_defaults else _parse_candidates(self.candidates)
        scale = uses_defaults or _needs_scaled_inputs(fixed_candidates)
        start_time = time.perf_counter()
        cv = DEFAULT_N_FOLDS if self.cv is None else self.cv
        data = self._encode_training_set(
            X,
            y,
            sample_weight,
            scale=scale,
            groups=groups,
            timestamps=timestamps,
            has_custom_splits=not isinstance(cv, Integral),
        )
        seed = derive_seed(self.random_state)
        is_weighted = sample_weight is not None or self.class_weight is not None
        objective = DecisionObjective.from_estimator(
            self, data.classes, data.dataset.labels, data.sample_weight
        )
        score_function = build_score_function(
            self.scoring, data.classes, objective, is_weighted=is_weighted
        )
        folds = _split_rows(cv, data, X, groups, seed)
        context = SearchContext(data.dataset, folds, data.design, data.feature_source)
        if data.design.times is not None:
            context.later_features = data.encoder.transform(
                data.design.mask_dates(data.parsed_rows)
            )
        profile = DatasetProfile.from_dataset(data.dataset)
        candidates = fixed_candidates or self._build_default_candidates(profile)
        # A splitter's first fold may be unlike the rest, as in a time series.
        allow_screening = uses_defaults and isinstance(cv, Integral)
        generators = parse_feature_generators(self.feature_generators if uses_defaults else None)
        timeout_seconds = (self.time_limit or np.inf) - (time.perf_counter() - start_time)
        load_libraries(TRAINING_KERNELS, *([SCREENING_KERNELS] if generators else []))
        report_progress = progress or (lambda fraction: None)

        with open_worker_pool(context, self.n_jobs) as pool:
            scheduler = FitScheduler(context, pool, seed, timeout_seconds, report_progress)
            result = run_search(
                candidates,
                scheduler,
                profile,
                preset,
                allow_screening=allow_screening,
                feature_search=FeatureSearch(generators, preset.n_feature_variants),
            )
            selection = select_ensemble(
                result,
                score_function,
                objective=objective,
                groups=data.design.fold_groups,
                sample_weight=objective.combine_weights(
                    data.sample_weight, data.design.novel_weights
                ),
                seed=seed + 1,  # `seed` itself would reproduce the search's folds.
            )
            get_held_out = context.start_task(selection.cross_validate)
            design = data.design.detect_row_order(
                data.schema, data.parsed_rows, data.dataset.labels, selection.oof_proba
            )
            forward = predict_forward(
                selection, design.create_forward_folds(data.dataset.labels), scheduler
            )
            # These steps come last because the time limit can cancel them without harm.
            model: EnsembleModel | None = None
            if allow_screening and preset.limits_model_size:
                model = merge_ensemble(data, selection, scheduler, seed)
            if model is None:
                weights = selection.member_weights
                networks = refit_members(weights, result, scheduler, profile, preset)
                encoder = store_scores(data.encoder, context.fit_final_text_scores())
                model = build_ensemble(encoder, selection, networks)
            held_out = get_held_out()

        self._set_fitted_state(
            data.schema,
            data.classes,
            data.fingerprint,
            model,
            selection.decision_rule,
            data.summarize_columns(model),
        )
        self.cv_results_, self.oof_proba_ = selection.cv_results, selection.oof_proba
        scorer = EstimateScorer(
            data.dataset.labels, data.classes, selection.decision_rule, data.sample_weight
        )
        self.validation_, self.estimate_, self.recurring_estimate_ = scorer.estimate_cases(
            design,
            context.folds,
            held_out,
            forward,
            lambda rows: model.compute_reference_proba(data.parsed_rows.take_rows(rows)),
        )
        self.monotonic_cst_ = data.monotonic_constraints
        report_progress(1.0)
        return self

    def _build_default_candidates(self, profile: DatasetProfile) -> list[Params]:
        """Return the default candidates, passed through `self.candidates` if it is a callable."""
        candidates = build_default_candidates(profile, PRESETS[self.preset])
        if self.candidates is None:
            return candidates
        candidates = _parse_candidates(self.candidates(candidates))
        if not _needs_scaled_inputs(candidates):
            raise ValueError(
                "candidates is a callable, so it cannot return encoding=None: the inputs have "
                "already been scaled. Pass a list of candidates instead."
            )
        return candidates


def _split_rows(cv: Any, data: TrainingSet, X: Any, groups: Any, seed: int) -> list[Fold]:
    """Return the folds. A splitter gets the caller's `groups`, never the detected ones."""
    labels, is_splitter = data.dataset.labels, not isinstance(cv, Integral)
    folds = create_folds(cv, labels, groups if is_splitter else data.design.fold_groups, seed, X)
    if is_splitter or groups is not None:
        check_class_coverage(folds, labels)
    return folds


def _parse_candidates(candidates: Any) -> list[Params]:
    """Expand a grid, a list of candidates or a single candidate into a list of parameters."""
    from sklearn.model_selection import ParameterGrid

    if isinstance(candidates, Mapping):
        candidates = ParameterGrid(candidates)
    elif not isinstance(candidates, Iterable):
        candidates = [candidates]
    candidate_params = [_get_candidate_params(candidate) for candidate in candidates]
    if not candidate_params:
        raise ValueError("candidates is empty. Pass at least one, or None for the defaults.")
    return candidate_params


def _get_candidate_params(candidate: Any) -> Params:
    from lcnn.tabular.estimators.classifier import LCNNClassifier

    if isinstance(candidate, LCNNClassifier):
        params = candidate.get_params()
    elif isinstance(candidate, Mapping):
        params = {"early_stopping": False, **candidate}
    else:
        raise ValueError(f"A candidate must be an LCNNClassifier or a dict; got {candidate!r}.")
    params.pop("random_state", None)
    for name in SHARED_PARAMETERS:
        if (value := params.pop(name, None)) is not None:
            raise ValueError(
                f"A candidate has {name}={value!r}. Pass it to LCNNClassifierCV instead."
            )
    return params


def _needs_scaled_inputs(candidate_params: list[Params]) -> bool:
    """Validate the candidates, and return whether their common encoder must scale the numbers."""
    encodings = [CandidateConfig.from_params(params).encoding for params in candidate_params]
    if None in encodings and any(encodings):
        raise ValueError(
            "Candidates use the same inputs, so all or none must have encoding=None; got the "
            f"encodings {list(dict.fromkeys(encodings))}."
        )
    return None not in encodings
