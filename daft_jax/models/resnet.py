"""ResNets of basic blocks, as feature extractors. He et al. 2016, arXiv 1512.03385."""

import jax
import numpy as np
from flax import linen as nn

from daft_jax.config import ENCODER_BLOCK_COUNTS, ENCODER_WIDTHS
from daft_jax.layers.blocks import ConvBlock
from daft_jax.layers.residual import ResidualBlock

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResNet(nn.Module):
    """A ResNet without its classifier. It returns the outputs of its stem and of each stage.

    Attributes:
        widths: The channel count of each stage.
        block_counts: The number of blocks in each stage.
        stem_width: The channel count of the stem.
        is_dilated: If true, the stages after the second use dilation instead of striding, which
            gives an output stride of 8.
    """

    widths: tuple[int, ...]
    block_counts: tuple[int, ...]
    stem_width: int
    is_dilated: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> list[jax.Array]:
        x = ConvBlock(self.stem_width, stride=2, size=7, name="stem")(x, train=train)
        feature_maps = [x]
        x = nn.max_pool(x, (3, 3), strides=(2, 2), padding=[(1, 1), (1, 1)])
        for stage, width in enumerate(self.widths):
            dilation = 2 ** max(stage - 1, 0) if self.is_dilated else 1
            for index in range(self.block_counts[stage]):
                stride = 2 if stage and not index and dilation == 1 else 1
                block = ResidualBlock(
                    width, stride=stride, dilation=dilation, name=f"stage{stage}_{index}"
                )
                x = block(x, train=train)
            feature_maps.append(x)
        return feature_maps


def build_encoder(encoder: str, level_count: int) -> ResNet:
    """Return the named ResNet, truncated to `level_count` feature maps, as submodule `encoder`."""
    if encoder not in ENCODER_BLOCK_COUNTS:
        raise ValueError(f"`encoder` is {encoder!r}, expected one of {list(ENCODER_BLOCK_COUNTS)}")
    if level_count > len(ENCODER_WIDTHS):
        raise ValueError(
            f"`multipliers` has {level_count} levels, but {encoder} has {len(ENCODER_WIDTHS)}"
        )
    widths, block_counts = ENCODER_WIDTHS[1:level_count], ENCODER_BLOCK_COUNTS[encoder]
    return ResNet(widths, block_counts, stem_width=ENCODER_WIDTHS[0], name="encoder")


def to_encoder_input(x: jax.Array, *, is_standardised: bool) -> jax.Array:
    """Repeat a grey image as RGB, and apply ImageNet's normalisation unless `is_standardised`.

    With more than three channels, the statistics of the three colours repeat.
    """
    channel_count = 3 if x.shape[-1] == 1 else x.shape[-1]
    statistics = (0, 1) if is_standardised else (IMAGENET_MEAN, IMAGENET_STD)
    mean, std = (np.resize(values, channel_count).astype(x.dtype) for values in statistics)
    return (x - mean) / std
