"""The U-Net, with DAFT-Net, its ablations and SA-UNet as variants."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from daft_jax.layers.attention import IntegratedAttention, SpatialAttention, as_attention_maps
from daft_jax.layers.blocks import ConvBlock
from daft_jax.layers.convolution import UpConv
from daft_jax.layers.resampling import max_pool
from daft_jax.models.conventions import Outputs
from daft_jax.models.resnet import build_encoder, to_encoder_input
from daft_jax.models.segmenter import Heads, Segmenter

type SkipAttention = Callable[..., nn.Module] | nn.Module

GateOnlyAttention = partial(IntegratedAttention, cbam=False)
CBAMOnlyAttention = partial(IntegratedAttention, attention_gate=False)


class BackboneOutputs(NamedTuple):
    features: jax.Array
    bottleneck: jax.Array
    attention: Outputs


class Backbone(nn.Module):
    """A U-Net's encoder and decoder.

    Attributes:
        widths: The channel count of each level.
        stem_stride: The stride of the first convolution.
        output_level: The level at which the decoder stops. Level 0 is the finest.
        add_skips: If true, add the skip connections instead of concatenating them.

    The other attributes are as in `UNet`.
    """

    widths: tuple[int, ...]
    block_depth: int = 2
    skip_attention: SkipAttention | None = None
    drop_rate: float = 0.0
    bottleneck_attention: bool = False
    stem_stride: int = 1
    output_level: int = 0
    add_skips: bool = False
    encoder: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> BackboneOutputs:
        make_block = partial(ConvBlock, drop_rate=self.drop_rate)
        skips, attended_skips, logits = list[Any](), list[jax.Array](), list[jax.Array]()

        def attend_spatially(x: jax.Array) -> jax.Array:
            maps = SpatialAttention(name="attention")(x)
            logits.extend(maps.logits)
            return x * maps.weights

        if self.encoder:
            # A ResNet has no feature map at the input's resolution.
            skips = [None, *build_encoder(self.encoder, len(self.widths))(x, train=train)]
            x = attend_spatially(skips[-1]) if self.bottleneck_attention else skips[-1]
        else:
            for level, width in enumerate(self.widths):
                x, stride = (max_pool(x), 1) if level else (x, self.stem_stride)
                depth = self.block_depth if level >= self.output_level else 1
                if self.bottleneck_attention and level == len(self.widths) - 1:
                    x = make_block(width, name="before_attention")(x, train=train)
                    x, depth = attend_spatially(x), 1
                block = make_block(width, depth=depth, stride=stride, name=f"down{level}")
                skips.append(x := block(x, train=train))
        for level in reversed(range(self.output_level, len(skips) - 1)):
            skip, width = skips[level], self.widths[level]
            if skip is not None and (attention := self.skip_attention) is not None:
                make_attention = attention.copy if isinstance(attention, nn.Module) else attention
                maps = as_attention_maps(make_attention(name=f"skip{level}")(skip, x, train=train))
                skip = skip * maps.weights.astype(skip.dtype)
                attended_skips.append(skip)
                logits += maps.logits
            x = UpConv(width, name=f"upconv{level}")(x)
            if skip is not None:
                x = skip + x if self.add_skips else jnp.concatenate([skip, x], axis=-1)
            x = make_block(width, depth=self.block_depth, name=f"up{level}")(x, train=train)
        return BackboneOutputs(
            x, skips[-1], {"features": tuple(attended_skips), "logits": tuple(logits)}
        )


class UNet(Segmenter):
    """The U-Net, with optional skip attention. Ronneberger et al. 2015, arXiv 1505.04597.

    It maps images `[batch, height, width, channels]` of any size to `{"mask": logits}`, with logits
    `[batch, height, width, num_classes]`.

    Attributes:
        width: The base channel count.
        multipliers: The channel count of each level, as a multiple of `width`.
        num_classes: The number of foreground classes.
        z_score: If true, standardise each image to zero mean and unit variance.
        dtype: The computation dtype. Variables and outputs are always float32.
        block_depth: The number of convolutions per block.
        skip_attention: A module or module class, instantiated once per skip connection. It is
            called as `block(skip, gate, train=train)`, with the skip features `[batch, h, w, c]`
            and the coarser decoder features `[batch, h / 2, w / 2, c']`. It returns
            `AttentionMaps`, or weights from 0 to 1 that broadcast against the skip features and
            multiply them.
        drop_rate: The DropBlock rate after each convolution. It uses the `dropout` RNG stream.
        bottleneck_attention: If true, apply spatial attention between the bottleneck's
            convolutions.
        encoder: `"resnet18"` or `"resnet34"`, to replace the plain encoder. `load_encoder_weights`
            loads its pretrained weights. `width` and up to five `multipliers` then describe only
            the decoder, and each multiplier uses one more of the ResNet's feature maps. Grey images
            are repeated as RGB, and ImageNet's normalisation is applied unless `z_score` is set.

    Examples:
        >>> import daft_jax, jax, jax.numpy as jnp
        >>> model = daft_jax.UNet(width=4, multipliers=(1, 2), skip_attention=daft_jax.CBAM)
        >>> images = jnp.zeros((2, 30, 25, 1), jnp.uint8)
        >>> variables = model.init(jax.random.key(0), images, train=False)
        >>> model.apply(variables, images, train=False)["mask"].shape
        (2, 30, 25, 1)
    """

    block_depth: int = 2
    skip_attention: SkipAttention | None = None
    drop_rate: float = 0.0
    bottleneck_attention: bool = False
    encoder: str | None = dataclasses.field(default=None, kw_only=True)

    @property
    def total_stride(self) -> int:
        """The downsampling factor of the deepest level. Inputs are padded to a multiple of it."""
        return super().total_stride * (2 if self.encoder else 1)

    @nn.compact
    def heads(self, x: jax.Array, *, train: bool) -> Heads:
        if self.encoder:
            x = to_encoder_input(x, is_standardised=self.z_score)
        outputs = Backbone(
            self.widths,
            block_depth=self.block_depth,
            skip_attention=self.skip_attention,
            drop_rate=self.drop_rate,
            bottleneck_attention=self.bottleneck_attention,
            encoder=self.encoder,
            name="backbone",
        )(x, train=train)
        return Heads(self.classify_pixels(outputs.features), attention=outputs.attention)


class DAFTNet(UNet):
    """DAFT-Net: a `UNet` with one convolution per block and skip connections AG(x, g) + CBAM(x).

    It maps images `[batch, height, width, channels]` of any size to `{"mask": logits}`, with logits
    `[batch, height, width, num_classes]`. The defaults are the paper's, with 16.4 million
    parameters.

    Attributes:
        width: The base channel count.
        multipliers: The channel count of each level, as a multiple of `width`.
        num_classes: The number of foreground classes.
        z_score: If true, standardise each image to zero mean and unit variance.
        dtype: The computation dtype. Variables and outputs are always float32.
        block_depth: The number of convolutions per block.
        skip_attention: The attention module or class for the skip connections, as in `UNet`.
        drop_rate: The DropBlock rate after each convolution. It uses the `dropout` RNG stream.
        bottleneck_attention: If true, apply spatial attention in the bottleneck.
        encoder: The name of a ResNet to replace the plain encoder, as in `UNet`.

    Examples:
        >>> import daft_jax, jax, jax.numpy as jnp
        >>> model, images = daft_jax.DAFTNet(width=16), jnp.zeros((1, 96, 96, 1))
        >>> sorted(jax.eval_shape(lambda: model.init(jax.random.key(0), images, train=False)))
        ['batch_stats', 'params']
    """

    block_depth: int = 1
    skip_attention: SkipAttention | None = IntegratedAttention


class SAUNet(UNet):
    """SA-UNet: a small `UNet` with DropBlock and spatial attention in its bottleneck.

    It maps images `[batch, height, width, channels]` of any size to `{"mask": logits}`, with logits
    `[batch, height, width, num_classes]`. Guo et al. 2020, arXiv 2004.03696.

    Attributes:
        width: The base channel count.
        multipliers: The channel count of each level, as a multiple of `width`.
        num_classes: The number of foreground classes.
        z_score: If true, standardise each image to zero mean and unit variance.
        dtype: The computation dtype. Variables and outputs are always float32.
        block_depth: The number of convolutions per block.
        skip_attention: The attention module or class for the skip connections, as in `UNet`.
        drop_rate: The DropBlock rate after each convolution. It uses the `dropout` RNG stream.
        bottleneck_attention: If true, apply spatial attention in the bottleneck.
        encoder: The name of a ResNet to replace the plain encoder, as in `UNet`.
    """

    width: int = 16
    multipliers: tuple[int, ...] = (1, 2, 4, 8)
    drop_rate: float = 0.13
    bottleneck_attention: bool = True


# DAFT-Net's ablations, named after their configs.
UNetAG = partial(UNet, skip_attention=GateOnlyAttention)
"""Build a `UNet` with an attention gate on each skip connection.

