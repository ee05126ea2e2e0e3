"""What the two estimators have in common: encoding the training data, and predicting."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lcnn.data.column_names import find_column_indices, validate_column_names
from lcnn.data.conversion import convert_input, convert_matrix_to_frame
from lcnn.data.frame import Frame
from lcnn.data.io.file_metadata import TrainingFileMetadata
from lcnn.data.preprocessing.data_checks import warn_about_new_rows, warn_about_training_data
from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.labels import check_training_labels, encode_labels
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.design import ValidationDesign, create_design
from lcnn.data.sampling.duplicates import drop_copies
from lcnn.data.sampling.entities import find_numeric_entity_id
from lcnn.data.sampling.entity_names import clear_entity_names
from lcnn.data.sampling.fingerprint import compute_fingerprint
from lcnn.data.sampling.masking import add_mask_indicators, restrict_dates
from lcnn.data.sampling.validation_summary import ValidationSummary
from lcnn.data.summary.table_summary import TableSummary
from lcnn.engine.dataset import EncodedDataset
from lcnn.metrics.decision_rule import DecisionRule
from lcnn.tabular.estimators.sample_weights import compute_row_weights, validate_sample_weight
from lcnn.tabular.explanation.importance import get_feature_importances
from lcnn.tabular.features.derived.source import FeatureSource
from lcnn.tabular.features.text_scores import clear_scores
from lcnn.tabular.inference.ensemble import TabularModel
from lcnn.tabular.inference.fitted_model import check_fitted_model
from lcnn.tabular.inspection.generated_features import describe_generated_features
from lcnn.tabular.training.masked_inputs import apply_design
from lcnn.tabular.training.monotonic_constraints import (
    ColumnConstraints,
    parse_monotonic_constraints,
    warn_if_reversed,
)

# The parameters of both estimators that apply to a whole model, not to one of its networks.
SHARED_PARAMETERS = (
    "class_weight",
    "pos_label",
    "costs",
    "decision_metric",
    "monotonic_cst",
    "numeric_features",
    "text_features",
)


class TrainingSet(NamedTuple):
    """The arguments of `fit`, validated and encoded."""

    schema: Schema
    classes: np.ndarray
    fingerprint: np.ndarray
    encoder: Encoder  # Its text scores are 0 until `store_scores` gives it fitted ones.
    dataset: EncodedDataset
    monotonic_constraints: ColumnConstraints
    sample_weight: np.ndarray | None  # As given. `dataset` has class weights and discounts.
    parsed_rows: ParsedRows
    design: ValidationDesign
    feature_source: FeatureSource

    def summarize_columns(self, model: TabularModel) -> TableSummary:
        """Return the fitted model's `training_summary_`."""
        return TableSummary.fit(
            self.schema, self.parsed_rows, self.dataset.labels, model.compute_reference_proba
        )


