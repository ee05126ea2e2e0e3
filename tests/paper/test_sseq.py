import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import io, sparse
from sklearn.datasets import load_sample_image
from sklearn.svm import SVC, NuSVR

from lcnn.paper.sseq import downsample_image, score_features, sseq_features, sseq_score


@pytest.fixture(scope="module")
def photo():
    return load_sample_image("china.jpg")[100:175, 200:290, 1]


def compute_reference_features(image):
    """Yield the four features of one scale, block by block, from their definitions."""
    indices = np.arange(8)
    dct_matrix = np.cos(np.pi * indices[:, None] * (2 * indices + 1) / 16) / 2
    dct_matrix[0] /= math.sqrt(2)
    spatial_entropies, spectral_entropies = [], []
    for top in range(0, image.shape[0], 8):
        for left in range(0, image.shape[1], 8):
            block, patch = np.zeros((8, 8)), image[top : top + 8, left : left + 8]
            block[: patch.shape[0], : patch.shape[1]] = patch
            counts = Counter(block.flat).values()
            spatial_entropies.append(-sum(count / 64 * math.log2(count / 64) for count in counts))
            coefficients = dct_matrix @ block @ dct_matrix.T
            coefficients[0, 0] = 1e-8
            probabilities = (coefficients**2 / (coefficients**2).sum()).flat
            spectral_entropies.append(
                -sum((p or 1e-8) * math.log2(p or 1e-8) for p in probabilities)
            )
    for entropies in (np.sort(spatial_entropies), np.sort(spectral_entropies)):
        ranks = range(math.ceil(0.2 * len(entropies)), math.ceil(0.8 * len(entropies)) + 1)
        yield np.mean([entropies[rank - 1] for rank in ranks])
        yield np.mean((entropies - entropies.mean()) ** 3) / entropies.std() ** 3


def convert_to_libsvm_struct(model, **extra_fields):
    return {
        "Parameters": [0, 2, 3, 1 / 12, 0],
        "SVs": sparse.csc_matrix(model.support_vectors_),
        "sv_coef": model.dual_coef_.T,
        "rho": -model.intercept_,
    } | extra_fields


def test_sseq_features_match_reference(photo):
    images = [photo, downsample_image(photo), downsample_image(downsample_image(photo))]
    expected = [value for image in images for value in compute_reference_features(image)]
    assert sseq_features(photo) == pytest.approx(expected, abs=1e-4)
    assert sseq_features(np.dstack([photo] * 3)) == pytest.approx(expected, abs=1e-4)


def test_sseq_features_of_black_image_have_known_minimum():
    features = sseq_features(np.zeros((64, 64), np.uint8))
    assert features[[0, 2]] == pytest.approx([0, 1.674e-5], rel=1e-3)
    assert np.isnan(features[1::2]).all()


def test_downsample_image_matches_antialiased_bicubic_with_mirrored_edges(photo):
    assert downsample_image(photo).shape == (38, 45)
    mirrored = Image.fromarray(np.pad(photo, ((4, 5), (4, 4)), "symmetric").T.copy())
    expected = np.asarray(mirrored.resize((42, 49), Image.Resampling.BICUBIC)).T[2:-2, 2:-2]
    assert np.array_equal(downsample_image(photo), expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_score_features_matches_libsvm(tmp_path, monkeypatch, photo):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (150, 12))
    classifier = SVC(gamma=1 / 12, probability=True, random_state=0).fit(X, X[:, :5].argmax(axis=1))
    regressors = [NuSVR(gamma=1 / 12).fit(X, X[:, index]) for index in range(5)]
    variables = {
        "fmin": np.zeros(12),
        "fmax": np.full(12, 4.0),
        "svmmodel": convert_to_libsvm_struct(
            classifier,
            nSV=classifier.n_support_,
            ProbA=classifier.probA_,
            ProbB=classifier.probB_,
            Label=np.arange(1, 6),
        ),
        "svrmodel": np.array(list(map(convert_to_libsvm_struct, regressors)), object),
    }
    io.savemat(tmp_path / "model.mat", variables)
    for sample in rng.uniform(-1, 1, (5, 1, 12)):
        qualities = [regressor.predict(sample)[0] for regressor in regressors]
        expected = 50 + 50 * classifier.predict_proba(sample)[0] @ qualities
        # LIBSVM's probability coupling stops at a tolerance of about 0.001.
        score = score_features(2 * (sample[0] + 1), tmp_path / "model.mat")
        assert score == pytest.approx(expected, abs=0.1)

    # The documented example needs this model file.
    page = (Path(__file__).parents[2] / "docs" / "paper.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(page.split("```py\n")[1].split("```")[0], {"image": photo})


def test_sseq_rejects_invalid_input(photo, tmp_path):
    (tmp_path / "model.mat").write_text("not a model")
    with pytest.raises(ValueError, match="not SSEQ's"):
        sseq_score(photo, tmp_path / "model.mat")
    with pytest.raises(ValueError, match="too small"):
        sseq_score(photo[:28, :28], tmp_path / "model.mat")
    with pytest.raises(ValueError, match="uint8"):
        sseq_features(photo / 255)
