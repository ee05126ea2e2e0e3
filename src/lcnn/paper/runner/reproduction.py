"""Execution of an experiment, from its name to its summary."""

import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, Literal, Protocol, cast

from lcnn.paper.runner.config import (
    build_settings,
    format_setting_value,
    serialize_protocol,
    serialize_settings,
)
from lcnn.paper.runner.result_store import ResultStore
from lcnn.paper.runner.summary import Summary

type Preset = Literal["quick", "default", "full"]


class Experiment(Protocol):
    """The interface of an experiment module. `QUICK` and `FULL` override `Settings`' defaults."""

    Settings: type
    QUICK: Mapping[str, Any]
    FULL: Mapping[str, Any]

    def run_experiment(self, settings: Any, store: ResultStore) -> None:
        """Execute the runs that `store` has no row for."""

    def summarize_results(self, settings: Any, store: ResultStore, summary: Summary) -> None:
        """Add tables, figures and notes to `summary`, reading only `store`."""


def resolve_settings(name: str, preset: Preset = "default", overrides: Sequence[str] = ()) -> Any:
    """Return the settings of experiment `name` for `preset`, with KEY=VALUE `overrides` applied."""
    experiment = _import_experiment(name)
    preset_values = {"quick": experiment.QUICK, "default": {}, "full": experiment.FULL}
    return build_settings(experiment.Settings, preset_values[preset], overrides)


def run_and_summarize(
    name: str, settings: Any, store: ResultStore, *, restart: bool = False
) -> Summary:
    """Execute the pending runs of experiment `name`, then write its tables and figures."""
    store.load_results(name)
    if restart:
        store.delete_results()
    with store.claim_directory(serialize_settings(settings), serialize_protocol(settings)):
        _import_experiment(name).run_experiment(settings, store)
    if not store.rows:
        raise ValueError(f"No run was executed. {_describe_missing(store.metadata['missing'])}")
    if store.unresumable_datasets:
        warnings.warn(
            f"Some stored runs cannot be resumed. {_describe_missing(store.unresumable_datasets)}",
            stacklevel=1,
        )
    return _write_summary(name, settings, store)


def summarize_stored_runs(name: str, store: ResultStore) -> Summary:
    """Write the tables and figures of the stored runs, without loading data or fitting."""
    store.load_results(name)
    if not store.rows:
        raise ValueError(
            f"{store.directory} contains no results of {name}. Pass their directory with -o."
        )
    overrides = [f"{key}={text}" for key, text in store.metadata["settings"].items()]
    return _write_summary(name, resolve_settings(name, overrides=overrides), store)


def _write_summary(name: str, settings: Any, store: ResultStore) -> Summary:
    summary = Summary(store.directory)
    protocol = serialize_protocol(settings)
    full_protocol = serialize_protocol(resolve_settings(name, "full"))
    if protocol == serialize_protocol(resolve_settings(name, "quick")):
        summary.add_note("This is a --quick trial. Its results do not test the paper's claims.")
    _import_experiment(name).summarize_results(settings, store, summary)
    if missing_datasets := store.metadata["missing"]:
        summary.add_note(f"Not run. {_describe_missing(missing_datasets)}")
    summary.add_table(
        "settings",
        "Settings that differ from --full",
        ["setting", "here", "--full"],
        [
            [key, format_setting_value(text), format_setting_value(full_protocol[key])]
            for key, text in protocol.items()
            if text != full_protocol[key]
        ],
    )
    invocations = store.metadata["invocations"]
    processors = dict.fromkeys(invocation["processor"] for invocation in invocations)
    summary.add_note(f"Run on {' and '.join(processors)}.")
    summary.write_markdown(f"lcnn reproduce {name}")
    if store.metadata.get("outputs") != summary.file_names:
        store.metadata["outputs"] = summary.file_names
        store.save_metadata()
    return summary


def _describe_missing(reasons: dict[str, str]) -> str:
    """List the missing datasets with the first reason only, because the reasons are similar."""
    first_dataset, first_reason = next(iter(reasons.items()))
    if len(reasons) == 1:
        return f"{first_dataset} is missing: {first_reason}"
    return f"These datasets are missing: {', '.join(reasons)}. For {first_dataset}: {first_reason}"


def _import_experiment(name: str) -> Experiment:
    return cast(Experiment, import_module(f"lcnn.paper.experiments.{name}"))
