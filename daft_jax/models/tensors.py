"""Reading and validating flat dicts of named tensors, as stored in weight files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from input_pipeline.errors import InputError


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    return read_tensors_and_metadata(path)[0]


def read_tensors_and_metadata(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return the tensors of a safetensors file, and the metadata in its JSON header."""
    content = path.read_bytes()
    try:
        tensors = safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    header_size = int.from_bytes(content[:8], "little")
    return tensors, json.loads(content[8 : 8 + header_size]).get("__metadata__") or {}


def unflatten_keys(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a dict with dot-separated keys to nested dicts. The inverse of `flatten_keys`."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, leaf = key.split(".")
        subtree = nested
        for parent in parents:
            subtree = subtree.setdefault(parent, {})
        subtree[leaf] = value
    return nested


def check_tensors(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    source: object,
    setting: str = "model.width",
) -> None:
    """Raise `InputError` listing the tensors that are missing, unexpected or of the wrong shape.

    The message suggests checking the config key `setting`.
    """
    problems = [f"missing {name}" for name in expected if name not in actual]
    problems += [f"unexpected {name}" for name in actual if name not in expected]
    problems += [
        f"{name} has shape {tuple(actual[name].shape)}, not {tuple(tensor.shape)}"
        for name, tensor in expected.items()
        if name in actual and tuple(actual[name].shape) != tuple(tensor.shape)
    ]
    if problems:
        remainder = f"; and {len(problems) - 8} more" if len(problems) > 8 else ""
        raise InputError(
            f"{source} does not fit the config (check {setting}): "
            f"{'; '.join(problems[:8])}{remainder}"
        )
