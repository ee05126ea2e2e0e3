"""The validated hyperparameters of one network, and their translation for the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from lcnn.common.parameter_validation import (
    BOOLEAN,
    FRACTION,
    NON_NEGATIVE_NUMBER,
    OPEN_FRACTION,
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    Constraint,
    Options,
    ScalarOrSequence,
    validate_parameters,
)
from lcnn.engine.config import InputGates, TrainingConfig
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.network import ACTIVATIONS
from lcnn.tabular.features.cache import parse_generator_names
from lcnn.tabular.features.derived.features import GENERATOR_NAMES
from lcnn.theory.calibration import Loss

type Activation = Literal["relu", "silu", "tanh", "logistic"]
type Encoding = Literal["scaled", "bins", "steps", "bins+steps"]
type FeatureGenerators = Sequence[str] | Literal["all"] | None
type TextEncoding = Literal["ngrams", "components"]
# Keyword arguments of `LCNNClassifier`.
type Params = dict[str, Any]

_GENERATOR_OPTIONS = Options(*GENERATOR_NAMES)
FEATURE_GENERATORS = Constraint(
    lambda value: (
        all(map(_GENERATOR_OPTIONS.accepts, value))
        if isinstance(value, list | tuple)
        else Options(None, "all").accepts(value)
    ),
    f"None, 'all', or a list of names that are each {_GENERATOR_OPTIONS.description}",
)

PARAMETER_CONSTRAINTS: dict[str, Constraint] = {
    "hidden_layer_sizes": ScalarOrSequence(POSITIVE_INTEGER),
    "activation": Options(*ACTIVATIONS),
    "loss": Options("log", "squared"),
    "complexity_penalty": NON_NEGATIVE_NUMBER,
    "hidden_penalty": ScalarOrSequence(NON_NEGATIVE_NUMBER),
    "l2_penalty": Options("auto") | NON_NEGATIVE_NUMBER,
    "dropout": FRACTION,
    "input_noise": NON_NEGATIVE_NUMBER,
    "label_smoothing": FRACTION,
    "input_gates": Options(None, "free", "sparse"),
    "learning_rate": Options("auto") | POSITIVE_NUMBER,
    "batch_size": Options("auto") | POSITIVE_INTEGER,
    "max_iter": POSITIVE_INTEGER,
    "early_stopping": BOOLEAN,
    "validation_fraction": OPEN_FRACTION,
    "encoding": Options("scaled", "bins", "steps", "bins+steps", None),
    "n_bins": POSITIVE_INTEGER,
    "whiten": BOOLEAN,
    "max_inputs": Options(None) | POSITIVE_INTEGER,
    "text_encoding": Options("ngrams", "components"),
    "feature_generators": FEATURE_GENERATORS,
    "max_generated_features": POSITIVE_INTEGER,
    "calibration": Options("auto", "inverse", None),
    "record_history": BOOLEAN,
}


@dataclass(frozen=True, kw_only=True)
class CandidateConfig:
    """The parameters of `LCNNClassifier` that define one network, with the same defaults.

    `class_weight` and `random_state` belong to a whole fit, so they are not among them.
    """

    hidden_layer_sizes: Sequence[int] | int = (100,)
    activation: Activation = "relu"
    loss: Loss = "log"
    complexity_penalty: float = 0.01
    hidden_penalty: float | Sequence[float] = 0.0
    l2_penalty: float | Literal["auto"] = "auto"
    dropout: float = 0.0
    input_noise: float = 0.0
    label_smoothing: float = 0.0
    input_gates: InputGates | None = None
    learning_rate: float | Literal["auto"] = "auto"
    batch_size: int | Literal["auto"] = "auto"
    max_iter: int = 100
    early_stopping: bool = True
    validation_fraction: float = 0.1
    encoding: Encoding | None = "scaled"
    n_bins: int = 10
    whiten: bool = False
    max_inputs: int | None = None
    text_encoding: TextEncoding = "ngrams"
    feature_generators: FeatureGenerators = None
    max_generated_features: int = 24
    calibration: Literal["auto", "inverse"] | None = "auto"
    record_history: bool = False

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        """Validate `params` and return their config. Omitted parameters take their defaults."""
        for name in params:
            if name not in PARAMETER_CONSTRAINTS:
                raise ValueError(
                    f"{name!r} is not a parameter of a candidate. The valid parameters are "
                    f"{sorted(PARAMETER_CONSTRAINTS)}."
                )
        config = cls(**params)
        config.validate()
        return config

    @classmethod
    def from_estimator(cls, estimator: object) -> Self:
        """Validate the parameters of an `LCNNClassifier` and return their config."""
        return cls.from_params({name: getattr(estimator, name) for name in PARAMETER_CONSTRAINTS})

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        """`hidden_layer_sizes` as a tuple."""
        sizes = self.hidden_layer_sizes
        return tuple(map(int, sizes)) if isinstance(sizes, Sequence | np.ndarray) else (int(sizes),)

    @property
    def peak_learning_rate(self) -> float:
        """`learning_rate`, with "auto" resolved."""
        if self.learning_rate != "auto":
            return self.learning_rate
        # Adam moves every weight about equally far, so a wider layer's output moves further.
        return 0.02 * min(1, 64 / max(self.hidden_widths, default=1))

    @property
    def generator_names(self) -> tuple[str, ...]:
        """The feature generators that `encoding` names."""
        return parse_generator_names(self.encoding)

    @property
    def derived_generator_names(self) -> tuple[str, ...]:
        """The generators that `feature_generators` names."""
        return parse_feature_generators(self.feature_generators)

    def validate(self) -> None:
        """Raise a `ValueError` that names the first invalid parameter, if there is one."""
        validate_parameters(self, PARAMETER_CONSTRAINTS)
        if self.feature_generators and self.encoding is None:
            raise ValueError(
                f"feature_generators={self.feature_generators!r} needs scaled inputs; got "
                "encoding=None."
            )
        n_hidden_layers = len(self.hidden_widths)
        if np.shape(self.hidden_penalty) not in ((), (n_hidden_layers,)):
            raise ValueError(
                "hidden_penalty must be a number, or a sequence with a number for each of the "
                f"{n_hidden_layers} hidden layers; got {self.hidden_penalty!r}."
            )

    def select_inputs(self, dataset: EncodedDataset) -> EncodedDataset:
        """Return `dataset` with the tokens among its sparse inputs if the network reads them."""
        if self.text_encoding != "ngrams" or dataset.features.sparse_with_tokens is None:
            return dataset
        return dataset.include_tokens()

    def build_training_config(self, n_rows: int) -> TrainingConfig:
        """Return the engine's configuration, resolving each "auto" for `n_rows` training rows."""
        widths = self.hidden_widths
        hidden_penalties = np.broadcast_to(self.hidden_penalty, len(widths)).tolist()
        batch_size = (
            get_default_batch_size(n_rows) if self.batch_size == "auto" else self.batch_size
        )
        return TrainingConfig(
            hidden_layer_sizes=widths,
            penalties=(*hidden_penalties, float(self.complexity_penalty)),
            activation=self.activation,
            loss=self.loss,
            l2_penalty=2 / n_rows if self.l2_penalty == "auto" else self.l2_penalty,
            dropout=self.dropout,
            input_noise=self.input_noise,
            label_smoothing=self.label_smoothing,
            input_gates=self.input_gates,
            learning_rate=self.peak_learning_rate,
            batch_size=int(batch_size),
            n_epochs=int(self.max_iter),
        )


def parse_feature_generators(feature_generators: FeatureGenerators) -> tuple[str, ...]:
    """Return the names that a valid `feature_generators` stands for, in a fixed order."""
    names = GENERATOR_NAMES if feature_generators == "all" else feature_generators or ()
    return tuple(name for name in GENERATOR_NAMES if name in names)


def get_default_batch_size(n_rows: int) -> int:
    """Return from 32 to 256: small batches learn more per row, and large ones cost less per row."""
    return 32 << int(np.searchsorted([1500, 8000, 30_000], n_rows))
