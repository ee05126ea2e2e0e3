"""The vocabularies of text columns as named arrays. The names are part of the file format."""

from collections.abc import Mapping, Sequence

import numpy as np

from lcnn.data.preprocessing.text_encoder import TextEncoder


def pack_text_encoders(encoders: Sequence[TextEncoder]) -> dict[str, np.ndarray]:
    """Return the arrays of `encoders`. The tokens are UTF-8, each followed by a newline."""
    arrays = {}
    for index, encoder in enumerate(encoders):
        token_bytes = "".join(f"{token}\n" for token in encoder.tokens).encode()
        arrays[f"text.{index}.tokens"] = np.frombuffer(token_bytes, np.uint8)
        arrays[f"text.{index}.weights"] = encoder.weights
        arrays[f"text.{index}.projection"] = encoder.projection
        arrays[f"text.{index}.score_count"] = np.array([encoder.score_count], np.int32)
    return arrays


def unpack_text_encoders(arrays: Mapping[str, np.ndarray], count: int) -> tuple[TextEncoder, ...]:
    """Invert `pack_text_encoders`, for a schema with `count` text features."""
    return tuple(
        TextEncoder(
            tuple(arrays[f"text.{index}.tokens"].tobytes().decode().split("\n")[:-1]),
            arrays[f"text.{index}.weights"],
            arrays[f"text.{index}.projection"],
            int(arrays[f"text.{index}.score_count"][0]),
        )
        for index in range(count)
    )
