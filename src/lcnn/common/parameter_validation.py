"""Declarative validation of parameters.

A `Constraint` pairs a predicate with a description of the values that it accepts, so every
error message has the form "NAME must be DESCRIPTION; got VALUE."
"""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


class Constraint:
    """A set of valid values. `first | second` accepts the values of either constraint."""

    def __init__(self, predicate: Callable[[Any], bool], description: str) -> None:
        self._predicate = predicate
        self.description = description

    def accepts(self, value: object) -> bool:
        """Return whether `value` is valid."""
        return bool(self._predicate(value))

    def with_description(self, description: str) -> Constraint:
        """Return the same constraint with another description in its error message."""
        return Constraint(self._predicate, description)

    def __or__(self, other: Constraint) -> Constraint:
        return Constraint(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.description} or {other.description}",
        )


class Integer(Constraint):
    """An integer from `minimum` to `maximum`, both inclusive. Booleans are rejected."""

    def __init__(self, minimum: int = 1, maximum: int | None = None) -> None:
        def is_valid(value: Any) -> bool:
            if not isinstance(value, Integral) or isinstance(value, bool):
                return False
            return minimum <= int(value) and (maximum is None or int(value) <= maximum)

        interval = f">= {minimum}" if maximum is None else f"in [{minimum}, {maximum}]"
        super().__init__(is_valid, f"an integer {interval}")


class Number(Constraint):
    """A real number from `minimum` to `maximum` (exclusive). Booleans and NaN are rejected."""

    def __init__(
        self, minimum: float = 0, maximum: float = math.inf, *, include_minimum: bool = True
    ) -> None:
        def is_valid(value: Any) -> bool:
            if not isinstance(value, Real) or isinstance(value, bool):
                return False
            return minimum <= float(value) < maximum and (include_minimum or value != minimum)

        if maximum == math.inf:
            description = f"a finite number {'>=' if include_minimum else '>'} {minimum:g}"
        else:
            description = f"a number in {'[' if include_minimum else '('}{minimum:g}, {maximum:g})"
        super().__init__(is_valid, description)


class Options(Constraint):
    """Any of the scalars in `options`."""

    def __init__(self, *options: object) -> None:
        def is_valid(value: Any) -> bool:
            # An array would be compared element by element.
            return getattr(value, "ndim", 0) == 0 and value in options

        listing = ", ".join(map(repr, options))
        super().__init__(is_valid, listing if len(options) == 1 else f"one of {listing}")


class ScalarOrSequence(Constraint):
    """A value that `element_constraint` accepts, or a sequence or array of such values."""

    def __init__(self, element_constraint: Constraint) -> None:
        def is_valid(value: Any) -> bool:
            elements = value if isinstance(value, Sequence | np.ndarray) else [value]
            return all(map(element_constraint.accepts, elements))

        description = f"{element_constraint.description}, or a sequence of such values"
        super().__init__(is_valid, description)


BOOLEAN = Options(True, False)
POSITIVE_INTEGER = Integer(minimum=1)
NON_NEGATIVE_NUMBER = Number(minimum=0)
POSITIVE_NUMBER = Number(minimum=0, include_minimum=False)
FRACTION = Number(minimum=0, maximum=1)
OPEN_FRACTION = Number(minimum=0, maximum=1, include_minimum=False)
N_JOBS = Constraint(
    lambda value: value is None or (isinstance(value, Integral) and value != 0),
    "None or a nonzero number of cores, with -1 for all cores",
)


def validate_parameter(name: str, value: object, constraint: Constraint) -> None:
    """Raise a `ValueError` that gives `name` and `value` unless `constraint` accepts `value`."""
    if not constraint.accepts(value):
        raise ValueError(f"{name} must be {constraint.description}; got {value!r}.")


def validate_parameters(estimator: object, constraints: Mapping[str, Constraint]) -> dict[str, Any]:
    """Validate the attributes of `estimator` that `constraints` names, and return their values."""
    parameters = {name: getattr(estimator, name) for name in constraints}
    for name, constraint in constraints.items():
        validate_parameter(name, parameters[name], constraint)
    return parameters
