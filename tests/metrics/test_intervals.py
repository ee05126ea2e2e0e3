import numpy as np
from scipy.special import expit

from lcnn.metrics.evaluation import Scores
from lcnn.metrics.intervals import compute_score_intervals


def simulate_intervals(n_rows, rng):
    """Return the score intervals of a calibrated classifier on `n_rows` random rows."""
    proba = expit(2.5 * rng.normal(size=n_rows) - 2)
    true_labels = (rng.random(n_rows) < proba).astype(int)
    predicted_labels = (proba > 0.5).astype(int)
    recalls = [np.mean(predicted_labels[true_labels == label] == label) for label in (0, 1)]
    negatives, positives = proba[true_labels == 0], proba[true_labels == 1]
    scores = Scores(
        rows=n_rows,
        accuracy=0,
        majority_rate=0,
        balanced_accuracy=np.mean(recalls),
        log_loss=-np.log(np.where(true_labels, proba, 1 - proba)).mean(),
        auc=np.sort(negatives).searchsorted(positives).mean() / len(negatives),
        seen_share=0,
        error_bound=None,
        classes={},
    )
    return compute_score_intervals(scores, np.c_[1 - proba, proba], true_labels, predicted_labels)


def test_score_intervals_cover_population_scores():
    rng = np.random.default_rng(0)
    population = simulate_intervals(200_000, rng)
    samples = [simulate_intervals(150, rng) for _ in range(500)]
    for name, (value, _, _) in population.items():
        coverage = np.mean([sample[name].low <= value <= sample[name].high for sample in samples])
        assert 0.92 < coverage < 0.99, name
