"""`ImageClassifier`: a scikit-learn estimator that maps images to calibrated probabilities."""

import math
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from lcnn.common.atomic_write import PathLike
from lcnn.common.parameter_validation import (
    FRACTION,
    NON_NEGATIVE_NUMBER,
    POSITIVE_INTEGER,
    Integer,
    Options,
    validate_parameters,
)
from lcnn.data.sampling.splitting import draw_validation_mask
from lcnn.theory.calibration import Calibration
from lcnn.torch.device import (
    DeviceContext,
    DeviceLike,
    Precision,
    create_device_context,
    resolve_device,
)
from lcnn.torch.global_state import use_training_modes
from lcnn.torch.networks import CAFFE_SIZES, ImageNetwork, build_network, resolve_network_name
from lcnn.torch.recipes import Augmentation, Recipe
from lcnn.torch.training import predict_logits, train
from lcnn.torch.vision import fitting
from lcnn.torch.vision.datasets import (
    ImageInput,
    ImageSource,
    Split,
    resolve_image_source,
    resolve_labeled_images,
)
from lcnn.torch.vision.image_io import ResizedImages, hash_images
from lcnn.torch.vision.initialization import fit_head_, standardize_network_
from lcnn.torch.vision.loading import ProgressCallback, load_images, resize_images
from lcnn.torch.vision.pixel_range import PixelRange

DEFAULT_NETWORK = "timm/resnet18.a1_in1k"
# A class with fewer distinct images than this contributes no validation images.
MIN_CLASS_SIZE_FOR_VALIDATION = 5

