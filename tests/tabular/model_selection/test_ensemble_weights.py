import numpy as np

from lcnn.tabular.model_selection.ensemble_weights import fit_ensemble_weights
from lcnn.tabular.model_selection.out_of_fold import OutOfFoldPredictions


def test_fit_ensemble_weights_recovers_known_mixture():
    rng = np.random.default_rng(0)
    proba = rng.dirichlet(np.full(6, 0.2), size=(3, 8000)) + 1e-9
    true_proba = 0.7 * proba[0] + 0.3 * proba[1]
    labels = (np.log(true_proba) + rng.gumbel(size=true_proba.shape)).argmax(axis=1)
    np.testing.assert_allclose(
        fit_ensemble_weights(OutOfFoldPredictions(proba, labels, None)), [0.7, 0.3, 0], atol=0.03
    )
