"""`lcnn fit`: fit a classifier on a table and write a model file."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from lcnn.cli.commands.inspect import summarize_training_data
from lcnn.cli.decision_options import DecisionOptions, add_decision_options
from lcnn.cli.options import DataArgument, SeedOption, add_read_options, add_role_options
from lcnn.cli.paths import check_output_path
from lcnn.cli.score_summaries import (
    summarize_constraints,
    summarize_estimates,
)
from lcnn.cli.terminal import format_file_size, print_stderr, print_table, show_progress_bar
from lcnn.common.formatting import format_count, format_list

if TYPE_CHECKING:
    from lcnn.data.io.read_options import ReadOptions
    from lcnn.data.io.training_data import ColumnRoles, TrainingData

_MAX_LISTED_MEMBERS = 3
_MAX_LISTED_FEATURES = 3


@add_read_options
@add_role_options
@add_decision_options
def fit_model(
    data_path: DataArgument,
    output_path: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    roles: ColumnRoles,
    decision_options: DecisionOptions,
    preset: Annotated[
        Literal["fast", "default", "best"], Option(help="The effort of the search.")
    ] = "default",
    generated_features: Annotated[
        bool, Option(help="Search for crosses, group statistics and arithmetic on the columns.")
    ] = True,
    seed: SeedOption = 0,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="The time limit of the search.")
    ] = None,
    jobs: Annotated[
        int | None, Option(min=1, metavar="N", help="The number of threads.  [default: all cores]")
    ] = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Fit a classifier with automatic tuning, and save it."""
    from lcnn.api import save
    from lcnn.data.io.training_data import read_training_data

    check_output_path(output_path, data_path)
    training_data = read_training_data(data_path, roles, read_options)
    print_stderr(*training_data.notes)
    params = decision_options.build_params(training_data)
    params["feature_generators"] = "all" if generated_features else None
    model, summary = fit_and_summarize(
        training_data, seed, time_limit, jobs, preset=preset, **params
    )
    save(model, output_path)
    print_table([*summary, ("Saved", f"{output_path} ({format_file_size(output_path)})")], "<<")


def fit_and_summarize(
    training_data: TrainingData,
    seed: int,
    time_limit: float | None = None,
    n_jobs: int | None = None,
    **params: Any,
) -> tuple[Any, list[tuple[str, str]]]:
    """Return a fitted `EnsembleSearch`, and (title, text) rows about the data and the search."""
    from lcnn.data.preprocessing.labels import declare_classes
    from lcnn.tabular.estimators.ensemble_search import EnsembleSearch

    model = EnsembleSearch(time_limit=time_limit, n_jobs=n_jobs or -1, random_state=seed, **params)
    _compile_engine()
    start_time = time.perf_counter()
    title = f"Fitting on {format_count(training_data.features.row_count, 'row')}"
    with show_progress_bar(title) as progress:
        model.fit(
            training_data.features,
            declare_classes(training_data.labels),
            sample_weight=training_data.sample_weights,
            groups=training_data.groups,
            timestamps=training_data.timestamps,
            progress=progress,
        )
    elapsed_seconds = time.perf_counter() - start_time
    model.metadata_ = training_data.metadata
    return model, [
        *summarize_training_data(training_data),
        *_summarize_ignored_columns(training_data),
        *summarize_constraints(model),
        *_summarize_search(model, elapsed_seconds),
        *_summarize_generated_features(model),
        *summarize_estimates(model),
    ]


def _compile_engine() -> None:
    """Compile the kernels before the fit is timed. On a terminal, that displays its own status."""
    from lcnn.engine.native.library import COMPILATION_NOTICE, load_libraries
    from lcnn.engine.trainer import TRAINING_KERNELS
    from lcnn.tabular.features.derived.screening import SCREENING_KERNELS

    if not sys.stderr.isatty() and TRAINING_KERNELS.needs_compilation():
        print_stderr(COMPILATION_NOTICE)
    load_libraries(TRAINING_KERNELS, SCREENING_KERNELS)


def _summarize_ignored_columns(training_data: TrainingData) -> list[tuple[str, str]]:
    from lcnn.data.preprocessing.data_checks import describe_ignored_columns

    description = describe_ignored_columns(fitted.column for fitted in training_data.fitted_columns)
    return [("Ignored", description)] if description else []


def _summarize_search(model: Any, elapsed_seconds: float) -> list[tuple[str, str]]:
    from lcnn.tabular.inference.merged_model import MergedModel

    results = model.cv_results_
    members = [
        (weight, _describe_member(params))
        for weight, params in zip(results["weight"], results["params"], strict=True)
        if weight > 0
    ]
    members.sort(key=lambda member: -member[0])
    member_count = len(members)
    if len(unlisted_members := members[_MAX_LISTED_MEMBERS:]) > 1:
        total_weight = sum(weight for weight, _ in unlisted_members)
        members[_MAX_LISTED_MEMBERS:] = [(total_weight, f"{len(unlisted_members)} others")]
    size = format_count(model.n_parameters_, "parameter")
    if isinstance(model.model_, MergedModel):
        size = f"merged into one network of {size}"
    return [
        (
            "Selected",
            f"{member_count} of {format_count(len(results['weight']), 'candidate')} in "
            f"{elapsed_seconds:.1f} s ({size})",
        ),
        *(("", f"{weight:4.0%}  {description}") for weight, description in members),
    ]


def _summarize_generated_features(model: Any) -> list[tuple[str, str]]:
    features = model.generated_features_
    return [("Generated", format_list(features, _MAX_LISTED_FEATURES))] if features else []


def _describe_member(params: dict[str, Any]) -> str:
    layer_sizes = "-".join(map(str, params["hidden_layer_sizes"]))
    architecture = f"{layer_sizes} units" if layer_sizes else "linear"
    encoding = "" if params["encoding"] == "scaled" else " on binned features"
    encoding += " with generated features" if params.get("feature_generators") else ""
    dropout = f", dropout {params['dropout']:g}" if params["dropout"] else ""
    return f"{architecture}{encoding}, penalty {params['complexity_penalty']:g}{dropout}"
