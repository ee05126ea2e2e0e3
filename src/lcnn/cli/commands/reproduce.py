"""`lcnn reproduce`: run an experiment of the paper and compare with the published results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Context, Option

from lcnn.cli.terminal import (
    print_stderr,
    print_stdout,
    print_table,
    require_torch,
    show_stage_progress,
)
from lcnn.common.formatting import format_count
from lcnn.paper import EXPERIMENTS

if TYPE_CHECKING:
    from lcnn.paper.runner.summary import Summary


def reproduce_experiment(
    context: Context,
    name: Annotated[str | None, Argument(metavar="NAME", help="The experiment.")] = None,
    data_directories: Annotated[
        list[Path] | None,
        Option(
            "--data",
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="A directory that contains tabular/, libsvm/, vision/ or sseq/, or ImageNet's "
            "train/ and val/. Repeatable. If omitted, the data is downloaded.",
        ),
    ] = None,
    output_directory: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="The output directory. Default: ./NAME, ./NAME-quick or ./NAME-full.",
        ),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Run a trial that takes seconds.")] = False,
    full: Annotated[bool, Option("--full", help="Use the paper's full-size settings.")] = False,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override a setting. Repeatable."),
    ] = None,
    list_settings: Annotated[
        bool, Option("--settings", help="List the settings and exit.")
    ] = False,
    redraw: Annotated[
        bool, Option("--redraw", help="Summarize the stored runs without executing more.")
    ] = False,
    restart: Annotated[bool, Option("--restart", help="Discard the stored runs.")] = False,
    n_jobs: Annotated[
        int, Option("--jobs", min=1, metavar="N", help="Processes for the tabular experiments.")
    ] = 1,
    device: Annotated[
        str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N, for the image experiments.")
    ] = "auto",
) -> None:
    if name is None:
        print(context.get_help())
        return
    if name == "figures":
        _output_figures_table(data_directories or [], output_directory)
        return
    if name not in EXPERIMENTS:
        raise BadParameter(
            f"NAME must be figures or one of {', '.join(EXPERIMENTS)}; got {name!r}."
        )
    if str(output_directory) == "-":
        raise BadParameter("--output must be a directory, not standard output.")
    if quick and full:
        raise BadParameter("--quick and --full are mutually exclusive.")
    if redraw and (restart or overrides):
        raise BadParameter("--redraw uses the stored runs and settings; omit --restart and --set.")
    with require_torch(f"reproduce {name}"):
        from lcnn.paper.runner import reproduction
        from lcnn.paper.runner.config import describe_settings
        from lcnn.paper.runner.result_store import ResultStore

        preset: reproduction.Preset = "quick" if quick else "full" if full else "default"
        settings = reproduction.resolve_settings(name, preset, overrides or ())
        if list_settings:
            for line in describe_settings(settings):
                print_stdout(line)
            return
        store = ResultStore(
            output_directory or Path(name if preset == "default" else f"{name}-{preset}"),
            data_directories or (),
            n_jobs=n_jobs,
            device=device,
        )
        if redraw:
            _print_summary(reproduction.summarize_stored_runs(name, store))
            return
        try:
            with show_stage_progress() as store.report_progress:
                summary = reproduction.run_and_summarize(name, settings, store, restart=restart)
        except KeyboardInterrupt:
            print_stderr(
                f"Interrupted with {format_count(len(store.rows), 'run')} stored in "
                f"{store.directory}. Repeat the command{' without --restart' if restart else ''} "
                "to resume."
            )
            raise
    _print_summary(summary)


# Click does not wrap a paragraph that starts with \b.
reproduce_experiment.__doc__ = "\n".join(
    [
        "Run an experiment of the paper and compare with the published results.\n\n\b",
        *(f"{name:13}{description}" for name, description in EXPERIMENTS.items()),
        f"{'figures':13}One table of the results in --data, printed or written to -o PAGE",
        "\nTry `lcnn reproduce uci --quick` first. Without --quick, an experiment takes from a "
        "minute to many hours; repeat the command to resume it. The last seven need PyTorch.",
    ]
)


def _output_figures_table(results_directories: list[Path], page_path: Path | None) -> None:
    from lcnn.paper.figures import build_figures_table, write_figures_table

    if len(results_directories) != 1:
        raise BadParameter(
            "figures needs one --data directory, with a subdirectory per experiment."
        )
    table = build_figures_table(results_directories[0])
    if page_path is None:
        print(table)
    else:
        write_figures_table(table, page_path)


def _print_summary(summary: Summary) -> None:
    for table in summary.tables:
        print_stdout(table.title)
        print_table(table.rows, table.alignment)
        print_stdout()
    print_table((("-", note) for note in summary.notes), "<<")
    print_stdout()
    print_stdout(f"Saved in {summary.directory}: {', '.join(['results.csv', *summary.file_names])}")
