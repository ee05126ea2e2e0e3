"""A single Low Complexity Neural Network as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from lcnn.data.sampling.splitting import create_folds
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.engine.blas_threads import acquire_blas_lock
from lcnn.engine.config import InputGates
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.network import Network
from lcnn.metrics.decision_rule import DecisionRule
from lcnn.metrics.threshold_selection import DecisionObjective
from lcnn.tabular.estimators.base import TableClassifier, TrainingSet, derive_seed
from lcnn.tabular.estimators.scikit_learn import ScikitLearnClassifier
from lcnn.tabular.features.cache import GeneratorCache
from lcnn.tabular.features.text_scores import store_scores
from lcnn.tabular.inference.ensemble import EnsembleMember, SingleNetworkModel
from lcnn.tabular.training.config import CandidateConfig, FeatureGenerators
from lcnn.theory.calibration import Calibration, Loss

if TYPE_CHECKING:
    from lcnn.tabular.training.network_fitting import FittedNetwork

# The number of additional networks whose out-of-fold probabilities select a threshold.
N_THRESHOLD_FOLDS = 5


class LCNNClassifier(TableClassifier, ScikitLearnClassifier):
    """A dense network trained with a penalty on its squared pre-activations z.

    It uses Adam, with a warm-up and a linear decay of the learning rate, to minimize

        mean loss + Σ over layers of (λ/2) · mean ‖z‖² + (α/2) · Σ ‖W‖²

    Parameters
    ----------
    hidden_layer_sizes : int or tuple of int, default=(100,)
        The width of each hidden layer. `()` gives a linear model.
    activation : {"relu", "silu", "tanh", "logistic"}, default="relu"
        The activation of the hidden layers. "silu" is the smooth ReLU z·σ(z).
    loss : {"log", "squared"}, default="log"
        "log" is the softmax cross-entropy, with one logit per class. "squared" is the paper's
        squared error on tanh outputs: one output for two classes, and one-vs-rest for more.
    complexity_penalty : float, default=0.01
        λ on the last layer (the paper's LC-L).
    hidden_penalty : float or sequence of float, default=0.0
        λ on all hidden layers, or on each of them (the paper's LC-A).
    l2_penalty : float or "auto", default="auto"
        α. Biases are not penalized. "auto" is 2 divided by the number of training rows.
    dropout : float, default=0.0
        The fraction of hidden units that are set to 0 at each training step.
    input_noise : float, default=0.0
        The standard deviation of the noise added to the encoded numbers during training.
    label_smoothing : float, default=0.0
        The fraction of each target that is distributed uniformly over the classes.
    input_gates : {None, "free", "sparse"}, default=None
        Learn a scale for each input, which helps when many columns are irrelevant. α then applies
        to the weights before scaling. "sparse" also applies 4α to the scales, which is equivalent
        to a lasso penalty.
    learning_rate : float or "auto", default="auto"
        The peak of the schedule. "auto" is 0.02, and lower for layers of more than 64 units.
    batch_size : int or "auto", default="auto"
        The number of rows per step. "auto" is from 32 to 256, depending on the number of rows.
    max_iter : int, default=100
        The number of epochs in the schedule.
    early_stopping : bool, default=True
        Hold out validation rows, keep the epoch with the lowest loss on them, and calibrate on
        them. If False, or if fewer than ten rows would be held out, all rows are used for training.
    validation_fraction : float, default=0.1
        The fraction of rows that `early_stopping` holds out.
    encoding : {"scaled", "bins", "steps", "bins+steps", None}, default="scaled"
        "scaled" centers and scales numbers robustly and clips outliers smoothly. "bins" adds a
        piecewise linear feature between each pair of neighboring quantiles, and "steps" adds a
        steep one wherever the class distribution changes. None passes numbers through unchanged,
        with 0 for a missing value.
    n_bins : int, default=10
        The number of features per column that "bins" adds.
    whiten : bool, default=False
        Also train on decorrelated copies of the numeric and binary inputs, which helps where the
        label depends on small differences between columns. The fitted network is no larger. It
        applies to at most 256 inputs with at least four rows each, and 8 million values in all.
    max_inputs : int, default=None
        Train on only this many of the numeric and binary inputs: those whose class means differ
        most, as in an F-test. The others get weights of 0. None keeps all.
    text_encoding : {"ngrams", "components"}, default="ngrams"
        "components" reads each text column through up to 32 singular vectors of its tokens, and
        their naive Bayes score for each class. "ngrams" also reads each word, word pair and
        character n-gram.
    feature_generators : "all", list of str or None, default=None
        The kinds of feature to derive from the columns: "values", "crosses", "subsets", "counts",
        "group_means" and "arithmetic". Those that explain a first model's residuals become inputs.
    max_generated_features : int, default=24
        The most features to select. A class statistic counts once, whatever the number of classes.
    calibration : {"auto", "inverse", None}, default="auto"
        The penalty flattens the probabilities. "inverse" undoes that in closed form, and "auto"
        also fits the result to the validation rows, if there are any. None leaves them flattened.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each row's weight. Probabilities are calibrated to the weighted data.
    pos_label : label, default=None
        The positive one of two classes. None is the rarer.
    costs : dict, default=None
        The costs of a "false_negative" and a "false_positive"; an omitted one is 1. `threshold_`
        minimizes the total on out-of-fold probabilities, which takes five additional fits.
    decision_metric : {"f1", "balanced_accuracy"} or dict, default=None
        The metric that `threshold_` maximizes instead. `{"min_recall": 0.8}` asks for the highest
        threshold with that recall, and `{"min_precision": 0.8}` for the lowest with that precision.
    monotonic_cst : dict or array-like of shape (n_columns,), default=None
        For each numeric or boolean column, 1 if the probability of `classes_[1]` must never fall
        as it rises, -1 if it must never rise, or 0. Needs two classes. "relu" replaces "silu".
    record_history : bool, default=False
        Record each epoch's training metrics in `history_`.
    numeric_features : list of str, default=None
        Columns of a data frame to read as numbers, even if they look like ids or categories.
    text_features : list of str, default=None
        Columns of a data frame to read as text, even if they look like ids or categories.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the validation split, the initial weights and the batches.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    pos_label_ : label or None
        The positive class, if there are two.
    threshold_ : float or None
        `predict` returns `pos_label_` where its probability is at least this. None without `costs`
        or `decision_metric`, in which case it returns the most probable class.
    monotonic_cst_ : dict
        The sign of each constrained column, by name.
    coefs_ : list of ndarray
        Each layer's weights, of shape (n_inputs, n_units). They act on the encoded inputs.
    intercepts_ : list of ndarray
        Each layer's biases, of shape (n_units,).
    n_iter_ : int
        The number of epochs that ran.
    generated_features_ : list of str
        The features that `feature_generators` selected, such as "price / cost".
    n_parameters_ : int
        The number of stored values that prediction needs, including those of the encoding.
    mean_squared_logit_ : float
        The mean of ‖z‖² in the last layer over the training rows, before calibration.
    history_ : dict of ndarray
        Arrays with an entry per epoch. With validation rows: `validation_loss` and
        `validation_error`. With `record_history`: `loss`, `penalty` and, for each layer, the mean
        absolute `gradient`.
    validation_ : ValidationSummary
        The dependence between rows that the validation rows respect.
    feature_importances_ : ndarray of shape (n_features_in_,)
        How much each column moves the probabilities, adding up to 1. Computed on first access.
    n_features_in_ : int
        The number of columns in `X`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of the columns. Defined only if they had names.
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100,),
        activation: Literal["relu", "silu", "tanh", "logistic"] = "relu",
        *,
        loss: Loss = "log",
        complexity_penalty: float = 0.01,
        hidden_penalty: float | Sequence[float] = 0.0,
        l2_penalty: float | Literal["auto"] = "auto",
        dropout: float = 0.0,
        input_noise: float = 0.0,
        label_smoothing: float = 0.0,
        input_gates: InputGates | None = None,
        learning_rate: float | Literal["auto"] = "auto",
        batch_size: int | Literal["auto"] = "auto",
        max_iter: int = 100,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        encoding: Literal["scaled", "bins", "steps", "bins+steps"] | None = "scaled",
        n_bins: int = 10,
        whiten: bool = False,
        max_inputs: int | None = None,
        text_encoding: Literal["ngrams", "components"] = "ngrams",
        feature_generators: FeatureGenerators = None,
        max_generated_features: int = 24,
        calibration: Literal["auto", "inverse"] | None = "auto",
        class_weight: Any = None,
        pos_label: Any = None,
        costs: Mapping[str, float] | None = None,
        decision_metric: str | Mapping[str, float] | None = None,
        monotonic_cst: Any = None,
        record_history: bool = False,
        random_state: Any = None,
        numeric_features: list[str] | None = None,
        text_features: list[str] | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.loss = loss
        self.complexity_penalty = complexity_penalty
        self.hidden_penalty = hidden_penalty
        self.l2_penalty = l2_penalty
        self.dropout = dropout
        self.input_noise = input_noise
        self.label_smoothing = label_smoothing
        self.input_gates = input_gates
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.encoding = encoding
        self.n_bins = n_bins
        self.whiten = whiten
        self.max_inputs = max_inputs
        self.text_encoding = text_encoding
        self.feature_generators = feature_generators
        self.max_generated_features = max_generated_features
        self.calibration = calibration
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.costs = costs
        self.decision_metric = decision_metric
        self.monotonic_cst = monotonic_cst
        self.record_history = record_history
        self.random_state = random_state
        self.numeric_features = numeric_features
        self.text_features = text_features

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights, of shape (n_inputs, n_units)."""
        return self.model_.networks[0].weights

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's biases, of shape (n_units,)."""
        return self.model_.networks[0].biases

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        timestamps: Any = None,
    ) -> Self:
        """Train and calibrate the network.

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
            row. None detects repeated entities and duplicated rows.
        timestamps : array-like of shape (n_rows,), default=None
            Dates or numbers that order the rows in time. None detects a date column.

        Returns
        -------
        LCNNClassifier
            This estimator, fitted.

        Raises
        ------
        ValueError
            If a parameter or the data is invalid, or if training diverges.
        """
        # This loads LLVM, which loading a model and predicting a few rows must not.
        from lcnn.tabular.training.divergence import check_divergence

        config = CandidateConfig.from_estimator(self)
        data = self._encode_training_set(
            X,
            y,
            sample_weight,
            scale=config.encoding is not None,
            discount_repeats=config.early_stopping,  # Otherwise every row is trained on.
            groups=groups,
            timestamps=timestamps,
        )
        dataset, seed = data.dataset, derive_seed(self.random_state)
        objective = DecisionObjective.from_estimator(
            self, data.classes, dataset.labels, data.sample_weight
        )
        all_rows = np.arange(len(dataset.labels), dtype=np.int32)
        fitted = _fit_network(config, data, all_rows, seed)
        dataset = fitted.derived_inputs.augment_dataset(dataset)
        network, rows = fitted.merge_text_scores(), fitted.training_rows
        with acquire_blas_lock():
            calibration = _fit_calibration(config, network, dataset, fitted.validation_rows)
            logits = network.compute_logits(dataset.features, rows)
        training_config = config.build_training_config(len(rows))
        check_divergence(training_config, network, calibration, dataset, rows, logits)
        squared_norms = np.square(logits, out=logits).sum(axis=1)
        mean_squared_logit = np.average(squared_norms, weights=dataset.get_sample_weights(rows))

        encoder = store_scores(data.encoder, fitted.text_scores)
        model = SingleNetworkModel(encoder, [EnsembleMember([fitted.network], calibration, config)])
        decision_rule = DecisionRule(objective.positive_index)
        if objective.needs_threshold:
            oof_proba = _predict_out_of_fold(config, data, seed)
            weights = objective.combine_weights(data.sample_weight, data.design.novel_weights)
            decision_rule = objective.fit_rule(oof_proba, dataset.labels, weights)
        self._set_fitted_state(
            data.schema,
            data.classes,
            data.fingerprint,
            model,
            decision_rule,
            data.summarize_columns(model),
        )
        self.validation_ = data.design.summary
        self.monotonic_cst_ = data.monotonic_constraints
        self.n_iter_, self.history_ = fitted.n_epochs, fitted.history
        self.mean_squared_logit_ = float(mean_squared_logit)
        return self


