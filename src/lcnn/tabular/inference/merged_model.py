"""An ensemble that the search has replaced with one network."""

from dataclasses import dataclass

from lcnn.tabular.inference.ensemble import EnsembleMember, EnsembleModel, TabularModel


@dataclass(frozen=True)
class MergedModel(EnsembleModel):
    """A model whose only member reproduces the mixture of `source_members`.

    Those have no networks. Compression refits them on its folds, as it does any model's members.
    """

    source_members: list[EnsembleMember]


def get_source_members(model: TabularModel) -> list[EnsembleMember]:
    """Return the members of `model` that were trained on labels, whether or not it was merged."""
    return model.source_members if isinstance(model, MergedModel) else model.members
