"""Conversion between Flax variables and the state dicts of `daft_jax.reference`."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from daft_jax.config import Config, flatten_keys
from daft_jax.interop.third_party_weights import convert_third_party_state_dict
from daft_jax.models.migration import fold_mask_offset, is_legacy_export
from daft_jax.models.registry import build_checked_network, compute_variable_shapes
from daft_jax.models.tensors import check_tensors, read_tensors, unflatten_keys
from daft_jax.models.trained_model import Model
from daft_jax.utils.files import reserve_output
from input_pipeline.errors import InputError

TORCH_LEAF_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
STEP_COUNTER = "num_batches_tracked"  # unused by batch norm when it has a momentum
# The prefixes that `DataParallel`, `DistributedDataParallel` and `torch.compile` add to names.
WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")


def to_torch_name(key: str) -> str:
    _, *path, leaf = key.split(".")
    return ".".join([*path, TORCH_LEAF_NAMES.get(leaf, leaf)])


def get_torch_permutation(key: str, rank: int) -> tuple[int, ...]:
    """Return the permutation from the Flax tensor's axes to PyTorch's."""
    if not key.endswith(".kernel"):
        return tuple(range(rank))
    return (0, 3, 1, 2) if ".upconv" in key else (3, 2, 0, 1)


def to_state_dict(variables: Mapping[str, Any]) -> dict[str, np.ndarray]:
    state = {}
    for key, tensor in flatten_keys(variables).items():
        state[to_torch_name(key)] = np.transpose(
            np.asarray(tensor), get_torch_permutation(key, tensor.ndim)
        ).copy()
        if key.endswith(".var"):
            # A nonzero counter distinguishes this state dict from release 0.3's.
            state[to_torch_name(key.removesuffix("var") + STEP_COUNTER)] = np.ones((), np.int64)
    return state


def from_state_dict(
    state: Mapping[str, np.ndarray], config: Config, source: object = "the state dict"
) -> dict[str, Any]:
    """Convert `state` to the variables of `config`'s network.

    Raises:
        InputError: If tensors are missing, unexpected or of the wrong shape. The message lists them
            and names `source`.
    """
    state = convert_third_party_state_dict(strip_state_dict(state), config)
    return unflatten_keys(
        to_variables(state, flatten_keys(compute_variable_shapes(config)), source)
    )


def strip_state_dict(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `state` without wrapper prefixes and step counters."""
    return {
        WRAPPER_PREFIXES.sub("", name): tensor
        for name, tensor in state.items()
        if not name.endswith(STEP_COUNTER)
    }


def to_variables(
    state: Mapping[str, np.ndarray],
    flax_shapes: Mapping[str, Any],
    source: object,
    setting: str = "model.width",
) -> dict[str, np.ndarray]:
    """Check `state` with `check_tensors`, and convert it to the flat variables `flax_shapes`."""
    permutations = {key: get_torch_permutation(key, spec.ndim) for key, spec in flax_shapes.items()}
    expected = {
        to_torch_name(key): jax.ShapeDtypeStruct(
            [spec.shape[axis] for axis in permutations[key]], spec.dtype
        )
        for key, spec in flax_shapes.items()
    }
    check_tensors(state, expected, source, setting)
    return {
        key: np.transpose(state[to_torch_name(key)], np.argsort(permutation)).astype(np.float32)
        for key, permutation in permutations.items()
    }


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    if is_safetensors(path):
        return read_tensors(path)
    torch = require_torch(f"reading {path}")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.detach().float().numpy() for name, tensor in state.items()}
    except (pickle.UnpicklingError, RuntimeError, AttributeError, EOFError, KeyError) as error:
        raise InputError(f"{path} is not a plain state dict; save `model.state_dict()`") from error


def import_torch(path: str | Path, config: Config, *, legacy_offset: bool | None = None) -> Model:
    """Create a model from a PyTorch state dict.

    Args:
        path: A `.safetensors` file, or a `.pt` or `.pth` file, which requires PyTorch.
        config: The config of the network that the weights belong to.
        legacy_offset: True if the weights are for release 0.3's twin, which added −4 to its mask
            logits. That offset is then folded into the mask's bias. False imports the weights
            unchanged. So does the default, unless they look like an export of release 0.3.

    Returns:
        The model, with float32 variables in Flax's layout.

    Raises:
        InputError: If the file is not a state dict, or its tensors do not match `config`. The
            message lists the mismatched tensors. Also if the file needs `legacy_offset`.
    """
    state = read_state_dict(Path(path))
    if legacy_offset is None and is_legacy_export(state):
        raise InputError(
            f"{path} appears to be from release 0.3's export-torch, whose mask biases omit an "
            "offset of -4: its batch norms have trained statistics, but num_batches_tracked is 0. "
            "If so, import it with `legacy_offset=True`; otherwise, with `legacy_offset=False`"
        )
    state = fold_mask_offset(state) if legacy_offset else state
    return Model(config, from_state_dict(state, config, path))


def export_torch(model: Model, path: str | Path) -> None:
    """Write a model's weights as a state dict for `daft_jax.reference.build_reference`.

    Args:
        model: A loaded or trained model.
        path: A `.safetensors` file, or a `.pt` or `.pth` file, which requires PyTorch.

    Raises:
        InputError: If the suffix is unsupported, or `path` is a file that this function did not
            write.
    """
    path, state = Path(path), to_state_dict(model.variables)
    output = reserve_output(path, "export-torch")
    build_checked_network(model)
    if is_safetensors(path):
        output.write_bytes(safetensors.numpy.save(state))
        return
    torch = require_torch(f"writing {path}")
    with output.write_atomically() as temporary_path, temporary_path.open("wb") as file:
        torch.save({name: torch.from_numpy(tensor) for name, tensor in state.items()}, file)


def is_safetensors(path: Path) -> bool:
    if path.suffix.lower() not in {".safetensors", ".pt", ".pth"}:
        raise InputError(f"{path}: the name must end in .safetensors, .pt or .pth")
    return path.suffix.lower() == ".safetensors"


def require_torch(purpose: str) -> Any:
    try:
        import torch
    except ModuleNotFoundError as error:
        raise InputError(f"{purpose} needs PyTorch: pip install torch") from error
    return torch
