"""The autoencoders in PyTorch."""

import itertools
import math

from torch import Tensor, nn
from torch.nn import functional

from daft_jax.config import Config


def count_code_channels(config: Config) -> int:
    return config.model.code_size * 100 // math.prod(config.data.size)


class ConvAutoencoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        image_channels, code_channels = config.data.channels, count_code_channels(config)
        self.encode0, self.encode1, self.encode2 = (
            nn.Conv2d(*shape, padding="same")
            for shape in [(image_channels, 32, 8), (32, 16, 6), (16, code_channels, 4)]
        )
        self.decode0, self.decode1, self.decode2 = (
            nn.Conv2d(*shape, padding="same")
            for shape in [(code_channels, 16, 4), (16, 32, 6), (32, image_channels, 5)]
        )

    def encode(self, images: Tensor) -> Tensor:
        x = functional.max_pool2d(self.encode0(images), 2).relu()
        return functional.max_pool2d(self.encode2(self.encode1(x).relu()), 5)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        code = self.encode(images)
        x = self.decode1(self.decode0(functional.interpolate(code, scale_factor=5.0)).relu()).relu()
        image = self.decode2(functional.interpolate(x, scale_factor=2.0))
        return {"code": code.permute(0, 2, 3, 1).flatten(1), "image": image}


class ResidualAutoencoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        image_channels, width = config.data.channels, config.model.width
        self.encode0 = nn.Conv2d(image_channels, 16, 4, stride=2, padding=1)
        self.encode1 = nn.Conv2d(16, 16, 3, padding=1)
        self.encode2 = nn.Conv2d(16, width, 5, stride=5)
        self.encode3 = nn.Conv2d(width, count_code_channels(config), 1)
        self.decode0 = nn.Conv2d(count_code_channels(config), width, 3, padding=1)
        self.decode1 = nn.Conv2d(width, 16 * 25, 1)
        self.decode2 = nn.Conv2d(16, 16, 3, padding=1)
        self.decode3 = nn.Conv2d(16, 4 * image_channels, 3, padding=1)
        for name, index in itertools.product(["encode", "decode"], range(2)):
            self.add_module(f"{name}_block{index}", nn.Conv2d(width, width, 3, padding=1))

    def apply_residual_blocks(self, x: Tensor, name: str) -> Tensor:
        for index in range(2):
            x = x + self.get_submodule(f"{name}_block{index}")(x.relu())
        return x

    def encode(self, images: Tensor) -> Tensor:
        x = self.encode1(self.encode0((images - 0.3) / 0.25).relu()).relu()
        return self.encode3(self.apply_residual_blocks(self.encode2(x), "encode"))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        code = self.encode(images)
        x = depth_to_space(
            self.decode1(self.apply_residual_blocks(self.decode0(code), "decode")), 5
        ).relu()
        image = 0.3 + 0.25 * depth_to_space(self.decode3(self.decode2(x).relu()), 2)
        return {"code": code.permute(0, 2, 3, 1).flatten(1), "image": image}


def depth_to_space(x: Tensor, factor: int) -> Tensor:
    """Apply `pixel_shuffle` to channels that are in pixel-major order."""
    channel_major = x.unflatten(1, (factor**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(channel_major, factor)


class DenseAutoencoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        widths = [
            math.prod(config.data.size) * config.data.channels,
            1000,
            500,
            250,
            config.model.code_size,
        ]
        for name, layer_widths in [("encode", widths), ("decode", widths[::-1])]:
            for index, (in_channels, out_channels) in enumerate(itertools.pairwise(layer_widths)):
                self.add_module(f"{name}{index}", nn.Conv2d(in_channels, out_channels, 1))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        pixels = images.permute(0, 2, 3, 1)
        activations = [pixels.flatten(1)[..., None, None]]
        for index, layer in enumerate(self.children()):
            activations.append(layer(activations[-1].relu() if index % 4 else activations[-1]))
        return {
            "code": activations[4].flatten(1),
            "image": activations[8].view(pixels.shape).permute(0, 3, 1, 2),
        }