# `Recipe` and `create_device_context` validate the other parameters.
_PARAMETER_CONSTRAINTS = {
    "strength": NON_NEGATIVE_NUMBER | Options("auto"),
    "layers": Options("last", "all"),
    "validation_fraction": FRACTION,
    "random_state": Integer(minimum=0),
    **dict.fromkeys(("size", "epochs", "batch_size"), POSITIVE_INTEGER | Options(None)),
}


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """An image network trained with the complexity penalty and calibrated on validation images.

    Parameters
    ----------
    network : str, default="timm/resnet18.a1_in1k"
        "lenet", "cifar10-quick", "alexnet", "vgg19", "googlenet" or the name of a timm model.
    strength : float or "auto", default="auto"
        λ. Zero disables the penalty. "auto" is 0.03, except that a pretrained network gets no
        penalty below 2,000 images or 200 per class. With `layers="all"`, it is multiplied by the
        logits' share of the penalized units.
    layers : {"last", "all"}, default="last"
        Whether to penalize the logits (LC-L) or every linear layer (LC-A).
    pretrained : bool, optional
        By default, every network except "lenet" and "cifar10-quick" starts from published weights.
    size : int, optional
        The side length of the square that images are resized to. By default the network's native
        size or, for small images, twice their size and at least 128.
    epochs, batch_size : int, optional
        By default, selected from the network and the number of images.
    learning_rate : float, optional
        AdamW's peak learning rate. By default, selected from the network.
    weight_decay : float, default=0.05
        AdamW's decoupled weight decay.
    label_smoothing : float, default=0.0
        The label smoothing of the cross-entropy loss.
    augmentation : {"none", "crop", "crop-mirror"}, default="crop"
        Mirroring is opt-in, because it changes the class of images such as digits and arrows.
    validation_fraction : float, default=0.1
        The fraction of each class that is held out for calibration. Without validation images,
        calibration uses the penalty's closed-form inverse.
    device : str or torch.device, default="auto"
        A PyTorch device such as "cpu", "cuda:1" or "mps". "auto" is CUDA if present, else the CPU.
    precision : {"auto", "float32", "bfloat16", "float16"}, default="auto"
        The training precision. Prediction always uses float32.
    random_state : int, default=0
        Determines the validation split, the initial weights and the batches.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    network_ : ImageNetwork
        The trained network, with its input scaling.
    network_name_ : str
        The canonical form of `network`.
    strength_ : float
        The λ that was used.
    calibration_ : Calibration
        The map from logits to probabilities.
    history_ : list of dict
        Each epoch's mean training loss, penalty and accuracy.
    n_validation_ : int
        The number of validation images.
    validation_accuracy_ : float or None
        The accuracy on the validation images. They influence neither training nor model selection.
    fingerprint_ : ndarray
        The 64-bit hash of each distinct image passed to `fit`, by which `certify` detects them.
    pixel_range_ : tuple of (float, float) or None
        The black and white levels of images with more than 8 bits per channel, if `fit` saw any.
    n_parameters_ : int
        The number of parameters in `network_`.
    """

    pixel_range_: PixelRange | None = None

    def __init__(
        self,
        network: str = DEFAULT_NETWORK,
        *,
        strength: float | Literal["auto"] = "auto",
        layers: str = "last",
        pretrained: bool | None = None,
        size: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float = 0.05,
        label_smoothing: float = 0.0,
        augmentation: Augmentation = "crop",
        validation_fraction: float = 0.1,
        device: DeviceLike = "auto",
        precision: Precision = "auto",
        random_state: int = 0,
    ) -> None:
        self.network = network
        self.strength = strength
        self.layers = layers
        self.pretrained = pretrained
        self.size = size
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.label_smoothing = label_smoothing
        self.augmentation = augmentation
        self.validation_fraction = validation_fraction
        self.device = device
        self.precision = precision
        self.random_state = random_state

    def fit(
        self,
        X: ImageInput,
        y: Any = None,
        *,
        checkpoint: PathLike | None = None,
        progress: ProgressCallback | None = None,
    ) -> Self:
        """Train the network and calibrate it. Unreadable files are skipped with a warning.

        Parameters
        ----------
        X : str, path-like, array, tensor or sequence of images
            Without `y`: a directory with one subdirectory per class, or "mnist", "fashion-mnist"
            or "cifar10". With `y`: paths, Pillow images, arrays or tensors.
        y : array-like of shape (n_images,), optional
            The labels.
        checkpoint : str or path-like, optional
            A file for periodic checkpoints. Repeating an interrupted call resumes from it.
        progress : callable, optional
            Called with the stage's name, the completed count and the total count.

        Returns
        -------
        ImageClassifier
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter or the data is invalid, or `checkpoint` belongs to another run.
        FloatingPointError
            If training diverges.
        """
        network_name = resolve_network_name(self.network)
        validate_parameters(self, _PARAMETER_CONSTRAINTS)
        # Validate the recipe's parameters before the images are read.
        self._create_recipe(network_name, n_images=1, n_ranks=1, strength=0)
        device_context = create_device_context(self.device, self.precision)
        images, labels, pixel_range = fitting.load_training_images(
            X, y, network_name, self.size, progress
        )
        classes, targets = np.unique(labels, return_inverse=True)

        # Grouping by hash keeps duplicate images on the same side of the split.
        hashes, fraction = hash_images(images), self.validation_fraction
        is_validation = draw_validation_mask(
            targets, hashes, fraction, self.random_state, MIN_CLASS_SIZE_FOR_VALIDATION
        )
        train_indices = np.flatnonzero(~is_validation)
        validation_indices = np.flatnonzero(is_validation)
        train_images, train_targets = images[train_indices], targets[train_indices]
        if progress is not None:
            progress("Preparing the network", 0, 1)
        with use_training_modes(device_context.device):
            network = self._create_network(network_name, train_images, len(classes), device_context)
            is_pretrained = self._is_pretrained(network_name)
            if isinstance(strength := self.strength, str):
                strength = fitting.select_strength(
                    network, len(images), len(classes), self.layers, is_pretrained
                )
            if is_pretrained:
                network.to(device_context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
                fit_head_(network, train_images, train_targets, strength)
        history = train(
            network,
            train_images,
            train_targets,
            self._create_recipe(network_name, len(train_indices), device_context.n_ranks, strength),
            hardware=device_context,
            checkpoint=checkpoint,
            observer=None if progress is None else fitting.ProgressObserver(progress),
        )

        # `train` computes no logits after its last step, which may be the step that diverges.
        checked_indices = validation_indices if len(validation_indices) else train_indices[:1]
        logits = fitting.compute_checked_logits(network, images, checked_indices, device_context)

        self.classes_, self.network_, self.network_name_ = classes, network, network_name
        self.history_, self.fingerprint_ = history, np.unique(hashes)
        self.pixel_range_ = pixel_range
        self.calibration_ = Calibration(float(strength))
        self.n_validation_ = len(validation_indices)
        self.validation_accuracy_: float | None = None
        if self.n_validation_:
            validation_targets = targets[validation_indices]
            self.calibration_ = self.calibration_.fit(logits, validation_targets)
            self.validation_accuracy_ = float(np.mean(logits.argmax(1) == validation_targets))
        return self

    @property
    def strength_(self) -> float:
        """The λ that was used."""
        return self.calibration_.penalty

    @property
    def n_parameters_(self) -> int:
        """The number of parameters in `network_`."""
        return sum(parameter.numel() for parameter in self.network_.parameters())

    def predict_logits(self, X: ImageInput) -> np.ndarray:
        """Compute the uncalibrated logits.

        Parameters
        ----------
        X : image, directory or collection of images
            As for `predict_proba`.

        Returns
        -------
        ndarray of shape (n_images, n_classes)
            The logits, in the order of `classes_`.
        """
        check_is_fitted(self)
        source = resolve_image_source(X)
        if not len(source):
            return np.empty((0, len(self.classes_)), np.float32)
        network = self.network_.to(resolve_device(self.device))
        images = resize_images(source, network.size, network.n_channels, self.pixel_range_)
        return predict_logits(network, images)

    def predict_proba(self, X: ImageInput) -> np.ndarray:
        """Compute the calibrated class probabilities.

        Parameters
        ----------
        X : image, directory or collection of images
            Paths, Pillow images, arrays or tensors. A directory is read in `find_images` order.

        Returns
        -------
        ndarray of shape (n_images, n_classes)
            The probabilities, in the order of `classes_`.

        Raises
        ------
        ValueError
            If a file is unreadable, or an array has an unsupported shape or range.
        """
        logits = self.predict_logits(X)
        return self.calibration_.compute_probabilities(logits)

    def predict(self, X: ImageInput) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : image, directory or collection of images
            As for `predict_proba`.

        Returns
        -------
        ndarray of shape (n_images,)
            The predicted labels.
        """
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def score(self, X: ImageInput, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the accuracy.

        Parameters
        ----------
        X : directory or collection of images
            As for `fit`. If a directory has splits, its test split is scored.
        y : array-like of shape (n_images,), optional
            The true labels, unless `X` is a directory with one subdirectory per class.
        sample_weight : array-like of shape (n_images,), optional
            The weight of each image. For a directory, the order is that of `find_images` over the
            class subdirectories, and includes the unreadable files, which are skipped.

        Returns
        -------
        float
            The weighted fraction of correct predictions.
        """
        if y is not None:
            return super().score(X, y, sample_weight)
        dataset = resolve_labeled_images(X, None, "test")
        weights = np.ones(len(dataset.labels)) if sample_weight is None else sample_weight
        if np.shape(weights) != dataset.labels.shape:
            raise ValueError(
                f"sample_weight must contain one weight for each of the {len(dataset.labels)} "
                f"image files, readable or not; got shape {np.shape(weights)}."
            )
        images, indices = self.load_readable_images(dataset.source)
        if not len(indices):
            raise ValueError(f"{X} contains no readable image.")
        is_correct = self.predict(images).astype(str) == dataset.labels[indices]
        return float(np.average(is_correct, weights=np.asarray(weights)[indices]))

    def load_readable_images(
        self, source: ImageSource, **options: Any
    ) -> tuple[ResizedImages, np.ndarray]:
        """Call `load_images` with `options` and the size, channels and range of this model."""
        check_is_fitted(self)
        size, n_channels = self.network_.size, self.network_.n_channels
        return load_images(source, size, n_channels, pixel_range=self.pixel_range_, **options)

    def load_labeled_images(
        self,
        X: ImageInput,
        y: Any = None,
        split: Split = "test",
        progress: ProgressCallback | None = None,
    ) -> tuple[ResizedImages, np.ndarray]:
        """Return the readable images of `split`, resized for `network_`, and their labels."""
        dataset = resolve_labeled_images(X, y, split)
        images, indices = self.load_readable_images(dataset.source, progress=progress)
        return images, dataset.labels[indices]

    def count_seen_images(self, images: ResizedImages) -> int:
        """Count the `images`, from `load_labeled_images`, that duplicate one passed to `fit`."""
        return int(np.isin(hash_images(images), self.fingerprint_).sum())

    def _is_pretrained(self, network_name: str) -> bool:
        return network_name not in CAFFE_SIZES if self.pretrained is None else self.pretrained

    def _create_network(
        self, name: str, images: ResizedImages, n_classes: int, device_context: DeviceContext
    ) -> ImageNetwork:
        _, size, _, n_channels = images.shape
        with device_context.fork_random_state(self.random_state):
            network = build_network(
                name,
                n_classes,
                size=size,
                n_channels=n_channels,
                pretrained=self._is_pretrained(name),
            )
            if name in CAFFE_SIZES:
                standardize_network_(network, images)
        fitting.check_input_size(network, name)
        return network

    def _create_recipe(
        self, network_name: str, n_images: int, n_ranks: int, strength: float
    ) -> Recipe:
        is_pretrained = self._is_pretrained(network_name)
        defaults = fitting.get_training_defaults(network_name, is_pretrained)
        default_batch_size = max(n_ranks, min(defaults.batch_size_per_rank * n_ranks, n_images))
        batch_size = self.batch_size or default_batch_size
        n_steps = math.ceil((self.epochs or defaults.n_epochs) * n_images / batch_size)
        return Recipe(
            n_steps if self.epochs else max(n_steps, defaults.min_steps),
            batch_size,
            defaults.learning_rate if self.learning_rate is None else self.learning_rate,
            optimizer="adamw",
            weight_decay=self.weight_decay,
            freeze_batch_norm=is_pretrained,
            strength=strength,
            layers=self.layers,
            label_smoothing=self.label_smoothing,
            augmentation=self.augmentation,
            seed=self.random_state,
        )
