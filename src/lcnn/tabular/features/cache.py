"""Fitting each feature generator once for all the networks that use it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lcnn.common.once_cache import OnceCache
from lcnn.engine.dataset import EncodedDataset
from lcnn.tabular.features.binning import BinGenerator, StepGenerator
from lcnn.tabular.features.derived.inputs import DerivedInputs
from lcnn.tabular.features.derived.source import FeatureSource
from lcnn.tabular.features.piecewise_linear import PiecewiseLinearGenerator, concatenate_generators
from lcnn.tabular.features.text_scores import FoldScores, TextTrainingInputs

# The `n_bins` of the quick model against whose residuals derived features are screened.
FIRST_MODEL_BINS = 6
# Each fold has its own derived features for every row. With more rows, only the latest are kept.
MAX_CACHED_ROWS = 200_000


def parse_generator_names(encoding: str | None) -> tuple[str, ...]:
    """Return the names of the generators that an `encoding` such as "bins+steps" asks for."""
    return () if encoding in (None, "scaled") else tuple(encoding.split("+"))


class GeneratorCache:
    """The generators that have been fitted on `dataset`. Derived features need its `source`."""

    def __init__(self, dataset: EncodedDataset, source: FeatureSource | None = None) -> None:
        self._dataset, self.source = dataset, source
        self.values, self._derived_inputs = OnceCache(), OnceCache()
        # If this is true, the networks with derived features should be fitted fold by fold.
        self.keeps_one_fold = len(dataset.labels) > MAX_CACHED_ROWS
        self._derived_fold_index = 0
        self._text_inputs = None
        if source is not None and source.text_encoders:
            self._text_inputs = TextTrainingInputs(dataset, source.text_encoders, source.clusters)

    def fit_generator(
        self, encoding: str | None, n_bins: int, rows: np.ndarray, fold_index: int = 0
    ) -> PiecewiseLinearGenerator:
        """Return the features that `encoding` names, for the fold whose training rows are `rows`.

        Calls with the same `fold_index` must pass the same `rows`.
        """
        generators = []
        for name in parse_generator_names(encoding):
            generator: PiecewiseLinearGenerator
            if name == "bins":
                generator, parameters = BinGenerator(n_bins=n_bins), [n_bins]
            else:
                generator, parameters = StepGenerator(), []
            key = (name, *parameters, fold_index if generator.uses_labels else None)
            fit = partial(generator.fit, self._dataset, rows)
            generators.append(self.values.get_or_compute(key, fit))
        return concatenate_generators(generators)

    def fit_text_scores(self, rows: np.ndarray, fold_index: int = 0) -> FoldScores | None:
        """Return the text scores for a fold as in `fit_generator`, or None if there is no text."""
        if self._text_inputs is None:
            return None
        fit = partial(self._text_inputs.fit_scores, rows)
        return self.values.get_or_compute(("text", fold_index), fit)

    def fit_derived_inputs(
        self,
        generators: tuple[str, ...],
        max_features: int,
        rows: np.ndarray,
        fold_index: int = 0,
        check_cancelled: Callable[[], None] = lambda: None,
    ) -> DerivedInputs:
        """Return the features that `generators` derive, for a fold as in `fit_generator`."""
        if not generators:
            return DerivedInputs()
        from lcnn.tabular.features.derived.fitting import fit_derived_inputs  # Loads the engine.

        def fit() -> DerivedInputs:
            assert self.source is not None
            encoding = self.fit_generator("bins+steps", FIRST_MODEL_BINS, rows, fold_index).encoding
            options = generators, max_features, check_cancelled
            return fit_derived_inputs(self.source, self._dataset, rows, encoding, *options)

        if self.keeps_one_fold and fold_index != self._derived_fold_index:
            self._derived_inputs, self._derived_fold_index = OnceCache(), fold_index
        return self._derived_inputs.get_or_compute((generators, max_features, fold_index), fit)
