import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import lcnn
from lcnn.theory.bounds import compute_output_bounds
from lcnn.torch import ImageClassifier, attach


class AuxiliaryHeadNetwork(nn.Module):
    """Returns log-probabilities, from a head that is neither registered last nor called last."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(6, 2)
        self.body = nn.Sequential(nn.Linear(4, 6), nn.ReLU(inplace=True), nn.Dropout(0.5))
        self.auxiliary = nn.Linear(6, 2)

    def forward(self, x):
        hidden = self.body(x)
        return {"logits": self.head(hidden).log_softmax(1), "other": self.auxiliary(hidden)}


@pytest.fixture
def module_and_data():
    torch.manual_seed(0)
    X = torch.randn(600, 4)
    return AuxiliaryHeadNetwork(), X, (X[:, 0] > 0).long()


def test_diagnose_detects_head_and_restores_module(module_and_data):
    module, X, y = module_and_data
    with torch.no_grad():
        z = module.body[0](X)
        weights, bias = (rows[1] - rows[0] for rows in (module.head.weight, module.head.bias))
    expected = compute_output_bounds(
        z.relu().numpy(), weights.numpy(), bias.item(), 2 * y.numpy() - 1
    )
    diagnosis = lcnn.diagnose(module, X, y)
    assert diagnosis.bounds.margin == pytest.approx(expected.margin, rel=1e-4)
    assert diagnosis.bounds.mean_square == pytest.approx(expected.mean_square, rel=1e-4)
    assert [(layer.name, layer.n_neurons) for layer in diagnosis.layers] == [
        ("body.0", 0),
        ("auxiliary", 6),
        ("head", 6),
    ]
    assert diagnosis.layers[0].mean_square == pytest.approx(
        z.square().sum(1).mean().item(), rel=1e-4
    )
    assert all(layer.training and not layer._forward_hooks for layer in module.modules())
    assert lcnn.diagnose(module, X, y, layer="auxiliary").bounds != diagnosis.bounds


def test_diagnose_is_invariant_to_data_container_and_attached_penalty(module_and_data):
    module, X, y = module_and_data
    expected = lcnn.diagnose(module, X, y).bounds.mean_square
    attach(module, 0.1)
    dataset = TensorDataset(X, y)
    for data in [
        (X.double().numpy(), y.tolist()),
        ({"x": X}, y),
        (dataset,),
        (DataLoader(dataset, 77, shuffle=True),),
        ([{"x": X, "labels": y}],),
    ]:
        assert lcnn.diagnose(module, *data).bounds.mean_square == pytest.approx(expected, rel=1e-5)


def test_certify_counts_module_errors(module_and_data):
    module, X, y = module_and_data
    n_errors = lcnn.certify(module, X, y).n_errors
    assert n_errors == (module.eval()(X)["logits"].argmax(1) != y).sum()


@pytest.mark.parametrize(
    "output_activation", [nn.Identity(), nn.Sigmoid(), nn.Tanh(), nn.Flatten(0)]
)
def test_single_output_is_classified_by_logit_sign(module_and_data, output_activation):
    _, X, y = module_and_data
    module = nn.Sequential(nn.Linear(4, 1, bias=False), output_activation)
    module[0].weight.data = torch.eye(1, 4)
    assert lcnn.certify(module, iter([(X, y)])).n_errors == 0
    assert lcnn.diagnose(module, X, 2 * y - 1).bounds.margin == pytest.approx(X[:, 0].abs().min())


def test_diagnose_and_certify_accept_image_classifier():
    images = np.random.default_rng(0).integers(0, 128, (20, 28, 28), np.uint8)
    images[10:] += 120
    y = np.repeat(["dark", "light"], 10)
    model = ImageClassifier("lenet", epochs=1, device="cpu").fit(images, y)
    diagnosis = lcnn.diagnose(model, images, y)
    squared_norms = np.square(model.predict_logits(images)).sum(axis=1)
    assert diagnosis.mean_squared_logit == pytest.approx(squared_norms.mean(), rel=1e-4)
    assert list(diagnosis.outputs) == [("light", "dark")] and diagnosis.bounds.theorem_1 == 501
    new_images = images + 1
    assert lcnn.certify(model, new_images, y).error == pytest.approx(1 - model.score(new_images, y))
    new_images[3] = images[3]
    with pytest.raises(ValueError, match="fitted on 1 of these 20"):
        lcnn.certify(model, new_images, y)
    assert lcnn.certify(model, new_images, y, assume_unseen=True).n_rows == 20


def test_diagnose_rejects_invalid_input(module_and_data):
    module, X, y = module_and_data
    for arguments, options, message in [
        ((module, X), {}, "labels as y"),
        ((module, X, y[1:]), {}, "600 samples but y has 599"),
        ((module, X, y + 1), {}, "from 0 to 1"),
        ((module, X, y), {"layer": "haed"}, "must name a dense layer"),
        ((module, X, y), {"layer": "body.0"}, "class logits"),
        ((nn.Sequential(nn.Linear(4, 2), nn.LayerNorm(2)), X, y), {}, "No dense layer produces"),
    ]:
        with pytest.raises(ValueError, match=message):
            lcnn.diagnose(*arguments, **options)
