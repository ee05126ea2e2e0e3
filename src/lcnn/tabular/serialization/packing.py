"""A `TabularModel` as entries of a model file's header and as named arrays.

Every string key in this module is part of the file format.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.quantile_map import QuantileMap
from lcnn.data.preprocessing.schema import Schema
from lcnn.engine.network import Network
from lcnn.tabular.features.derived.features import (
    DerivedFeatures,
    attach_derived_features,
    get_derived_features,
)
from lcnn.tabular.features.piecewise_linear import PiecewiseLinearGenerator, get_feature_generator
from lcnn.tabular.inference.ensemble import (
    EnsembleMember,
    EnsembleModel,
    SingleNetworkModel,
    TabularModel,
)
from lcnn.tabular.inference.merged_model import MergedModel
from lcnn.tabular.serialization.derived_features import (
    pack_derived_features,
    unpack_derived_features,
)
from lcnn.tabular.serialization.text import pack_text_encoders, unpack_text_encoders
from lcnn.tabular.training.config import PARAMETER_CONSTRAINTS, CandidateConfig, Params
from lcnn.theory.calibration import Calibration

type Header = dict[str, Any]
type Arrays = dict[str, np.ndarray]

# File key -> the name and dtype of a field of `Encoder`. An empty array is omitted from the file.
_ENCODER_ARRAYS = {
    "encoder.centre": ("center", np.float64),
    "encoder.multiplier": ("multiplier", np.float64),
    "encoder.flagged": ("missing_indicator_indices", np.int32),
    "encoder.cardinalities": ("cardinalities", np.int32),
    "encoder.sparse_columns": ("sparse_feature_indices", np.int32),
}
# File key -> field of `QuantileMap`. All are omitted if no feature is mapped.
_QUANTILE_MAP_ARRAYS = {
    "encoder.knot_features": "knot_features",
    "encoder.knot_inputs": "knot_inputs",
    "encoder.knot_outputs": "knot_outputs",
}


def pack_model(model: TabularModel) -> tuple[Header, Arrays]:
    """Return the header entries and the arrays that describe `model`."""
    encoder, arrays = model.encoder, {}
    for key, (name, _) in _ENCODER_ARRAYS.items():
        if (array := getattr(encoder, name)) is not None and len(array):
            arrays[key] = array
    if len(encoder.quantile_map.knot_features):
        arrays |= {
            key: getattr(encoder.quantile_map, name) for key, name in _QUANTILE_MAP_ARRAYS.items()
        }
    arrays |= pack_text_encoders(encoder.text_encoders)
    for member_index, member in enumerate(model.members):
        for network_index, network in enumerate(member.networks):
            arrays |= _pack_network(network, prefix=f"{member_index}.{network_index}.")
    header: Header = {
        "encoder": {
            "clip": encoder.is_scaled,
            "sparse": encoder.sparse_feature_indices is not None,
        },
        "calibration": model.calibration.to_json() if isinstance(model, EnsembleModel) else None,
        "members": [_pack_member(member, model.derived_features) for member in model.members],
    }
    if isinstance(model, MergedModel):
        header["merged"] = {
            "params": {
                name: getattr(model.members[0].config, name) for name in PARAMETER_CONSTRAINTS
            },
            "members": list(map(_pack_member_mixing, model.source_members)),
        }
    for index, features in enumerate(model.derived_features):
        entry, table_arrays = pack_derived_features(features, prefix=f"derived.{index}.")
        header.setdefault("derived", []).append(entry)
        arrays |= table_arrays
    return header, arrays


def unpack_model(header: Header, arrays: Arrays) -> tuple[Schema, TabularModel]:
    """Return the schema and the model that a model file's `header` and `arrays` describe."""
    schema, encoder = Schema.from_json(header["schema"]), _unpack_encoder(header["encoder"], arrays)
    text_encoders = unpack_text_encoders(arrays, len(schema.text_feature_sources))
    encoder = replace(encoder, text_encoders=text_encoders)
    # SciPy does not check sparse indices, so a mismatch would read out of bounds.
    if not np.array_equal(schema.cardinalities, encoder.cardinalities):
        raise ValueError(
            f"encoder.cardinalities={encoder.cardinalities.tolist()} does not match the schema's "
            f"category counts {list(schema.cardinalities)}."
        )
    derived_features = [
        unpack_derived_features(entry, arrays, prefix=f"derived.{index}.")
        for index, entry in enumerate(header.get("derived", []))
    ]

    def unpack_members(headers: list[Header], all_params: list[Params]) -> list[EnsembleMember]:
        return [
            _unpack_member(member_header, params, arrays, index, derived_features)
            for index, (member_header, params) in enumerate(zip(headers, all_params, strict=True))
        ]

    model: TabularModel
    if merged := header.get("merged"):
        model = MergedModel(
            encoder,
            unpack_members(header["members"], [merged["params"]]),
            Calibration.from_json(header["calibration"]),
            source_members=unpack_members(merged["members"], _get_member_params(header)),
        )
    else:
        members = unpack_members(header["members"], _get_member_params(header))
        model = SingleNetworkModel(encoder, members)
        if header["kind"] != "network":
            model = EnsembleModel(encoder, members, Calibration.from_json(header["calibration"]))
    model.check_consistency(len(header["classes"]))
    return schema, model


