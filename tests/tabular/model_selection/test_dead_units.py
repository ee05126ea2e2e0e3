import numpy as np
import pytest

from lcnn.engine.dataset import FeatureMatrix
from lcnn.engine.network import ACTIVATIONS, Network, PiecewiseLinearEncoding
from lcnn.tabular.model_selection.dead_units import remove_dead_units


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("n_dead", "expected_widths"), [(0, [7, 6]), (2, [5, 4]), (7, [1, 1])])
def test_remove_dead_units_preserves_logits(activation, n_dead, expected_widths):
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape).astype(np.float32) for shape in [(4, 7), (7, 6), (6, 3)]]
    biases = [rng.normal(size=layer.shape[1]).astype(np.float32) for layer in weights]
    weights[0][:, :n_dead] *= 1e-10  # These units ignore their inputs but still output their bias.
    weights[2][:n_dead] *= 1e-10
    network = Network(weights, biases, activation, PiecewiseLinearEncoding.create_empty())
    features = FeatureMatrix(rng.normal(size=(50, 4)).astype(np.float32))
    expected, pruned = network.compute_logits(features), remove_dead_units(network)
    assert [len(layer) for layer in pruned.biases[:-1]] == expected_widths
    np.testing.assert_allclose(pruned.compute_logits(features), expected, atol=1e-5)
    np.testing.assert_array_equal(network.compute_logits(features), expected)
