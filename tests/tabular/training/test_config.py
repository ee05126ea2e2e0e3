from dataclasses import asdict

import pytest

from lcnn import LCNNClassifier
from lcnn.tabular.estimators.base import SHARED_PARAMETERS
from lcnn.tabular.training.config import PARAMETER_CONSTRAINTS, CandidateConfig


def test_config_has_estimator_parameters_and_defaults():
    expected = LCNNClassifier().get_params()
    for name in (*SHARED_PARAMETERS, "random_state"):
        del expected[name]
    assert asdict(CandidateConfig()) == expected
    assert PARAMETER_CONSTRAINTS.keys() == expected.keys()


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [(None, ()), ("scaled", ()), ("steps", ("steps",)), ("bins+steps", ("bins", "steps"))],
)
def test_generator_names_follow_encoding(encoding, expected):
    assert CandidateConfig(encoding=encoding).generator_names == expected
