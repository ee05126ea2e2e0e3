"""SSEQ, the image quality score with which the paper compares an autoencoder's filters.

L. Liu, B. Liu, H. Huang and A. C. Bovik, No-reference image quality assessment based on spatial
and spectral entropies, Signal Processing: Image Communication 29(8), 2014. The trained model is
`model.mat` of their software release, from LIVE and CPS at the University of Texas at Austin.
"""

import math
import os
import zlib
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, io, sparse, special, stats
from sklearn.metrics.pairwise import rbf_kernel

_SCALES = (1, 2, 3)
FEATURE_NAMES = tuple(
    f"{entropy} {statistic} {scale}"
    for scale in _SCALES
    for entropy in ("spatial", "spectral")
    for statistic in ("mean", "skew")
)

_BLOCK_SIZE = 8
_EPSILON = 1e-8
_GRAYSCALE_WEIGHTS = (0.298936021293775, 0.587043074451121, 0.114020904255103)
# Keys' cubic kernel at twice its width, sampled at the eight input pixels of an output pixel.
_DOWNSAMPLING_KERNEL = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256


def sseq_features(image: Any) -> np.ndarray:
    """Compute the 12 SSEQ features of an image.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, 3)
        A grayscale or RGB image of dtype uint8.

    Returns
    -------
    ndarray of shape (12,)
        For each of three scales, the mean and skew of the spatial entropy of the 8 x 8 blocks,
        then those of their spectral entropy. A skew is NaN if all blocks have equal entropy, as
        at the third scale of an image of at most 32 x 32 pixels.

    Raises
    ------
    ValueError
        If `image` is empty, or has another dtype or shape.
    """
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise ValueError(
            "image must be uint8, of shape (height, width) or (height, width, 3); got "
            f"{image.dtype} of shape {image.shape}."
        )
    if not image.size:
        raise ValueError(f"image must have at least one pixel; got shape {image.shape}.")
    grayscale = image if image.ndim == 2 else _round_to_uint8(image @ _GRAYSCALE_WEIGHTS)
    features: list[float] = []
    for _ in _SCALES:
        blocks = _split_into_blocks(grayscale)
        features += _pool_entropies(_compute_spatial_entropy(blocks))
        features += _pool_entropies(_compute_spectral_entropy(blocks))
        grayscale = downsample_image(grayscale)
    return np.array(features)


def sseq_score(image: Any, model: str | os.PathLike[str]) -> float:
    """Compute the SSEQ quality score of an image.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, 3)
        A grayscale or RGB image of dtype uint8.
    model : str or path-like
        The path of `model.mat` from the authors' release, utlive/SSEQ on GitHub.

    Returns
    -------
    float
        The score, from about 0 (best) to 100.

    Raises
    ------
    ValueError
        If `image` is invalid, too small or too uniform, or if `model` is not SSEQ's model.
    """
    features = sseq_features(image)
    if np.isnan(features).any():
        raise ValueError(
            f"image of shape {np.shape(image)} is too small or too uniform for SSEQ: the skew of "
            "its block entropies is undefined."
        )
    return score_features(features, model)


def score_features(features: np.ndarray, model_path: str | os.PathLike[str]) -> float:
    """Average the quality predicted for each distortion type, weighted by its probability."""
    with Path(model_path).open("rb") as file:
        try:
            model = io.loadmat(file, simplify_cells=True)
            scaled = 2 * (features - model["fmin"]) / (model["fmax"] - model["fmin"]) - 1
            qualities = [
                _compute_kernel(regressor, scaled) @ regressor["sv_coef"] - regressor["rho"]
                for regressor in model["svrmodel"]
            ]
            return float(50 + 50 * _predict_probabilities(model["svmmodel"], scaled) @ qualities)
        except (
            io.matlab.MatReadError,
            LookupError,
            OSError,
            TypeError,
            ValueError,
            zlib.error,
        ) as error:
            raise ValueError(f"{model_path} is corrupt, or is not SSEQ's model.mat.") from error


