"""Saving and loading trained models.

A model directory contains `model.json` and `weights.safetensors`. A training run adds
`split.json`, and a tracker has `calibration.json`.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
import safetensors.numpy

from daft_jax import __version__
from daft_jax.config import Config, flatten_keys, format_suggestion, to_config
from daft_jax.inference.migration import migrate_config, migrate_split, migrate_weights
from daft_jax.models.tensors import read_tensors_and_metadata, unflatten_keys
from daft_jax.models.trained_model import Calibration, Model
from daft_jax.utils.files import group_atomic_writes, write_bytes, write_json
from input_pipeline.errors import InputError, wrap_decode_errors

FORMAT_VERSION = 2
BUNDLED_DIRECTORY = Path(__file__).parents[1] / "weights"
BUNDLED_PREFIX = "bundled:"  # selects a bundled model even if a directory has the same name
DEFAULT_MODEL: str = f"{BUNDLED_PREFIX}daft-tracker"
DESCRIPTION_FILE, WEIGHTS_FILE, SPLIT_FILE = "model.json", "weights.safetensors", "split.json"
CALIBRATION_FILE = "calibration.json"
METADATA_KEY = "daft_jax"


class WeightsMetadata(msgspec.Struct):
    """The header of a weights file. Format 1 has none.

    The version is repeated here because a resumed run rewrites `model.json` before its weights.
    """

    format_version: int
    digest_aliases: dict[str, str]


def write_description(config: Config, directory: Path) -> None:
    description = {"format_version": FORMAT_VERSION, "daft_jax": __version__, "config": config}
    write_json(directory / DESCRIPTION_FILE, description)


def read_description(directory: Path) -> Config:
    """Return the config stored in the model `directory`."""
    path = directory / DESCRIPTION_FILE
    try:
        description = json.loads(path.read_bytes())
        if (version := description["format_version"]) <= FORMAT_VERSION:
            return migrate_config(to_config(flatten_keys(description["config"])))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    raise make_version_error(path, version)


def make_version_error(path: Path, version: int) -> InputError:
    return InputError(
        f"{path} has format {version}, newer than this release reads; upgrade daft-jax"
    )


def read_optional_json[Content](path: Path, content_type: type[Content]) -> Content:
    """Decode `path` as `content_type`, or return `content_type()` if the file does not exist."""
    if not path.is_file():
        return content_type()
    try:
        return msgspec.json.decode(path.read_bytes(), type=content_type)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def save_model(model: Model, folder: str | Path) -> None:
    """Write a model directory that `load_model`, `pretrained` and the commands can open.

    Args:
        model: The model to save, with its data split and calibration if it has them.
        folder: The output directory. It is created if necessary, and an existing model in it is
            replaced.
    """
    tensors = {
        key: np.ascontiguousarray(tensor) for key, tensor in flatten_keys(model.variables).items()
    }
    header = WeightsMetadata(FORMAT_VERSION, dict(model.digest_aliases))
    metadata = {METADATA_KEY: msgspec.json.encode(header).decode()}
    with group_atomic_writes():
        write_description(model.config, Path(folder))
        if model.split:
            write_json(Path(folder) / SPLIT_FILE, model.split)
        if model.config.model.family_spec.task == "landmarks":
            write_json(Path(folder) / CALIBRATION_FILE, model.calibration)
        write_bytes(Path(folder) / WEIGHTS_FILE, safetensors.numpy.save(tensors, metadata))


def read_weights(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the float32 variables in a weights file, and its `Model.digest_aliases`."""
    tensors, metadata = read_tensors_and_metadata(path)
    # The bundled weights are stored as float16, to keep the package small.
    tensors = {key: tensor.astype(np.float32) for key, tensor in tensors.items()}
    if METADATA_KEY not in metadata:
        return migrate_weights(tensors)
    with wrap_decode_errors(path, "damaged header"):
        header = msgspec.json.decode(metadata[METADATA_KEY], type=WeightsMetadata)
    if header.format_version > FORMAT_VERSION:
        raise make_version_error(path, header.format_version)
    return unflatten_keys(tensors), header.digest_aliases


