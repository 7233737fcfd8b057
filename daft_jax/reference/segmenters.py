"""UNet++, DeepLabv3, the residual double attention U-Net and SegAN in PyTorch."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from daft_jax.config import ModelConfig
from daft_jax.reference.layers import (
    AttentionGate,
    AttentionRecord,
    ConvBlock,
    Segmenter,
    make_mask_head,
)
from daft_jax.reference.resnet import ResNet


class UNetPlusPlus(Segmenter):
    def __init__(self, config: ModelConfig, channels: int, num_classes: int) -> None:
        super().__init__(config)
        widths = config.widths
        for level, width in enumerate(widths):
            self.add_module(f"node{level}_0", ConvBlock([channels, *widths][level], width, 2))
            for step in range(1, len(widths) - level):
                upconv_channels = widths[max(level, 1)]
                self.add_module(
                    f"upconv{level}_{step}",
                    nn.ConvTranspose2d(widths[level + 1], upconv_channels, 2, 2),
                )
                self.add_module(
                    f"node{level}_{step}", ConvBlock(step * width + upconv_channels, width, 2)
                )
            if level:
                self.add_module(f"mask{level}", make_mask_head(widths[0], num_classes))

    def compute_logits(self, x: Tensor, record: AttentionRecord) -> Tensor:
        level_count, get_layer, nodes = len(self.config.widths), self.get_submodule, {}
        for encoder_level in range(level_count):
            x = nodes[encoder_level, 0] = get_layer(f"node{encoder_level}_0")(
                functional.max_pool2d(x, 2) if encoder_level else x
            )
            for step in range(1, encoder_level + 1):
                level = encoder_level - step
                upsampled = get_layer(f"upconv{level}_{step}")(nodes[level + 1, step - 1])
                concatenated = torch.cat(
                    [*(nodes[level, column] for column in range(step)), upsampled], 1
                )
                nodes[level, step] = get_layer(f"node{level}_{step}")(concatenated)
        head_steps = range(1 if self.training else level_count - 1, level_count)
        return torch.cat([get_layer(f"mask{step}")(nodes[0, step]) for step in head_steps])


class DeepLabV3(Segmenter):
    def __init__(self, config: ModelConfig, channels: int, num_classes: int) -> None:
        super().__init__(config, total_stride=8)
        widths, features = config.widths, 4 * config.width
        in_channels = widths[-1]
        self.backbone = ResNet(channels, [widths[0], *widths], [2] * len(widths), is_dilated=True)
        self.pyramid = nn.ModuleDict({"branch0": ConvBlock(in_channels, features, size=1)})
        for index, rate in enumerate(config.atrous_rates, 1):
            self.pyramid[f"branch{index}"] = ConvBlock(in_channels, features, dilation=rate)
        self.pyramid["pooled"] = ConvBlock(in_channels, features, size=1)
        self.pyramid["project"] = ConvBlock(len(self.pyramid) * features, features, size=1)
        self.refine, self.mask = (
            ConvBlock(features, features),
            make_mask_head(features, num_classes),
        )

    def compute_logits(self, x: Tensor, record: AttentionRecord) -> Tensor:
        x, (*branches, pool, project) = self.backbone(x)[-1], self.pyramid.values()
        branch_outputs = [branch(x) for branch in branches]
        x = project(
            torch.cat(
                [*branch_outputs, pool(x.mean((2, 3), keepdim=True)).expand_as(branch_outputs[0])],
                1,
            )
        )
        x = self.mask(self.refine(functional.dropout(x, self.config.drop_rate, self.training)))
        return functional.interpolate(x, scale_factor=8.0, mode="bilinear", align_corners=True)


class LoopResidualUnit(nn.Module):
    def __init__(self, channels: int, features: int) -> None:
        super().__init__()
        self.projection = nn.Conv2d(channels, features, 1, bias=False)
        self.norm = nn.BatchNorm2d(features)
        for name in ("forward0", "forward1", "feedback0", "feedback1"):
            self.add_module(f"conv_{name}", nn.Conv2d(features, features, 3, 1, 1, bias=False))
            self.add_module(f"norm_{name}", nn.BatchNorm2d(features))

    def forward(self, x: Tensor) -> Tensor:
        def apply_layer(name: str, u: Tensor) -> Tensor:
            return self.get_submodule(f"norm_{name}")(self.get_submodule(f"conv_{name}")(u.relu()))

        w = self.norm(self.projection(x))
        u_f = apply_layer("forward1", apply_layer("forward0", w)) + w
        return (apply_layer("feedback1", apply_layer("feedback0", u_f)) + w).relu()


class RDAUNet(Segmenter):
    def __init__(self, config: ModelConfig, channels: int, num_classes: int) -> None:
        super().__init__(config)
        widths = config.widths
        for level, width in enumerate(widths):
            self.add_module(f"down{level}", LoopResidualUnit([channels, *widths][level], width))
        for level, (width, coarser_width) in enumerate(itertools.pairwise(widths)):
            self.add_module(f"gate{level}", AttentionGate(width, coarser_width, batch_norm=True))
            self.add_module(f"skip{level}", nn.Conv2d(width, width, 1, bias=False))
            self.add_module(f"upconv{level}", nn.ConvTranspose2d(coarser_width, width, 2, 2))
            self.add_module(f"up{level}", LoopResidualUnit(2 * width, width))
        self.mask = make_mask_head(widths[0], num_classes)

    def compute_logits(self, x: Tensor, record: AttentionRecord) -> Tensor:
        get_layer, trunks = self.get_submodule, []
        for level in range(len(self.config.widths)):
            trunks.append(
                x := get_layer(f"down{level}")(functional.max_pool2d(x, 2) if level else x)
            )
        for level in reversed(range(len(trunks) - 1)):
            skip = get_layer(f"skip{level}")(get_layer(f"gate{level}")(trunks[level], x, record))
            x = get_layer(f"up{level}")(torch.cat([skip, get_layer(f"upconv{level}")(x)], 1))
        return self.mask(x)


class StridedEncoder(nn.Module):
    def __init__(self, channels: int, widths: list[int]) -> None:
        super().__init__()
        self.down0 = nn.Conv2d(channels, widths[0], 4, 2, 1)
        for level, channel_counts in enumerate(itertools.pairwise(widths), 1):
            self.add_module(f"down{level}", ConvBlock(*channel_counts, stride=2, leak=0.2))

    def forward(self, x: Tensor) -> list[Tensor]:
        feature_maps = [functional.leaky_relu(self.down0(x), 0.2)]
        for block in list(self.children())[1:]:
            feature_maps.append(block(feature_maps[-1]))
        return feature_maps


class Segmentor(Segmenter):
    def __init__(self, config: ModelConfig, channels: int, num_classes: int) -> None:
        super().__init__(config, 2 ** len(config.widths))
        *widths, in_channels = config.widths
        self.encoder = StridedEncoder(channels, config.widths)
        for level, width in reversed(list(enumerate(widths))):
            self.add_module(f"up{level}", ConvBlock(in_channels, width))
            in_channels = 2 * width
        self.mask = make_mask_head(in_channels, num_classes, size=3)

    def compute_logits(self, x: Tensor, record: AttentionRecord) -> Tensor:
        *skips, x = self.encoder(x)
        for level in reversed(range(len(skips))):
            x = self.get_submodule(f"up{level}")(functional.interpolate(x, scale_factor=2.0))
            x = torch.cat([skips[level], x], 1)
        return self.mask(functional.interpolate(x, scale_factor=2.0))


class SegAN(nn.Module):
    def __init__(self, config: ModelConfig, channels: int, num_classes: int) -> None:
        super().__init__()
        self.segmentor = Segmentor(config, channels, num_classes)
        self.critic = nn.ModuleDict(
            {"encoder": StridedEncoder(channels * num_classes, config.widths[:-1])}
        )

    def forward(self, images: Tensor, labels: Tensor | None = None) -> dict[str, Tensor]:
        """Run the segmentor, and also the critic if single-class `labels` are provided."""
        outputs = self.segmentor(images)
        if labels is not None:
            masked_images = torch.cat([images * outputs["mask"].sigmoid(), images * labels])
            scales = [
                feature_map.flatten(1).chunk(2)
                for feature_map in [masked_images, *self.critic["encoder"](masked_images)]
            ]
            outputs["multi_scale_l1"] = sum(
                (predicted - target).abs().mean(1) for predicted, target in scales
            ) / len(scales)
        return outputs