It accepts the attributes of `UNet`, and maps images `[batch, height, width, channels]` to
`{"mask": logits}`, with logits `[batch, height, width, num_classes]`.
"""

UNetCBAM = partial(UNet, skip_attention=CBAMOnlyAttention)
"""Build a `UNet` with CBAM on each skip connection.

It accepts the attributes of `UNet`, and maps images `[batch, height, width, channels]` to
`{"mask": logits}`, with logits `[batch, height, width, num_classes]`.
"""

UNetAGCBAM = partial(UNet, skip_attention=IntegratedAttention)
"""Build a `UNet` with an attention gate and CBAM in parallel on each skip connection.

It accepts the attributes of `UNet`, and maps images `[batch, height, width, channels]` to
`{"mask": logits}`, with logits `[batch, height, width, num_classes]`.
"""

UNetSimple = partial(UNet, block_depth=1)
"""Build a `UNet` with one convolution per block.

It accepts the attributes of `UNet`, and maps images `[batch, height, width, channels]` to
`{"mask": logits}`, with logits `[batch, height, width, num_classes]`.
"""

UNetSimpleAG = partial(UNetAG, block_depth=1)
"""Build a `UNet` with one convolution per block and an attention gate on each skip connection.

It accepts the attributes of `UNet`, and maps images `[batch, height, width, channels]` to
`{"mask": logits}`, with logits `[batch, height, width, num_classes]`.
"""

UNetSimpleCBAM = partial(UNetCBAM, block_depth=1)
"""Build a `UNet` with one convolution per block and CBAM on each skip connection.

It accepts the attributes of `UNet`, and maps images `[batch, height, width, channels]` to
`{"mask": logits}`, with logits `[batch, height, width, num_classes]`.
"""
