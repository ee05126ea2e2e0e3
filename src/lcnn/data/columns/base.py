"""The `ColumnType` interface, and the values that its methods exchange."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from lcnn.data.frame import Frame


class ColumnFeatures(NamedTuple):
    """One column's part of `ParsedRows`: one array of shape (row_count,) per feature."""

    numbers: Sequence[np.ndarray] = ()
    codes: Sequence[np.ndarray] = ()
    texts: Sequence[np.ndarray] = ()


class CellFeatures(NamedTuple):
    """The features of a small batch's cells, in row-major order."""

    numbers: list[float | None]
    codes: list[int]
    texts: list[str]


class ValueSummary(NamedTuple):
    """The distribution of a column's values. `missing_fraction` is None for an unused column."""

    missing_fraction: float | None
    description: str


class OnnxGraph(Protocol):
    """An ONNX graph builder, for modules that must not import onnx. Tensors are passed by name."""

    def add_node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Add a node and return its output tensor."""

    def add_scaler(self, values: str, scale: ArrayLike, offset: ArrayLike = 0) -> str:
        """Return (values - offset) · scale."""


@dataclass
class ParseContext:
    """The state that the columns of one frame share while they are parsed.

    Attributes
    ----------
    frame : Frame
    columns : mapping of int to ColumnType
        The columns to parse, by their index in `frame`.
    observed_missing_tokens : collection of str
        At fit, the missing-value tokens found in the numeric and date columns.
    scans : mapping of int to object
        At fit, the intermediate results of type detection that a column's type can reuse.
    """

    frame: Frame
    columns: Mapping[int, ColumnType]
    observed_missing_tokens: Collection[str] = ()
    scans: Mapping[int, Any] = field(default_factory=dict)
    _shared_objects: dict[object, Any] = field(default_factory=dict, init=False)

    def get_shared_object[T](self, factory: Callable[[ParseContext], T]) -> T:
        """Return `factory(self)`, cached for all columns of the frame."""
        if factory not in self._shared_objects:
            self._shared_objects.setdefault(factory, factory(self))  # Atomic between threads.
        return self._shared_objects[factory]


@dataclass
class FittedColumn:
    """The result of `ColumnType.fit`: the column, its parsed values, and notes for the user."""

    column: ColumnType
    values: np.ndarray
    missing_count: int
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ColumnType(ABC):
    """An input column. Its class is its type, and its fields are the state that `fit` stores.

    Data flows from cells (Arrow) through `parse_cells` to values (one per row), and through
    `encode_values` to features, which `Encoder` turns into network inputs. To add a type,
    subclass this class, list it in `registry.py`, and detect it in `type_inference.py`.

    Attributes
    ----------
    name : str
    missing_tokens : tuple of str
        Missing-value tokens in addition to the default ones.
    missing_fraction : float
        The fraction of the training cells that were missing, or 0 if it is small.
    """

    # The type's name in model files and reports. Branch on behavior, not on this label.
    kind: ClassVar[str]
    # Whether the model reads the column.
    is_used: ClassVar[bool] = True
    # Whether the order of the parsed values is meaningful.
    is_ordinal: ClassVar[bool] = False
    numeric_feature_count: ClassVar[int] = 0
    text_feature_count: ClassVar[int] = 0
    # The description of the column's ONNX input.
    onnx_description: ClassVar[str] = ""
    # File key -> field name, for the subclass's fields. The keys are part of the file format.
    file_keys: ClassVar[Mapping[str, str]] = {}

    name: str
    missing_tokens: tuple[str, ...] = field(default=(), kw_only=True)
    missing_fraction: float = field(default=0.0, kw_only=True)

    @property
    def cardinalities(self) -> tuple[int, ...]:
        """The number of categories of each categorical feature."""
        return ()

    @property
    def is_plain_number(self) -> bool:
        """Whether a cell of a numeric type is the only feature, with no check or change."""
        return False

    @abstractmethod
    def fit(self, context: ParseContext, column_index: int) -> FittedColumn:
        """Parse the training cells and infer the state. An unusable column becomes ignored."""

    @abstractmethod
    def parse_cells(self, context: ParseContext, column_index: int) -> np.ndarray:
        """Return the value of each cell, using the fitted state. Raise DataError if invalid."""

    @abstractmethod
    def encode_values(self, values: np.ndarray) -> ColumnFeatures:
        """Return the features of `values`."""

    def append_cell_features(self, cell: Any, features: CellFeatures) -> bool:
        """Append the features of one Python value to those of the preceding cells.

        This is the fast path for small batches, and must agree with `parse_cells` followed by
        `encode_values`. Return False if the cell needs those methods instead.
        """
        return False

    def convert_cells(self, context: ParseContext, column_index: int) -> pa.Array | None:
        """Return string cells as a typed Arrow array, or None if conversion would lose data."""
        return None

    @classmethod
    @abstractmethod
    def add_onnx_nodes(cls, graph: OnnxGraph, values: str, columns: Sequence[Self]) -> list[str]:
        """Add the nodes of `encode_values` for all `columns` of this type at once.

        `values` has the shape (row_count, len(columns)). Return one such tensor per feature.
        """

    @abstractmethod
    def describe_values(self, values: np.ndarray) -> str:
        """Return the range or the categories of the training `values`, in one line."""

    @abstractmethod
    def summarize_values(self, features: ColumnFeatures) -> ValueSummary:
        """Return the distribution of the values that `features` encode."""
