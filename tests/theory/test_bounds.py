import math

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array

from lcnn.theory.bounds import (
    MAX_OUTPUTS,
    compute_last_layer_bounds,
    compute_output_bounds,
    compute_risk_bound,
)

# With w = (3, 0) and b = 4, so that ‖β‖ = 5, these give z = 7, 10, -2 and -8.
POINTS = np.array([[1.0, 1], [2, 0], [-2, 2], [-4, 0]])
SIGNS = np.array([1, 1, -1, -1])
WEIGHTS, BIAS = np.array([3.0, 0]), 4.0


def make_separable_problem(seed, n_rows=60, n_features=5):
    rng = np.random.default_rng(seed)
    features, weights = rng.normal(size=(n_rows, n_features)) + 3, rng.normal(size=n_features)
    bias = -np.mean(features @ weights)
    return features, weights, bias, np.sign(features @ weights + bias)


def test_bounds_match_hand_computed_values():
    bounds = compute_output_bounds(POINTS, WEIGHTS, BIAS, SIGNS)
    assert bounds.mean_square == (49 + 100 + 4 + 64) / 4
    assert bounds.largest_norm == math.sqrt(17)
    assert (bounds.functional_margin, bounds.margin, bounds.error) == (2, 0.4, 0)
    assert bounds.radius == pytest.approx(3, rel=0.01)
    assert bounds.theorem_2_uncapped == pytest.approx(1 + 4 * 9 / 0.16, rel=0.02)
    assert bounds.theorem_3_uncapped == pytest.approx(1 + 4 * 17 * 54.25 / (0.16 * 4))
    assert bounds.theorem_1 == bounds.theorem_2 == bounds.theorem_3 == bounds.vc_dimension == 3
    assert bounds.separable and bounds.vacuous and bounds.share_below_threshold == 0


def test_margin_bound_is_tighter_than_feature_count_for_wide_margin():
    signs = np.tile([1, -1], 5000)
    features = np.zeros((10_000, 50))
    features[:, 0] = signs
    bounds = compute_output_bounds(features, np.eye(50)[0], 0.0, signs)
    assert (bounds.theorem_1, bounds.theorem_2) == (51, 5)
    assert bounds.theorem_3 == pytest.approx(9)
    assert bounds.risk_bound == pytest.approx(4 * (5 * (math.log(4000) + 1) + math.log(20)) / 1e4)
    assert not bounds.vacuous and bounds.share_below_threshold == 1


def test_margin_theorems_require_zero_errors():
    bounds = compute_output_bounds(POINTS, WEIGHTS, BIAS, np.array([1, 1, 1, -1]))
    assert (bounds.functional_margin, bounds.error, bounds.separable) == (-2, 0.25, False)
    assert bounds.theorem_2 is bounds.theorem_3 is None and bounds.vc_dimension == 3


def test_margin_theorems_require_given_min_margin_and_threshold():
    problem = POINTS, WEIGHTS, BIAS, SIGNS
    bounds = compute_output_bounds(*problem, min_margin=0.2, threshold=1)
    assert bounds.theorem_3_uncapped == pytest.approx(1 + 4 * 17 * 54.25 / 0.04)
    assert compute_output_bounds(*problem, min_margin=0.5).theorem_2 is None
    bounds = compute_output_bounds(*problem, threshold=7.5)
    assert (bounds.theorem_2, bounds.theorem_3, bounds.share_below_threshold) == (3, None, 0.5)
    with pytest.raises(ValueError, match="min_margin"):
        compute_output_bounds(*problem, min_margin=0)


def test_risk_bound_solves_quadratic_and_becomes_vacuous():
    # Eq. 1 is the larger root of (risk - r)² = ε · risk.
    epsilon = 4 * (20 * (math.log(2 * 5000 / 20) + 1) - math.log(0.01)) / 5000
    root = max(np.roots([1, -2 * 0.1 - epsilon, 0.1**2]))
    assert compute_risk_bound(0.1, 20, 5000, 0.99) == pytest.approx(root)
    assert compute_risk_bound(0, 530, 10_000) < 1 < compute_risk_bound(0, 550, 10_000)
    assert compute_risk_bound(0, 101, 100) == math.inf


@pytest.mark.parametrize("seed", range(5))
def test_radius_exceeds_scipy_solution_by_at_most_one_percent(seed):
    features, weights, bias, signs = make_separable_problem(seed)
    # x is the squared radius, followed by the center.
    constraint = {"type": "ineq", "fun": lambda x: x[0] - ((features - x[1:]) ** 2).sum(axis=1)}
    solution = minimize(lambda x: x[0], [100, *features.mean(axis=0)], constraints=constraint)
    radius = compute_output_bounds(features, weights, bias, signs).radius
    assert 1 - 1e-6 <= radius / math.sqrt(solution.fun) <= 1.01


@pytest.mark.parametrize("seed", range(10))
def test_bounds_ignore_scale_and_sparsity_and_theorem_3_is_never_tighter(seed):
    features, weights, bias, signs = make_separable_problem(seed)
    bounds = compute_output_bounds(features, weights, bias, signs)
    scaled_bounds = compute_output_bounds(csr_array(features), 7 * weights, 7 * bias, signs)
    assert scaled_bounds.theorem_2_uncapped == pytest.approx(bounds.theorem_2_uncapped)
    assert scaled_bounds.theorem_3_uncapped == pytest.approx(bounds.theorem_3_uncapped)
    assert bounds.theorem_3_uncapped >= bounds.theorem_2_uncapped


def test_last_layer_bounds_keep_class_pairs_with_smallest_margins():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(20), 3)
    logits = 5 * np.eye(20)[labels] + rng.normal(size=(60, 20))
    outputs = compute_last_layer_bounds(logits, np.eye(20), np.zeros(20), labels, range(20), "log")
    functional_margins = {
        (first, second): min(
            z[label] - z[first + second - label]
            for z, label in zip(logits, labels, strict=True)
            if label in (first, second)
        )
        for first in range(20)
        for second in range(first)
    }
    assert list(outputs) == sorted(functional_margins, key=functional_margins.get)[:MAX_OUTPUTS]
    for pair, bounds in outputs.items():
        assert bounds.margin == pytest.approx(functional_margins[pair] / math.sqrt(2))
