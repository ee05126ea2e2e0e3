"""`CompiledModel`, which runs a model's forward pass in the kernels, on several threads."""

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count

import numpy as np

from lcnn.common.lazy_modules import sparse
from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.engine.blas_threads import get_blas_thread_count
from lcnn.engine.kernels.state import LANES
from lcnn.engine.native.library import NativeLibrary
from lcnn.engine.network import Network
from lcnn.tabular.features.derived.features import NO_DERIVED_FEATURES, get_derived_features
from lcnn.tabular.inference.compiled.features import pack_derived_features, pack_encoder
from lcnn.tabular.inference.compiled.program import FirstLayerInputs, ProgramBuilder
from lcnn.tabular.inference.compiled.text import TEXT_LIBRARY, CompiledTextEncoder
from lcnn.tabular.inference.consistency import Member, check_consistency
from lcnn.tabular.inference.kernels.layout import BlockLayout

FORWARD_PASS_LIBRARY = NativeLibrary("lcnn.tabular.inference.kernels.forward_pass")

# While the kernels are not in the disk cache, this many calls of a process do without them, if each
# has few rows. A short-lived process then never waits for the compiler.
_MAX_UNCOMPILED_CALLS, _MAX_UNCOMPILED_ROWS = 16, 20_000
# A block's inputs fit the L2 cache. An odd number of panels spreads them over the cache's sets.
_MAX_BLOCK_PANELS, _MAX_BLOCK_VALUES = 25, 2**15
# A chunk is the rows of one call to a kernel. The limits bound its memory and its time.
_MAX_CHUNK_ROWS, _MAX_CHUNK_VALUES, _MAX_CHUNK_COST = 8000, 2**16, 2**26
# Starting a thread takes about as long as half of these multiply-adds.
_MIN_THREAD_COST = 2**25
# The multiply-adds that take as long as encoding an input or calibrating a logit, and as a text.
_VALUE_COST, _TEXT_COST = 100, 50_000
_NO_SPARSE_INPUTS = tuple(np.empty(0, dtype) for dtype in ("i8", "i4", "f4", "f4"))

_call_counter = count()


def should_use_kernels(rows: ParsedRows) -> bool:
    """Return whether to predict `rows` in the kernels. If so, they are loaded."""
    libraries = [FORWARD_PASS_LIBRARY, TEXT_LIBRARY][: 2 if rows.texts.shape[1] else 1]
    is_worth_loading = (
        len(rows) > _MAX_UNCOMPILED_ROWS
        or next(_call_counter) >= _MAX_UNCOMPILED_CALLS
        or not any(library.needs_compilation() for library in libraries)
    )
    return is_worth_loading and all(map(_try_loading, libraries))


