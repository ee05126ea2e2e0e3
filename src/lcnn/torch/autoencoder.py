"""The paper's sparse autoencoder (eq. 34-35), with the complexity penalty on its decoder."""

import math
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import torch
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor
from torch.nn import functional

from lcnn.common.parameter_validation import (
    NON_NEGATIVE_NUMBER,
    OPEN_FRACTION,
    POSITIVE_INTEGER,
    Options,
    validate_parameters,
)
from lcnn.torch.device import DeviceLike, resolve_device, retain_freed_memory
from lcnn.torch.global_state import use_full_precision, use_training_modes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WEIGHT_ATTRIBUTES = ("components_", "encoder_bias_", "decoder_weights_", "decoder_bias_")

_PARAMETER_CONSTRAINTS = {
    "n_components": POSITIVE_INTEGER,
    "max_iter": POSITIVE_INTEGER,
    "complexity_penalty": NON_NEGATIVE_NUMBER,
    "sparsity_penalty": NON_NEGATIVE_NUMBER,
    "l2_penalty": NON_NEGATIVE_NUMBER,
    "sparsity_target": OPEN_FRACTION,
    "kl": Options("mean", "each"),
}
# On a CPU, the decoder processes this many values at a time, so that they fit in the cache.
_CPU_CHUNK_VALUES = 2**20
_GPU_CHUNK_ROWS = 2**16
_FLOAT_DTYPES = [np.float64, np.float32]


class SparseAutoencoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A sparse autoencoder with one sigmoid layer of codes and a sigmoid decoder σ(z).

    Full-batch L-BFGS minimizes

        mean ½‖x − σ(z)‖² + β·S + (λ/2)·mean ‖z‖² + (α/2)·‖weights‖².

    A sigmoid can reconstruct only values in [0, 1], so a feature outside that range is scaled into
    it, and `inverse_transform` scales it back.

    Parameters
    ----------
    n_components : int, default=196
        The number of codes.
    complexity_penalty : float, default=1e-4
        λ. It shrinks reconstructions toward 0.5; zero gives the standard sparse autoencoder.
    sparsity_penalty : float, default=3.0
        β, the weight of the sparsity term S.
    sparsity_target : float, default=0.05
        ρ, the target activation of the sparsity term.
    kl : {"mean", "each"}, default="mean"
        With "mean", S is Σ KL(ρ ‖ a unit's mean activation), as in Ng's notes. With "each", S is
        the mean of Σ KL(ρ ‖ each activation), as printed in the paper; it drives every code to ρ.
    l2_penalty : float, default=3e-3
        α, the weight of the L2 term.
    max_iter : int, default=400
        The maximum number of L-BFGS iterations.
    device : str or torch.device, default="auto"
        The PyTorch device to fit on.
    random_state : int, RandomState or None, default=None
        The seed of the initial weights.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The encoder's filters.
    encoder_bias_ : ndarray of shape (n_components,)
        The encoder's bias.
    decoder_weights_ : ndarray of shape (n_features, n_components)
        The decoder's weights.
    decoder_bias_ : ndarray of shape (n_features,)
        The decoder's bias.
    loss_ : float
        The objective at the fitted weights.
    n_iter_ : int
        The number of L-BFGS iterations that ran.
    """

    components_: np.ndarray
    encoder_bias_: np.ndarray
    decoder_weights_: np.ndarray
    decoder_bias_: np.ndarray

    def __init__(
        self,
        n_components: int = 196,
        *,
        complexity_penalty: float = 1e-4,
        sparsity_penalty: float = 3.0,
        sparsity_target: float = 0.05,
        kl: Literal["mean", "each"] = "mean",
        l2_penalty: float = 3e-3,
        max_iter: int = 400,
        device: DeviceLike = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.complexity_penalty = complexity_penalty
        self.sparsity_penalty = sparsity_penalty
        self.sparsity_target = sparsity_target
        self.kl = kl
        self.l2_penalty = l2_penalty
        self.max_iter = max_iter
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit the encoder and the decoder.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples.
        y : None
            Ignored.

        Returns
        -------
        SparseAutoencoder
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter or `X` is invalid.
        """
        validate_parameters(self, _PARAMETER_CONSTRAINTS)
        device = resolve_device(self.device)
        X = validate_data(self, X, dtype=_FLOAT_DTYPES)
        self.input_min_ = np.minimum(X.min(0), 0).astype(np.float64)
        self.input_range_ = np.maximum(X.max(0), 1) - self.input_min_
        X_scaled = X - self.input_min_
        X_scaled /= self.input_range_
        retain_freed_memory()

        # The line search compares losses that differ by less than TF32's rounding error.
        with use_training_modes(device), use_full_precision(device):
            inputs = torch.tensor(X_scaled, dtype=torch.float32, device=device)
            del X_scaled  # It takes twice the memory of `inputs`.
            weights = self._initialize_weights(inputs)
            optimizer = torch.optim.LBFGS(
                weights,
                max_iter=self.max_iter,
                max_eval=25 * self.max_iter,
                history_size=20,
                line_search_fn="strong_wolfe",
            )
            optimizer.step(lambda: self._compute_loss_and_gradients(inputs, weights))
            self.loss_ = float(self._compute_loss_and_gradients(inputs, weights))
        self.n_iter_ = int(optimizer.state[weights[0]]["n_iter"])
        for name, weight in zip(WEIGHT_ATTRIBUTES, weights, strict=True):
            setattr(self, name, weight.detach().cpu().numpy())
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Encode samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The codes.
        """
        check_is_fitted(self)
        X = validate_data(self, X, dtype=_FLOAT_DTYPES, reset=False)
        weights, bias = (array.astype(X.dtype, copy=False) for array in self.get_encoder_weights())
        pre_activations = X @ weights.T
        pre_activations += bias
        return torch.from_numpy(pre_activations).sigmoid_().numpy()

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Reconstruct samples from their codes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            The codes.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The reconstructions, in the units of the training samples.
        """
        check_is_fitted(self)
        codes = check_array(X, dtype=_FLOAT_DTYPES)
        if codes.shape[1] != self._n_features_out:
            raise ValueError(
                f"X must have n_components={self._n_features_out} columns; got {codes.shape[1]}."
            )
        X_scaled = expit(codes @ self.decoder_weights_.T + self.decoder_bias_)
        return X_scaled * self.input_range_ + self.input_min_

    def get_encoder_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Return W and b for unscaled inputs, such that the codes are σ(X Wᵀ + b)."""
        check_is_fitted(self)
        weights = self.components_ / self.input_range_
        return weights, self.encoder_bias_ - weights @ self.input_min_

    def make_filter_mosaic(self, shape: tuple[int, int] | None = None) -> np.ndarray:
        """Tile the encoder's filters into one grayscale image.

        Parameters
        ----------
        shape : tuple of (int, int), optional
            The height and width of one filter. The default is square.

        Returns
        -------
        ndarray of shape (height, width)
            The filters, each scaled to [-1, 1], on a background of -1.
        """
        check_is_fitted(self)
        n_filters, n_features = self.components_.shape
        height, width = shape or (math.isqrt(n_features),) * 2
        if height * width != n_features:
            raise ValueError(
                f"shape must be (height, width) with a product of {n_features}; got {shape!r}."
            )
        filters = self.components_ - self.components_.mean(1, keepdims=True)
        filters /= np.abs(filters).max(1, keepdims=True).clip(min=1e-12)
        n_columns = math.ceil(math.sqrt(n_filters))
        n_rows = math.ceil(n_filters / n_columns)
        mosaic = np.full((n_rows * (height + 1) + 1, n_columns * (width + 1) + 1), -1.0)
        for index, tile in enumerate(filters):
            row, column = divmod(index, n_columns)
            top, left = 1 + row * (height + 1), 1 + column * (width + 1)
            mosaic[top : top + height, left : left + width] = tile.reshape(height, width)
        return mosaic

    def plot_filters(self, shape: tuple[int, int] | None = None, ax: Axes | None = None) -> Axes:
        """Plot the encoder's filters with Matplotlib.

        Parameters
        ----------
        shape : tuple of (int, int), optional
            The height and width of one filter. The default is square.
        ax : matplotlib.axes.Axes, optional
            The axes to plot on. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes. Save the plot with `ax.figure.savefig(path)`.
        """
        mosaic = self.make_filter_mosaic(shape)
        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(figsize=(7, 7), layout="constrained")
        ax.imshow(mosaic, cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
        ax.set_axis_off()
        return ax

    @property
    def n_parameters_(self) -> int:
        """The number of weights and biases."""
        return sum(getattr(self, name).size for name in WEIGHT_ATTRIBUTES)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _initialize_weights(self, inputs: Tensor) -> list[Tensor]:
        """Return the initial weights, in the order of `WEIGHT_ATTRIBUTES`."""
        n_features, n_components = inputs.shape[1], self.n_components
        bound = math.sqrt(6 / (n_features + n_components + 1))
        rng = check_random_state(self.random_state)
        encoder, decoder = rng.uniform(-bound, bound, (2, n_components * n_features))
        arrays = (
            encoder.reshape(n_components, n_features),
            np.zeros(n_components),
            decoder.reshape(n_features, n_components),
            np.zeros(n_features),
        )
        return [torch.from_numpy(array).to(inputs).requires_grad_() for array in arrays]

    def _compute_loss_and_gradients(self, inputs: Tensor, weights: list[Tensor]) -> Tensor:
        """Return the objective, and store its gradient in each weight's `grad`."""
        encoder, encoder_bias, decoder, decoder_bias = weights
        for weight in weights:
            weight.grad = None
        pre_activations = functional.linear(inputs, encoder, encoder_bias)
        codes = pre_activations.sigmoid()
        sparsity_term = self.sparsity_penalty * self._compute_kl_divergence(pre_activations, codes)
        l2_term = self.l2_penalty / 2 * (encoder.square().sum() + decoder.square().sum())
        regularization = sparsity_term + _convert_to_float64(l2_term)

        loss, code_gradients = regularization.detach().clone(), []
        n_samples, n_features = inputs.shape
        chunk_rows = max(1, _CPU_CHUNK_VALUES // n_features) if inputs.is_cpu else _GPU_CHUNK_ROWS
        chunks = zip(inputs.split(chunk_rows), codes.detach().split(chunk_rows), strict=True)
        for input_chunk, code_chunk in chunks:
            z = functional.linear(code_chunk.requires_grad_(), decoder, decoder_bias)
            error = functional.mse_loss(z.sigmoid(), input_chunk, reduction="sum")
            chunk_loss = (error + self.complexity_penalty * z.square().sum()) / (2 * n_samples)
            chunk_loss.backward()
            loss += _convert_to_float64(chunk_loss.detach())
            code_gradients.append(code_chunk.grad)
        torch.autograd.backward(
            [regularization, codes], [torch.ones_like(regularization), torch.cat(code_gradients)]
        )
        return loss

    def _compute_kl_divergence(self, pre_activations: Tensor, codes: Tensor) -> Tensor:
        """Return the sum over units of KL(ρ ‖ a) = ρ ln(ρ/a) + (1 − ρ) ln((1 − ρ)/(1 − a))."""
        if self.kl == "each":
            log_on, log_off = (
                _convert_to_float64(functional.logsigmoid(z).mean(0))
                for z in (pre_activations, -pre_activations)
            )
        else:
            # Kept inside (0, 1), because a line search may saturate the sigmoid.
            mean_activation = _convert_to_float64(codes.mean(0)) * (1 - 2e-12) + 1e-12
            log_on, log_off = mean_activation.log(), (-mean_activation).log1p()
        rho = self.sparsity_target
        return (rho * (math.log(rho) - log_on) + (1 - rho) * (math.log1p(-rho) - log_off)).sum()


def _convert_to_float64(tensor: Tensor) -> Tensor:
    return (tensor.cpu() if tensor.is_mps else tensor).double()  # MPS has no float64.