def get_fingerprint_row_count(header: Header) -> int | None:
    """Return the `fingerprint_row_count_` of a saved estimator, which only compression sets."""
    return header["findings"].get("compression_", {}).get("n_training_rows")


def _pack_member_mixing(member: EnsembleMember) -> Header:
    return {
        "weight": member.weight,
        "calibration": member.calibration.to_json(),
        "n_networks": len(member.networks),
    }


def _pack_member(member: EnsembleMember, derived_features: list[DerivedFeatures]) -> Header:
    header = _pack_member_mixing(member) | {
        "activation": member.networks[0].activation,
        "n_layers": len(member.networks[0].weights),
    }
    if member.networks[0].reads_tokens:
        header["tokens"] = True
    indices = {features: index for index, features in enumerate(derived_features)}
    derived_indices = [indices.get(get_derived_features(network)) for network in member.networks]
    if any(index is not None for index in derived_indices):
        header["derived"] = derived_indices
    return header


def _pack_network(network: Network, prefix: str) -> Arrays:
    # The biases are the last row: a single array per layer keeps small files small.
    layers = map(np.vstack, zip(network.weights, network.biases, strict=True))
    arrays = {f"layer{layer_index}": layer for layer_index, layer in enumerate(layers)}
    arrays |= get_feature_generator(network).to_arrays()
    return {prefix + key: array for key, array in arrays.items()}


def _unpack_encoder(encoder_header: Header, arrays: Arrays) -> Encoder:
    fields: dict[str, Any] = {
        name: arrays.get(key, np.empty(0, dtype)) for key, (name, dtype) in _ENCODER_ARRAYS.items()
    }
    if not encoder_header["sparse"]:
        fields["sparse_feature_indices"] = None
    fields["quantile_map"] = QuantileMap(
        **{name: arrays[key] for key, name in _QUANTILE_MAP_ARRAYS.items() if key in arrays}
    )
    return Encoder(**fields, is_scaled=encoder_header["clip"])


def _get_member_params(header: Header) -> list[Params]:
    """Return the parameters of each member, which format 1 stores apart from the members."""
    if header["kind"] == "network":
        return [header["params"]]
    cv_results = header["findings"]["cv_results_"]
    return [cv_results["params"][index] for index in np.flatnonzero(cv_results["weight"])]


def _unpack_member(
    member_header: Header,
    params: Params,
    arrays: Arrays,
    member_index: int,
    derived_features: list[DerivedFeatures],
) -> EnsembleMember:
    networks = [
        _unpack_network(member_header, arrays, prefix=f"{member_index}.{network_index}.")
        for network_index in range(member_header["n_networks"])
    ]
    for network_index, index in enumerate(member_header.get("derived", [])):
        if index is not None:
            network = networks[network_index]
            networks[network_index] = attach_derived_features(network, derived_features[index])
    calibration = Calibration.from_json(member_header["calibration"])
    # `set_params` may have been called between fitting and saving. So `params` are not validated,
    # which could make a usable model unloadable, and the loss comes from the fitted calibration.
    config_fields = {name: params[name] for name in PARAMETER_CONSTRAINTS if name in params}
    config = replace(CandidateConfig(**config_fields), loss=calibration.loss)
    return EnsembleMember(networks, calibration, config, member_header["weight"])


def _unpack_network(member_header: Header, arrays: Arrays, prefix: str) -> Network:
    layers = [arrays[f"{prefix}layer{index}"] for index in range(member_header["n_layers"])]
    return Network(
        [layer[:-1] for layer in layers],
        [layer[-1] for layer in layers],
        member_header["activation"],
        PiecewiseLinearGenerator.from_arrays(arrays, prefix).encoding,
        reads_tokens=member_header.get("tokens", False),
    )