def _fit_network(
    config: CandidateConfig, data: TrainingSet, rows: np.ndarray, seed: int
) -> FittedNetwork:
    from lcnn.tabular.training.network_fitting import fit_network  # Loads LLVM.

    cache, groups = GeneratorCache(data.dataset, data.feature_source), data.design.fold_groups
    return fit_network(config, data.dataset, rows, seed, groups=groups, generator_cache=cache)


def _predict_out_of_fold(config: CandidateConfig, data: TrainingSet, seed: int) -> np.ndarray:
    """Return each row's probabilities from a network that was fitted without it, or else NaN."""
    dataset, groups = data.dataset, data.design.fold_groups
    proba = np.full((len(dataset.labels), dataset.n_classes), np.nan)
    for fold in create_folds(N_THRESHOLD_FOLDS, dataset.labels, groups, seed):
        fitted = _fit_network(config, data, fold.train_rows, seed)
        network, inputs = fitted.merge_text_scores(), fitted.derived_inputs.augment_dataset(dataset)
        with acquire_blas_lock():
            calibration = _fit_calibration(config, network, inputs, fitted.validation_rows)
            logits = network.compute_logits(inputs.features, fold.test_rows)
        proba[fold.test_rows] = calibration.compute_probabilities(logits)
    return proba


def _fit_calibration(
    config: CandidateConfig,
    network: Network,
    dataset: EncodedDataset,
    validation_rows: np.ndarray | None,
) -> Calibration:
    if config.calibration is None:
        return Calibration.create_uncalibrated(config.loss)
    closed_form = Calibration(float(config.complexity_penalty), config.loss)
    if validation_rows is None or config.calibration == "inverse":
        return closed_form
    rows = validation_rows[sample_row_indices(len(validation_rows))]
    logits = network.compute_logits(dataset.features, rows)
    return closed_form.fit(logits, dataset.labels[rows], dataset.get_sample_weights(rows))
