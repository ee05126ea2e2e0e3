"""The records that the search produces."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lcnn.data.sampling.splitting import Fold
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.network import Network
from lcnn.tabular.training.config import CandidateConfig, Params


class FoldResult(NamedTuple):
    """A network fitted on a fold's training rows, and its logits on the fold's test rows."""

    network: Network
    test_logits: np.ndarray
    fit_seconds: float


@dataclass(eq=False)
class Candidate:
    """One configuration in the search, with its results by fold index."""

    index: int  # Its row in `cv_results_`, and part of its networks' seeds.
    params: Params  # As specified, without the defaults that `config` adds.
    config: CandidateConfig
    cost: float  # The estimated seconds to fit one fold.
    fold_results: dict[int, FoldResult] = field(default_factory=dict)
    error: ValueError | None = None  # Why a fit failed, if one did.


@dataclass(frozen=True)
class SearchResult:
    """The outcome of a search, from which the ensemble is selected."""

    dataset: EncodedDataset
    folds: list[Fold]
    candidates: list[Candidate]
    finalists: list[Candidate]  # The candidates that were fitted on every fold.
    used_screening: bool  # Whether the finalists were selected by their scores on the first fold.
