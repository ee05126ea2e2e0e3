"""Exceptions and warnings that several packages raise."""


class DataError(ValueError):
    """A table is malformed or ambiguous. The message gives the location, the cause and the fix."""


class CellTypeError(DataError, TypeError):
    """A cell is a container or another object that has no value as text, a number or a date."""


class DataWarning(UserWarning):
    """The data is usable, but probably not as intended. The message names the columns."""


class ModelFileError(ValueError):
    """The file is not an intact lcnn model file that this release can read."""
