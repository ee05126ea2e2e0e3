"""The model file container: named arrays and a JSON header in one safetensors file.

This module is independent of the model families, which define the header's keys and the arrays.
"""

import datetime
import decimal
import fractions
import json
import sys
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from lcnn.common.atomic_write import PathLike, write_atomically
from lcnn.common.exceptions import ModelFileError

FORMAT_VERSION = 2
MAX_HEADER_BYTES = 64 * 2**20

# A single metadata key, because safetensors orders several at random and files must be
# reproducible.
_HEADER_KEY = "lcnn"
_CHECKSUM_KEY = "checksum"

type ModelFileContent = tuple[dict[str, Any], dict[str, np.ndarray]]


def write_model_file(
    path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Write `header`, `arrays` and their checksum to `path` atomically."""
    header_json = json.dumps(
        _encode_json_value({"format": FORMAT_VERSION, **header}), separators=(",", ":")
    )
    # safetensors ignores strides, so it would permute an array that is not C-contiguous.
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    tensors[_CHECKSUM_KEY] = np.array([_compute_checksum(header_json, tensors)], np.uint32)
    content = safetensors.numpy.save(tensors, metadata={_HEADER_KEY: header_json})
    if (header_size := _parse_header_size(content)) > MAX_HEADER_BYTES:
        raise ModelFileError(
            f"The model's names and categories take {header_size:,} bytes, which exceeds the "
            f"model file's limit of {MAX_HEADER_BYTES >> 20} MiB. Drop the free-text columns."
        )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def open_model_file(path: PathLike) -> Iterator[ModelFileContent]:
    """Yield the header and the arrays, and convert deserialization errors to `ModelFileError`."""
    content = read_model_file(path)
    try:
        yield content
    except ModelFileError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{path} is intact, but contains no model that this release of lcnn supports. If a "
            "later release saved it, upgrade lcnn."
        ) from error


def read_model_file(path: PathLike) -> ModelFileContent:
    """Return the header and the arrays of the model file at `path`. No stored code is executed."""
    wrong_type_error = ModelFileError(
        f"{path} is not an lcnn model file. Create a model file with `lcnn fit`."
    )
    if not _has_container_prefix(path):
        raise wrong_type_error
    try:
        with safetensors.safe_open(path, framework="numpy") as reader:
            header_json = (reader.metadata() or {}).get(_HEADER_KEY)
            if header_json is None:
                raise wrong_type_error
            # Checked first, because a later format may change everything else, the checksum too.
            if (version := json.loads(header_json)["format"]) > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has model format {version}, and this release of lcnn reads formats "
                    f"up to {FORMAT_VERSION}. Upgrade lcnn to open it."
                )
            names = reader.keys()
            arrays = {name: reader.get_tensor(name) for name in names}
        stored_checksum = arrays.pop(_CHECKSUM_KEY).item()
        if stored_checksum != (checksum := _compute_checksum(header_json, arrays)):
            raise ValueError(f"The stored checksum is {stored_checksum}; computed {checksum}.")
        return json.loads(header_json, object_hook=_decode_json_value), arrays
    except ModelFileError:
        raise
    except (safetensors.SafetensorError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{path} is truncated or corrupted. Copy it again, or fit the model again."
        ) from error


def is_model_file(path: PathLike) -> bool:
    """Return whether `path` is a regular file that starts like a model file, intact or not."""
    # Reading from a pipe would consume its input.
    return Path(path).is_file() and _has_container_prefix(path)


def filter_serializable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items that a header can store. A splitter or a callable would need pickle."""
    serializable = {}
    for name, value in values.items():
        with suppress(TypeError):
            _encode_json_value(value)
            serializable[name] = value
    return serializable


def _encode_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. A type that JSON lacks becomes `{"$type": payload}`."""
    match value:
        case np.datetime64() | np.timedelta64():
            return {"$array": [value.dtype.str, [], [value.astype(np.int64).item()]]}
        case float() | np.floating():
            return float(value) if np.isfinite(value) else {"$float": str(value)}
        case np.generic():
            return _encode_json_value(value.item())
        case None | int() | str():
            return value
        case list():
            return [_encode_json_value(element) for element in value]
        case tuple():
            return {"$tuple": _encode_json_value(list(value))}
        case Mapping() if all(isinstance(key, str) and key[:1] != "$" for key in value):
            return {key: _encode_json_value(element) for key, element in value.items()}
        case Mapping():
            return {"$dict": _encode_json_value([list(pair) for pair in value.items()])}
        case np.ndarray():
            dtype = "O" if value.dtype.kind == "T" else value.dtype.str
            elements = value.astype(np.int64) if value.dtype.kind in "mM" else value
            payload = [dtype, list(value.shape), elements.ravel().tolist()]
            return {"$array": _encode_json_value(payload)}
        case bytes():
            return {"$bytes": value.hex()}
        case decimal.Decimal():
            return {"$decimal": str(value)}
        case fractions.Fraction():
            return {"$fraction": str(value)}
        case uuid.UUID():
            return {"$uuid": str(value)}
        case datetime.timedelta():
            return {"$timedelta": [value.days, value.seconds, value.microseconds]}
        case datetime.datetime():
            return {"$datetime": value.isoformat()}
        case datetime.date():
            return {"$date": value.isoformat()}
        case datetime.time():
            return {"$time": value.isoformat()}
    if pandas := sys.modules.get("pandas"):  # Otherwise `value` cannot have a pandas type.
        if isinstance(value, pandas.Interval):
            bounds = _encode_json_value([value.left, value.right])
            return {"$interval": [str(value), *bounds, value.closed]}
        if isinstance(value, pandas.Period):
            return {"$period": [str(value), value.ordinal, value.freqstr]}
    raise TypeError(
        f"A model file cannot store {value!r}, of type {type(value).__name__}. Use strings, "
        "numbers or dates as labels."
    )


def _decode_json_value(json_object: dict[str, Any]) -> Any:
    tag = next(iter(json_object), "")
    return _DECODERS[tag](json_object[tag]) if tag.startswith("$") else json_object


def _decode_array(payload: list[Any]) -> Any:
    dtype, shape, elements = payload
    return np.fromiter(elements, np.dtype(dtype), len(elements)).reshape(shape)[()]


def _decode_interval(payload: list[Any]) -> Any:
    text, left, right, closed = payload
    if not find_spec("pandas"):  # A server that only predicts need not have it.
        return text
    pandas = import_module("pandas")
    bound_types = {datetime.datetime: pandas.Timestamp, datetime.timedelta: pandas.Timedelta}
    left, right = (bound_types.get(type(bound), type(bound))(bound) for bound in (left, right))
    return pandas.Interval(left, right, closed)


def _decode_period(payload: list[Any]) -> Any:
    text, ordinal, frequency = payload
    if not find_spec("pandas"):
        return text
    return import_module("pandas").Period(ordinal=ordinal, freq=frequency)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "$array": _decode_array,
    "$bytes": bytes.fromhex,
    "$date": datetime.date.fromisoformat,
    "$datetime": datetime.datetime.fromisoformat,
    "$decimal": decimal.Decimal,
    "$dict": dict,
    "$float": float,
    "$fraction": fractions.Fraction,
    "$interval": _decode_interval,
    "$period": _decode_period,
    "$time": datetime.time.fromisoformat,
    "$timedelta": lambda fields: datetime.timedelta(*fields),
    "$tuple": tuple,
    "$uuid": uuid.UUID,
}


def _compute_checksum(header_json: str, arrays: Mapping[str, np.ndarray]) -> int:
    checksum = zlib.crc32(header_json.encode())
    for name, array in sorted(arrays.items()):
        signature = " ".join([name, array.dtype.str, *map(str, array.shape)])
        checksum = zlib.crc32(array.data, zlib.crc32(signature.encode(), checksum))
    return checksum


def _has_container_prefix(path: PathLike) -> bool:
    with Path(path).open("rb") as file:
        prefix = file.read(9)
    return prefix[8:] == b"{" and _parse_header_size(prefix) <= MAX_HEADER_BYTES


def _parse_header_size(content: bytes) -> int:
    return int.from_bytes(content[:8], "little")
