"""Load-time migration of model directories that earlier releases wrote. Files are not modified."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from daft_jax.config import Config
from daft_jax.models.migration import fold_mask_offset
from daft_jax.models.tensors import unflatten_keys
from daft_jax.models.trained_model import hash_variables

NAME_AND_SIZE_PATTERN = re.compile(r"(?P<name>.*):(?P<size>[0-9]+)", re.DOTALL)


def migrate_config(config: Config) -> Config:
    """Replace `start_from: accurate`, release 0.3's alias of the bundled `daft-tracker`."""
    # A directory of that name is a user's model, not the alias.
    if (
        config.start_from in {"accurate", "bundled:accurate"}
        and not Path(config.start_from).is_dir()
    ):
        return replace(config, start_from=config.start_from.replace("accurate", "daft-tracker"))
    return config


def migrate_weights(tensors: dict[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, str]]:
    """Convert float32 `tensors` of format 1 to variables and `Model.digest_aliases`.

    The model keeps its digest, so that stored results still identify it.
    """
    variables = unflatten_keys(fold_mask_offset(tensors))
    return variables, {hash_variables(variables): hash_variables(unflatten_keys(tensors), salt=b"")}


def migrate_split(split: dict[str, Any]) -> dict[str, Any]:
    """Parse the `NAME:SIZE` entries of release 0.2's `train_files` into `train_file_sizes`.

    They cannot be converted to fingerprints without the files. They also remain in `train_files`,
    which a fine-tuned model inherits from its starting model.
    """
    entries, sizes_by_name = split.get("train_files"), dict[str, list[int]]()
    for entry in entries if isinstance(entries, list) else ():
        if match := NAME_AND_SIZE_PATTERN.fullmatch(str(entry)):
            sizes_by_name.setdefault(match["name"], []).append(int(match["size"]))
    return split | {"train_file_sizes": sizes_by_name} if sizes_by_name else split
