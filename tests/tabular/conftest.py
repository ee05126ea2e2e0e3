import numpy as np
import pandas as pd
import pytest

from lcnn import LCNNClassifier, LCNNClassifierCV


@pytest.fixture(params=[LCNNClassifier, LCNNClassifierCV])
def make_estimator(request):
    """A factory for each estimator class, with a fixed seed."""
    return lambda **params: request.param(**{"random_state": 0} | params)


@pytest.fixture
def mixed_table():
    """A frame with every column type, and labels that depend on most of the columns."""
    rng, n_rows = np.random.default_rng(0), 400
    frame = pd.DataFrame(
        {
            "id": [f"customer-{index}" for index in range(n_rows)],
            "amount": rng.lognormal(size=n_rows),
            "count": rng.integers(5, size=n_rows),
            "city": rng.choice(["Oslo", "Lima", "Pune"], n_rows),
            "member": rng.random(n_rows) < 0.5,
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
            "constant": 1.0,
        }
    )
    score = np.log(frame["amount"]) + 2 * (frame["city"] == "Lima") - frame["member"]
    frame.loc[::17, "amount"] = np.nan
    frame.loc[::23, "city"] = None
    return frame, np.where(score + 0.2 * rng.normal(size=n_rows) > 0.5, "yes", "no")
