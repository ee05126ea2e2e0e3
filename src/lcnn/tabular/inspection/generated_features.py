"""The names of a model's derived features, in terms of its columns."""

from lcnn.data.preprocessing.schema import Schema
from lcnn.tabular.features.derived.features import get_derived_features
from lcnn.tabular.inference.ensemble import TabularModel

_OPERATOR_SYMBOLS = {"difference": "-", "ratio": "/", "product": "*", "sum": "+"}


def describe_generated_features(model: TabularModel, schema: Schema) -> list[str]:
    """Describe the arithmetic features, then the tables, of the main network that has any.

    Networks from other folds may have selected other features, which are not listed.
    """
    members = sorted(model.members, key=lambda member: -member.weight)
    for network in (network for member in members for network in member.networks):
        if (features := get_derived_features(network)).n_features:
            break
    names = [schema.columns[index].name for index in features.get_cell_sources(schema)]
    descriptions = [
        f" {_OPERATOR_SYMBOLS[operator]} ".join(names[cell] for cell in cells)
        for operator, cells, *_ in features.arithmetic
    ]
    return descriptions + [
        f"statistics by {' & '.join(names[cell] for cell in table.cell_indices)}"
        for table in features.tables
    ]
