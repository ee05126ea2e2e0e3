import datetime
import decimal
import json
import pickle
import zlib

import numpy as np
import pytest
import safetensors.numpy

from lcnn.common.exceptions import ModelFileError
from lcnn.model_file import read_model_file, write_model_file

ARRAYS = {"weights": np.arange(6, dtype=np.float32).reshape(2, 3).T, "count": np.array(7)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.lcnn"


def read_header_json(path):
    with safetensors.safe_open(path, framework="numpy") as reader:
        return reader.metadata()["lcnn"]


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, 0.1, "é\ud800", float("nan"), -float("inf")],
        ((), [(1, b"\xff")], decimal.Decimal("1.10")),
        {"price": 1, "$tuple": [2]},
        {1: "one", ("a", 2): {}, np.datetime64("2020-01-01", "ns"): 3},
        [
            datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC),
            datetime.date.max,
            datetime.time(5),
        ],
        np.array([[1.5, np.nan]], np.float32),
        np.array([1, "1", datetime.date.min], object),
        np.array([90], "timedelta64[m]"),
    ],
    ids=ascii,
)
def test_header_round_trips_types_through_strict_json(value, path):
    write_model_file(path, {"value": value}, {})
    assert repr(read_model_file(path)[0]["value"]) == repr(value)
    json.loads(read_header_json(path), parse_constant=pytest.fail)


def test_checksum_matches_documented_formula(path):
    write_model_file(path, {}, ARRAYS)
    count, weights = np.int64(7).tobytes(), np.float32([0, 3, 1, 4, 2, 5]).tobytes()
    checksummed_bytes = b'{"format":2}' + b"count <i8" + count + b"weights <f4 3 2" + weights
    assert safetensors.numpy.load_file(path)["checksum"] == [zlib.crc32(checksummed_bytes)]


def test_read_model_file_never_returns_content_changed_by_bit_flip(path):
    write_model_file(path, {"activation": "relu"}, ARRAYS)
    content, expected = path.read_bytes(), repr(read_model_file(path))
    for index in range(len(content)):
        corrupted = bytearray(content)
        corrupted[index] ^= 1 << index % 8
        path.write_bytes(corrupted)
        try:
            actual = repr(read_model_file(path))
        except ModelFileError:
            continue
        assert actual == expected


def test_read_model_file_rejects_corrupted_unrelated_and_newer_files(path):
    write_model_file(path, {"activation": "relu"}, ARRAYS)
    content, newer_header = path.read_bytes(), '{"format": 999, "x": {"$new": 1}}'
    for invalid_content, message in [
        (content[:-1], "truncated"),
        (content[:100], "truncated"),
        (content.replace(b"relu", b"tanh"), "corrupted"),
        (content.replace(b"[3,2]", b"[2,3]"), "corrupted"),
        (content.replace(b"F32", b"I32"), "corrupted"),
        (b"", "not an lcnn model"),
        (pickle.dumps(ARRAYS), "not an lcnn model"),
        (safetensors.numpy.save({"x": np.ones(2)}), "not an lcnn model"),
        (safetensors.numpy.save({"x": np.ones(2)}, {"lcnn": newer_header}), "Upgrade"),
    ]:
        path.write_bytes(invalid_content)
        with pytest.raises(ModelFileError, match=message):
            read_model_file(path)
