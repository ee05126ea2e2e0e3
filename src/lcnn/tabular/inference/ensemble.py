"""A fitted model as plain arrays, which prediction, the model file and the ONNX export all read."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.engine.blas_threads import acquire_blas_lock
from lcnn.engine.network import Network
from lcnn.tabular.features.derived.features import DerivedFeatures, get_derived_features
from lcnn.tabular.inference.compiled.model import CompiledModel, should_use_kernels
from lcnn.tabular.inference.consistency import Member, check_consistency
from lcnn.tabular.training.config import CandidateConfig
from lcnn.theory.calibration import Calibration

# NumPy processes rows in blocks of at most this size, so that memory use is bounded.
BLOCK_ROWS = 16_384


@dataclass(frozen=True)
class EnsembleMember:
    """Networks trained with one `config` on different folds or seeds. Their logits are averaged."""

    networks: list[Network]
    calibration: Calibration
    config: CandidateConfig
    weight: float = 1.0


@dataclass(frozen=True)
class TabularModel(ABC):
    """An encoder and the networks that read its output. Subclasses combine the logits."""

    encoder: Encoder
    members: list[EnsembleMember]

    @property
    def networks(self) -> list[Network]:
        """The networks of all members."""
        return [network for member in self.members for network in member.networks]

    @cached_property
    def derived_features(self) -> list[DerivedFeatures]:
        """The distinct sets of derived features that the networks read."""
        distinct = dict.fromkeys(map(get_derived_features, self.networks))
        return [features for features in distinct if features.n_features]

    @cached_property
    def n_parameters(self) -> int:
        """The number of stored values that prediction needs."""
        calibration = self._get_mixture_calibration()
        return (
            self.encoder.parameter_count
            + sum(network.n_parameters for network in self.networks)
            + sum(features.n_parameters for features in self.derived_features)
            + sum(_count_calibration_parameters(member.calibration) for member in self.members)
            + (len(self.members) + _count_calibration_parameters(calibration) if calibration else 0)
        )

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached properties from a pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def predict_proba(self, parsed_rows: ParsedRows) -> np.ndarray:
        """Return calibrated probabilities of shape (n_rows, n_classes)."""
        if should_use_kernels(parsed_rows):
            return self._compiled_model.predict_proba(parsed_rows)
        return self.compute_reference_proba(parsed_rows)

    def compute_reference_proba(self, parsed_rows: ParsedRows) -> np.ndarray:
        """Return `predict_proba` as NumPy computes it. This is the definition of the model."""
        starts = range(0, max(1, len(parsed_rows)), BLOCK_ROWS)
        blocks = (parsed_rows.take_rows(slice(start, start + BLOCK_ROWS)) for start in starts)
        return np.concatenate(list(map(self._compute_block_proba, blocks)))

    def check_consistency(self, class_count: int) -> None:
        """Raise ValueError unless the arrays form a model of `class_count` classes."""
        check_consistency(self.encoder, self._list_members(), class_count)

    @abstractmethod
    def _get_mixture_calibration(self) -> Calibration | None:
        """Return the map from the mixture's log-probabilities to the final probabilities."""

    def _compute_block_proba(self, rows: ParsedRows) -> np.ndarray:
        # A steep segment would amplify the rounding errors of scaling in float32.
        features = self.encoder.transform(replace(rows, numbers=rows.numbers.astype(np.float64)))
        inputs = {derived: derived.append_to(features, rows) for derived in self.derived_features}

        def compute_member_proba(member: EnsembleMember) -> np.ndarray:
            logits = [
                network.compute_logits(inputs.get(get_derived_features(network), features))
                for network in member.networks
            ]
            return member.calibration.compute_probabilities(np.mean(logits, axis=0))

        with acquire_blas_lock(n_multiplications=len(rows) * self.n_parameters):
            mixture: Any = sum(m.weight * compute_member_proba(m) for m in self.members)
        calibration = self._get_mixture_calibration()
        return calibration.compute_probabilities(np.log(mixture)) if calibration else mixture

    @cached_property
    def _compiled_model(self) -> CompiledModel:
        return CompiledModel(self.encoder, self._list_members())

    def _list_members(self) -> list[Member]:
        members: list[Member] = [(m.networks, m.calibration, m.weight) for m in self.members]
        if calibration := self._get_mixture_calibration():
            members.append(([], calibration, 1.0))
        return members


@dataclass(frozen=True)
class SingleNetworkModel(TabularModel):
    """A model with one member, which has one network."""

    def _get_mixture_calibration(self) -> None:
        return None


@dataclass(frozen=True)
class EnsembleModel(TabularModel):
    """A weighted mixture of its members' probabilities.

    A mixture is less confident than its members, so `calibration` maps its log-probabilities to
    the final probabilities.
    """

    calibration: Calibration

    def _get_mixture_calibration(self) -> Calibration:
        return self.calibration


def _count_calibration_parameters(calibration: Calibration) -> int:
    """Count the penalty, the two coefficients and the class offsets."""
    return 3 + len(calibration.offsets)
