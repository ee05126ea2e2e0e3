"""The output of `lcnn inspect MODEL`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lcnn.cli.paths import get_training_metadata
from lcnn.cli.score_summaries import summarize_constraints, summarize_estimates
from lcnn.cli.terminal import format_file_size, print_stdout, print_table
from lcnn.common.formatting import format_count, format_list

_MAX_LISTED_CLASSES = 12
_MAX_LISTED_COLUMNS = 200


def print_model_description(path: Path, as_json: bool) -> None:
    """Print the type, classes, estimate and columns of the model saved at `path`."""
    from lcnn.api import load_tabular_estimator
    from lcnn.model_file import read_model_file

    header, arrays = read_model_file(path)
    if header["kind"] not in ("network", "ensemble"):
        _print_header(header, sum(array.size for array in arrays.values()), as_json)
        return
    model = load_tabular_estimator(path)
    description = {"format": header["format"], "kind": header["kind"], **_describe_model(model)}
    if as_json:
        print(json.dumps(description, indent=2))
        return
    print_table(_summarize_model(model, description, path), "<<")
    print_stdout()
    _print_columns(description["columns"])


def _print_header(header: dict[str, Any], value_count: int, as_json: bool) -> None:
    """Describe a model of another family without loading it, which could need PyTorch."""
    classes = [str(label) for label in header.get("classes", ())]
    params = {name: str(value) for name, value in header["params"].items()}
    if as_json:
        description = {"format": header["format"], "kind": header["kind"], "classes": classes}
        print(json.dumps(description | {"stored_values": value_count, "params": params}, indent=2))
        return
    rows = [
        ("Model", f"{header['kind']}: {value_count:,} stored values, format {header['format']}"),
        ("Classes", format_list(classes, _MAX_LISTED_CLASSES, formatter=str) or "none"),
        ("Parameters", ", ".join(f"{name}={value}" for name, value in params.items())),
    ]
    print_table(rows, "<<")


def _describe_model(model: Any) -> dict[str, Any]:
    """Return the entries of `--json`. What the file does not store is None."""
    from lcnn.data.summary.formatting import describe_training_columns

    summary, rule = model.training_summary_, model.decision_rule_
    labels, estimate = [str(label) for label in model.classes_], getattr(model, "estimate_", None)
    frequencies = summary.class_frequencies.tolist() if summary else [None] * len(labels)
    importances = model.feature_importances_.tolist() if summary else [None] * model.n_features_in_
    columns = {
        column.name: {
            "kind": column.kind,
            "importance": importance,
            "missing_fraction": values.missing_fraction,
            "values": values.description,
        }
        for column, importance, values in zip(
            model.schema_.columns,
            importances,
            describe_training_columns(model.schema_, summary),
            strict=True,
        )
    }
    if estimate is not None:
        scores = estimate.positive_class
        estimate = estimate._asdict() | {"positive_class": scores and asdict(scores)}
    return {
        "target": get_training_metadata(model).get("target"),
        "classes": dict(zip(labels, frequencies, strict=True)),
        "positive": None if rule.positive_index is None else labels[rule.positive_index],
        "threshold": rule.threshold,
        "networks": len(model.model_.networks),
        "n_parameters": int(model.n_parameters_),
        "estimate": estimate,
        "columns": columns,
    }


def _summarize_model(model: Any, description: dict[str, Any], path: Path) -> list[tuple[str, str]]:
    classes = [
        label if frequency is None else f"{label} ({frequency:.1%})"
        for label, frequency in description["classes"].items()
    ]
    target = f"{description['target']}: " if description["target"] else ""
    is_compressed = hasattr(model, "compression_")
    rows = [
        (
            "Model",
            f"{'compressed ' * is_compressed}{type(model).__name__}: "
            f"{format_count(description['networks'], 'network')}, "
            f"{format_count(model.n_parameters_, 'parameter')}",
        ),
        ("File", f"{format_file_size(path)}, format {description['format']}"),
        ("Target", target + format_list(classes, _MAX_LISTED_CLASSES, formatter=str)),
    ]
    if hasattr(model, "estimate_"):
        # Format 1 does not record its validation design.
        has_design = description["format"] > 1
        rows += [row for row in summarize_estimates(model) if has_design or row[0] != "Validation"]
    elif is_compressed:
        rows.append(("Accuracy", f"{model.compression_['accuracy']:.1%} on held-out rows"))
    if description["threshold"] is not None and "Threshold" not in dict(rows):
        rows.append(("Threshold", f"{description['threshold']:.4g} on {description['positive']}"))
    return rows + summarize_constraints(model)


def _print_columns(columns: dict[str, dict[str, Any]]) -> None:
    def format_fraction(fraction: float | None) -> str:
        return "" if fraction is None else f"{fraction:.1%}"

    rows = [
        (
            name,
            column["kind"],
            format_fraction(column["importance"]),
            format_fraction(column["missing_fraction"]),
            column["values"],
        )
        for name, column in list(columns.items())[:_MAX_LISTED_COLUMNS]
    ]
    print_table([("column", "kind", "importance", "missing", "typical values"), *rows], "<<>><")
    if len(columns) > len(rows):
        print_stdout(f"{format_count(len(columns) - len(rows), 'more column')}; see --json.")