class TableClassifier:
    """The base class of both estimators. It imports scikit-learn only where that is needed."""

    class_weight: Any
    numeric_features: Any = None
    text_features: Any = None
    monotonic_cst: Any
    random_state: Any

    # The number of rows behind `fingerprint_` if it covers only some of the training columns, as
    # after compression; otherwise None.
    fingerprint_row_count_: int | None
    # How the training file was read. Only `lcnn fit` sets it.
    metadata_: TrainingFileMetadata
    decision_rule_: DecisionRule
    validation_: ValidationSummary
    monotonic_cst_: ColumnConstraints
    # None for a model of format 1.
    training_summary_: TableSummary | None

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the change in probabilities when its value is resampled."""
        try:
            check_fitted_model(self, "feature_importances_")
            return get_feature_importances(self)
        except ValueError as error:  # `hasattr` must be false for a model of format 1.
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(str(error)) from None

    @property
    def generated_features_(self) -> list[str]:
        """The features that `feature_generators` selected, such as "price / cost"."""
        return describe_generated_features(self.model_, self.schema_)

    @property
    def threshold_(self) -> float | None:
        """The lowest probability of `pos_label_` that `predict` classifies as positive, if any."""
        return self.decision_rule_.threshold

    @property
    def pos_label_(self) -> Any:
        """The positive one of two classes, or else None."""
        positive_index = self.decision_rule_.positive_index
        return None if positive_index is None else self.classes_[positive_index]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict calibrated class probabilities.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The rows to classify. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`. None is exactly 0.

        Raises
        ------
        NotFittedError
            If the estimator has not been fitted.
        ValueError
            If `X` lacks a column that the model reads, or has a value of the wrong type.
        """
        estimator_name = type(self).__name__
        if not hasattr(self, "model_"):
            check_fitted_model(self, "predict_proba")
        parsed_rows = self.schema_.parse_rows(X, estimator_name)
        warn_about_new_rows(X, parsed_rows, self.schema_, self.training_summary_)
        return self.model_.predict_proba(parsed_rows)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Predict the logarithms of the class probabilities.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The logarithm of `predict_proba`, which is always finite.
        """
        return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class of each row, or apply `threshold_` if there is one.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_rows,)
            Labels from `classes_`.
        """
        proba = self.predict_proba(X)
        return self.classes_[self.decision_rule_.predict_indices(proba)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy, for every type of label that `fit` accepts.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The rows to classify.
        y : array-like of shape (n_rows,)
            Their true labels.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row.

        Returns
        -------
        float
            The weighted fraction of rows that are classified correctly.

        Raises
        ------
        ValueError
            If only one of `y` and `classes_` consists of strings.
        """
        predicted_labels = self.predict(X)
        classes, labels = _encode_row_labels(y, len(predicted_labels))
        string_flags = {isinstance(label, str) for label in classes}
        if string_flags.isdisjoint(isinstance(label, str) for label in self.classes_):
            raise ValueError(
                f"y has labels such as {classes.tolist()[0]!r}, but classes_ has labels such as "
                f"{self.classes_.tolist()[0]!r}. Convert y to the same type."
            )
        weights = validate_sample_weight(sample_weight, len(labels))
        return float(np.average(predicted_labels == classes[labels], weights=weights))

    def _encode_training_set(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        scale: bool,
        discount_repeats: bool = True,
        **design_options: Any,
    ) -> TrainingSet:
        """Fit the schema and the encoder, and pass `design_options` to `create_design`."""
        numeric_names = validate_column_names("numeric_features", self.numeric_features)
        text_names = validate_column_names("text_features", self.text_features)
        schema, parsed_rows, fitted_columns = Schema.fit_with_details(
            X, type(self).__name__, numeric_names, text_names
        )
        classes, labels = _encode_row_labels(y, len(parsed_rows))
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}. A classifier needs at least two."
            )
        check_training_labels(y, classes, labels)
        warn_about_training_data(X, fitted_columns, labels)
        sample_weight = validate_sample_weight(sample_weight, len(labels))
        design_options["sample_weight"] = sample_weight
        schema = restrict_dates(schema, parsed_rows, labels)
        design = create_design(schema, parsed_rows, labels, **design_options)
        constraints = parse_monotonic_constraints(self.monotonic_cst, schema, classes)
        id_index = find_numeric_entity_id(schema, parsed_rows, labels, design.summary.entity_column)
        if (
            id_index is not None
            and schema.columns[id_index].name not in constraints
            and (frame := _mark_as_id(X, id_index, numeric_names))
        ):
            schema, parsed_rows, _ = Schema.fit_with_details(
                frame, type(self).__name__, numeric_names, text_names
            )
            schema = restrict_dates(schema, parsed_rows, labels)
            design = create_design(schema, parsed_rows, labels, **design_options)
        training_weights = (
            design.discount_repeats(sample_weight, labels) if discount_repeats else sample_weight
        )
        row_weights = compute_row_weights(training_weights, self.class_weight, classes, labels)
        encoder_rows = clear_entity_names(schema, parsed_rows, labels, design.summary.entity_column)
        encoder = Encoder.fit(encoder_rows, schema.cardinalities, scale)
        encoder = clear_scores(add_mask_indicators(encoder, design.masks), len(classes))
        dataset = EncodedDataset(encoder.transform(parsed_rows), labels, len(classes), row_weights)
        dataset, source = apply_design(design, dataset, parsed_rows, schema, encoder, constraints)
        warn_if_reversed(dataset, classes)
        fingerprint = compute_fingerprint(drop_copies(parsed_rows, design.duplicates))
        return TrainingSet(
            schema,
            classes,
            fingerprint,
            encoder,
            dataset,
            constraints,
            sample_weight,
            parsed_rows,
            design,
            source,
        )

    def _set_fitted_state(
        self,
        schema: Schema,
        classes: np.ndarray,
        fingerprint: np.ndarray,
        model: TabularModel,
        decision_rule: DecisionRule,
        training_summary: TableSummary | None,
    ) -> None:
        """Replace all fitted attributes at once, so that a failed fit keeps the previous model."""
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self.schema_, self.classes_, self.decision_rule_ = schema, classes, decision_rule
        self.fingerprint_, self.fingerprint_row_count_ = fingerprint, None
        self.validation_, self.training_summary_ = ValidationSummary(), training_summary
        self.model_, self.n_parameters_ = model, model.n_parameters
        self.monotonic_cst_ = {}
        self.n_features_in_ = len(schema.columns)
        if schema.has_column_names:
            self.feature_names_in_ = np.array([column.name for column in schema.columns], object)


def derive_seed(random_state: Any) -> int:
    """Return a non-negative integer `random_state` itself, or else draw a seed from it."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    from sklearn.utils import check_random_state

    return int(check_random_state(random_state).randint(2**31))


def _mark_as_id(X: Any, column_index: int, numeric_names: Sequence[str]) -> Frame | None:
    """Return `X` with the column as categories, or None if it is declared numeric."""
    data = convert_input(X)
    frame = data if isinstance(data, Frame) else convert_matrix_to_frame(data)
    frame = frame.mark_numeric(find_column_indices(numeric_names, frame.column_names))
    if frame.column_names[column_index] in frame.declared_numeric_names:
        return None
    return frame.mark_categorical([column_index])


def _encode_row_labels(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes of `y` and the class index of each of its `n_rows` labels."""
    classes, labels = encode_labels(y)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows but y has {len(labels):,} labels.")
    return classes, labels
