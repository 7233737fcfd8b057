"""ResNets of basic blocks in PyTorch, as feature extractors."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from daft_jax.reference.layers import ConvBlock

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, features: int, stride: int, dilation: int) -> None:
        super().__init__()
        self.conv0 = nn.Conv2d(channels, features, 3, stride, dilation, dilation, bias=False)
        self.conv1 = nn.Conv2d(features, features, 3, 1, dilation, dilation, bias=False)
        self.norm0, self.norm1 = nn.BatchNorm2d(features), nn.BatchNorm2d(features)
        self.has_projection = channels != features or stride > 1
        if self.has_projection:
            self.conv_shortcut = nn.Conv2d(channels, features, 1, stride, bias=False)
            self.norm_shortcut = nn.BatchNorm2d(features)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm1(self.conv1(self.norm0(self.conv0(x)).relu()))
        return (
            y + (self.norm_shortcut(self.conv_shortcut(x)) if self.has_projection else x)
        ).relu()


class ResNet(nn.Module):
    """Returns the outputs of the stem and of each stage. `widths` starts with the stem's."""

    def __init__(
        self,
        channels: int,
        widths: Sequence[int],
        block_counts: Sequence[int],
        *,
        is_dilated: bool = False,
    ) -> None:
        super().__init__()
        self.block_counts = block_counts[: len(widths) - 1]
        self.stem = ConvBlock(channels, widths[0], stride=2, size=7)
        for stage, block_count in enumerate(self.block_counts):
            in_channels, width = widths[stage : stage + 2]
            dilation = 2 ** max(stage - 1, 0) if is_dilated else 1
            stride = 2 if stage and dilation == 1 else 1
            for index in range(block_count):
                block = ResidualBlock(in_channels, width, stride, dilation)
                self.add_module(f"stage{stage}_{index}", block)
                in_channels, stride = width, 1

    def forward(self, x: Tensor) -> list[Tensor]:
        feature_maps = [self.stem(x)]
        x = functional.max_pool2d(feature_maps[0], 3, 2, 1)
        for stage, block_count in enumerate(self.block_counts):
            for index in range(block_count):
                x = self.get_submodule(f"stage{stage}_{index}")(x)
            feature_maps.append(x)
        return feature_maps


def to_encoder_input(x: Tensor, *, is_standardised: bool) -> Tensor:
    x = x.expand(-1, 3, -1, -1) if x.shape[1] == 1 else x
    mean, std = (
        x.new_tensor(np.resize(values, (x.shape[1], 1, 1)))
        for values in (IMAGENET_MEAN, IMAGENET_STD)
    )
    return x if is_standardised else (x - mean) / std
