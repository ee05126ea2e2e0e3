"""The Typer application, its entry points, and the mapping from exceptions to exit statuses."""

import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from lcnn.cli.commands import images
from lcnn.cli.commands.compress import compress_model
from lcnn.cli.commands.demo import run_demo
from lcnn.cli.commands.drift import report_drift
from lcnn.cli.commands.evaluate import evaluate_model
from lcnn.cli.commands.explain import explain_predictions
from lcnn.cli.commands.export import export_model
from lcnn.cli.commands.fit import fit_model
from lcnn.cli.commands.inspect import inspect_table
from lcnn.cli.commands.predict import predict_rows
from lcnn.cli.commands.report import write_report
from lcnn.cli.commands.reproduce import reproduce_experiment
from lcnn.cli.terminal import print_stderr, print_warnings_as_text
from lcnn.cli.termination import exit_on_sigterm

# The arguments of a short command whose only table, DATA, is delimited text.
_TEXT_COMMAND_PATTERN = re.compile(
    r"(fit|(predict|evaluate)\0[^-][^\0]*)\0[^-][^\0]*\.(csv|tsv|txt)(\.(gz|bz2|xz|zst))?"
    r"(?!.*\0--background)(\0|$)",
    re.IGNORECASE,
)
_EXIT_FAILURE = 1
_EXIT_USAGE = 2
# Shells report termination by a signal as 128 plus the signal number.
_EXIT_SIGINT = 130
_EXIT_SIGPIPE = 141

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command("demo")(run_demo)
app.command("inspect")(inspect_table)
app.command("fit")(fit_model)
app.command("predict")(predict_rows)
app.command("explain")(explain_predictions)
app.command("drift")(report_drift)
app.command("evaluate")(evaluate_model)
app.command("report")(write_report)
app.command("compress")(compress_model)
app.command("export")(export_model)
app.command("reproduce")(reproduce_experiment)
app.add_typer(images.app, name="images")


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def _handle_global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Accurate, fast, small classifiers for tabular data, without manual tuning."""
    if version:
        from importlib import metadata

        print(f"lcnn {metadata.version('lcnn')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


class _PandasBlocker:
    """Keeps Arrow from importing pandas, which would take a third of a short command.

    Arrow needs pandas only for nanosecond timestamps, which a text file does not yield.
    """

    def find_spec(self, name: str, *arguments: object, **keywords: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This lcnn command does not load pandas.", name=name)


def run() -> int:
    """Call `main` as the console script, tuning the garbage collector for a short process."""
    # Imports allocate many objects and no garbage. Scanning them took 20% of a short command.
    gc.set_threshold(100_000)
    if _TEXT_COMMAND_PATTERN.match("\0".join(sys.argv[1:])):
        sys.meta_path.insert(0, _PandasBlocker())
        gc.set_threshold(1_000_000)  # These commands create almost no reference cycles.
    exit_status = main()
    if "triton" not in sys.modules:  # PyTorch's compiler would report frozen objects as leaks.
        gc.freeze()
    return exit_status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv[1:]`) and return its exit status.

    A user error prints one line to standard error instead of a traceback.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with exit_on_sigterm(), print_warnings_as_text():
            exit_status = app(arguments, prog_name="lcnn", standalone_mode=False)
        sys.stdout.flush()
        return exit_status or 0
    except KeyboardInterrupt, typer.Abort:
        return _EXIT_SIGINT
    except BrokenPipeError:
        # The consumer closed the pipe, as `head` does. Python's final flush must not raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_SIGPIPE
    except typer.TyperException as error:
        message = error.format_message()
        period = "." if message.endswith(")") else ""
        print_stderr(f"Error: {message}{period} See --help.")
        return _EXIT_USAGE
    except OSError as error:
        path_prefix = f"{error.filename}: " if error.filename else ""
        print_stderr(f"Error: {path_prefix}{error.strerror or error}.")
    except MemoryError:
        print_stderr("Error: Out of memory. Use fewer rows or columns.")
    except (ValueError, ModuleNotFoundError) as error:
        print_stderr(f"Error: {' '.join(str(error).split())}")
    return _EXIT_FAILURE
