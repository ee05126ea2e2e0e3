import numpy as np
import pytest

from lcnn.tabular.compression.size_selection import HeldOutPredictions, select_size


def build_predictions(students, teacher, labels, weights=None):
    """Return binary predictions, given the probabilities of the second class."""
    student_proba, teacher_proba = (
        np.stack([1 - proba, proba], -1) for proba in map(np.array, (students, teacher))
    )
    weights = np.ones(len(labels)) if weights is None else np.array(weights, float)
    return HeldOutPredictions(student_proba, teacher_proba, np.array(labels), weights)


def test_accuracy_losses_match_hand_computed_values():
    predictions = build_predictions(
        students=[[0.4, 0.9, 0.1], [0.4, 0.3, 0.1]],
        teacher=[0.6, 0.9, 0.2],
        labels=[0, 1, 0],
        weights=[2, 1, 1],
    )
    expected_losses = [2 * 0.2 / 4, (2 * 0.2 + 0.8) / 4]
    np.testing.assert_allclose(predictions.compute_expected_losses(), expected_losses)
    np.testing.assert_allclose(predictions.compute_observed_losses(), [-2 / 4, -1 / 4])


def test_select_size_rejects_equally_accurate_constant_student_with_rare_class():
    teacher = np.tile([0.3] + [0.01] * 9, 100)
    students = [teacher, teacher * 0.97, np.full(1000, 0.039)]
    predictions = build_predictions(students, teacher, np.zeros(1000, int))
    assert predictions.compute_expected_losses().max() == 0
    assert select_size(predictions, np.ones(3, bool), 0.005) == (1, True)


def test_select_size_uses_observed_loss_when_teacher_is_underconfident():
    labels = np.arange(1000) % 2
    teacher = 0.49 + 0.02 * labels
    inaccurate_student = np.where(np.arange(1000) < 100, 1 - teacher, teacher)
    predictions = build_predictions([teacher, inaccurate_student], teacher, labels)
    assert predictions.compute_expected_losses()[1] == pytest.approx(0.002)
    assert select_size(predictions, np.ones(2, bool), 0.05) == (0, True)
    assert select_size(predictions, np.array([False, True]), 0.05) == (1, False)
