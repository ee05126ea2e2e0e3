import pytest

from lcnn.torch.recipes import CAFFE_RECIPES, Recipe


def compute_factors(recipe, *steps):
    return [recipe.compute_learning_rate_factor(step) for step in steps]


def test_steps_schedule_divides_learning_rate_by_ten_at_each_drop():
    assert compute_factors(CAFFE_RECIPES["cifar10-quick"], 0, 3999, 4000, 4999) == [1, 1, 0.1, 0.1]
    assert CAFFE_RECIPES["alexnet"].compute_learning_rate_factor(300_000) == pytest.approx(1e-3)


def test_sqrt_schedule_halves_learning_rate_at_three_quarters():
    assert CAFFE_RECIPES["googlenet"].compute_learning_rate_factor(1_800_000) == 0.5


def test_cosine_schedule_warms_up_then_decays_to_zero():
    factors = compute_factors(Recipe(100, 1, 1), 0, 10, 55, 99)
    assert factors == pytest.approx([0.1, 1, 0.5, 0], abs=1e-3)
