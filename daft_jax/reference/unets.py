"""The U-Net, its ablations, SA-UNet and the tracker in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from daft_jax.config import ENCODER_BLOCK_COUNTS, ENCODER_WIDTHS, ModelConfig
from daft_jax.reference.layers import (
    CBAM,
    AttentionGate,
    AttentionRecord,
    ConvBlock,
    Segmenter,
    SpatialAttention,
    make_attention_record,
    make_mask_head,
    pad_to_multiple,
)
from daft_jax.reference.resnet import ResNet, to_encoder_input

LANDMARK_COUNT, CELL_SIZE = 14, 4


class IntegratedAttention(nn.Module):
    def __init__(self, config: ModelConfig, channels: int, gate_channels: int) -> None:
        super().__init__()
        self.gate = AttentionGate(channels, gate_channels) if config.attention_gate else None
        self.cbam = CBAM(channels) if config.cbam else None

    def forward(self, x: Tensor, gate: Tensor, record: AttentionRecord) -> Tensor:
        branches = [] if self.gate is None else [self.gate(x, gate, record)]
        branches += [] if self.cbam is None else [self.cbam(x, record)]
        if branches:
            x = sum(branches[1:], branches[0])
            record["features"].append(x)
        return x


class Backbone(nn.Module):
    def __init__(
        self,
        config: ModelConfig,
        channels: int,
        *,
        is_tracker: bool = False,
        bottleneck_attention: bool = False,
    ) -> None:
        super().__init__()
        widths = config.widths
        depth = 1 if config.simplify else 2
        self.level_count, self.is_tracker = len(widths), is_tracker
        self.down0 = ConvBlock(channels, widths[0], *((1, 2) if is_tracker else (depth, 1)))
        self.attention = SpatialAttention() if bottleneck_attention else None
        for level in range(1, self.level_count):
            block = ConvBlock(widths[level - 1], widths[level], depth)
            if self.attention is not None and level == self.level_count - 1:
                self.before_attention = ConvBlock(widths[-2], widths[-1])
                block = ConvBlock(widths[-1], widths[-1])
            self.add_module(f"down{level}", block)
        for level in range(is_tracker, self.level_count - 1):
            width, coarser_width = widths[level : level + 2]
            self.add_module(f"skip{level}", IntegratedAttention(config, width, coarser_width))
            self.add_module(f"upconv{level}", nn.ConvTranspose2d(coarser_width, width, 2, 2))
            self.add_module(f"up{level}", ConvBlock(width * (1 if is_tracker else 2), width, depth))

    def forward(self, x: Tensor, record: AttentionRecord) -> tuple[Tensor, Tensor]:
        skips = [x := self.down0(x)]
        for level in range(1, self.level_count):
            x = functional.max_pool2d(x, 2)
            if self.attention is not None and level == self.level_count - 1:
                x = self.before_attention(x)
                x = x * self.attention(x).sigmoid()
            skips.append(x := getattr(self, f"down{level}")(x))
        for level in reversed(range(self.is_tracker, self.level_count - 1)):
            skip = getattr(self, f"skip{level}")(skips[level], x, record)
            x = getattr(self, f"upconv{level}")(x)
            x = getattr(self, f"up{level}")(
                skip + x if self.is_tracker else torch.cat([skip, x], 1)
            )
        return x, skips[-1]


class ResNetBackbone(nn.Module):
    def __init__(self, config: ModelConfig, channels: int, *, bottleneck_attention: bool) -> None:
        super().__init__()
        widths, self.z_score = config.widths, config.z_score
        encoder_widths, block_counts = (
            ENCODER_WIDTHS[: len(widths)],
            ENCODER_BLOCK_COUNTS[str(config.encoder)],
        )
        self.encoder = ResNet(3 if channels == 1 else channels, encoder_widths, block_counts)
        self.attention = SpatialAttention() if bottleneck_attention else None
        for level, width in enumerate(widths):
            skip_width = encoder_widths[level - 1] if level else 0
            coarser_width = [*widths, encoder_widths[-1]][level + 1]
            if level:
                self.add_module(
                    f"skip{level}", IntegratedAttention(config, skip_width, coarser_width)
                )
            self.add_module(f"upconv{level}", nn.ConvTranspose2d(coarser_width, width, 2, 2))
            self.add_module(
                f"up{level}", ConvBlock(skip_width + width, width, 1 if config.simplify else 2)
            )

    def forward(self, x: Tensor, record: AttentionRecord) -> tuple[Tensor, Tensor]:
        *skips, bottleneck = self.encoder(to_encoder_input(x, is_standardised=self.z_score))
        x = (
            bottleneck
            if self.attention is None
            else bottleneck * self.attention(bottleneck).sigmoid()
        )
        for level in reversed(range(len(skips) + 1)):
            branches = [getattr(self, f"skip{level}")(skips[level - 1], x, record)] if level else []
            x = getattr(self, f"up{level}")(
                torch.cat([*branches, getattr(self, f"upconv{level}")(x)], 1)
            )
        return x, bottleneck


class UNet(Segmenter):
    bottleneck_attention = False

    def __init__(self, config: ModelConfig, channels: int, num_classes: int) -> None:
        super().__init__(config, 2 ** len(config.widths) if config.encoder else None)
        backbone_class = ResNetBackbone if config.encoder else Backbone
        self.backbone = backbone_class(
            config, channels, bottleneck_attention=self.bottleneck_attention
        )
        self.mask = make_mask_head(config.widths[0], num_classes)

    def compute_logits(self, x: Tensor, record: AttentionRecord) -> Tensor:
        return self.mask(self.backbone(x, record)[0])


class SAUNet(UNet):
    bottleneck_attention = True


class LandmarkHead(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heat = nn.Parameter(0.05 * torch.randn(LANDMARK_COUNT, channels))
        self.votes = nn.Parameter(torch.zeros(LANDMARK_COUNT, 3, channels))
        self.vote_bias = nn.Parameter(torch.zeros(LANDMARK_COUNT, 3))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        heat = torch.einsum("kc,bchw->bkhw", self.heat, x)
        weights = heat.flatten(2).softmax(2).view_as(heat)
        votes = torch.einsum("kvc,bchw,bkhw->bkv", self.votes, x, weights) + self.vote_bias
        rows, columns = (
            torch.arange(size).to(x) * CELL_SIZE + (CELL_SIZE - 1) / 2 for size in x.shape[2:]
        )
        centres = torch.stack([weights.sum(2) @ columns, weights.sum(3) @ rows], -1)
        return {
            "heat": heat,
            "landmarks": centres + CELL_SIZE * votes[..., :2],
            "log_error": votes[..., 2],
        }


class TrackerNet(nn.Module):
    def __init__(self, config: ModelConfig, channels: int, _: int) -> None:
        super().__init__()
        self.backbone = Backbone(config, channels, is_tracker=True)
        self.mask = make_mask_head(config.width * config.multipliers[1], CELL_SIZE**2)
        self.scene = nn.Conv2d(config.width * config.multipliers[-1], 2, 1)
        self.landmarks = LandmarkHead(config.width * config.multipliers[1])

    def forward(self, images: Tensor, record: AttentionRecord | None = None) -> dict[str, Tensor]:
        x = pad_to_multiple(images, 2**self.backbone.level_count)
        x, bottleneck = self.backbone(
            functional.layer_norm(x, x.shape[1:], eps=1e-4), record or make_attention_record()
        )
        mask = functional.pixel_shuffle(self.mask(x), CELL_SIZE)
        scene = self.scene(bottleneck.mean((2, 3), keepdim=True)).flatten(1)
        return self.landmarks(x) | {
            "mask": mask[..., : images.shape[2], : images.shape[3]],
            "present": scene[:, 0],
            "mirrored": scene[:, 1],
        }
