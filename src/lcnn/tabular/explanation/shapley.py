"""Interventional Shapley values of a model's probabilities.

A row's values are the mean over one game per background row. A game with few players is solved
exactly. Any other is sampled along paths that switch one column at a time, whose steps add up to
the difference between the two predictions. Four techniques reduce the variance:

- Each background row has its own permutations, so their errors cancel.
- Each permutation is also used in reverse, which is exact for interactions of two columns.
- Much of the remaining interaction comes from the softmax. A surrogate that is additive in the
  logits has the same softmax and is cheap to evaluate, so it serves as a control variate.
- A first pair of paths measures each game's interaction, and further paths are allocated in
  proportion to it (Neyman allocation), until the row's expected error is within the tolerance.
"""

import numpy as np
from scipy import sparse

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.tabular.explanation.games import (
    GameBatch,
    PredictFunction,
    compute_path_steps,
    compute_surrogate_steps,
    estimate_values,
    generate_orders,
)
from lcnn.tabular.explanation.hybrid_rows import RowMixer

DEFAULT_TOLERANCE = 0.04
# The sampling limit for one explained row. Each game gets at least one pair of paths.
MAX_PREDICTIONS_PER_ROW = 2**15
# The typical ratio of a path pair's error to its deviation from the surrogate.
_ERROR_PER_DEVIATION = 0.85
# A pilot can miss a narrow peak between two low probabilities, as with a rare class. So each game
# gets at least this many predictions, divided by the tolerance.
_MIN_PREDICTIONS_TIMES_TOLERANCE = 1.3
_MAX_DIRECTLY_SOLVED_PLAYER_COUNT = 4
_CELLS_PER_BLOCK = 2**17


def compute_shapley_values(
    predict: PredictFunction,
    schema: Schema,
    rows: ParsedRows,
    background: ParsedRows,
    tolerance: float = DEFAULT_TOLERANCE,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the contributions (rows, columns, classes), the base values and the probabilities.

    `tolerance` is the expected error as a fraction of a row's mean absolute contribution. A row's
    permutations do not depend on the other rows.
    """
    background_proba, proba = predict(background), predict(rows)
    values = np.zeros((len(rows), len(schema.columns), proba.shape[1]))
    block_size = max(1, _CELLS_PER_BLOCK // (len(background) * values[0].size))
    if sparse.issparse(rows.numbers) or sparse.issparse(background.numbers):
        block_size = 1  # The columns that can differ, and so the permutations, depend on the row.
    for start in range(0, len(rows), block_size):
        block = slice(start, start + block_size)
        mixer = RowMixer(schema, rows.take_rows(block), background)
        batches = _create_games(predict, mixer, proba[block], background_proba)
        shape = (len(proba[block]), len(mixer.column_indices), proba.shape[1])
        values[block, mixer.column_indices] = _solve_games(
            batches, shape, len(background), tolerance
        )
    base_values = background_proba.mean(axis=0)
    _remove_rounding_error(values, proba - base_values)
    return values, base_values, proba


def _create_games(
    predict: PredictFunction, mixer: RowMixer, proba: np.ndarray, background_proba: np.ndarray
) -> list[GameBatch]:
    """Return the games of all pairs of a row and a background row, grouped by player count."""
    is_different = mixer.find_differences()
    orders = np.random.default_rng(0).random(is_different.shape[1:]).argsort()
    is_player = np.take_along_axis(is_different, orders[None], axis=2)
    player_counts = is_player.sum(axis=2)
    batches = []
    for player_count in np.unique(player_counts[player_counts > 0]):
        rows, backgrounds = np.nonzero(player_counts == player_count)
        players = orders[backgrounds][is_player[rows, backgrounds]].reshape(-1, player_count).T
        end_points = background_proba[backgrounds].T, proba[rows].T
        batches.append(GameBatch(predict, mixer, rows, backgrounds, players, *end_points))
    return batches


def _solve_games(
    batches: list[GameBatch], shape: tuple[int, int, int], background_count: int, tolerance: float
) -> np.ndarray:
    """Return each row's mean Shapley values over its games, as an array of `shape`."""
    totals, pilot_totals, error_sums = np.zeros(shape), np.zeros(shape), np.zeros(shape[0])
    pilots = []
    for games in batches:
        if len(games.players) <= _MAX_DIRECTLY_SOLVED_PLAYER_COUNT:
            _add_values(totals, games, games.compute_exact_values())
            continue
        orders = generate_orders(len(games.players), 1)
        paths = games.predict_paths(orders)
        steps = compute_path_steps(paths, orders)
        deviations = np.abs(steps - compute_surrogate_steps(paths, orders)).mean(axis=0)
        errors = _ERROR_PER_DEVIATION * deviations.sum(axis=(0, 1))
        _add_values(pilot_totals, games, steps.mean(axis=0))
        np.add.at(error_sums, games.row_indices, errors)
        pilots.append((games, paths, errors))
    allowed_errors = tolerance * np.abs(totals + pilot_totals).sum(axis=(1, 2)) + 1e-9
    pairs_per_error = error_sums / np.square(allowed_errors)
    for games, paths, errors in pilots:
        cost_per_pair = 2 * (len(games.players) - 1)
        required_counts = np.maximum(
            errors * pairs_per_error[games.row_indices],
            _MIN_PREDICTIONS_TIMES_TOLERANCE / tolerance / cost_per_pair,
        ).clip(1, max(1, MAX_PREDICTIONS_PER_ROW // (cost_per_pair * background_count)))
        pair_counts = 2 ** np.rint(np.log2(required_counts)).astype(int)  # Fewer, larger batches.
        for pair_count in np.unique(pair_counts).tolist():
            selected_games = games.select_games(mask := pair_counts == pair_count)
            values = _refine_values(selected_games, paths[..., mask], pair_count)
            _add_values(totals, selected_games, values)
    return totals / background_count


def _refine_values(games: GameBatch, pilot_paths: np.ndarray, pair_count: int) -> np.ndarray:
    """Return the values from `pair_count` pairs of paths, or exactly, at a similar cost."""
    player_count = len(games.players)
    if 2**player_count <= 3 * player_count * pair_count:
        return games.compute_exact_values()
    further_orders = generate_orders(player_count, pair_count)[len(pilot_paths) :]
    return estimate_values(np.concatenate([pilot_paths, games.predict_paths(further_orders)]))


def _add_values(totals: np.ndarray, games: GameBatch, values: np.ndarray) -> None:
    np.add.at(totals, (games.row_indices, games.players), values.swapaxes(1, 2).astype(float))


def _remove_rounding_error(values: np.ndarray, totals: np.ndarray) -> None:
    """Distribute the float32 rounding error over `values`, so that they add up to `totals`."""
    weights = np.abs(values)
    weights /= weights.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    values += weights * (totals - values.sum(axis=1))[:, None, :]
