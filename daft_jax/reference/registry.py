"""Building the PyTorch network that a config describes."""

from typing import Any

import torch
from torch import Tensor, nn

from daft_jax.config import Config
from daft_jax.models.migration import is_legacy_export
from daft_jax.reference.encoders import ConvAutoencoder, DenseAutoencoder, ResidualAutoencoder
from daft_jax.reference.layers import AttentionRecord
from daft_jax.reference.segmenters import (
    DeepLabV3,
    RDAUNet,
    SegAN,
    UNetPlusPlus,
)
from daft_jax.reference.unets import SAUNet, TrackerNet, UNet
from input_pipeline.errors import InputError

SEGMENTERS: dict[str, Any] = {
    "unet": UNet,
    "sa-unet": SAUNet,
    "tracker": TrackerNet,
    "unet-plus-plus": UNetPlusPlus,
    "deeplabv3": DeepLabV3,
    "rda-unet": RDAUNet,
    "segan": SegAN,
}
ENCODERS = {
    "autoencoder": ConvAutoencoder,
    "residual-autoencoder": ResidualAutoencoder,
    "dense-autoencoder": DenseAutoencoder,
}


class Ensemble(nn.Module):
    """Averages its members in evaluation, and concatenates their batches in training."""

    def __init__(self, members: list[nn.Module]) -> None:
        super().__init__()
        for index, member in enumerate(members):
            self.add_module(f"member{index}", member)

    def forward(self, images: Tensor, record: AttentionRecord | None = None) -> dict[str, Tensor]:
        outputs = [member(images, record) for member in self.children()]
        stacked_outputs = {
            name: torch.stack([output[name] for output in outputs]) for name in outputs[0]
        }
        return {
            name: tensor.flatten(0, 1) if self.training else tensor.mean(0)
            for name, tensor in stacked_outputs.items()
        }


def reject_legacy_export(_: nn.Module, state: dict[str, Tensor], *__: Any) -> None:
    """Raise `InputError` for weights that release 0.3 exported. A `load_state_dict` pre-hook."""
    if is_legacy_export(state):
        raise InputError(
            "this state dict appears to be from release 0.3's export-torch, whose mask biases are "
            "4 too high. Export the model again, or convert the file with "
            "`import_torch` and `legacy_offset=True`, and then export that model"
        )


def build_reference(config: Config, state: dict[str, Any] | None = None) -> nn.Module:
    """Build the PyTorch twin of the network that a config describes.

    Args:
        config: The config.
        state: A state dict of NumPy arrays to load. By default the weights are random.

    Returns:
        A module that maps images `[batch, channels, height, width]`, from 0 to 1, to a dict with
            the Flax module's keys. Its `mask` and `image` are channels-first.

    Raises:
        InputError: If the family is PCA or DCT, which have no twin, or release 0.3 exported
            `state`.
    """
    model_config, data_config = config.model, config.data
    if model_config.family_spec.is_closed_form:
        raise InputError(f"the family {model_config.family} has no PyTorch twin")
    members = [
        ENCODERS[model_config.family](config)
        if model_config.is_encoder
        else SEGMENTERS[model_config.family](
            model_config, data_config.channels, data_config.foreground_class_count
        )
        for _ in range(model_config.members)
    ]
    network = members[0] if len(members) == 1 else Ensemble(members)
    network.register_load_state_dict_pre_hook(reject_legacy_export)
    if state:
        network.load_state_dict({name: torch.tensor(tensor) for name, tensor in state.items()})
    return network
