"""The base class of the segmentation networks."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from daft_jax.layers.convolution import Conv
from daft_jax.layers.normalisation import standardise_images
from daft_jax.models.conventions import (
    MASK_PRIOR_LOGIT,
    Outputs,
    add_training_outputs,
    pad_to_multiple,
    to_mask_logits,
    to_unit_range,
)


class Heads(NamedTuple):
    """The logits of a segmenter's main and auxiliary heads, and its attention outputs."""

    main: jax.Array
    auxiliary: tuple[jax.Array, ...] = ()
    attention: Outputs | None = None


class Segmenter(nn.Module):
    """The base class of networks that map images of any size to mask logits.

    Subclasses implement `heads`, and override `total_stride` if they do not downsample by 2 between
    levels. This class scales and pads the input and crops the output.

    Attributes:
        width: The base channel count.
        multipliers: The channel count of each level, as a multiple of `width`.
        num_classes: The number of foreground classes. The background's logit is fixed at 0.
        z_score: If true, standardise each image to zero mean and unit variance.
        dtype: The computation dtype. Variables and outputs are always float32.
    """

    width: int = 64
    multipliers: tuple[int, ...] = (1, 2, 4, 8, 16)
    num_classes: int = 1
    z_score: bool = False
    dtype: Any = jnp.float32

    @property
    def widths(self) -> tuple[int, ...]:
        """The channel count of each level."""
        return tuple(self.width * multiplier for multiplier in self.multipliers)

    @property
    def total_stride(self) -> int:
        """The downsampling factor of the deepest level. Inputs are padded to a multiple of it."""
        return 2 ** (len(self.multipliers) - 1)

    def heads(self, x: jax.Array, *, train: bool) -> Heads:
        """Compute the logits of every head.

        Args:
            x: Float images, `[batch, height, width, channels]`, whose height and width are
                multiples of `total_stride`.
            train: If true, run in training mode.

        Returns:
            The heads' logits, each `[batch, height, width, num_classes]`.
        """
        raise NotImplementedError

    @nn.nowrap
    def classify_pixels(self, features: jax.Array, name: str = "mask") -> jax.Array:
        """Project features to class logits with a 1×1 convolution whose bias starts at −4.

        Args:
            features: `[batch, height, width, channels]`.
            name: The name of the convolution submodule.

        Returns:
            Logits, `[batch, height, width, num_classes]`.
        """
        return Conv(self.num_classes, size=1, initial_bias=MASK_PRIOR_LOGIT, name=name)(features)

    def __call__(self, images: jax.Array, *, train: bool) -> Outputs:
        """Segment a batch of images.

        Args:
            images: `[batch, height, width, channels]`, as floats from 0 to 1 or as integers, which
                are divided by the maximum of their dtype.
            train: If true, batch norm uses batch statistics and dropout is active.

        Returns:
            A dict whose `mask` has float32 logits, `[batch, height, width, num_classes]`. In
                training it may also contain `auxiliary` and `attention`.
        """
        images = to_unit_range(images)
        x = (standardise_images(images) if self.z_score else images).astype(self.dtype)
        heads = self.heads(pad_to_multiple(x, self.total_stride), train=train)
        return add_training_outputs(
            {"mask": to_mask_logits(heads.main, images)},
            train=train,
            auxiliary=[{"mask": to_mask_logits(logits, images)} for logits in heads.auxiliary],
            attention=heads.attention,
        )
