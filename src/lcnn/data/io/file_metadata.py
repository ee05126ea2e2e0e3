"""The type of `metadata_`: what a model stores about its training file."""

from typing import TypedDict


class TrainingFileMetadata(TypedDict, total=False):
    """What is needed to read later files as the training file was read.

    The keys are keys of the model file format, so they cannot be renamed. A model that was fitted
    in Python has none of them.

    Attributes
    ----------
    target : str
        Name of the label column.
    columns : list of str
        Names of all columns in file order, including the target and dropped columns.
    header : bool
        Whether the file had a header row.
    encoding : str or None
        Text encoding of the file, or None for a binary format.
    missing_labels : list of str
        Tokens of the label column that mean a missing label.
    first_index : int
        Index of the first LIBSVM feature, 0 or 1.
    weight, group, time : str
        Names of the columns given to `--weight`, `--group` and `--time`, if they were.
    """

    target: str
    columns: list[str]
    header: bool
    encoding: str | None
    missing_labels: list[str]
    first_index: int
    weight: str
    group: str
    time: str
