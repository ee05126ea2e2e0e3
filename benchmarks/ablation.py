"""Values of `LCNNClassifierCV(candidates=...)` that remove or replace the complexity penalty."""

from typing import Any

type Candidates = list[dict[str, Any]]


def remove_penalty(candidates: Candidates) -> Candidates:
    """Set λ to 0. Each candidate keeps its weight decay and its dropout."""
    return [candidate | {"complexity_penalty": 0} for candidate in candidates]


def replace_penalty_with_label_smoothing(candidates: Candidates) -> Candidates:
    """Map λ of 0.001 to 0.03 to smoothing of 0.01 to 0.1, which limits confidence similarly."""
    return [
        candidate
        | {"complexity_penalty": 0, "label_smoothing": candidate["complexity_penalty"] ** (2 / 3)}
        for candidate in candidates
    ]
