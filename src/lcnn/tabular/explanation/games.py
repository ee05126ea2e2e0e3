"""The Shapley values of a batch of games that have the same number of players.

A game is a pair of an explained row and a background row. Its players are the columns in which
they differ, and a coalition's value is the prediction with those columns taken from the explained
row. Arrays have the axes (players or steps, classes, games), so NumPy's inner loops are long.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import comb

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.tabular.explanation.hybrid_rows import RowMixer

type PredictFunction = Callable[[ParsedRows], np.ndarray]

# The surrogate is evaluated on this many times as many permutations as the model.
_SURROGATE_OVERSAMPLING = 4
_CELLS_PER_PREDICTION = 2**20


@dataclass(frozen=True)
class GameBatch:
    """Games between the rows and the background of `mixer`.

    Attributes
    ----------
    row_indices, background_indices : ndarray of shape (game_count,)
    players : ndarray of shape (player_count, game_count)
        Indices into `mixer.column_indices`, in random order. So one permutation of the first axis
        is a different permutation of the columns in each game.
    start_proba, end_proba : ndarray of shape (class_count, game_count)
        The predictions for the background rows and the explained rows.
    """

    predict: PredictFunction
    mixer: RowMixer
    row_indices: np.ndarray
    background_indices: np.ndarray
    players: np.ndarray
    start_proba: np.ndarray
    end_proba: np.ndarray

    def select_games(self, mask: np.ndarray) -> Self:
        """Return the games where `mask` is true."""
        names = ("row_indices", "background_indices", "players", "start_proba", "end_proba")
        return replace(self, **{name: getattr(self, name)[..., mask] for name in names})

    def compute_exact_values(self) -> np.ndarray:
        """Return the Shapley values, from every coalition."""
        player_count = len(self.players)
        is_member = (np.arange(2**player_count)[:, None] >> np.arange(player_count)) & 1 == 1
        sizes = is_member.sum(axis=1, keepdims=True)
        weights = np.where(is_member, 1, -1) / comb(player_count - 1, sizes - is_member)
        # With ranks 0 for members and 1 for the others, each coalition is a one-step path.
        inner_proba = self._predict_coalitions(~is_member[1:-1], np.array([0]))[:, 0]
        proba = np.concatenate([self.start_proba[None], inner_proba, self.end_proba[None]])
        return np.tensordot(weights.T / player_count, proba, 1)

    def predict_paths(self, orders: np.ndarray) -> np.ndarray:
        """Return the predictions as each order switches the players: (orders, steps + 1, ...)."""
        player_count = len(self.players)
        paths = np.empty((len(orders), player_count + 1, *self.end_proba.shape), np.float32)
        paths[:, 0], paths[:, -1] = self.start_proba, self.end_proba
        paths[:, 1:-1] = self._predict_coalitions(orders.argsort(), np.arange(player_count - 1))
        return paths

    def _predict_coalitions(self, ranks: np.ndarray, max_ranks: np.ndarray) -> np.ndarray:
        """Predict the coalition `ranks[i] <= max_ranks[j]` of each game, for all i and j."""
        class_count, game_count = self.end_proba.shape
        column_count = len(self.mixer.column_indices)
        # A column that is not a player has equal cells, so it can take any player's membership.
        player_by_column = np.zeros((game_count, column_count), np.intp)
        player_by_column[np.arange(game_count), self.players] = np.arange(len(self.players))[
            :, None
        ]
        rank_indices, steps = np.indices((len(ranks), len(max_ranks))).reshape(2, -1)
        proba = np.empty((len(steps), class_count, game_count), np.float32)
        batch_size = max(1, _CELLS_PER_PREDICTION // player_by_column.size)
        for start in range(0, len(steps), batch_size):
            batch = slice(start, start + batch_size)
            is_member = ranks[rank_indices[batch]] <= max_ranks[steps[batch], None]
            masks = is_member.take(player_by_column, axis=1)
            rows = self.mixer.mix_rows(self.row_indices, self.background_indices, masks)
            proba[batch] = self.predict(rows).reshape(-1, game_count, class_count).swapaxes(1, 2)
        return proba.reshape(len(ranks), len(max_ranks), class_count, game_count)


def generate_orders(player_count: int, pair_count: int) -> np.ndarray:
    """Return permutations, each followed by its reverse. More pairs extend the same sequence.

    Consecutive pairs are rotations of one permutation, so each player visits the positions evenly.
    """
    rng, positions = np.random.default_rng(0), np.arange(player_count)
    orders = []
    for pair_index in range(pair_count):
        if not (rotation := pair_index % (rotation_count := min(player_count, 4))):
            permutation = rng.permutation(positions)
        order = np.roll(permutation, rotation * player_count // rotation_count)
        orders += [order, order[::-1]]
    return np.array(orders)


def compute_path_steps(paths: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Return the change that each player causes on each path: (orders, players, classes, games)."""
    return np.diff(paths, axis=1)[np.arange(len(orders))[:, None], orders.argsort()]


def compute_surrogate_steps(paths: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Return the steps on `orders` of a surrogate fitted to the `paths` of the first orders.

    In the surrogate, each player adds its mean step to the logits, whatever the order.
    """
    log_paths = np.log(paths)
    logit_steps = compute_path_steps(log_paths, orders[: len(paths)]).mean(axis=0)
    logits = np.empty((len(orders), *paths.shape[1:]), np.float32)
    logits[:, 0] = log_paths[0, 0]
    for step, players in enumerate(orders.T):
        np.add(logits[:, step], logit_steps[players], out=logits[:, step + 1])
    logits -= logits.max(axis=2, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=2, keepdims=True)
    return compute_path_steps(logits, orders)


def estimate_values(paths: np.ndarray) -> np.ndarray:
    """Estimate the Shapley values from the `paths` of `generate_orders`, and the surrogate."""
    path_count, player_count = len(paths), paths.shape[1] - 1
    orders = generate_orders(player_count, path_count // 2 * _SURROGATE_OVERSAMPLING)
    surrogate_steps = compute_surrogate_steps(paths, orders)
    residuals = compute_path_steps(paths, orders[:path_count]) - surrogate_steps[:path_count]
    return residuals.mean(axis=0) + surrogate_steps.mean(axis=0)