@cache
def _try_loading(library: NativeLibrary) -> bool:
    """Return whether `library` works. Prediction must not depend on running the compiler."""
    try:
        library.load()
    except (ImportError, OSError, RuntimeError) as error:
        message = (
            f"Predictions use NumPy, which is slower, because the kernels are unavailable: {error}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return False
    return True


class CompiledModel:
    """A model in the form that the kernels read. It is immutable, so threads can share it.

    A row's cells are its dense numbers, the sparse numbers that derived features read, and its
    category codes. Its inputs are the encoder's dense inputs, a table row for each one-hot feature,
    the text components, and each set of derived features.
    """

    def __init__(self, encoder: Encoder, members: Sequence[Member]) -> None:
        networks = [network for member_networks, *_ in members for network in member_networks]
        derived_sets = dict.fromkeys([NO_DERIVED_FEATURES, *map(get_derived_features, networks)])
        self._encoder, self._class_count = encoder, max(2, len(networks[0].biases[-1]))
        check_consistency(encoder, members, self._class_count)
        self._text_encoder, component_count = None, 0
        if encoder.text_encoders:
            needs_components = not all(network.reads_tokens for network in networks)
            self._text_encoder = CompiledTextEncoder(encoder.text_encoders, needs_components)
            component_count = self._text_encoder.component_count
        counts = [encoder.dense_input_count, len(encoder.one_hot_feature_indices), component_count]
        counts += [features.n_features for features in derived_sets]
        dense_inputs, category_inputs, component_inputs, *derived_inputs = np.split(
            np.arange(sum(counts)), np.cumsum(counts[:-1])
        )
        inputs_by_set = dict(zip(derived_sets, derived_inputs, strict=True))

        def locate_inputs(network: Network) -> FirstLayerInputs:
            return FirstLayerInputs(
                np.concatenate([dense_inputs, inputs_by_set[get_derived_features(network)]]),
                len(encoder.center) - encoder.dense_number_count,
                category_inputs,
                encoder.one_hot_offsets,
                component_inputs,
                [text_encoder.projection for text_encoder in encoder.text_encoders],
            )

        stride = LANES * min(_MAX_BLOCK_VALUES // (LANES * sum(counts) + 1) | 1, _MAX_BLOCK_PANELS)
        builder = ProgramBuilder(self._class_count, sum(counts), stride)
        for member_networks, calibration, weight in members:
            located_networks = [(network, locate_inputs(network)) for network in member_networks]
            builder.add_member(located_networks, calibration, weight)
        program = builder.build_program()

        derived_numbers = (i for features in derived_sets for i in features.numeric_indices)
        self._number_indices = sorted({*range(encoder.dense_number_count), *derived_numbers})
        number_cells = {index: cell for cell, index in enumerate(self._number_indices)}
        self._cell_count = len(number_cells) + len(encoder.cardinalities)
        code_cells = range(len(number_cells), self._cell_count)
        derivation = pack_derived_features(inputs_by_set, number_cells, code_cells)
        self._predict_rows = FORWARD_PASS_LIBRARY.get_function("predict_rows").bind(
            BlockLayout(stride, builder.input_count, sum(counts[:2]), component_count),
            pack_encoder(encoder, len(number_cells)),
            derivation,
            program,
        )
        # The inputs, the logits and the mixture; then either two layers or 64-bit temporaries.
        self._workspace_size = LANES + (builder.input_count + 2 * self._class_count) * stride
        self._workspace_size += 2 * max(
            program.max_width * LANES, (derivation.token_count + 1) * stride
        )
        self._row_cost = builder.row_cost + _TEXT_COST * len(encoder.text_encoders)
        self._row_cost += _VALUE_COST * (sum(counts) + len(members) * self._class_count)
        chunk_rows = min(
            _MAX_CHUNK_ROWS,
            _MAX_CHUNK_VALUES // (self._cell_count + 1),
            _MAX_CHUNK_COST // self._row_cost,
        )
        self._chunk_rows = max(chunk_rows, _MAX_BLOCK_PANELS * LANES) // stride * stride

    def predict_proba(self, rows: ParsedRows) -> np.ndarray:
        """Return the probabilities of `rows`, using at most as many threads as BLAS may."""
        row_count = len(rows)
        probabilities = np.empty((row_count, self._class_count))
        thread_count = row_count * self._row_cost // _MIN_THREAD_COST
        thread_count = min(thread_count, get_blas_thread_count()) if thread_count > 1 else 1
        # Each thread gets the same number of chunks.
        chunk_count = thread_count * (row_count // (thread_count * self._chunk_rows) + 1)
        chunk_rows = row_count // chunk_count + 1
        chunk_rows += -chunk_rows % LANES
        starts = iter(range(0, row_count, chunk_rows))  # Each thread takes the next chunk.
        arguments = rows, starts, chunk_rows, probabilities
        if thread_count == 1:
            self._predict_chunks(*arguments)
            return probabilities
        # A pool that outlived the call would not survive a fork.
        with ThreadPoolExecutor(thread_count - 1) as pool:
            futures = [
                pool.submit(self._predict_chunks, *arguments) for _ in range(1, thread_count)
            ]
            self._predict_chunks(*arguments)
        for future in futures:
            future.result()
        return probabilities

    def _predict_chunks(
        self, rows: ParsedRows, starts: Iterator[int], chunk_rows: int, probabilities: np.ndarray
    ) -> None:
        """Fill the chunks of `probabilities` that begin at `starts`."""
        cells = np.zeros((self._cell_count, chunk_rows))
        workspace = np.empty(self._workspace_size, np.float32)
        number_count = len(self._number_indices)
        try:
            for start in starts:
                chunk_slice = slice(start, start + chunk_rows)
                chunk = rows if len(rows) <= chunk_rows else rows.take_rows(chunk_slice)
                cells[:number_count, : len(chunk)] = self._select_numbers(chunk).T
                cells[number_count:, : len(chunk)] = chunk.codes.T
                self._predict_rows(
                    *(cells, chunk_rows, len(chunk), workspace, probabilities[chunk_slice]),
                    *self._encode_sparse_inputs(chunk),
                )
        finally:
            deque(starts, maxlen=0)  # After an error or Ctrl-C, this stops the other threads.

    def _select_numbers(self, rows: ParsedRows) -> np.ndarray:
        numbers = rows.numbers
        if not self._number_indices:
            return np.empty((len(rows), 0))
        if numbers.shape[1] > len(self._number_indices):
            numbers = numbers[:, self._number_indices]
        return numbers if isinstance(numbers, np.ndarray) else numbers.toarray()

    def _encode_sparse_inputs(self, rows: ParsedRows) -> tuple[np.ndarray, ...]:
        """Return the CSR arrays of the sparse numbers and the tokens, then the text components."""
        inputs = _NO_SPARSE_INPUTS
        if self._text_encoder:
            inputs = self._text_encoder.encode_texts(rows.texts)
        if self._encoder.sparse_feature_indices is None:
            return inputs
        matrix = self._encoder.encode_sparse_numbers(rows.numbers.astype(np.float64))
        if self._text_encoder:
            tokens = sparse.csr_array(
                inputs[2::-1], shape=(len(rows), self._text_encoder.token_count)
            )
            matrix = sparse.hstack([matrix, tokens], format="csr")
        return (
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.int32),
            matrix.data,
            inputs[3],
        )
