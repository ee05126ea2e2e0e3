"""The model being compressed, and surrogates of it that are trained without a fold's test rows."""

from dataclasses import replace

import numpy as np

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.design import ValidationDesign
from lcnn.engine.dataset import EncodedDataset
from lcnn.tabular.estimators.base import TableClassifier
from lcnn.tabular.estimators.classifier_cv import LCNNClassifierCV
from lcnn.tabular.features.cache import GeneratorCache
from lcnn.tabular.features.derived.features import DerivedFeatures, get_derived_features
from lcnn.tabular.features.piecewise_linear import get_feature_generator
from lcnn.tabular.features.text_scores import clear_scores
from lcnn.tabular.inference.ensemble import TabularModel
from lcnn.tabular.inference.merged_model import get_source_members
from lcnn.tabular.training.config import CandidateConfig
from lcnn.tabular.training.masked_inputs import apply_design
from lcnn.tabular.training.network_fitting import fit_network

# A surrogate teacher has one network for each of this many highest-weighted members.
N_SURROGATE_MEMBERS = 3


class Teacher:
    """A fitted estimator and the rows to compress it on, encoded with the estimator's encoder."""

    def __init__(
        self,
        estimator: TableClassifier,
        parsed: ParsedRows,
        labels: np.ndarray,
        sample_weights: np.ndarray | None,
        design: ValidationDesign,
        has_seen_rows: bool,
    ) -> None:
        self.schema, self.parsed, self.has_seen_rows = estimator.schema_, parsed, has_seen_rows
        self.decision_rule, self.design = estimator.decision_rule_, design
        self.model: TabularModel = estimator.model_
        self._members = get_source_members(self.model)
        for member in self._members:
            member.config.validate()  # Loading a model file does not validate it.
        # The model's text scores would leak the labels of a fold's test rows.
        self._encoder = clear_scores(self.model.encoder, len(estimator.classes_))
        features = self._encoder.transform(parsed)
        dataset = EncodedDataset(features, labels, len(estimator.classes_), sample_weights)
        self.constraints = estimator.monotonic_cst_
        self.dataset, source = apply_design(
            design, dataset, parsed, self.schema, self._encoder, self.constraints
        )
        self.generator_cache = GeneratorCache(self.dataset, source)
        self._fit_counts = _count_fits(estimator)

    @property
    def deep_member_weight(self) -> float:
        """The total weight of the members that have more than one hidden layer."""
        return sum(
            member.weight for member in self._members if len(member.config.hidden_widths) > 1
        )

    def get_generator_weight(self, generator_name: str) -> float:
        """Return the total weight of the members that use the named feature generator."""
        return sum(
            member.weight
            for member in self._members
            if generator_name in member.config.generator_names
        )

    def fit_derived_features(self, train_rows: np.ndarray, fold_index: int) -> DerivedFeatures:
        """Return the derived features of the fold teacher's main member that has any."""
        member = max(
            self._members if self.has_seen_rows else self.model.members,
            key=lambda member: (bool(member.config.feature_generators), member.weight),
        )
        if not self.has_seen_rows:
            return get_derived_features(member.networks[0])
        config = member.config
        return self.generator_cache.fit_derived_inputs(
            config.derived_generator_names, config.max_generated_features, train_rows, fold_index
        ).features

    def estimate_fit_seconds(self) -> float:
        """Return the engine's cost estimate for repeating the estimator's fit on these rows."""
        n_rows = len(self.dataset.labels)
        max_generated_features = max(
            get_feature_generator(member.networks[0]).n_features for member in self.model.members
        )

        def estimate_network_seconds(config: CandidateConfig) -> float:
            training_config = config.build_training_config(n_rows)
            n_generated = max_generated_features if config.generator_names else 0
            dataset = config.select_inputs(self.dataset)
            seconds_per_row = training_config.estimate_seconds_per_row(dataset, n_generated)
            return training_config.n_epochs * n_rows * seconds_per_row

        return float(
            sum(count * estimate_network_seconds(config) for config, count in self._fit_counts)
        )

    def build_fold_teacher(
        self, train_rows: np.ndarray, fold_index: int, rng: np.random.Generator
    ) -> TabularModel:
        """Return the model if it has seen none of the rows, else a surrogate fit on `train_rows`.

        A teacher that was trained on the fold's test rows would leak their labels to the student.
        """
        if not self.has_seen_rows:
            return self.model
        members = sorted(self._members, key=lambda member: -member.weight)
        members = members[:N_SURROGATE_MEMBERS]
        total_weight = sum(member.weight for member in members)
        surrogate_members = []
        for member in members:
            network = fit_network(
                member.config,
                self.dataset,
                train_rows,
                int(rng.integers(2**31)),
                groups=self.design.fold_groups,
                generator_cache=self.generator_cache,
                fold_index=fold_index,
            ).merge_text_scores()
            weight = member.weight / total_weight
            surrogate_members.append(replace(member, networks=[network], weight=weight))
        return replace(self.model, encoder=self._encoder, members=surrogate_members)


def _count_fits(estimator: TableClassifier) -> list[tuple[CandidateConfig, int]]:
    """Return each configuration that `estimator.fit` trained, with its number of networks."""
    if not isinstance(estimator, LCNNClassifierCV):
        return [(estimator.model_.members[0].config, 1)]
    configs = map(CandidateConfig.from_params, estimator.cv_results_["params"])
    return list(zip(configs, estimator.cv_results_["n_folds"], strict=True))
