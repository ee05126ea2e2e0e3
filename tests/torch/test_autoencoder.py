import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, rel_entr
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import check_estimator

import lcnn
from lcnn.torch import SparseAutoencoder, autoencoder

DIGITS = load_digits().data[:300] / 16


def compute_objective(model, weights):
    encoder, encoder_bias, decoder, decoder_bias = weights
    codes = expit(DIGITS @ encoder.T + encoder_bias)
    z = codes @ decoder.T + decoder_bias
    activations = codes if model.kl == "each" else codes.mean(0)[None]
    rho = model.sparsity_target
    divergence = (rel_entr(rho, activations) + rel_entr(1 - rho, 1 - activations)).sum(1).mean()
    return (
        ((DIGITS - expit(z)) ** 2).sum(1).mean() / 2
        + model.sparsity_penalty * divergence
        + model.complexity_penalty / 2 * (z**2).sum(1).mean()
        + model.l2_penalty / 2 * ((encoder**2).sum() + (decoder**2).sum())
    )


@pytest.mark.parametrize("kl", ["mean", "each"])
def test_fit_minimizes_paper_objective(kl, monkeypatch):
    monkeypatch.setattr(autoencoder, "_CPU_CHUNK_VALUES", 64 * 128)
    model = SparseAutoencoder(6, kl=kl, complexity_penalty=0.01, random_state=0).fit(DIGITS)
    weights = [getattr(model, name).astype(float) for name in autoencoder.WEIGHT_ATTRIBUTES]
    assert model.loss_ == pytest.approx(compute_objective(model, weights), rel=1e-5)
    rng = np.random.default_rng(0)
    for _ in range(10):
        perturbed_weights = [weight + rng.normal(0, 0.01, weight.shape) for weight in weights]
        assert compute_objective(model, perturbed_weights) > compute_objective(model, weights)


def test_codes_are_sparse_only_with_kl_mean():
    codes = {
        kl: SparseAutoencoder(16, kl=kl, max_iter=100, random_state=0).fit_transform(DIGITS)
        for kl in ("mean", "each")
    }
    assert [values.mean() for values in codes.values()] == pytest.approx([0.05, 0.05], abs=0.02)
    assert codes["mean"].std() > 3 * codes["each"].std()


def test_inverse_transform_restores_scale_outside_unit_range():
    model = SparseAutoencoder(32, sparsity_penalty=0, l2_penalty=0, max_iter=100, random_state=0)
    pixels = 255 * DIGITS - 20
    error = model.inverse_transform(model.fit_transform(pixels)) - pixels
    assert (error**2).mean() < 0.2 * pixels.var(0).mean()


def test_plot_filters_tiles_components():
    model = SparseAutoencoder(5, max_iter=5, random_state=0).fit(DIGITS)
    mosaic = model.plot_filters(ax=Figure().subplots()).images[0].get_array()
    assert mosaic.shape == (19, 28) and model.n_parameters_ == 5 * 65 + 64 * 6
    assert np.corrcoef(mosaic[10:18, 10:18].ravel(), model.components_[4])[0, 1] > 0.9999
    with pytest.raises(ValueError, match="product of 64"):
        model.make_filter_mosaic((3, 5))


def test_save_and_load_preserve_outputs(tmp_path):
    model = SparseAutoencoder(5, max_iter=5, random_state=0).fit(DIGITS)
    lcnn.save(model, tmp_path / "model.lcnn")
    loaded_model = lcnn.load(tmp_path / "model.lcnn")
    codes = model.transform(DIGITS)
    np.testing.assert_array_equal(loaded_model.transform(DIGITS), codes)
    np.testing.assert_array_equal(
        loaded_model.inverse_transform(codes), model.inverse_transform(codes)
    )


@pytest.mark.parametrize("parameters", [{"kl": "ng"}, {"sparsity_target": 1}, {"n_components": 0}])
def test_fit_rejects_invalid_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        SparseAutoencoder(**parameters).fit(DIGITS)


def test_autoencoder_passes_estimator_checks():
    results = check_estimator(SparseAutoencoder(3, max_iter=3), on_skip=None, on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_transform_in_float32_matches_float64_for_large_offsets():
    X = (DIGITS * 50 + np.linspace(-1e6, 1e6, DIGITS.shape[1])).astype(np.float32)
    model = SparseAutoencoder(8, max_iter=10, random_state=0).fit(X)
    np.testing.assert_allclose(model.transform(X), model.transform(X.astype(float)), atol=1e-5)
