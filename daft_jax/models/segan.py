"""SegAN."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from daft_jax.layers.blocks import ConvBlock
from daft_jax.layers.convolution import Conv
from daft_jax.layers.resampling import upsample_nearest
from daft_jax.models.conventions import (
    MASK_PRIOR_LOGIT,
    Outputs,
    as_labels,
    class_probabilities,
    to_class_targets,
    to_unit_range,
)
from daft_jax.models.segmenter import Heads, Segmenter

SEGMENTOR, CRITIC = "segmentor", "critic"
CRITIC_WEIGHT_BOUND = 0.05  # clipping the critic's weights keeps the loss bounded
NEGATIVE_SLOPE = 0.2


class StridedEncoder(nn.Module):
    """A stack of 4×4 convolutions with stride 2 that returns every feature map.

    The first convolution has no batch norm.
    """

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> list[jax.Array]:
        feature_maps = [
            nn.leaky_relu(Conv(self.widths[0], size=4, stride=2, name="down0")(x), NEGATIVE_SLOPE)
        ]
        for level, width in enumerate(self.widths[1:], 1):
            block = ConvBlock(width, stride=2, leak=NEGATIVE_SLOPE, name=f"down{level}")
            feature_maps.append(block(feature_maps[-1], train=train))
        return feature_maps


class Segmentor(nn.Module):
    widths: tuple[int, ...]
    num_classes: int

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        *skips, x = StridedEncoder(self.widths, name="encoder")(x, train=train)
        for level, skip in reversed(list(enumerate(skips))):
            x = ConvBlock(skip.shape[-1], name=f"up{level}")(upsample_nearest(x, 2), train=train)
            x = jnp.concatenate([skip, x], axis=-1)
        head = Conv(self.num_classes, initial_bias=MASK_PRIOR_LOGIT, name="mask")
        return head(upsample_nearest(x, 2))


class Critic(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(
        self, x: jax.Array, predicted_masks: jax.Array, target_masks: jax.Array, *, train: bool
    ) -> jax.Array:
        # Interleave the two masked versions of each image, so that they stay on the same device.
        masks = jnp.stack([predicted_masks, target_masks], axis=1)
        masked_images = (x[:, None, ..., None] * masks[..., None, :]).astype(x.dtype)
        masked_images = jax.lax.collapse(jax.lax.collapse(masked_images, 4), 0, 2)
        scales = [
            masked_images,
            *StridedEncoder(self.widths, name="encoder")(masked_images, train=train),
        ]
        pairs = [scale.reshape(-1, 2, *scale.shape[1:]).astype(jnp.float32) for scale in scales]
        l1_distances = [jnp.abs(pair[:, 0] - pair[:, 1]).mean(axis=(1, 2, 3)) for pair in pairs]
        return jnp.stack(l1_distances).mean(axis=0)


class SegAN(Segmenter):
    """A segmentor with an adversarial critic. Xue et al. 2018, arXiv 1706.01805.

    Calling the module runs the segmentor, which maps images `[batch, height, width, channels]` to
    `{"mask": logits}`, with logits `[batch, height, width, num_classes]`. `multi_scale_l1` runs the
    critic. `init` creates the variables of both, under `segmentor` and `critic`.

    Attributes:
        width: The base channel count.
        multipliers: The channel count of each level, as a multiple of `width`. The critic omits the
            last level.
        num_classes: The number of foreground classes.
        z_score: If true, standardise each image before the segmentor.
        dtype: The computation dtype. Variables and outputs are always float32.

    Examples:
        >>> import daft_jax, jax, jax.numpy as jnp
        >>> model = daft_jax.SegAN(width=4, multipliers=(1, 2))
        >>> images, labels = jnp.ones((2, 16, 16, 1)), jnp.ones((2, 16, 16, 1))
        >>> def critic_loss(model):
        ...     logits = model(images, train=False)["mask"]
        ...     return model.multi_scale_l1(images, logits, labels, train=False)
        >>> run = lambda: model.init_with_output(jax.random.key(0), method=critic_loss)[0]
        >>> jax.eval_shape(run).shape
        (2,)
    """

    multipliers: tuple[int, ...] = (1, 2, 4, 8)

    def setup(self) -> None:
        self.segmentor = Segmentor(self.widths, self.num_classes)
        self.critic = Critic(self.widths[:-1])

    @property
    def total_stride(self) -> int:
        return 2 ** len(self.multipliers)

    def heads(self, x: jax.Array, *, train: bool) -> Heads:
        return Heads(self.segmentor(x, train=train))

    def __call__(self, images: jax.Array, *, train: bool) -> Outputs:
        outputs = super().__call__(images, train=train)
        if self.is_initializing():
            self.multi_scale_l1(images, outputs["mask"], outputs["mask"][..., :1], train=train)
        return outputs

    def multi_scale_l1(
        self, images: jax.Array, logits: jax.Array, labels: jax.Array, *, train: bool
    ) -> jax.Array:
        """Compute the critic's multi-scale L1 loss.

        The loss is the mean over scales s of mean |fₛ(x · p) − fₛ(x · y)|, where fₛ is the critic's
        feature map and f₀ is the identity.

        Args:
            images: The images x, `[batch, height, width, channels]`.
            logits: The `mask` output, `[batch, height, width, num_classes]`, with probabilities p.
            labels: The class indices y, `[batch, height, width]` or `[batch, height, width, 1]`.
            train: If true, batch norm uses batch statistics and updates its running averages.

        Returns:
            The loss of each image, `[batch]`. The segmentor minimises it; the critic maximises it.
        """
        probabilities, x = class_probabilities(logits), to_unit_range(images).astype(self.dtype)
        targets = to_class_targets(as_labels(labels, logits), probabilities)
        return self.critic(x, probabilities, targets, train=train)
