"""`DriftReport`, the result of `lcnn.detect_drift`."""

from dataclasses import asdict, dataclass
from typing import Any

from lcnn.common.formatting import format_count, format_list
from lcnn.common.html_tables import render_html_table


@dataclass(frozen=True)
class ColumnDrift:
    """The comparison of one column with its training distribution.

    Attributes
    ----------
    name : str
        The column's name.
    is_drifted : bool
        Whether the difference is significant, and at least 2% of the rows.
    effect : float
        The mean absolute change in a row's probabilities if the column were mapped back to its
        training distribution. It is 0 unless the column drifted.
    distance : float
        The largest difference in the fraction of rows: below some value, in one category, or
        missing.
    p_value : float
        Corrected for the number of columns.
    description : str
        The training value and the new value of what differs most.
    """

    name: str
    is_drifted: bool
    effect: float
    distance: float
    p_value: float
    description: str


@dataclass(frozen=True, repr=False)
class DriftReport:
    """How new rows differ from a model's training rows. Printing it lists the drifted columns.

    Attributes
    ----------
    columns : list of ColumnDrift
        Every tested column, the drifted ones first, by decreasing `effect`.
    row_count : int
        The number of rows that were compared.
    training_frequencies, mean_probabilities : dict of str to float
        Each class's frequency in the training rows, and its mean probability in the new.
    training_probabilities : dict of str to float
        Each class's mean probability in the training rows, to compare with `mean_probabilities`.
    positive_label : str or None
        The positive one of two classes.
    """

    columns: list[ColumnDrift]
    row_count: int
    training_frequencies: dict[str, float]
    mean_probabilities: dict[str, float]
    training_probabilities: dict[str, float]
    positive_label: str | None

    @property
    def drifted_columns(self) -> list[str]:
        """The names of the drifted columns, by decreasing effect on the predictions."""
        return [column.name for column in self.columns if column.is_drifted]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `lcnn drift --json` prints."""
        columns = {column.name: asdict(column) for column in self.columns}
        for fields in columns.values():
            del fields["name"]
        return {
            "rows": self.row_count,
            "drifted_columns": self.drifted_columns,
            "training_frequencies": self.training_frequencies,
            "training_probabilities": self.training_probabilities,
            "mean_probabilities": self.mean_probabilities,
            "columns": columns,
        }

    def format_summary(self) -> str:
        """Return the number of drifted columns, and the largest change in a class's probability."""
        baselines, probabilities = self.training_probabilities, self.mean_probabilities
        label = self.positive_label
        if label is None:
            label = max(probabilities, key=lambda name: probabilities[name] - baselines[name])
        return (
            f"{len(self.drifted_columns) or 'None'} of {format_count(len(self.columns), 'column')} "
            f"drifted in {format_count(self.row_count, 'row')}. The mean probability of "
            f"{format_list([label])} is {probabilities[label]:.1%}; in the training rows it was "
            f"{baselines[label]:.1%}."
        )

    def format_table(self) -> tuple[tuple[str, ...], list[tuple[str, ...]], str]:
        """Return the header, the rows and the alignment of a table of the drifted columns."""
        rows: list[tuple[str, ...]] = [
            (column.name, f"{column.effect:.3f}", f"{column.distance:.0%}", column.description)
            for column in self.columns
            if column.is_drifted
        ]
        return ("column", "effect", "distance", "change"), rows, "<>><"

    def __repr__(self) -> str:
        lines = [
            f"  {name}: {description} (effect {effect})"
            for name, effect, _, description in self.format_table()[1]
        ]
        return "\n".join([self.format_summary(), *lines])

    def _repr_html_(self) -> str:
        return render_html_table(self.format_summary(), *self.format_table())
