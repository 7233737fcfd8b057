"""UNet++."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from daft_jax.layers.blocks import ConvBlock
from daft_jax.layers.convolution import UpConv
from daft_jax.layers.resampling import max_pool
from daft_jax.models.segmenter import Heads, Segmenter


class UNetPlusPlus(Segmenter):
    """UNet++, with the channels of MONAI's `BasicUNetPlusPlus`. Zhou et al. 2018, arXiv 1807.10165.

    Node X(i, j) concatenates X(i, 0) to X(i, j − 1) and the upsampled X(i + 1, j − 1). Each node
    X(0, j) with j > 0 has a head.

    It maps images `[batch, height, width, channels]` to `{"mask": logits}`, with the last head's
    logits `[batch, height, width, num_classes]`. In training, the other heads are returned under
    `auxiliary`.

    Attributes:
        width: The base channel count.
        multipliers: The channel count of each level, as a multiple of `width`.
        num_classes: The number of foreground classes.
        z_score: If true, standardise each image to zero mean and unit variance.
        dtype: The computation dtype. Variables and outputs are always float32.

    Examples:
        >>> import daft_jax, jax, jax.numpy as jnp
        >>> model, images = daft_jax.UNetPlusPlus(width=8), jnp.zeros((2, 96, 96, 1))
        >>> run = lambda: model.init_with_output(jax.random.key(0), images, train=True)[0]
        >>> [head["mask"].shape for head in jax.eval_shape(run)["auxiliary"]]
        [(2, 96, 96, 1), (2, 96, 96, 1), (2, 96, 96, 1)]
    """

    width: int = 32

    @nn.compact
    def heads(self, x: jax.Array, *, train: bool) -> Heads:
        widths, nodes = self.widths, []
        for level, width in enumerate(widths):
            block = ConvBlock(width, depth=2, name=f"node{level}_0")
            x = block(max_pool(x) if level else x, train=train)
            nodes.append([x])
        for step in range(1, len(widths)):
            for level in range(len(widths) - step):
                upconv = UpConv(widths[max(level, 1)], name=f"upconv{level}_{step}")
                concatenated = jnp.concatenate(
                    [*nodes[level], upconv(nodes[level + 1][step - 1])], axis=-1
                )
                block = ConvBlock(widths[level], depth=2, name=f"node{level}_{step}")
                nodes[level].append(block(concatenated, train=train))
        *auxiliary_logits, main_logits = (
            self.classify_pixels(nodes[0][step], name=f"mask{step}")
            for step in range(1, len(widths))
        )
        return Heads(main_logits, auxiliary=tuple(auxiliary_logits))
