"""`CompiledTextEncoder`, which tokenizes normalized text in a kernel."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from lcnn.data.preprocessing.text_encoder import TextEncoder
from lcnn.engine.kernels.arrays import allocate_aligned
from lcnn.engine.kernels.state import LANES
from lcnn.engine.native.library import NativeLibrary
from lcnn.tabular.inference.compiled.hash_index import build_hash_index
from lcnn.tabular.inference.kernels.layout import Vocabularies

TEXT_LIBRARY = NativeLibrary("lcnn.tabular.inference.kernels.text")
# Two character n-grams, a word and a pair can start at one byte.
_MAX_TOKENS_PER_BYTE = 4


class CompiledTextEncoder:
    """The `encoders` of all text features. Components are computed only if `needs_components`."""

    def __init__(self, encoders: Sequence[TextEncoder], needs_components: bool) -> None:
        self.token_count = sum(len(encoder.tokens) for encoder in encoders)
        widths = [encoder.projection.shape[1] * needs_components for encoder in encoders]
        self.component_count, row_size = sum(widths), max(widths) + -max(widths) % LANES
        projection, weights = (
            allocate_aligned(self.token_count, row_size),
            allocate_aligned(self.token_count),
        )
        start = 0
        for encoder, width in zip(encoders, widths, strict=True):
            rows = slice(start, start := start + len(encoder.tokens))
            projection[rows, :width], weights[rows] = encoder.projection[:, :width], encoder.weights
        vocabularies = Vocabularies(
            *_build_trie(encoders),
            len(encoders),
            self.token_count,
            weights,
            projection,
            row_size,
            np.cumsum([0, *widths], dtype=np.int64),
        )
        self._encode_lines = TEXT_LIBRARY.get_function("encode_lines").bind(vocabularies)

    def encode_texts(self, texts: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the tokens' CSR row offsets, indices and values, and the flat components."""
        lines = (" " + " \n ".join(texts.ravel().tolist()) + " \n").encode()
        capacity = min(_MAX_TOKENS_PER_BYTE * len(lines), len(texts) * self.token_count + 1)
        outputs = (
            np.empty(len(texts) + 1, np.int64),
            np.empty(capacity, np.int32),
            np.empty(capacity, np.float32),
            np.empty(len(texts) * self.component_count + LANES, np.float32),
        )
        counts = np.zeros(self.token_count, np.int32)
        self._encode_lines(np.frombuffer(lines, np.uint8), len(texts), counts, capacity, *outputs)
        return outputs


def _build_trie(encoders: Sequence[TextEncoder]) -> tuple[np.ndarray, int]:
    """Return the hash index of the edges. Nodes are numbered: roots, tokens, other prefixes."""
    prefixes = [(root, b"") for root in range(len(encoders))]
    for root, encoder in enumerate(encoders):
        prefixes += [(root, token.encode()) for token in encoder.tokens]
    nodes = {prefix: node for node, prefix in enumerate(prefixes)}
    keys = []
    for root, text in islice(prefixes, len(encoders), None):  # It also visits what it appends.
        if (parent := (root, text[:-1])) not in nodes:
            nodes[parent] = len(prefixes)
            prefixes.append(parent)
        keys.append(nodes[parent] << 8 | text[-1])
    return build_hash_index(np.array(keys), np.arange(len(encoders), len(prefixes)))
