"""The background rows of an explanation: a small sample that represents a larger table."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.data.summary.table_summary import TableSummary
from lcnn.tabular.inference.ensemble import TabularModel
from lcnn.tabular.inference.fitted_model import FittedModel, get_training_summary

MAX_GIVEN_ROW_COUNT = 256
_CANDIDATE_COUNT = 1024
# The default background has about this many cells, within the limits on its rows.
_CELL_COUNT = 2048
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 8, 64

_default_backgrounds: WeakKeyDictionary[TableSummary, ParsedRows] = WeakKeyDictionary()


def get_default_background(model: FittedModel) -> ParsedRows:
    """Return synthetic rows like the training rows, with about the same mean prediction."""
    summary = get_training_summary(model, "Pass a background table, such as the training rows")
    if (background := _default_backgrounds.get(summary)) is None:
        candidates = summary.sample_rows(model.schema_, _CANDIDATE_COUNT, np.random.default_rng(0))
        row_count = np.clip(_CELL_COUNT // len(summary.loadings), _MIN_ROW_COUNT, _MAX_ROW_COUNT)
        mean_proba = summary.mean_probabilities
        if model.schema_.text_feature_sources:  # The texts are empty, unlike the training rows'.
            mean_proba = model.model_.predict_proba(candidates).mean(axis=0)
        background = _select_rows(model.model_, candidates, row_count, mean_proba)
        _default_backgrounds[summary] = background
    return background


def reduce_background(model: TabularModel, rows: ParsedRows) -> ParsedRows:
    """Return `rows`, or a representative `MAX_GIVEN_ROW_COUNT` of them."""
    if len(rows) <= MAX_GIVEN_ROW_COUNT:
        return rows
    mean_proba = model.predict_proba(rows.take_rows(sample_row_indices(len(rows)))).mean(axis=0)
    candidates = rows.take_rows(sample_row_indices(len(rows), 2 * _CANDIDATE_COUNT))
    return _select_rows(model, candidates, MAX_GIVEN_ROW_COUNT, mean_proba)


def _select_rows(
    model: TabularModel, candidates: ParsedRows, row_count: int, mean_proba: np.ndarray
) -> ParsedRows:
    """Greedily match the candidates' mean inputs and `mean_proba`, by kernel herding."""
    features = model.encoder.transform(candidates)
    dense = features.dense.astype(np.float64)
    dense = (dense - dense.mean(axis=0)) / dense.std(axis=0).clip(1e-6)
    # The squares keep the spread of each input, which matching the means alone would shrink.
    kernel = dense @ dense.T + (magnitudes := np.abs(dense)) @ magnitudes.T
    if features.sparse is not None:
        kernel += 4 * sparse.csr_array(features.sparse @ features.sparse.T).toarray()
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    deviations = model.predict_proba(candidates) - mean_proba
    # The predictions weigh as much as all inputs together.
    proba_weight = max(kernel.trace(), 1e-9) / max(np.square(deviations).sum(), 1e-9)
    kernel += proba_weight * deviations @ deviations.T
    # What each candidate would add to the squared norm of the selected rows' total deviation.
    costs, selected = kernel.diagonal().copy(), []
    for _ in range(row_count):
        selected.append(best := costs.argmin())
        costs += 2 * kernel[best]
        costs[best] = np.inf
    return candidates.take_rows(np.sort(selected))
