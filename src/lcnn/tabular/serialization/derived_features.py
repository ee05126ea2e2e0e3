"""`DerivedFeatures` as an entry of a model file's header and as named arrays.

Every string key in this module is part of the file format.
"""

from typing import Any

import numpy as np

from lcnn.tabular.features.derived.arithmetic import ArithmeticFeature
from lcnn.tabular.features.derived.features import DerivedFeatures
from lcnn.tabular.features.derived.group_tables import GroupTable


def pack_derived_features(
    features: DerivedFeatures, prefix: str
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header entry of `features`, and its arrays with names that start with `prefix`."""
    arrays = {}
    for table_index, table in enumerate(features.tables):
        arrays[f"{prefix}{table_index}.hashes"] = table.hashes
        arrays[f"{prefix}{table_index}.values"] = table.values
    header = {
        "numbers": list(features.numeric_indices),
        "codes": list(features.categorical_indices),
        "tables": [
            {"cells": list(table.cell_indices), "hash_range": table.hash_range}
            for table in features.tables
        ],
        "arithmetic": [
            {
                "operator": feature.operator,
                "cells": list(feature.cell_indices),
                "center": feature.center,
                "multiplier": feature.multiplier,
            }
            for feature in features.arithmetic
        ],
    }
    return header, arrays


def unpack_derived_features(
    header: dict[str, Any], arrays: dict[str, np.ndarray], prefix: str
) -> DerivedFeatures:
    """Invert `pack_derived_features`."""
    tables = tuple(
        GroupTable(
            tuple(entry["cells"]),
            entry["hash_range"],
            arrays[f"{prefix}{table_index}.hashes"],
            arrays[f"{prefix}{table_index}.values"],
        )
        for table_index, entry in enumerate(header["tables"])
    )
    arithmetic = tuple(
        ArithmeticFeature(
            entry["operator"], tuple(entry["cells"]), entry["center"], entry["multiplier"]
        )
        for entry in header["arithmetic"]
    )
    return DerivedFeatures(tuple(header["numbers"]), tuple(header["codes"]), tables, arithmetic)
