"""Residual units."""

import jax
from flax import linen as nn

from daft_jax.layers.blocks import apply_conv_norm
from daft_jax.layers.convolution import Conv
from daft_jax.layers.normalisation import BatchNorm


class ResidualBlock(nn.Module):
    """ResNet's basic block, ReLU(F(x) + x), where F is two convolutions. He et al. 2016."""

    features: int
    stride: int = 1
    dilation: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        def apply_layer(x: jax.Array, suffix: str, *, size: int = 3, stride: int = 1) -> jax.Array:
            dilation = self.dilation if size > 1 else 1
            conv = Conv(
                self.features,
                size=size,
                stride=stride,
                dilation=dilation,
                use_bias=False,
                name=f"conv{suffix}",
            )
            return apply_conv_norm(
                conv, BatchNorm(self.features, name=f"norm{suffix}"), x, train=train
            )

        y = apply_layer(nn.relu(apply_layer(x, "0", stride=self.stride)), "1")
        if x.shape != y.shape:
            x = apply_layer(x, "_shortcut", size=1, stride=self.stride)
        return nn.relu(x + y)


class LoopResidualUnit(nn.Module):
    """The loop residual unit of the residual double attention U-Net (its equations 3 and 4).

    It computes u_f = F(w) + w and then u_s = G(u_f) + w, where w is the input projected to
    `features` channels. The forward branch F and the feedback branch G each apply ReLU, convolution
    and batch norm twice.
    """

    features: int

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        projection = Conv(self.features, size=1, use_bias=False, name="projection")
        u = w = apply_conv_norm(projection, BatchNorm(self.features, name="norm"), x, train=train)
        for branch in ("forward", "feedback"):
            for index in range(2):
                conv = Conv(self.features, use_bias=False, name=f"conv_{branch}{index}")
                norm = BatchNorm(self.features, name=f"norm_{branch}{index}")
                u = apply_conv_norm(conv, norm, nn.relu(u), train=train)
            u += w
        return nn.relu(u)
