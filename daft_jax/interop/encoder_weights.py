"""Loading of timm's pretrained ResNets into the encoder of a `UNet`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from daft_jax.config import flatten_keys
from daft_jax.interop.third_party_weights import RESNET_RULES, rename_tensor
from daft_jax.interop.torch_weights import read_state_dict, strip_state_dict, to_variables
from daft_jax.models.tensors import unflatten_keys
from input_pipeline.errors import InputError, require_extra

HUB_FILENAME = "model.safetensors"
FILE_SUFFIXES = {".safetensors", ".pt", ".pth", ".bin"}
# Groups the prefix of one encoder, and the key of a variable within it.
ENCODER_KEY_PATTERN = re.compile(r"(params|batch_stats)\.((?:.+\.)?backbone\.encoder)\.(.+)")
STEM_KERNEL = "stem.conv0.weight"


def load_encoder_weights(variables: Mapping[str, Any], source: str | Path) -> dict[str, Any]:
    """Return the variables of a `UNet` that has an `encoder`, with pretrained weights in it.

    Args:
        variables: The result of the network's `init`. Every member of an `Ensemble` is loaded.
        source: A timm repository on Hugging Face, such as `"timm/resnet18.a1_in1k"`, which is
            downloaded once. Or a state dict of timm's or torchvision's ResNet, as a `.safetensors`
            file, or as a `.pt` or `.pth` file, which requires PyTorch.

    Returns:
        New variables. Those of the decoder are unchanged.

    Raises:
        InputError: If the network has no encoder, the download fails, or the weights are for
            another architecture.
    """
    flat_variables, encoders = flatten_keys(variables), dict[str, dict[str, Any]]()
    for key, tensor in flat_variables.items():
        if match := ENCODER_KEY_PATTERN.fullmatch(key):
            collection, prefix, name = match.groups()
            encoders.setdefault(prefix, {})[f"{collection}.{name}"] = tensor
    if not encoders:
        raise InputError('`variables` has no encoder; build the UNet with encoder="resnet18"')
    state = strip_state_dict(read_state_dict(resolve_weights_path(source)))
    state = {rename_tensor(name, RESNET_RULES): tensor for name, tensor in state.items()}
    for prefix, encoder_variables in encoders.items():
        for key, tensor in convert_encoder_state(state, encoder_variables, source).items():
            flat_variables[key.replace(".", f".{prefix}.", 1)] = tensor
    return unflatten_keys(flat_variables)


def resolve_weights_path(source: str | Path) -> Path:
    """Return the file that `source` names. A repository's file is downloaded unless cached."""
    if isinstance(source, Path) or Path(source).suffix.lower() in FILE_SUFFIXES:
        return Path(source)
    with require_extra("pretrained"):
        from huggingface_hub import hf_hub_download
    try:
        return Path(hf_hub_download(source, HUB_FILENAME))
    except Exception as error:  # the hub's and its HTTP client's errors have no common base
        raise InputError(
            f"cannot download {source} from Hugging Face ({error!s:.200}); check the name and the "
            f"network, or give the path of its {HUB_FILENAME}"
        ) from error


def convert_encoder_state(
    state: Mapping[str, np.ndarray], encoder_variables: Mapping[str, Any], source: object
) -> dict[str, np.ndarray]:
    """Return the flat variables of one encoder, without the stages that it omits."""

    def get_stage(name: str) -> str:
        return re.split(r"[._]", name)[0]

    stages = {get_stage(key.partition(".")[2]) for key in encoder_variables}
    state = {name: tensor for name, tensor in state.items() if get_stage(name) in stages}
    channel_count = encoder_variables["params.stem.conv0.kernel"].shape[2]
    if STEM_KERNEL in state and state[STEM_KERNEL].shape[1] == 3:
        # Further channels repeat the three colours, scaled to preserve the response.
        colours = np.arange(channel_count) % 3
        repeat_counts = np.bincount(colours)[colours, None, None]
        state[STEM_KERNEL] = state[STEM_KERNEL][:, colours] / repeat_counts
    return to_variables(state, encoder_variables, source, setting="model.encoder")
