"""Arguments and options that several commands share."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from lcnn.data.io.read_options import ReadOptions
    from lcnn.data.io.training_data import ColumnRoles

type Command = Callable[..., None]

# Plain assignments, because Typer reads the `Annotated` metadata at run time.
DataArgument = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, Excel, Parquet, Feather, JSON Lines, ARFF or LIBSVM file, or a "
        "directory of Parquet files; - for standard input.",
    ),
]
ModelArgument = Annotated[
    Path, Argument(metavar="MODEL", help="A model file, as written by `lcnn fit`.")
]
TargetOption = Annotated[
    str | None,
    Option("--target", "-t", metavar="COL", help="The label column, by name or number."),
]
SeedOption = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="The random seed.")]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]
PositiveOption = Annotated[
    str | None,
    Option(
        "--positive", metavar="LABEL", help="The positive one of two classes.  [default: as in fit]"
    ),
]
ThresholdOption = Annotated[
    float | None,
    Option(
        min=0,
        max=1,
        metavar="T",
        help="Predict --positive if its probability is at least T.  [default: as in fit]",
    ),
]


class _DateOrderChoice(StrEnum):
    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


def _get_parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    # An annotation may name a class that is slow to import, and so is imported only for mypy.
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def create_option_group(
    parameter_name: str, build_value: Callable[..., object]
) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's parameter with a group of options.

    Typer sees the parameters of `build_value` instead of `parameter_name`. The command receives
    the result of `build_value` as `parameter_name`.
    """
    options = _get_parameters(build_value)

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: object) -> None:
            value = build_value(**{name: arguments.pop(name) for name in options})
            command(**arguments, **{parameter_name: value})

        parameters: list[inspect.Parameter] = []
        for name, parameter in _get_parameters(command).items():
            parameters += options.values() if name == parameter_name else [parameter]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
        run_command.__dict__["__signature__"] = inspect.Signature(parameters)
        run_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return run_command

    return decorate_command


def _build_column_roles(
    target: TargetOption = None,
    drop: Annotated[
        list[str] | None, Option(metavar="COL", help="Exclude a column. Repeatable.")
    ] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COL", help="Read a column as categorical. Repeatable.")
    ] = None,
    numeric: Annotated[
        list[str] | None, Option(metavar="COL", help="Read a column as numeric. Repeatable.")
    ] = None,
    text: Annotated[
        list[str] | None, Option(metavar="COL", help="Read a column as text. Repeatable.")
    ] = None,
    weight: Annotated[str | None, Option(metavar="COL", help="The sample weight column.")] = None,
    group: Annotated[
        str | None,
        Option(metavar="COL", help="Keep rows with the same value of COL in the same fold."),
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="Validate forward in COL, a date or a number.")
    ] = None,
) -> ColumnRoles:
    from lcnn.data.io.training_data import ColumnRoles

    return ColumnRoles(
        target,
        drop or (),
        categorical or (),
        weight,
        group,
        time,
        numeric=numeric or (),
        text=text or (),
    )


def _build_read_options(
    decimal: Annotated[
        str | None, Option(metavar="[.|,]", help="The decimal mark, for numbers such as 1,234.")
    ] = None,
    date_order: Annotated[
        _DateOrderChoice | None, Option(help="The field order of dates such as 01/02/2024.")
    ] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="WORD", help="Read WORD as a missing value. Repeatable.")
    ] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the table has a header row.")
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook sheet to read.")] = None,
    separator: Annotated[
        str | None, Option(metavar="CHAR", help="The field separator: one character, or `tab`.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The text encoding, such as cp1250.")
    ] = None,
) -> ReadOptions:
    from lcnn.data.frame import Notation
    from lcnn.data.io.read_options import ReadOptions

    date_order_name: Any = date_order and date_order.value
    return ReadOptions(
        header=header,
        sheet=sheet,
        separator="\t" if separator in ("tab", "\\t") else separator,
        encoding=encoding,
        notation=Notation(decimal, date_order_name, tuple(missing or ())),
    )


# The decorated command takes `roles: ColumnRoles` or `read_options: ReadOptions`, respectively.
add_role_options = create_option_group("roles", _build_column_roles)
add_read_options = create_option_group("read_options", _build_read_options)
