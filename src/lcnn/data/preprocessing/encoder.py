"""`Encoder`, which turns parsed features into a network's float32 inputs without using labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lcnn.common.lazy_modules import sparse
from lcnn.data.preprocessing.number_scaling import (
    CLIP_LIMIT,
    SATURATION_LIMIT,
    NumberScaling,
    fit_dense_scaling,
    fit_sparse_scaling,
)
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.quantile_map import PARAMETERS_PER_KNOT, QuantileMap
from lcnn.data.preprocessing.scaling import BLOCK_SIZE, split_into_blocks
from lcnn.data.preprocessing.text_encoder import TextEncoder, encode_texts, fit_text_encoders
from lcnn.engine.dataset import FeatureMatrix


@dataclass(frozen=True)
class Encoder:
    """Scales numeric features, marks their missing values, and encodes categorical features.

    The dense inputs are, in order: the first `dense_number_count` numeric features, their
    missing-value indicators, and the binary categorical features. The sparse inputs are the
    numeric features in `sparse_feature_indices`, then the other categorical features, one-hot
    encoded, then the components of the text features. `sparse_with_tokens` adds their tokens. A
    missing number and an unseen category are encoded as 0.

    Attributes
    ----------
    center, multiplier : ndarray of float64
        The scaling `(x - center) * multiplier` of the dense, then the sparse numeric features.
    missing_indicator_indices : ndarray of int32
        The dense numeric features that had both present and missing values at fit.
    cardinalities : ndarray of int32
        The number of categories of each categorical feature.
    is_scaled : bool
        If False, numbers are neither scaled nor smoothly clipped.
    sparse_feature_indices : ndarray of int32, or None
        The sparse numeric features that had a stored value at fit. None if the fit was dense.
    quantile_map : QuantileMap
        Applied before `center` and `multiplier`, whose feature indices it shares.
    text_encoders : tuple of TextEncoder
        One for each text feature.
    """

    center: np.ndarray
    multiplier: np.ndarray
    missing_indicator_indices: np.ndarray
    cardinalities: np.ndarray
    is_scaled: bool
    sparse_feature_indices: np.ndarray | None
    quantile_map: QuantileMap = field(default_factory=QuantileMap)
    text_encoders: tuple[TextEncoder, ...] = ()

    @classmethod
    def fit(
        cls,
        rows: ParsedRows,
        cardinalities: Sequence[int],
        scale: bool = True,
        dense_number_count: int = 0,
    ) -> Self:
        """Fit an encoder to `rows`.

        If `rows.numbers` is sparse, its first `dense_number_count` features are encoded like the
        columns of a table, and the others remain sparse.
        """
        numbers: Any = rows.numbers
        dense_numbers, sparse_indices, sparse_scaling = (
            numbers,
            None,
            NumberScaling.create_identity(0),
        )
        if sparse.issparse(numbers):
            dense_numbers = _densify_leading_features(numbers, dense_number_count)
            sparse_indices = np.flatnonzero(np.bincount(numbers.indices)).astype(np.int32)
            sparse_indices = sparse_indices[sparse_indices >= dense_number_count]
            sparse_scaling = NumberScaling.create_identity(len(sparse_indices))
            if scale:
                sparse_scaling = fit_sparse_scaling(numbers[:, sparse_indices])
        centers, scales, knots_by_feature = NumberScaling.create_identity(dense_numbers.shape[1])
        if scale:
            centers, scales, knots_by_feature = fit_dense_scaling(dense_numbers)
        for feature_index, knots in sparse_scaling.knots_by_feature.items():
            knots_by_feature[len(centers) + feature_index] = knots
        minima, maxima = np.fmin.reduce(dense_numbers), np.fmax.reduce(dense_numbers)
        # Training gives no information about new values of a constant or empty feature.
        scales[~(minima < maxima)] = np.inf
        is_partly_missing = np.isnan(dense_numbers.min(axis=0)) & ~np.isnan(minima)
        return cls(
            center=np.concatenate([centers, sparse_scaling.centers]),
            multiplier=1 / np.concatenate([scales, sparse_scaling.scales]),
            missing_indicator_indices=np.flatnonzero(is_partly_missing).astype(np.int32),
            cardinalities=np.asarray(cardinalities, np.int32),
            is_scaled=scale,
            sparse_feature_indices=sparse_indices,
            text_encoders=fit_text_encoders(rows.texts),
            quantile_map=QuantileMap.from_knots(knots_by_feature),
        )

    def __getstate__(self) -> dict[str, object]:
        # Cached properties are not pickled.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def parameter_count(self) -> int:
        """The number of fitted values: of the scaling, the indicators and the vocabularies."""
        return (
            2 * len(self.center) * self.is_scaled
            + PARAMETERS_PER_KNOT * len(self.quantile_map.knot_features)
            + len(self.missing_indicator_indices)
            + sum(text_encoder.parameter_count for text_encoder in self.text_encoders)
        )

    @cached_property
    def dense_number_count(self) -> int:
        """The number of numeric features that are dense inputs."""
        sparse_indices = self.sparse_feature_indices
        return len(self.center) - (0 if sparse_indices is None else len(sparse_indices))

    @cached_property
    def dense_input_count(self) -> int:
        """The width of the dense inputs."""
        indicator_count = len(self.missing_indicator_indices)
        return self.dense_number_count + indicator_count + len(self.binary_feature_indices)

    @cached_property
    def binary_feature_indices(self) -> np.ndarray:
        """The categorical features with at most two categories, which are one dense input each."""
        return np.flatnonzero(self.cardinalities <= 2)

    @cached_property
    def one_hot_feature_indices(self) -> np.ndarray:
        """The categorical features with a sparse input per category and one for missing values."""
        return np.flatnonzero(self.cardinalities > 2)

    @cached_property
    def one_hot_offsets(self) -> np.ndarray:
        """Each one-hot feature's first index among the one-hot inputs, then their total count."""
        input_counts = self.cardinalities[self.one_hot_feature_indices] + 1
        return np.cumsum([0, *input_counts], dtype=np.int32)

    def transform(self, rows: ParsedRows) -> FeatureMatrix:
        """Return the network inputs of `rows`."""
        dense = np.empty((len(rows), self.dense_input_count), np.float32)
        if self.dense_number_count:
            self._encode_dense_numbers(rows.numbers, out=dense)
        first_binary_index = self.dense_input_count - len(self.binary_feature_indices)
        for input_index, feature_index in enumerate(
            self.binary_feature_indices, first_binary_index
        ):
            # Indexed by code: the categories, then missing, and last the unseen code -1.
            values = np.array([*(-0.5, 0.5)[: self.cardinalities[feature_index]], 0, 0], np.float32)
            dense[:, input_index] = values[rows.codes[:, feature_index]]

        sparse_blocks = []
        if self.sparse_feature_indices is not None:
            sparse_blocks.append(self.encode_sparse_numbers(rows.numbers))
        if len(self.one_hot_feature_indices):
            sparse_blocks.append(self._encode_one_hot(rows.codes[:, self.one_hot_feature_indices]))
        if self.text_encoders:
            components, tokens = encode_texts(self.text_encoders, rows.texts)
            sparse_inputs = sparse.hstack([*sparse_blocks, components], format="csr")
            return FeatureMatrix(
                dense, sparse_inputs, sparse.hstack([sparse_inputs, tokens], "csr")
            )
        if len(sparse_blocks) > 1:
            return FeatureMatrix(dense, sparse.hstack(sparse_blocks, format="csr"))
        return FeatureMatrix(dense, *sparse_blocks)

    def select_features(self, numeric_mask: np.ndarray, categorical_mask: np.ndarray) -> Self:
        """Return the encoder for rows that have only the features marked in the two masks."""
        new_indices = numeric_mask.cumsum(dtype=np.int32) - 1

        def reindex_features(feature_indices: np.ndarray) -> np.ndarray:
            return new_indices[feature_indices[numeric_mask[feature_indices]]]

        is_retained, sparse_indices = numeric_mask, self.sparse_feature_indices
        if sparse_indices is not None:
            is_retained = np.r_[
                numeric_mask[: self.dense_number_count], numeric_mask[sparse_indices]
            ]
            sparse_indices = reindex_features(sparse_indices)
        return replace(
            self,
            center=self.center[is_retained],
            multiplier=self.multiplier[is_retained],
            missing_indicator_indices=reindex_features(self.missing_indicator_indices),
            cardinalities=self.cardinalities[categorical_mask],
            sparse_feature_indices=sparse_indices,
            quantile_map=self.quantile_map.select_features(is_retained),
        )

    @cached_property
    def _dense_and_sparse_maps(self) -> tuple[QuantileMap, QuantileMap]:
        is_dense = np.arange(len(self.center)) < self.dense_number_count
        select_features = self.quantile_map.select_features
        return select_features(is_dense), select_features(~is_dense)

    @cached_property
    def _block_row_count(self) -> int:
        return max(1, BLOCK_SIZE // max(1, self.dense_number_count))

    @cached_property
    def _tiled_parameters(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The center and multiplier for each input dtype, tiled because broadcasting is slow.

        Scaling needs float64, or a feature such as 1e9 + small would lose precision. If both the
        numbers and the centers are float32 values, float32 subtraction is equally accurate.
        """
        parameters = np.array([self.center, self.multiplier])[:, : self.dense_number_count]
        float64_tiles = np.tile(parameters[:, None], (self._block_row_count, 1))
        with np.errstate(over="ignore"):
            float32_tiles = float64_tiles.astype(np.float32)
        is_center_exact = (float32_tiles[0, 0] == parameters[0]).all()
        is_exact = is_center_exact and np.allclose(float32_tiles[1, 0], parameters[1], atol=0)
        return {"d": tuple(float64_tiles), "f": tuple(float32_tiles if is_exact else float64_tiles)}

    def _encode_dense_numbers(self, numbers: Any, out: np.ndarray) -> None:
        """Write the scaled dense numbers and their indicators to the first columns of `out`."""
        number_count, indicator_indices = self.dense_number_count, self.missing_indicator_indices
        indicator_end = number_count + len(indicator_indices)
        if self.sparse_feature_indices is not None:
            numbers = numbers[:, :number_count]
        for start in range(0, len(out), self._block_row_count):
            block = numbers[start : start + self._block_row_count]
            block = block if isinstance(block, np.ndarray) else block.toarray()
            block = self._dense_and_sparse_maps[0].transform_dense(block)
            center, multiplier = self._tiled_parameters[block.dtype.char]
            size = len(block)
            block_out = out[start : start + size]
            self._scale_numbers(
                block, center[:size], multiplier[:size], block_out[:, :number_count]
            )
            if indicator_end > number_count:
                block_out[:, number_count:indicator_end] = np.isnan(block[:, indicator_indices])

    def encode_sparse_numbers(self, numbers: Any) -> sparse.csr_array:
        """Return the inputs of the features in `sparse_feature_indices`."""
        matrix = sparse.csr_array(numbers)
        multipliers = self.multiplier[self.dense_number_count :]
        if matrix.shape[1] > len(multipliers):
            matrix = matrix[:, self.sparse_feature_indices]
        matrix = self._dense_and_sparse_maps[1].transform_sparse(matrix)
        values = np.empty(len(matrix.data), np.float32)
        for block in split_into_blocks(len(values)):
            multiplier = multipliers[matrix.indices[block]]
            self._scale_numbers(matrix.data[block], np.zeros(1), multiplier, values[block])
        return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)

    @np.errstate(over="ignore", invalid="ignore")
    def _scale_numbers(
        self, numbers: np.ndarray, center: np.ndarray, multiplier: np.ndarray, out: np.ndarray
    ) -> None:
        values = numbers - center
        values *= multiplier
        values = values.astype(np.float32, copy=False)
        squares = values * values
        if not squares.max() < SATURATION_LIMIT**2:  # Also true if any value is NaN.
            values[np.isnan(values)] = 0
            squares = np.square(values.clip(-SATURATION_LIMIT, SATURATION_LIMIT, out=values))
        if self.is_scaled:
            squares *= 1 / CLIP_LIMIT**2
            squares += 1
            np.divide(values, np.sqrt(squares, out=squares), out=out)
        else:
            out[:] = values

    def _encode_one_hot(self, codes: np.ndarray) -> sparse.csr_array:
        """Return one stored value per code. An unseen category is an explicit zero."""
        row_count, feature_count = codes.shape
        values = (codes >= 0).astype(np.float32).ravel()
        input_indices = (codes.clip(0) + self.one_hot_offsets[:-1]).ravel()
        index_dtype: type = np.int32 if codes.size < 2**31 else np.int64
        row_offsets: np.ndarray = np.arange(0, codes.size + 1, feature_count, dtype=index_dtype)
        shape = (row_count, self.one_hot_offsets[-1])
        return sparse.csr_array((values, input_indices, row_offsets), shape=shape)


def _densify_leading_features(matrix: Any, feature_count: int) -> np.ndarray:
    if not feature_count:  # Even an empty column slice would scan every stored value.
        return np.empty((matrix.shape[0], 0))
    return matrix[:, :feature_count].toarray()
