"""Common networks, each described once in terms of layers that Flax and PyTorch both implement."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

type FeatureMap = Any  # a JAX array, or a proxy of a PyTorch tensor

CLASS_COUNT = 1000
NORM_EPSILON = 1e-5
NORM_GROUP_COUNT = 8
# Expansion, features, block count, the first block's stride, and filter size
MOBILENET_V2_STAGES = [
    (1, 16, 1, 1, 3),
    (6, 24, 2, 2, 3),
    (6, 32, 3, 2, 3),
    (6, 64, 4, 2, 3),
    (6, 96, 3, 1, 3),
    (6, 160, 3, 2, 3),
    (6, 320, 1, 1, 3),
]
EFFICIENTNET_B0_STAGES = [
    (1, 16, 1, 1, 3),
    (6, 24, 2, 2, 3),
    (6, 40, 2, 2, 5),
    (6, 80, 3, 2, 3),
    (6, 112, 3, 1, 5),
    (6, 192, 4, 2, 5),
    (6, 320, 1, 1, 3),
]


class Layers(Protocol):
    """Creates and applies layers. Weights are named by the layer's type and order of creation."""

    def convolve(
        self,
        x: FeatureMap,
        features: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        use_bias: bool = True,
    ) -> FeatureMap:
        """Apply a convolution that is padded by `size // 2`."""

    def convolve_transposed(self, x: FeatureMap, features: int) -> FeatureMap:
        """Apply a 2×2 transposed convolution at stride 2."""

    def apply_dense(self, x: FeatureMap, features: int) -> FeatureMap:
        """Flatten each example, and apply a dense layer."""

    def apply_batch_norm(self, x: FeatureMap) -> FeatureMap: ...

    def apply_group_norm(self, x: FeatureMap) -> FeatureMap: ...

    def apply_activation(self, x: FeatureMap, name: str) -> FeatureMap:
        """Apply the function `name` of `jax.nn`."""

    def pool_max(self, x: FeatureMap, size: int) -> FeatureMap:
        """Apply a max pool at stride 2 that is padded by `(size - 1) // 2`."""

    def pool_globally(self, x: FeatureMap) -> FeatureMap:
        """Average over the pixels, and keep their axes."""

    def upsample_nearest(self, x: FeatureMap) -> FeatureMap:
        """Double the height and width."""

    def concatenate_channels(self, lhs: FeatureMap, rhs: FeatureMap) -> FeatureMap: ...


def apply_conv_block(
    layers: Layers,
    x: FeatureMap,
    features: int,
    size: int,
    stride: int = 1,
    groups: int = 1,
    activation: str | None = "relu",
) -> FeatureMap:
    x = layers.apply_batch_norm(layers.convolve(x, features, size, stride, groups, use_bias=False))
    return layers.apply_activation(x, activation) if activation else x


def apply_unet(layers: Layers, x: FeatureMap) -> FeatureMap:
    def apply_level(x: FeatureMap, features: int) -> FeatureMap:
        return apply_conv_block(layers, apply_conv_block(layers, x, features, 3), features, 3)

    skips = []
    for features in (32, 64, 128):
        skips.append(apply_level(x, features))
        x = layers.pool_max(skips[-1], 2)
    x = apply_level(x, 256)
    for features in (128, 64, 32):
        x = layers.concatenate_channels(skips.pop(), layers.convolve_transposed(x, features))
        x = apply_level(x, features)
    return layers.convolve(x, 1, 1)


def apply_resnet(layers: Layers, x: FeatureMap, is_resnext: bool = False) -> FeatureMap:
    """Apply ResNet-18, or ResNeXt-50 (32×4d)."""
    apply_block = functools.partial(apply_conv_block, layers)
    x, channels = layers.pool_max(apply_block(x, 64, 7, 2), 3), 64
    for stage, block_count in enumerate((3, 4, 6, 3) if is_resnext else (2, 2, 2, 2)):
        features = (256 if is_resnext else 64) * 2**stage
        for stride in [2 if stage else 1] + [1] * (block_count - 1):
            if is_resnext:
                y = apply_block(apply_block(x, features // 2, 1), features // 2, 3, stride, 32)
            else:
                y = apply_block(x, features, 3, stride)
            y = apply_block(y, features, 1 if is_resnext else 3, activation=None)
            if channels != features:
                x = apply_block(x, features, 1, stride, activation=None)
            x, channels = layers.apply_activation(x + y, "relu"), features
    return layers.apply_dense(layers.pool_globally(x), CLASS_COUNT)


def apply_mobilenet(layers: Layers, x: FeatureMap, is_efficientnet: bool = False) -> FeatureMap:
    """Apply MobileNetV2, or EfficientNet-B0, which adds squeeze-and-excitation to its blocks."""
    activation = "silu" if is_efficientnet else "relu6"
    apply_block = functools.partial(apply_conv_block, layers, activation=activation)
    x, channels = apply_block(x, 32, 3, 2), 32
    stages = EFFICIENTNET_B0_STAGES if is_efficientnet else MOBILENET_V2_STAGES
    for expansion, features, block_count, first_stride, size in stages:
        for stride in [first_stride] + [1] * (block_count - 1):
            hidden_features = channels * expansion
            y = apply_block(x, hidden_features, 1) if expansion > 1 else x
            y = apply_block(y, hidden_features, size, stride, hidden_features)
            if is_efficientnet:
                gate = layers.convolve(layers.pool_globally(y), channels // 4, 1)
                gate = layers.convolve(layers.apply_activation(gate, "silu"), hidden_features, 1)
                y = y * layers.apply_activation(gate, "sigmoid")
            y = apply_block(y, features, 1, activation=None)
            x, channels = x + y if channels == features else y, features
    return layers.apply_dense(layers.pool_globally(apply_block(x, 1280, 1)), CLASS_COUNT)


def apply_encoder_decoder(layers: Layers, x: FeatureMap) -> FeatureMap:
    """Apply an image-to-image network of pre-activation residual blocks, as in diffusion models."""

    def apply_block(x: FeatureMap, features: int, size: int = 3) -> FeatureMap:
        x = layers.apply_activation(layers.apply_group_norm(x), "gelu")
        return layers.convolve(x, features, size)

    x, skips = layers.convolve(x, 48, 3), []
    for features in (48, 96):
        skips.append(x + apply_block(apply_block(x, features), features))
        x = layers.convolve(skips[-1], 2 * features, 3, 2)
    x = x + apply_block(apply_block(x, 192), 192)
    for features in (96, 48):
        x = layers.convolve(layers.upsample_nearest(x), features, 3)
        x = x + apply_block(layers.concatenate_channels(skips.pop(), x), features)
    return apply_block(x, 3, 1)


class Architecture(NamedTuple):
    """A network of RGB images, their default height and width, and its axis order in JAX."""

    apply_fn: Callable[[Layers, FeatureMap], FeatureMap]
    size: tuple[int, int]
    layout: str = "NHWC"


ARCHITECTURES = {
    "flax-unet": Architecture(apply_unet, (128, 128)),
    "flax-resnet18": Architecture(apply_resnet, (224, 224)),
    "flax-mobilenet-v2": Architecture(apply_mobilenet, (224, 224)),
    "flax-resnext50": Architecture(functools.partial(apply_resnet, is_resnext=True), (160, 192)),
    "flax-efficientnet-b0": Architecture(
        functools.partial(apply_mobilenet, is_efficientnet=True), (240, 240)
    ),
    "flax-nchw-encoder-decoder": Architecture(apply_encoder_decoder, (88, 120), "NCHW"),
}
