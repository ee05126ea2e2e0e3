"""Declaration, parsing and formatting of experiment settings.

Settings are frozen dataclasses. Their field names are the `--set` keys and are stored in
`study.json`, so renaming a field prevents stored runs from resuming.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from lcnn.common.parameter_validation import (
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    Constraint,
    Integer,
    validate_parameter,
)

# A row or image limit that no dataset reaches. The command line spells it "all".
UNLIMITED = 10**9
# The constraint on a number of rows or images to train on.
SAMPLE_SIZE = Integer(minimum=20)

_DEFAULT_CONSTRAINTS = {
    int: POSITIVE_INTEGER,
    float: POSITIVE_NUMBER,
    str: Constraint(bool, "a non-empty name"),
}


@dataclass(frozen=True)
class _SettingSpec:
    help_text: str
    constraint: Constraint | None
    selects_runs: bool


def define_setting(
    default: Any,
    help_text: str,
    constraint: Constraint | None = None,
    *,
    selects_runs: bool = False,
) -> Any:
    """Return a dataclass field that `--set` can override.

    `constraint` applies to each item of a tuple, and by default requires a positive number or a
    non-empty string. A setting with `selects_runs` determines which runs are executed and affects
    the result of none, so it may change on resume.
    """
    spec = _SettingSpec(help_text, constraint, selects_runs)
    return field(default=default, metadata={"spec": spec})


def build_settings(
    settings_class: Any, preset_values: Mapping[str, Any], overrides: Sequence[str]
) -> Any:
    """Instantiate `settings_class` from `preset_values` and `overrides` such as "widths=16,64"."""
    settings_by_name = {setting.name: setting for setting in fields(settings_class)}
    values = dict(preset_values)
    for override in overrides:
        name, separator, text = override.partition("=")
        name = name.strip().replace("-", "_")
        if name not in settings_by_name or not separator:
            suggestions = get_close_matches(name, settings_by_name, n=1) or settings_by_name
            raise ValueError(
                f"--set must be KEY=VALUE with a KEY such as {', '.join(suggestions)}; "
                f"got {override!r}."
            )
        setting = settings_by_name[name]
        spec = setting.metadata["spec"]
        if get_origin(setting.type) is tuple:
            item_type = get_args(setting.type)[0]
            items = (_parse_value(name, item, item_type, spec) for item in text.split(","))
            values[name] = tuple(dict.fromkeys(items))
        else:
            values[name] = _parse_value(name, text, setting.type, spec)
    return settings_class(**values)


def serialize_settings(settings: Any) -> dict[str, str]:
    """Return the value of each setting in `--set` syntax."""
    return {name: _serialize_value(value) for name, value in asdict(settings).items()}


def serialize_protocol(settings: Any) -> dict[str, str]:
    """Serialize the settings that must be equal for all rows of a results file."""
    texts = serialize_settings(settings)
    return {
        setting.name: texts[setting.name]
        for setting in fields(settings)
        if not setting.metadata["spec"].selects_runs
    }


def format_setting_value(text: str) -> str:
    """Return the serialized value `text` for display, with `UNLIMITED` as "all"."""
    return "all" if text == str(UNLIMITED) else text


def describe_settings(settings: Any) -> Iterator[str]:
    """Yield two lines per setting: KEY=VALUE, then the help text."""
    texts = serialize_settings(settings)
    for setting in fields(settings):
        spec = setting.metadata["spec"]
        yield f"{setting.name}={format_setting_value(texts[setting.name])}"
        yield f"    {spec.help_text}{' May change on resume.' if spec.selects_runs else ''}"


def _serialize_value(value: Any) -> str:
    return ",".join(map(_serialize_value, value)) if isinstance(value, tuple) else str(value)


def _parse_value(name: str, text: str, value_type: Any, spec: _SettingSpec) -> Any:
    text = text.strip()
    if text == "all" and name.endswith(("_rows", "_images")):
        return UNLIMITED
    try:
        value = value_type(text)
    except ValueError:
        value = text  # The numeric constraint rejects it.
    validate_parameter(name, value, spec.constraint or _DEFAULT_CONSTRAINTS[value_type])
    return value
