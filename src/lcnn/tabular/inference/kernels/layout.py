"""The arguments of the prediction kernels, which receive each array as a pointer.

A vector holds one value of `LANES` consecutive rows, called a panel. All rows pass through the same
instructions, so a row's result does not depend on the rest of its batch.

A record is stored as a row of an int64 matrix. Its fields named `..._start` and `..._stop` index
the `constants` or `indices` of a `Program`, or another matrix of records.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcnn.engine.kernels.state import LANES

# The sums of this many units and their operands fill the 16 registers of AVX2.
TILE_UNITS = 6
# A layer with a single unit adds this many of its inputs independently.
PARTIAL_SUM_COUNT = 4
PANEL_SIZE = LANES * LANES
# A slot of a hash index holds a key, followed by a value of this many bits.
VALUE_BITS, EMPTY_SLOT = 24, -1 << 24
# 2⁶⁴ divided by the golden ratio, as a signed integer. Its multiples spread evenly.
HASH_MULTIPLIER = -7046029254386353131
# The number of constants of a layer's activation: see `ACTIVATION_CONSTANTS`.
ACTIVATION_SIZE = 5


class MemberRecord(NamedTuple):
    """A member or, if it has no networks, the calibration of the preceding members' mixture.

    Its constants are its weight, the calibration's two coefficients, its penalty, the reciprocal of
    its floor width, and its offsets.
    """

    networks_start: int
    networks_stop: int
    has_one_output: int
    has_squared_loss: int
    constants_start: int


class NetworkRecord(NamedTuple):
    """A network, whose first layer is a matrix product plus a sum of rows of a table.

    The table has two rows (values and slopes) for each piece of each piecewise column, a row of
    zeros for unseen categories, a row for each category, and one for each sparse input.

    Attributes
    ----------
    columns_start, column_count : int
        The indices that give each piecewise column's input and its number of knots.
    anchors_start : int
        The constants from which each piece extends.
    segments_start, segment_count, bounds_start : int
        For the segments that are inputs of the product instead, the indices that give their source
        and target inputs, and the constants that give their bounds and anchors.
    categories_start, category_count : int
        The indices of the one-hot features that the network reads.
    strip_count : int
        The number of vectors that cover a row of the table, or 0 if there is no table.
    """

    layers_start: int
    layers_stop: int
    columns_start: int
    column_count: int
    anchors_start: int
    segments_start: int
    segment_count: int
    bounds_start: int
    categories_start: int
    category_count: int
    sparse_count: int
    strip_count: int
    row_size: int
    piece_rows_start: int
    category_rows_start: int
    sparse_rows_start: int


class LayerRecord(NamedTuple):
    """A layer. Its constants are its activation, then each tile's biases and weights."""

    constants_start: int
    inputs_start: int
    inputs_stop: int
    unit_count: int
    adds_table_rows: int


class Program(NamedTuple):
    """The members of a model. An index of an input is premultiplied by the stride of the inputs."""

    members: NDArray[np.int64]
    member_count: int
    networks: NDArray[np.int64]
    layers: NDArray[np.int64]
    constants: NDArray[np.float32]
    indices: NDArray[np.int64]
    class_count: int
    max_width: int


class Encoding(NamedTuple):
    """An `Encoder`'s treatment of dense numbers and categories.

    Attributes
    ----------
    scalings : ndarray of shape (number_count, 3)
        Each number's center, multiplier and quantile map offset.
    segment_offsets, segments : ndarray
        Each number's range of the quantile map's segments, and each segment's start, the
        reciprocal square root of its width, and its height.
    categories : ndarray of shape (category_count, 3)
        The cell, the cardinality and the first table row, or 0 for a binary feature.
    """

    scalings: NDArray[np.float64]
    number_count: int
    segment_offsets: NDArray[np.int64]
    segments: NDArray[np.float64]
    is_scaled: bool
    indicator_cells: NDArray[np.int64]
    indicator_count: int
    categories: NDArray[np.int64]
    category_count: int


class TableRecord(NamedTuple):
    """A `GroupTable`. Its values begin with a row of zeros, for unknown groups."""

    terms_start: int
    terms_stop: int
    hash_range: int
    slots_start: int
    bucket_count: int
    values_start: int
    first_input: int
    feature_count: int


class Derivation(NamedTuple):
    """All derived features of a model.

    Attributes
    ----------
    token_cells : ndarray
        The cells that identify the groups of any table.
    terms : ndarray of shape (term_count, 2)
        An index into `token_cells`, and its coefficient in a table's hash.
    slots : ndarray
        The hash index of each table, whose values are row numbers.
    operations, scalings : ndarray
        Each arithmetic feature's operator, two cells and input; and its center and multiplier.
    """

    token_cells: NDArray[np.int64]
    token_count: int
    tables: NDArray[np.int64]
    table_count: int
    terms: NDArray[np.int64]
    slots: NDArray[np.int64]
    values: NDArray[np.float32]
    operations: NDArray[np.int64]
    scalings: NDArray[np.float64]
    operation_count: int


class BlockLayout(NamedTuple):
    """The shape of a block's inputs: each has `stride` rows. Text components are copied in."""

    stride: int
    input_count: int
    first_component: int
    component_count: int


class Vocabularies(NamedTuple):
    """The tokens of all text features as a trie of their UTF-8 bytes. Node i is feature i's root.

    Attributes
    ----------
    edges : ndarray
        A hash index from a node and a byte to the next node. The nodes of the tokens follow the
        roots, in order.
    projection : ndarray of shape (token_count, row_size)
    component_offsets : ndarray
        Each feature's range of the components.
    """

    edges: NDArray[np.int64]
    bucket_count: int
    feature_count: int
    token_count: int
    weights: NDArray[np.float32]
    projection: NDArray[np.float32]
    row_size: int
    component_offsets: NDArray[np.int64]
