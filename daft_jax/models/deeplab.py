"""DeepLabv3."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from daft_jax.layers.blocks import ConvBlock
from daft_jax.layers.resampling import upsample_bilinear
from daft_jax.models.resnet import ResNet
from daft_jax.models.segmenter import Heads, Segmenter

OUTPUT_STRIDE = 8
BLOCKS_PER_STAGE = 2
PYRAMID_MULTIPLIER = 4


class AtrousPyramid(nn.Module):
    """Atrous spatial pyramid pooling (ASPP).

    It concatenates a 1×1 convolution, a dilated 3×3 convolution per rate and a global average
    pooling branch, and projects them to `features` channels.
    """

    features: int
    rates: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        branches = [ConvBlock(self.features, size=1, name="branch0")(x, train=train)]
        for index, rate in enumerate(self.rates, 1):
            branch = ConvBlock(self.features, dilation=rate, name=f"branch{index}")
            branches.append(branch(x, train=train))
        mean = x.mean(axis=(1, 2), keepdims=True)
        pooled = ConvBlock(self.features, size=1, name="pooled")(mean, train=train)
        concatenated = jnp.concatenate(
            [*branches, jnp.broadcast_to(pooled, branches[0].shape)], axis=-1
        )
        return ConvBlock(self.features, size=1, name="project")(concatenated, train=train)


class DeepLabV3(Segmenter):
    """DeepLabv3 with a ResNet-18 backbone. Chen et al. 2017, arXiv 1706.05587.

    It maps images `[batch, height, width, channels]` to `{"mask": logits}`, with logits
    `[batch, height, width, num_classes]`. At width 64 it matches `DeepLabV3("resnet18")` of
    segmentation_models.pytorch.

    Attributes:
        width: The base channel count.
        multipliers: The channel count of each ResNet stage, as a multiple of `width`.
        num_classes: The number of foreground classes.
        z_score: If true, standardise each image to zero mean and unit variance.
        dtype: The computation dtype. Variables and outputs are always float32.
        atrous_rates: The dilation rate of each 3×3 branch of the pyramid.
        drop_rate: The dropout rate after the pyramid. It uses the `dropout` RNG stream.
    """

    multipliers: tuple[int, ...] = (1, 2, 4, 8)
    atrous_rates: tuple[int, ...] = (12, 24, 36)
    drop_rate: float = 0.5

    @property
    def total_stride(self) -> int:
        return OUTPUT_STRIDE

    @nn.compact
    def heads(self, x: jax.Array, *, train: bool) -> Heads:
        features = PYRAMID_MULTIPLIER * self.width
        block_counts = (BLOCKS_PER_STAGE,) * len(self.widths)
        backbone = ResNet(
            self.widths, block_counts, self.widths[0], is_dilated=True, name="backbone"
        )
        x = backbone(x, train=train)[-1]
        x = AtrousPyramid(features, self.atrous_rates, name="pyramid")(x, train=train)
        if train:
            # Applied as a mask, because `nn.Dropout` rejects an explicitly sharded input.
            x *= nn.Dropout(self.drop_rate, deterministic=False)(jnp.ones(x.shape, x.dtype))
        x = ConvBlock(features, name="refine")(x, train=train)
        return Heads(upsample_bilinear(self.classify_pixels(x), OUTPUT_STRIDE, align_corners=True))
