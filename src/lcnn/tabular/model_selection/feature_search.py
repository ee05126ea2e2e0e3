"""The stage of the search that adds variants of its best candidates with derived features."""

from collections.abc import Sequence
from typing import NamedTuple

from lcnn.tabular.features.derived.features import GENERATOR_NAMES
from lcnn.tabular.model_selection.candidate import Candidate
from lcnn.tabular.model_selection.jobs import SearchContext
from lcnn.tabular.training.config import CandidateConfig, Params, parse_feature_generators
from lcnn.tabular.training.network_fitting import drop_zero_weight_rows

# Variants are added only if a feature reaches this z-score. The best of a thousand useless
# proposals does so on about one table in ten.
MIN_Z_SCORE = 3.7


class FeatureSearch(NamedTuple):
    """The effort that the search spends on derived features.

    Attributes
    ----------
    generators : sequence of str
        The variants' `feature_generators`. If it is empty, the stage is skipped.
    n_variants : int
        The number of candidates that get a variant. 0 skips the stage.
    max_features : int
        The variants' `max_generated_features`.
    """

    generators: Sequence[str] = GENERATOR_NAMES
    n_variants: int = 3
    max_features: int = CandidateConfig.max_generated_features

    def build_variants(self, ranked: Sequence[Candidate], context: SearchContext) -> list[Params]:
        """Return variants of the first of `ranked`, if any feature helps on the first fold.

        Only that decision is shared between folds: each fold selects its own features.
        """
        options = {
            "feature_generators": tuple(self.generators),
            "max_generated_features": self.max_features,
        }
        parents = [candidate for candidate in ranked if not candidate.config.feature_generators]
        variants = [parent.params | options for parent in parents[: self.n_variants]]
        if not variants or not self.generators:
            return []
        return variants if self.screen_first_fold(context) >= MIN_Z_SCORE else []

    def screen_first_fold(self, context: SearchContext) -> float:
        """Return the z-score of the best feature. The features are cached for the variants."""
        if not self.n_variants:
            return 0.0
        rows = drop_zero_weight_rows(context.dataset, context.folds[0].train_rows)
        names = parse_feature_generators(self.generators)
        return context.generator_cache.fit_derived_inputs(
            names, self.max_features, rows, fold_index=0, check_cancelled=context.check_cancelled
        ).max_z_score
