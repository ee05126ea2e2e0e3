import math

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

from lcnn.data.preprocessing.schema import Schema
from lcnn.tabular.explanation.shapley import compute_shapley_values


def make_function(rng, column_count, class_count):
    """Return a random network with interactions of every order. It ignores the last column."""
    first, second = rng.normal(size=(column_count, 8)) / 2, rng.normal(size=(8, class_count))
    first[-1] = 0
    return lambda X: softmax(np.tanh(np.nan_to_num(X) @ first) @ second, axis=1)


def apply_definition(function, row, background):
    column_count = len(row)
    coalitions = np.arange(2**column_count)
    masks = (coalitions[:, None] >> np.arange(column_count)) & 1 == 1
    proba = function(np.where(masks[:, None], row, background).reshape(-1, column_count))
    payoffs = proba.reshape(len(masks), len(background), -1).mean(axis=1)
    weights = np.array([1 / math.comb(column_count - 1, size) for size in range(column_count)])
    values = []
    for column in range(column_count):
        others = coalitions[~masks[:, column]]
        gains = payoffs[others + 2**column] - payoffs[others]
        values.append(weights[masks[others].sum(axis=1)] @ gains / column_count)
    return values


def estimate_values(function, rows, background):
    schema, parsed_rows = Schema.fit(rows)

    def predict(parsed):
        numbers = parsed.numbers
        return function(numbers.toarray() if sparse.issparse(numbers) else numbers)

    return compute_shapley_values(predict, schema, parsed_rows, schema.parse_rows(background))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("column_count", "class_count", "background_count", "max_error"),
    [(2, 2, 5, 1e-5), (4, 3, 20, 1e-5), (7, 5, 30, 0.05), (10, 2, 1, 0.05), (10, 3, 20, 0.05)],
)
def test_values_match_definition(convert, column_count, class_count, background_count, max_error):
    rng = np.random.default_rng(column_count)
    function = make_function(rng, column_count, class_count)
    table = rng.normal(size=(6 + background_count, column_count))
    table[rng.random(table.shape) < 0.2], table[rng.random(table.shape) < 0.1] = 0, np.nan
    rows, background = table[:6], table[6:]
    values, base_values, proba = estimate_values(function, convert(rows), convert(background))
    expected = np.array([apply_definition(function, row, background) for row in rows])
    assert np.abs(values - expected).mean() < max_error * np.abs(expected).mean()
    np.testing.assert_allclose(base_values, function(background).mean(axis=0))
    np.testing.assert_allclose(base_values + values.sum(axis=1), proba, atol=1e-12)
    assert np.abs(values[:, -1]).mean() < 0.1 * np.abs(expected).mean()


def test_values_do_not_depend_on_batch_and_are_zero_for_background_row():
    rng = np.random.default_rng(0)
    function, rows = make_function(rng, 30, 2), rng.normal(size=(4, 30))
    values, *_ = estimate_values(function, rows, rows[:1])
    assert not values[0].any()
    np.testing.assert_allclose(
        estimate_values(function, rows[2:3], rows[:1])[0][0], values[2], atol=1e-5
    )
