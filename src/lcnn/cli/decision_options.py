"""The options of `lcnn fit` that set the threshold, the constraints and the class weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lcnn.cli.options import create_option_group
from lcnn.common.formatting import format_list, quote_value

if TYPE_CHECKING:
    from lcnn.data.io.training_data import TrainingData


@dataclass(frozen=True)
class DecisionOptions:
    """The options' values, with labels and columns still as the text that the user typed."""

    params: dict[str, Any]
    increasing_columns: Sequence[str]
    decreasing_columns: Sequence[str]

    def build_params(self, training_data: TrainingData) -> dict[str, Any]:
        """Return parameters of `LCNNClassifierCV` for `training_data`."""
        from lcnn.metrics.decision_rule import find_class_index

        params, classes = dict(self.params), sorted(training_data.target.classes.tolist())
        direction = 1
        if (positive_label := params["pos_label"]) is not None:
            positive_index = find_class_index(classes, positive_label, "--positive")
            params["pos_label"], direction = classes[positive_index], 1 if positive_index else -1
        if isinstance(class_weight := params.get("class_weight"), dict):
            params["class_weight"] = {
                classes[find_class_index(classes, text, "The label of --class-weight")]: weight
                for text, weight in class_weight.items()
            }
        increasing = _find_features(self.increasing_columns, training_data, "--increasing")
        decreasing = _find_features(self.decreasing_columns, training_data, "--decreasing")
        if conflicts := [name for name in increasing if name in decreasing]:
            raise ValueError(f"{format_list(conflicts)} cannot be --increasing and --decreasing.")
        signs = dict.fromkeys(increasing, direction) | dict.fromkeys(decreasing, -direction)
        return params | {"monotonic_cst": signs or None}


def _build_decision_options(
    positive_label: Annotated[
        str | None,
        Option(
            "--positive",
            "--pos-label",
            metavar="LABEL",
            help="The positive one of two classes.  [default: the rarer]",
        ),
    ] = None,
    costs: Annotated[
        list[str] | None,
        Option(
            metavar="KIND=COST",
            help="Select the threshold with the lowest cost, as in "
            "false_negative=9,false_positive=1.",
        ),
    ] = None,
    decision_metric: Annotated[
        str | None,
        Option(
            metavar="METRIC",
            help="Select the threshold by f1, balanced_accuracy, min_recall=R or min_precision=P.",
        ),
    ] = None,
    scoring: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The scikit-learn scorer that selects the ensemble, such as average_precision.  "
            "[default: neg_log_loss]",
        ),
    ] = None,
    class_weight: Annotated[
        list[str] | None,
        Option(metavar="LABEL=W", help="The weight of a class, or `balanced`. Repeatable."),
    ] = None,
    increasing: Annotated[
        list[str] | None,
        Option(
            metavar="COL",
            help="The probability of --positive, or else of the last class in sorted order, never "
            "falls as COL rises. Repeatable.",
        ),
    ] = None,
    decreasing: Annotated[
        list[str] | None,
        Option(metavar="COL", help="That probability never rises as COL rises. Repeatable."),
    ] = None,
) -> DecisionOptions:
    params: dict[str, Any] = {
        "pos_label": positive_label,
        "decision_metric": decision_metric,
        "scoring": scoring,
    }
    if costs:
        params["costs"] = _parse_assignments(",".join(costs).split(","), "--costs")
    if decision_metric and "=" in decision_metric:
        params["decision_metric"] = _parse_assignments([decision_metric], "--decision-metric")
    if class_weight == ["balanced"]:
        params["class_weight"] = "balanced"
    elif class_weight:
        params["class_weight"] = _parse_assignments(class_weight, "--class-weight")
    return DecisionOptions(params, increasing or (), decreasing or ())


def _find_features(
    requested_names: Sequence[str], training_data: TrainingData, option_name: str
) -> list[str]:
    """Return the feature name of each column, which is given by name or by number in the file."""
    from lcnn.data.column_names import find_column_indices

    features = training_data.features
    if features.matrix is not None and requested_names:
        raise ValueError(f"{option_name} needs named columns, which a LIBSVM file lacks.")
    file_names = training_data.metadata["columns"]
    names = [file_names[index] for index in find_column_indices(requested_names, file_names)]
    if excluded_names := [name for name in names if name not in features.column_names]:
        raise ValueError(
            f"{option_name} needs a feature column; got {format_list(excluded_names)}."
        )
    return names


def _parse_assignments(assignments: Sequence[str], option_name: str) -> dict[str, float]:
    values = {}
    for assignment in assignments:
        try:
            name, number = assignment.rsplit("=", 1)
            values[name.strip()] = float(number)
        except ValueError:
            raise ValueError(
                f"{option_name} must have the form NAME=NUMBER; got {quote_value(assignment)}."
            ) from None
    return values


# The decorated command takes `decision_options: DecisionOptions`.
add_decision_options = create_option_group("decision_options", _build_decision_options)
