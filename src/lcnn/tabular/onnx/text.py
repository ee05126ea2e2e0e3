"""The ONNX nodes of text columns: from raw strings to token values, components and codes.

A Scan node handles one cell at a time, so one long cell does not pad the rest of its batch.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from lcnn.data.columns.text import TextColumn
from lcnn.data.preprocessing.text_encoder import LENGTH_EXPONENT, TextEncoder
from lcnn.tabular.onnx.graph_builder import FLOAT, INT64, GraphBuilder

# Folding turns control characters into spaces, so these cannot occur in normalized text.
_START, _END = "\x02", "\x03"
_PADDING = -1


class TextTensors(NamedTuple):
    """The tensors of one text column, each with a row for each cell.

    Attributes
    ----------
    encoder : TextEncoder
    token_indices, token_values : str
        The tokens that occur in the batch, and their values. For one row, these are few.
    category_indices : str or None
        The code plus 1, so 0 if unseen, or None if the column has no categories.
    """

    encoder: TextEncoder
    token_indices: str
    token_values: str
    category_indices: str | None

    def select_rows(self, graph: GraphBuilder, weights: np.ndarray) -> str:
        """Return the float32 rows of `weights`, one for each token, that `token_values` need."""
        table = graph.add_node("Cast", np.pad(weights, [(0, 1), (0, 0)]), to=FLOAT)
        return graph.add_node("Gather", table, self.token_indices)


class TextInputs(NamedTuple):
    """The text `columns`, and a tensor of all their `components`, if they have any."""

    columns: Sequence[TextTensors] = ()
    components: str | None = None

    @classmethod
    def from_columns(cls, graph: GraphBuilder, columns: Sequence[TextTensors]) -> Self:
        """Add the nodes of the components."""
        components = [
            graph.add_node("MatMul", column.token_values, column.select_rows(graph, projection))
            for column in columns
            if (projection := column.encoder.projection).size
        ]
        return cls(columns, graph.concatenate_columns(components) if components else None)

    def count_inputs(self, reads_tokens: bool) -> int:
        """Return the number of a network's inputs that come from text."""
        shapes = [column.encoder.projection.shape for column in self.columns]
        return sum(width + token_count * reads_tokens for token_count, width in shapes)

    def add_products(self, graph: GraphBuilder, weights: np.ndarray, z: str) -> str:
        """Return `z` plus the text inputs times `weights`, whose rows for tokens are optional."""
        rows, weights = np.split(weights, [self.count_inputs(reads_tokens=False)])
        if self.components:
            z = graph.add_node("Gemm", self.components, rows, z)
        for column in self.columns:
            rows, weights = np.split(weights, [len(column.encoder.tokens)])
            if len(rows):
                z = graph.add_node("Gemm", column.token_values, column.select_rows(graph, rows), z)
        return z


def add_text_nodes(
    graph: GraphBuilder, cells: str, column: TextColumn, encoder: TextEncoder
) -> TextTensors:
    """Encode `cells`, a string tensor of shape (rows, 1), as `column` and `encoder` do."""
    is_missing = graph.add_node("RegexFullMatch", cells, pattern=column.missing_pattern)
    space = np.array([" "], object)
    cells = graph.add_node("Where", is_missing, space, cells)
    cells = graph.add_node("StringConcat", graph.add_node("StringConcat", space, cells), space)
    # The empty text comes last, so its index is the code of a missing value.
    values = [*(f" {category} " for category in column.categories), " "]
    substrings = [*encoder.tokens, " ", *(_START + value + _END for value in values)]

    def add_cell_nodes(body: GraphBuilder, cell: str) -> str:
        return _add_substring_counts(body, _add_code_points(body, cell, column), substrings)

    counts, token_count = (
        graph.map_strings(cells, add_cell_nodes, len(substrings)),
        len(encoder.tokens),
    )
    totals = graph.add_node("ReduceSum", counts, np.array([0]), keepdims=0)
    # These include the space, which has the weight 0, so the products are never empty.
    indices = graph.add_node("Reshape", graph.add_node("NonZero", totals), np.array([-1]))
    word_counts = graph.add_scaler(graph.gather_columns(counts, [token_count]), 1, offset=1)
    factors = graph.add_node("Pow", graph.add_node("Max", word_counts, 1.0), -LENGTH_EXPONENT)
    counts = graph.add_node("Gather", counts, indices, axis=1)
    category_indices = None
    if column.categories:
        codes = (np.arange(len(substrings), dtype=np.float32) - token_count).clip(0)[:, None]
        category_indices = graph.add_node(
            "MatMul", counts, graph.add_node("Gather", codes, indices)
        )
        category_indices = graph.add_node("Cast", category_indices, to=INT64)
    indices = graph.add_node("Min", indices, np.int64(token_count))
    weights = graph.add_node("Gather", np.append(encoder.weights, np.float32(0)), indices)
    tokens = graph.add_node("Log", graph.add_scaler(counts, 1, offset=-1))
    tokens = graph.add_node("Mul", graph.add_node("Mul", tokens, weights), factors)
    return TextTensors(encoder, indices, tokens, category_indices)


def _add_code_points(graph: GraphBuilder, cell: str, column: TextColumn) -> str:
    """Return the code points of the normalized `cell`, with a space and a mark at each end."""
    folded_by_character = column.word_splitter.list_foldings()
    foldings = [" ", *folded_by_character.values()]
    table = np.full((len(foldings), max(map(len, foldings))), _PADDING)
    for row, folded in zip(table, foldings, strict=True):
        row[: len(folded)] = list(map(ord, folded))
    characters = graph.add_node(
        "Tokenizer", cell, mark=0, mincharnum=1, pad_value="", separators=[""]
    )
    table_rows = graph.add_node(
        "LabelEncoder",
        characters,
        keys_strings=list(folded_by_character),
        values_int64s=list(range(1, len(foldings))),
        default_int64=0,
    )
    points = graph.add_node("Reshape", graph.add_node("Gather", table, table_rows), np.array([-1]))
    is_character = graph.add_node("Greater", points, np.int64(_PADDING))
    points = graph.add_node("Compress", points, is_character, axis=0)
    start, end = np.array([[ord(_START)], [ord(_END)]])
    previous_points = graph.add_node("Concat", start, graph.slice_first_axis(points, 0, -1), axis=0)
    is_space = graph.add_node("Equal", points, np.int64(ord(" ")))
    is_repeated = graph.add_node("And", is_space, graph.add_node("Equal", points, previous_points))
    points = graph.add_node("Compress", points, graph.add_node("Not", is_repeated), axis=0)
    return graph.add_node("Concat", start, points, end, axis=0)


def _add_substring_counts(graph: GraphBuilder, code_points: str, substrings: Sequence[str]) -> str:
    """Return the number of occurrences of each of `substrings` in `code_points`."""
    lengths = np.array(list(map(len, substrings)))
    order = np.argsort(lengths, kind="stable").tolist()
    # The pool lists the substrings by length, and `ngram_counts` gives where each length starts.
    pool_offsets = np.cumsum(np.bincount(lengths, weights=lengths).astype(int))[:-1]
    return graph.add_node(
        "TfIdfVectorizer",
        code_points,
        mode="TF",
        min_gram_length=1,
        max_gram_length=int(lengths.max()),
        max_skip_count=0,
        ngram_counts=pool_offsets.tolist(),
        ngram_indexes=order,
        pool_int64s=list(map(ord, chain.from_iterable(substrings[index] for index in order))),
    )
