import numpy as np
import pytest
import torch
from torch import nn

from lcnn.theory.calibration import Calibration
from lcnn.torch import attach, calibrate
from lcnn.torch.calibration import CalibratedSoftmax


@pytest.mark.parametrize("strength", [0, 0.03, 1])
def test_calibrated_softmax_matches_numpy_calibration(strength):
    logits, labels = 3 * torch.randn(200, 5), torch.randint(5, (200,))
    logits[range(200), labels] += 4
    unfitted = Calibration(strength)
    for module, reference in [
        (calibrate(logits, labels, strength), unfitted.fit(logits.numpy(), labels.numpy())),
        (CalibratedSoftmax(unfitted, 5), unfitted),
    ]:
        np.testing.assert_allclose(
            module(logits), reference.compute_probabilities(logits.numpy()), atol=1e-5
        )
        assert (module(1e3 * logits) > 0).all()


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_calibrate_recovers_true_probabilities_of_penalized_model(n_outputs):
    true_probabilities = torch.tensor([0.05, 0.3, 0.6, 0.97])
    groups = torch.arange(8000) % 4
    y = (torch.arange(8000) / 8000 < true_probabilities[groups]).long()
    x, model = torch.eye(4)[groups], nn.Linear(4, n_outputs)
    optimizer = torch.optim.LBFGS(model.parameters(), line_search_fn="strong_wolfe")

    def compute_loss():
        optimizer.zero_grad()
        z = model(x)
        z = z if n_outputs == 2 else torch.cat([0 * z, z], 1)
        (loss := nn.functional.cross_entropy(z, y) + regularizer.penalty()).backward()
        return loss

    with attach(model, 0.3) as regularizer:
        optimizer.step(compute_loss)
    logits = model(torch.eye(4)).detach()
    probabilities = calibrate(model(x), y, 0.3)(logits)
    assert probabilities.shape == logits.shape and logits.abs().max() < 1
    np.testing.assert_allclose(probabilities[:, -1], true_probabilities, atol=0.01)


def test_calibrate_rejects_invalid_input():
    logits, labels = torch.randn(6, 3), torch.arange(6) % 3
    for arguments, message in [
        ((logits, labels[1:], 0.1), r"labels shape \(n_samples,\)"),
        ((logits, labels + 1, 0.1), "from 0 to 2"),
        ((logits / 0, labels, 0.1), "finite"),
        ((logits, labels, -1), "strength"),
    ]:
        with pytest.raises(ValueError, match=message):
            calibrate(*arguments)
