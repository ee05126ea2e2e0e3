import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from lcnn.torch.networks import ImageNetwork
from lcnn.torch.training import predict_logits
from lcnn.torch.vision.initialization import HEAD_PRIOR_VARIANCE, fit_head_


def test_fit_head_matches_logistic_regression_on_features(bar_images):
    pixels, labels = bar_images[0], np.arange(120) % 3
    body = nn.Sequential(nn.Flatten(), nn.Linear(768, 6), nn.Tanh(), nn.Linear(6, 3))
    network = ImageNetwork(body, torch.zeros(3, 1, 1), torch.tensor(0.01), 16)
    fit_head_(network, pixels, labels, strength=0)
    features = body[:3](torch.tensor(pixels).permute(0, 3, 1, 2) * 0.01).detach().numpy()
    features /= np.sqrt(features.var(0).sum())
    reference = LogisticRegression(alpha=1 / HEAD_PRIOR_VARIANCE, tol=1e-8).fit(features, labels)
    probabilities = torch.tensor(predict_logits(network, pixels)).softmax(1)
    np.testing.assert_allclose(probabilities, reference.predict_proba(features), atol=2e-3)
