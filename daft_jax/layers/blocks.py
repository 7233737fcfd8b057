"""The convolution block and DropBlock."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from daft_jax.layers.convolution import Conv
from daft_jax.layers.normalisation import BatchNorm
from daft_jax.layers.random_arrays import sample_array
from daft_jax.ops import options

DROP_BLOCK_SIZE = 7


def apply_conv_norm(conv: Conv, norm: BatchNorm, x: jax.Array, *, train: bool) -> jax.Array:
    """Compute `norm(conv(x))`. In evaluation, batch norm is folded into the convolution."""
    if train or not options.context.value.fold_batch_norm:
        return norm(conv(x), train=train)
    gain, offset = norm.compute_affine()
    return conv(x, gain) + offset.astype(x.dtype)


def drop_blocks(x: jax.Array, rate: float, key: jax.Array) -> jax.Array:
    """Apply DropBlock: zero squares that cover about `rate` of each channel. Ghiasi et al. 2018."""
    batch, height, width, channels = x.shape
    block_size = min(DROP_BLOCK_SIZE, height, width)
    rows, columns = height - block_size + 1, width - block_size + 1
    corner_probability = rate * height * width / (block_size**2 * rows * columns)
    corners = sample_array(
        jax.random.bernoulli, key, (batch, channels, rows, columns), p=corner_probability
    )
    dilation_y, dilation_x = (
        sum(
            np.eye(position_count + block_size - 1, position_count, -offset, x.dtype)
            for offset in range(block_size)
        )
        for position_count in (rows, columns)
    )
    keep_mask = jnp.einsum("yh,bchw,xw->byxc", dilation_y, corners.astype(x.dtype), dilation_x) == 0
    return x * keep_mask / jnp.maximum(keep_mask.mean(dtype=jnp.float32), 1e-3).astype(x.dtype)


class ConvBlock(nn.Module):
    """A sequence of convolution, optional DropBlock, batch norm and ReLU, repeated `depth` times.

    Attributes:
        features: The number of output channels.
        depth: The number of convolutions.
        stride: The stride of the first convolution.
        size: The kernel size. The default is 3 for stride 1, and 4 for stride 2, which keeps the
            output centred on the input.
        dilation: The kernel dilation.
        drop_rate: The DropBlock rate in training.
        leak: The ReLU's negative slope.
    """

    features: int
    depth: int = 1
    stride: int = 1
    size: int | None = None
    dilation: int = 1
    drop_rate: float = 0.0
    leak: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        for index in range(self.depth):
            stride = self.stride if index == 0 else 1
            size = self.size or stride + 2
            conv = Conv(
                self.features,
                size=size,
                stride=stride,
                dilation=self.dilation,
                use_bias=False,
                name=f"conv{index}",
            )
            norm = BatchNorm(self.features, name=f"norm{index}")
            if train and self.drop_rate:
                x = norm(drop_blocks(conv(x), self.drop_rate, self.make_rng("dropout")))
            else:
                x = apply_conv_norm(conv, norm, x, train=train)
            x = nn.leaky_relu(x, self.leak) if self.leak else nn.relu(x)
        return x
