"""Layers shared by the PyTorch networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from daft_jax.config import ModelConfig

MASK_PRIOR_LOGIT = -4.0  # the initial bias of a mask head

# The "logits" and "features" that attention modules append in a forward pass, for the penalties.
type AttentionRecord = dict[str, list[Tensor]]


def make_attention_record() -> AttentionRecord:
    return {"logits": [], "features": []}


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    bottom, right = (-size % multiple for size in images.shape[2:])
    return functional.pad(images, (0, right, 0, bottom)) if bottom or right else images


def make_mask_head(channels: int, features: int, size: int = 1) -> nn.Conv2d:
    head = nn.Conv2d(channels, features, size, padding=size // 2)
    assert head.bias is not None
    nn.init.constant_(head.bias, MASK_PRIOR_LOGIT)
    return head


class Segmenter(nn.Module):
    """The base class of the segmenters.

    Subclasses implement `compute_logits` for inputs padded to a multiple of `total_stride`.
    """

    def __init__(self, config: ModelConfig, total_stride: int | None = None) -> None:
        super().__init__()
        self.config, self.total_stride = config, total_stride or 2 ** (len(config.widths) - 1)

    def compute_logits(self, x: Tensor, record: AttentionRecord) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Tensor, record: AttentionRecord | None = None) -> dict[str, Tensor]:
        x = (
            functional.layer_norm(images, images.shape[1:], eps=1e-4)
            if self.config.z_score
            else images
        )
        logits = self.compute_logits(
            pad_to_multiple(x, self.total_stride), record or make_attention_record()
        )
        return {"mask": logits[..., : images.shape[2], : images.shape[3]]}


class ConvBlock(nn.Sequential):
    def __init__(
        self,
        channels: int,
        features: int,
        depth: int = 1,
        stride: int = 1,
        size: int = 0,
        dilation: int = 1,
        leak: float = 0,
    ) -> None:
        super().__init__()
        for index in range(depth):
            kernel_size = size or stride + 2
            conv = nn.Conv2d(
                channels,
                features,
                kernel_size,
                stride,
                (kernel_size - 1) // 2 * dilation,
                dilation,
                bias=False,
            )
            self.add_module(f"conv{index}", conv)
            self.add_module(f"norm{index}", nn.BatchNorm2d(features))
            self.add_module(f"relu{index}", nn.LeakyReLU(leak, True) if leak else nn.ReLU(True))
            channels, stride = features, 1


class AttentionGate(nn.Module):
    def __init__(self, channels: int, gate_channels: int, batch_norm: bool = False) -> None:
        super().__init__()
        hidden_channels = max(channels // 2, 1)
        self.skip = nn.Conv2d(channels, hidden_channels, 2, 2, bias=False)
        self.gate = nn.Conv2d(gate_channels, hidden_channels, 1)
        self.psi = nn.Conv2d(hidden_channels, 1, 1, bias=not batch_norm)
        self.norm = nn.BatchNorm2d(1) if batch_norm else nn.Identity()

    def forward(self, x: Tensor, gate: Tensor, record: AttentionRecord) -> Tensor:
        logits = self.norm(self.psi(torch.relu(self.skip(x) + self.gate(gate))))
        record["logits"].append(logits)
        return x * functional.interpolate(logits.sigmoid(), scale_factor=2.0, mode="bilinear")


class SpatialAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(torch.cat([x.mean(1, True), x.amax(1, True)], 1))


class CBAM(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(channels // 16, 1)
        squeeze, excite = (
            nn.Conv2d(*channel_counts, 1, bias=False)
            for channel_counts in [(channels, hidden_channels), (hidden_channels, channels)]
        )
        self.channel = nn.ModuleDict({"squeeze": squeeze, "excite": excite})
        self.spatial = SpatialAttention()

    def forward(self, x: Tensor, record: AttentionRecord) -> Tensor:
        def apply_mlp(pooled_features: Tensor) -> Tensor:
            return self.channel["excite"](torch.relu(self.channel["squeeze"](pooled_features)))

        channel_logits = apply_mlp(x.mean((2, 3), keepdim=True)) + apply_mlp(
            x.amax((2, 3), keepdim=True)
        )
        x = x * channel_logits.sigmoid()
        spatial_logits = self.spatial(x)
        record["logits"] += [channel_logits, spatial_logits]
        return x * spatial_logits.sigmoid()
