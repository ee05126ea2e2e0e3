"""Which layers `attach` selects for each value of `layers`."""

import warnings

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lcnn.torch import PenaltyError, attach
from tests.torch.penalty.reference import (
    STRENGTH,
    TwoLayerNetwork,
    apply_linear,
    assert_step_gradients,
    compute_gradients,
    compute_penalty_term,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lcnn")


class FusedHeadNetwork(TwoLayerNetwork):
    """Uses the head's weights without calling it, like a head that is fused with its loss."""

    def forward(self, x):
        return apply_linear(self.head, self.compute_features(x)).logsumexp(1).mean()


class AuxiliaryHeadNetwork(TwoLayerNetwork):
    def __init__(self, select_outputs):
        super().__init__()
        self.auxiliary = nn.Linear(8, 2)
        self.select_outputs = select_outputs

    def forward(self, x):
        features = self.compute_features(x)
        return self.select_outputs(features, self.head(features), self.auxiliary(features))


def test_last_selects_final_layer_and_unhooks_others(x):
    model = nn.Sequential(*[nn.Linear(5, 5) for _ in range(12)])
    expected = compute_gradients(model, compute_penalty_term(model(x)))
    regularizer = attach(model, STRENGTH)
    model(x)
    assert_close(compute_gradients(model, regularizer.penalty()), expected)
    assert [len(layer._forward_hooks) for layer in model] == [0] * 11 + [1]


def test_last_ignores_features_returned_with_logits(x):
    model = AuxiliaryHeadNetwork(lambda features, logits, auxiliary: {"a": [features], "b": logits})
    assert_step_gradients(model, attach(model, STRENGTH), x, "last", lambda x: model(x)["b"])


def test_last_rejects_multiple_heads(x):
    model = AuxiliaryHeadNetwork(lambda features, logits, auxiliary: (logits, auxiliary))
    regularizer = attach(model, STRENGTH)
    model(x)
    with pytest.raises(PenaltyError, match=r"layers=\['auxiliary', 'head'\]"):
        regularizer.penalty()


def test_selection_excludes_discarded_head(x, layers):
    model = AuxiliaryHeadNetwork(lambda features, logits, auxiliary: logits)
    regularizer = attach(model, STRENGTH, layers)
    for _ in range(2):
        assert_step_gradients(model, regularizer, x, layers)
    assert "auxiliary" not in regularizer.strengths


@pytest.mark.parametrize(("layers", "message"), [("last", "fused"), (["head", "hidden"], "'head'")])
def test_selection_rejects_uncalled_head(x, layers, message):
    model = FusedHeadNetwork()
    regularizer = attach(model, STRENGTH, layers)
    model(x)
    with pytest.raises(PenaltyError, match=message):
        regularizer.penalty()


def test_all_warns_about_uncalled_layers(x):
    model = FusedHeadNetwork()
    attach(model, STRENGTH, "all")
    with pytest.warns(UserWarning, match="were not called.*'head'"):
        model(x)


def test_all_includes_attention_output_projection():
    model = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    x = torch.randn(3, 4, 8)
    attended = model.self_attn(x, x, x, need_weights=False)[0]
    hidden = model.linear1(model.norm1(x + attended))
    expected = compute_gradients(
        model,
        compute_penalty_term(attended)
        + compute_penalty_term(hidden)
        + compute_penalty_term(model.linear2(hidden.relu())),
    )
    regularizer = attach(model, STRENGTH, "all")
    model(x)
    assert_close(compute_gradients(model, regularizer.penalty()), expected)


def test_selection_warns_if_batch_norm_follows_penalized_layer(x):
    model = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))
    with attach(model, STRENGTH, "all"), pytest.warns(UserWarning, match=r"follows \['0'\]"):
        model(x)
    with attach(model, STRENGTH, ["1", "3"]), warnings.catch_warnings(action="error"):
        model(x)


def test_empty_name_selects_model_output():
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    x = torch.randn(4, 2, 6, 6)
    expected = compute_gradients(model, compute_penalty_term(model(x)))
    with pytest.raises(ValueError, match="layers=''"):
        attach(model, STRENGTH)
    regularizer = attach(model, STRENGTH, "")
    model(x)
    assert_close(compute_gradients(model, regularizer.penalty()), expected)


def test_convolutional_head_requires_name_and_treats_feature_map_as_sample():
    model = nn.Sequential(nn.Linear(6, 6), nn.Conv2d(2, 3, 3), nn.ReLU(inplace=True))
    x = torch.randn(4, 2, 6, 6)
    expected = compute_gradients(model, compute_penalty_term(model[:2](x).flatten(1)))
    with (
        attach(model, STRENGTH) as regularizer,
        pytest.raises(PenaltyError, match="Name the module"),
    ):
        model(x)
        regularizer.penalty()
    regularizer = attach(model, STRENGTH, "1")
    model(x)
    assert_close(compute_gradients(model, regularizer.penalty()), expected)
