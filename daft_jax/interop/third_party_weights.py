"""Conversion of state dicts from MONAI's UNet++ and segmentation_models.pytorch's DeepLabv3."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from daft_jax.config import Config

MONAI_RULES = [
    (r"^final_conv_0_(\d)", r"mask\1"),
    (r"^upcat_(\d_\d)\.upsample\.deconv", r"upconv\1"),
    (r"^(?:conv|upcat)_(\d_\d)(?:\.convs)?", r"node\1"),
    (r"conv_(\d)\.conv", r"conv\1"),
    (r"conv_(\d)\.adn\.N", r"norm\1"),
]
# For the ResNets of timm and torchvision, alone or as a submodule.
RESNET_RULES = [
    (r"^(backbone\.)?(conv|bn)1", r"\1stem.\g<2>1"),
    *((rf"\blayer{stage + 1}\.", f"stage{stage}_") for stage in range(4)),
    *(
        (rf"\.{source}{index + 1}\.", f".{target}{index}.")
        for index in (0, 1)
        for source, target in [("conv", "conv"), ("bn", "norm")]
    ),
    (r"downsample\.0", "conv_shortcut"),
    (r"downsample\.1", "norm_shortcut"),
]
SEGMENTATION_MODELS_RULES = [
    (r"^segmentation_head\.0", "mask"),
    (r"^encoder\.", "backbone."),
    *RESNET_RULES,
    (r"^decoder\.aspp\.convs\.4\.1", "pyramid.pooled.conv0"),
    (r"^decoder\.aspp\.convs\.4\.2", "pyramid.pooled.norm0"),
    (r"^decoder\.aspp\.convs\.", "pyramid.branch"),
    (r"^decoder\.aspp", "pyramid"),
    (r"^(pyramid\.\w+)\.0", r"\1.conv0"),
    (r"^(pyramid\.\w+)\.1", r"\1.norm0"),
    (r"^decoder\.conv\b", "refine.conv0"),
    (r"^decoder\.bn", "refine.norm0"),
]
# Each library is detected by a tensor name that only its state dicts contain.
RULES_BY_MARKER_TENSOR = {
    "final_conv_0_1.weight": MONAI_RULES,
    "segmentation_head.0.weight": SEGMENTATION_MODELS_RULES,
}


def rename_tensor(name: str, rules: Iterable[tuple[str, str]]) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def convert_third_party_state_dict(
    state: Mapping[str, np.ndarray], config: Config
) -> dict[str, np.ndarray]:
    """Rename the tensors to match `daft_jax.reference`, and convert the heads to its logits.

    A state dict from neither library is returned unchanged.
    """
    rules = next((rules for marker, rules in RULES_BY_MARKER_TENSOR.items() if marker in state), [])
    converted_state = {}
    for name, tensor in state.items():
        name = rename_tensor(name, rules)
        is_head = rules and name.startswith("mask")
        if is_head and len(tensor) == config.data.foreground_class_count + 1:
            tensor = tensor[1:] - tensor[:1]  # a softmax, with the background first
        converted_state[name] = tensor
    return converted_state