def is_model_directory(directory: Path) -> bool:
    return (directory / DESCRIPTION_FILE).is_file() and (directory / WEIGHTS_FILE).is_file()


def find_model_directory(name_or_path: str | Path, extra_names: Sequence[str] = ()) -> Path:
    """Resolve a bundled model's name or a path to a model directory.

    A `Path` always denotes a directory. A string may denote either, and is rejected if it matches
    both. `extra_names` are listed as alternatives in the error for an unknown name.
    """
    bundled_directories = {
        path.parent.name: path.parent
        for path in sorted(BUNDLED_DIRECTORY.glob(f"*/{WEIGHTS_FILE}"))
    }
    directory, name = Path(name_or_path), str(name_or_path).removeprefix(BUNDLED_PREFIX)
    if isinstance(name_or_path, str) and name in bundled_directories:
        if is_model_directory(directory) and not directory.samefile(bundled_directories[name]):
            raise InputError(
                f"'{name}' is both a directory and a bundled model; "
                f"write ./{name} or {BUNDLED_PREFIX}{name}"
            )
        return bundled_directories[name]
    if not is_model_directory(directory):
        valid_names = [*bundled_directories, *extra_names]
        raise InputError(
            f"no trained model '{name}'.{format_suggestion(name, valid_names)} "
            f"Give a directory that `daft-jax train` wrote, or one of: {', '.join(valid_names)}"
        )
    return directory


def load_model(name_or_folder: str | Path = DEFAULT_MODEL, also: Sequence[str] = ()) -> Model:
    """Load a trained model.

    Args:
        name_or_folder: A bundled model's name, or a directory written by `train`, `import-torch` or
            `save_model`. A `Path` always denotes a directory, and the prefix `bundled:` always
            denotes a bundled model.
        also: Other names that the caller accepts, to list in the error for an unknown name.

    Returns:
        The model, with float32 variables.

    Raises:
        InputError: If the name is unknown or ambiguous, or the model's files are damaged.
    """
    directory = find_model_directory(name_or_folder, also)
    config = read_description(directory)
    variables, digest_aliases = read_weights(directory / WEIGHTS_FILE)
    # `build_checked_network` validates the individual tensors.
    if not variables.keys() <= {"params", "batch_stats"}:
        raise InputError(
            f"{directory / WEIGHTS_FILE} does not fit the config: it contains no Flax variables. "
            "If it is a PyTorch state dict, convert it with `daft-jax import-torch`"
        )
    name = str(name_or_folder).removeprefix(BUNDLED_PREFIX)
    return Model(
        config,
        variables,
        name,
        split=migrate_split(read_optional_json(directory / SPLIT_FILE, dict)),
        folder=directory.resolve(),
        calibration=read_optional_json(directory / CALIBRATION_FILE, Calibration),
        digest_aliases=digest_aliases,
    )


def load_segmenter(model: Model | str | Path) -> Model:
    """Return `model`, loading it if necessary. Raise `InputError` if it does not predict masks."""
    model = model if isinstance(model, Model) else load_model(model)
    if model.config.model.is_encoder:
        raise InputError(f"{model.name} gives features, not masks: use `features`")
    return model


def pretrained(name_or_folder: str | Path = DEFAULT_MODEL) -> tuple[Any, dict[str, Any]]:
    """Load a trained network as a Flax module and its variables.

    `load_model(name_or_folder).config.data` gives the input size that it was trained on.

    Args:
        name_or_folder: A bundled model's name, or a run directory.

    Returns:
        The module, and a dict of its `params` and `batch_stats`.

    Raises:
        InputError: If the model does not exist, or its weights do not match its config.

    Examples:
        >>> import daft_jax
        >>> model, variables = daft_jax.pretrained("daft-tracker")
        >>> model == daft_jax.TrackerNet(), sorted(variables)
        (True, ['batch_stats', 'params'])
    """
    # Imported lazily, because running a cached program does not need Flax.
    from daft_jax.models.registry import build_checked_network

    model = load_model(name_or_folder)
    return build_checked_network(model), jax.device_put(model.variables)
