"""The training inputs that a validation design and constraints imply, for `fit` and compression."""

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.design import ValidationDesign
from lcnn.engine.dataset import EncodedDataset
from lcnn.tabular.features.derived.source import FeatureSource
from lcnn.tabular.training.monotonic_constraints import (
    ColumnConstraints,
    build_monotonic_signs,
    find_constrained_features,
)


def apply_design(
    design: ValidationDesign,
    dataset: EncodedDataset,
    rows: ParsedRows,
    schema: Schema,
    encoder: Encoder,
    constraints: ColumnConstraints,
) -> tuple[EncodedDataset, FeatureSource]:
    """Return `dataset` with its masked rows and its signs, and the source of derived features."""
    dataset = dataset._replace(monotonic_signs=build_monotonic_signs(constraints, schema, encoder))
    if (masked_rows := design.mask_rows(rows)) is not None:
        dataset = dataset._replace(masked_features=encoder.transform(masked_rows))
    # A later date has no trend or season, so nothing may be derived from those.
    date_features = [index for mask in design.masks for index in mask.numeric_features]
    constrained_numbers, constrained_codes = find_constrained_features(constraints, schema)
    # Duplicates that are no copies will recur in new data, so they may inform each other.
    rows_recur = design.summary.duplicate_fraction and not design.duplicates.are_copies
    return dataset, FeatureSource.from_encoder(
        rows,
        encoder,
        None if rows_recur else design.fold_groups,
        masked_rows,
        excluded_numbers=date_features + constrained_numbers,
        excluded_codes=constrained_codes,
    )
