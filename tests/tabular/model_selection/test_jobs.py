import joblib
import numpy as np
import pytest
from sklearn.datasets import make_moons

from lcnn import LCNNClassifierCV

X, y = make_moons(200, noise=0.3, random_state=0)


def fit_probabilities(n_jobs=2):
    candidates = [{"hidden_layer_sizes": (8,), "max_iter": 3}]
    model = LCNNClassifierCV(candidates=candidates, cv=2, n_jobs=n_jobs, random_state=0)
    return model.fit(X, y).predict_proba(X)


@pytest.mark.parametrize("backend", ["multiprocessing", "sequential"])
def test_joblib_backend_gives_local_model(backend):
    expected = fit_probabilities(n_jobs=1)
    with joblib.parallel_config(backend=backend, max_nbytes=100):  # Memory-maps the arrays.
        np.testing.assert_array_equal(fit_probabilities(), expected)


def test_identical_fits_on_in_process_dask_cluster_give_local_model(monkeypatch):
    from dask.distributed import Client

    monkeypatch.setattr("distributed.utils._get_ip", lambda *_, **__: "127.0.0.1")

    expected = fit_probabilities(n_jobs=1)
    with (
        Client(processes=False, dashboard_address=None),
        joblib.parallel_config(backend="dask"),
    ):
        for _ in range(3):
            np.testing.assert_array_equal(fit_probabilities(), expected)