def downsample_image(image: np.ndarray) -> np.ndarray:
    """Halve each dimension, rounding up, like MATLAB's `imresize`: mirrored edges and 8 bits."""
    for _ in range(2):
        padded = np.pad(image, ((3, 4), (0, 0)), "symmetric")
        windows = sliding_window_view(padded, len(_DOWNSAMPLING_KERNEL), axis=0)[::2]
        image = _round_to_uint8(windows @ _DOWNSAMPLING_KERNEL).T
    return image


def _round_to_uint8(values: np.ndarray) -> np.ndarray:
    return np.floor(values + 0.5).clip(0, 255).astype(np.uint8)


def _split_into_blocks(image: np.ndarray) -> np.ndarray:
    padded = np.pad(image, [(0, -length % _BLOCK_SIZE) for length in image.shape])
    windows = sliding_window_view(padded, (_BLOCK_SIZE, _BLOCK_SIZE))
    return windows[::_BLOCK_SIZE, ::_BLOCK_SIZE].reshape(-1, _BLOCK_SIZE, _BLOCK_SIZE)


def _compute_spatial_entropy(blocks: np.ndarray) -> np.ndarray:
    bins = blocks + 256 * np.arange(len(blocks))[:, None, None]
    counts = np.bincount(bins.ravel(), minlength=256 * len(blocks)).reshape(-1, 256)
    return stats.entropy(counts, base=2, axis=1)


def _compute_spectral_entropy(blocks: np.ndarray) -> np.ndarray:
    power = fft.dctn(blocks.astype(float), axes=(1, 2), norm="ortho").reshape(len(blocks), -1) ** 2
    power[:, 0] = _EPSILON**2
    probabilities = power / power.sum(axis=1, keepdims=True)
    probabilities[probabilities == 0] = _EPSILON
    return special.entr(probabilities).sum(axis=1) / math.log(2)


def _pool_entropies(entropies: np.ndarray) -> tuple[float, float]:
    """Return the mean of the central 60% of `entropies`, and the skew of all."""
    start, stop = math.ceil(0.2 * len(entropies)) - 1, math.ceil(0.8 * len(entropies))
    skew = stats.skew(entropies) if np.ptp(entropies) > 1e-12 else math.nan
    return np.sort(entropies)[start:stop].mean(), skew


def _compute_kernel(svm: dict[str, Any], features: np.ndarray) -> np.ndarray:
    support_vectors = sparse.csr_array(svm["SVs"])
    return rbf_kernel(support_vectors, features[None], gamma=svm["Parameters"][3])[:, 0]


def _predict_probabilities(svm: dict[str, Any], features: np.ndarray) -> np.ndarray:
    """Couple pairwise sigmoids by the second method of Wu, Lin and Weng, as LIBSVM does."""
    n_classes = len(svm["nSV"])
    terms = np.split(
        _compute_kernel(svm, features)[:, None] * svm["sv_coef"],
        np.cumsum(svm["nSV"], dtype=int)[:-1],
    )
    pairwise = np.zeros((n_classes, n_classes))
    for pair_index, (i, j) in enumerate(combinations(range(n_classes), 2)):
        decision = terms[i][:, j - 1].sum() + terms[j][:, i].sum() - svm["rho"][pair_index]
        logit = -(svm["ProbA"][pair_index] * decision + svm["ProbB"][pair_index])
        pairwise[i, j] = np.clip(special.expit(logit), 1e-7, 1 - 1e-7)
        pairwise[j, i] = 1 - pairwise[i, j]
    system = np.ones((n_classes + 1, n_classes + 1))
    system[:-1, :-1] = np.diag((pairwise**2).sum(axis=0)) - pairwise * pairwise.T
    system[-1, -1] = 0
    probabilities = np.linalg.solve(system, np.eye(n_classes + 1)[-1])[:-1]
    return probabilities[np.argsort(svm["Label"])]
