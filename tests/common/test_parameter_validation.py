import re
from types import SimpleNamespace

import numpy as np
import pytest

from lcnn.common.parameter_validation import (
    BOOLEAN,
    FRACTION,
    N_JOBS,
    NON_NEGATIVE_NUMBER,
    OPEN_FRACTION,
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    Integer,
    Options,
    ScalarOrSequence,
    validate_parameter,
    validate_parameters,
)


@pytest.mark.parametrize(
    ("constraint", "valid_values", "invalid_values"),
    [
        (POSITIVE_INTEGER, [1, np.int8(3), 10**400], [0, 1.0, True, "1", None]),
        (Integer(0, 4), [0, 4], [-1, 5]),
        (NON_NEGATIVE_NUMBER, [0, 0.5, np.float32(2)], [-1e-9, np.nan, np.inf, True, "1"]),
        (POSITIVE_NUMBER, [1e-300], [0, 0.0]),
        (FRACTION, [0, 0.99], [1]),
        (OPEN_FRACTION, [0.5], [0, 1]),
        (BOOLEAN, [True, np.False_], [None, "yes", [True], np.array([True, True])]),
        (N_JOBS, [None, -1, 2], [0, 1.5]),
        (Options("auto") | POSITIVE_NUMBER, ["auto", 2], ["Auto", 0, np.ones(2)]),
        (ScalarOrSequence(POSITIVE_INTEGER), [3, (), [1, 2], np.int32([4])], [(1, 0), [[1]], "1"]),
    ],
)
def test_constraint_accepts_only_valid_values(constraint, valid_values, invalid_values):
    assert all(map(constraint.accepts, valid_values))
    assert not any(map(constraint.accepts, invalid_values))


@pytest.mark.parametrize(
    ("constraint", "description"),
    [
        (Integer(0, 4), "an integer in [0, 4]"),
        (FRACTION, "a number in [0, 1)"),
        (Options("log", None), "one of 'log', None"),
        (Options("auto") | POSITIVE_NUMBER, "'auto' or a finite number > 0"),
        (POSITIVE_INTEGER.with_description("a width"), "a width"),
    ],
)
def test_validate_parameter_reports_name_constraint_and_value(constraint, description):
    with pytest.raises(ValueError, match=re.escape(f"size must be {description}; got -2.")):
        validate_parameter("size", -2, constraint)


def test_validate_parameters_returns_constrained_attributes():
    estimator = SimpleNamespace(max_iter=3, dropout=1.0)
    assert validate_parameters(estimator, {"max_iter": POSITIVE_INTEGER}) == {"max_iter": 3}
    with pytest.raises(ValueError, match="dropout must be"):
        validate_parameters(estimator, {"max_iter": POSITIVE_INTEGER, "dropout": FRACTION})
