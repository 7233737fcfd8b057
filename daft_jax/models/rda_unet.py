"""The residual double attention U-Net."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from daft_jax.layers.attention import AttentionGate
from daft_jax.layers.convolution import Conv, UpConv
from daft_jax.layers.resampling import max_pool
from daft_jax.layers.residual import LoopResidualUnit
from daft_jax.models.segmenter import Heads, Segmenter


class RDAUNet(Segmenter):
    """The residual double attention U-Net, whose blocks are loop residual units.

    Each skip connection multiplies the trunk features by a soft mask (equation 8 of its paper) and
    applies a 1×1 convolution. It maps images `[batch, height, width, channels]` to
    `{"mask": logits}`, with logits `[batch, height, width, num_classes]`.

    Attributes:
        width: The base channel count.
        multipliers: The channel count of each level, as a multiple of `width`.
        num_classes: The number of foreground classes.
        z_score: If true, standardise each image to zero mean and unit variance.
        dtype: The computation dtype. Variables and outputs are always float32.

    Examples:
        >>> import daft_jax, jax, jax.numpy as jnp
        >>> model, scans = daft_jax.RDAUNet(num_classes=2), jnp.zeros((1, 50, 35, 1))
        >>> run = lambda: model.init_with_output(jax.random.key(0), scans, train=False)[0]
        >>> jax.eval_shape(run)["mask"].shape
        (1, 50, 35, 2)
    """

    width: int = 16
    multipliers: tuple[int, ...] = (1, 2, 4, 8)
    z_score: bool = True

    @nn.compact
    def heads(self, x: jax.Array, *, train: bool) -> Heads:
        trunks, logits = [], list[jax.Array]()
        for level, width in enumerate(self.widths):
            unit = LoopResidualUnit(width, name=f"down{level}")
            trunks.append(x := unit(max_pool(x) if level else x, train=train))
        for level in reversed(range(len(trunks) - 1)):
            trunk, width = trunks[level], self.widths[level]
            soft_mask = AttentionGate(batch_norm=True, name=f"gate{level}")(trunk, x, train=train)
            logits += soft_mask.logits
            skip = Conv(width, size=1, use_bias=False, name=f"skip{level}")
            upconv = UpConv(width, name=f"upconv{level}")
            concatenated = jnp.concatenate([skip(trunk * soft_mask.weights), upconv(x)], axis=-1)
            x = LoopResidualUnit(width, name=f"up{level}")(concatenated, train=train)
        return Heads(self.classify_pixels(x), attention={"features": (), "logits": tuple(logits)})
