"""What a fitted model stores about its validation design, and its description."""

from typing import Any, NamedTuple, Self

from lcnn.common.formatting import quote_value

# File key -> field of `ValidationSummary`. The keys are part of the file format.
_FILE_KEYS = {
    "groups": "has_groups",
    "entity_column": "entity_column",
    "duplicate_fraction": "duplicate_fraction",
    "time_order": "time_order",
    "time_column": "time_column",
    "custom_splits": "has_custom_splits",
    "period_accuracies": "period_accuracies",
    "declining": "is_declining",
}


class ValidationSummary(NamedTuple):
    """How a model was validated. The defaults describe independent rows.

    Attributes
    ----------
    has_groups : bool
        Whether the caller's `groups` were held out whole.
    entity_column : str or None
        The column in which repeated entities were detected.
    duplicate_fraction : float
        The fraction of rows that duplicate an earlier row, or 0 if chance explains them.
    time_order : {"timestamps", "column", "rows"} or None
        What ordered the rows in time: `timestamps`, `time_column` or the row index.
    time_column : str or None
        The date column on which the labels were found to depend.
    has_custom_splits : bool
        Whether the caller's splitter defined the folds. Nothing is detected then.
    period_accuracies : tuple of float
        With a time order, the accuracy on each forward fold, from the earliest to the latest.
    is_declining : bool
        Whether the last of those is significantly lower than the others, and is the estimate.
    """

    has_groups: bool = False
    entity_column: str | None = None
    duplicate_fraction: float = 0.0
    time_order: str | None = None
    time_column: str | None = None
    has_custom_splits: bool = False
    period_accuracies: tuple[float, ...] = ()
    is_declining: bool = False

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_json`."""
        summary = cls(**{_FILE_KEYS[key]: value for key, value in stored.items()})
        return summary._replace(period_accuracies=tuple(summary.period_accuracies))

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object of the model file, which omits the defaults."""
        return {key: value for key, name in _FILE_KEYS.items() if (value := getattr(self, name))}

    def describe_design(self) -> str:
        """Return how the rows were split and why, in one line."""
        if self.has_custom_splits:
            return "the splits of cv"
        descriptions = [case.design for case in self._list_cases()]
        return "; ".join(descriptions) or "shuffled folds: no dependence between rows was detected"

    def describe_periods(self) -> str:
        """Return the accuracy of each forward fold, or "" if there are fewer than two."""
        if len(self.period_accuracies) < 2:
            return ""
        accuracies = ", ".join(f"{accuracy:.1%}" for accuracy in self.period_accuracies)
        if self.is_declining:
            return f"{accuracies} in successive periods: it is falling, and may fall further"
        return f"{accuracies} in successive periods: a later one can differ by more"

    def describe_novel_rows(self) -> str:
        """Return the rows that the main estimate is for, such as "later dates"."""
        return " and ".join(case.novel_rows for case in self._list_cases()) or "new rows"

    def describe_recurring_rows(self) -> str:
        """Return the rows that the second estimate is for."""
        return next((case.recurring_rows for case in self._list_cases()), "new rows")

    def _list_cases(self) -> list[_Case]:
        cases = []
        if self.has_groups:
            cases.append(_Case("whole groups held out, as given", "new groups", "new groups"))
        elif self.entity_column is not None:
            name = quote_value(self.entity_column)
            design = f"grouped by {name}, whose values identify entities with several rows"
            cases.append(_Case(design, f"new {name} values", f"known {name} values"))
        elif self.duplicate_fraction:
            design = f"equal rows grouped, because {self.duplicate_fraction:.0%} are duplicates"
            cases.append(_Case(design, "new distinct rows", "duplicates of training rows"))
        if self.time_order == "rows":
            design = "forward in row order, because the labels shift along it"
            cases.append(_Case(design, "later rows", "shuffled rows"))
        elif self.time_order is not None:
            design = "forward in time, as given"
            if self.time_column is not None:
                design = f"forward in {quote_value(self.time_column)}, on which the labels depend"
            cases.append(_Case(design, "later dates", "dates within the training period"))
        return cases


class _Case(NamedTuple):
    design: str
    novel_rows: str
    recurring_rows: str
