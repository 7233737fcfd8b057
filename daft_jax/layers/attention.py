"""DAFT-Net's attention blocks: the attention gate, CBAM, and their parallel combination.

Every block is called as `block(x, gate, train=train)` and returns `AttentionMaps`, so any of them
can be the `skip_attention` of a `UNet`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from daft_jax.layers.convolution import Conv
from daft_jax.layers.normalisation import BatchNorm
from daft_jax.layers.resampling import upsample_bilinear

WEIGHT_EPSILON = 1e-6  # weights are clipped to [ε, 1 − ε], so that their logits are finite


class AttentionMaps(NamedTuple):
    """The output of an attention block.

    Attributes:
        weights: The multiplier of the features `[batch, height, width, channels]`, in any shape
            that broadcasts against them.
        logits: The pre-sigmoid values of each map that contributes to `weights`, each with a
            leading batch axis. The entropy penalty uses them.
    """

    weights: jax.Array
    logits: tuple[jax.Array, ...]


def as_attention_maps(block_output: AttentionMaps | jax.Array) -> AttentionMaps:
    """Wrap an array of attention weights as `AttentionMaps` with a single map."""
    if isinstance(block_output, AttentionMaps):
        return block_output
    clipped_weights = block_output.astype(jnp.float32).clip(WEIGHT_EPSILON, 1 - WEIGHT_EPSILON)
    return AttentionMaps(block_output, (jax.scipy.special.logit(clipped_weights),))


def check_feature_rank(x: jax.Array) -> None:
    if x.ndim != 4:
        raise ValueError(f"expected features [batch, height, width, channels], not {x.shape}")


class AttentionGate(nn.Module):
    """An additive attention gate. Oktay et al. 2018, arXiv 1804.03999.

    It computes α = σ(ψᵀ ReLU(Wx x + Wg g + b) + bψ) at the resolution of the gating signal g, and
    upsamples α bilinearly to the resolution of x (DAFT-Net's equations 1 to 3).

    Attributes:
        batch_norm: If true, apply batch norm before the sigmoid, as in the soft mask of the
            residual double attention U-Net (its equations 5 to 7).

    Examples:
        >>> import daft_jax, jax, jax.numpy as jnp
        >>> x, gate = jnp.ones((2, 8, 8, 4)), jnp.ones((2, 4, 4, 8))
        >>> maps, _ = jax.jit(daft_jax.AttentionGate().init_with_output)(jax.random.key(0), x, gate)
        >>> maps.weights.shape
        (2, 8, 8, 1)
    """

    batch_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, gate: jax.Array, *, train: bool = False) -> AttentionMaps:
        """Compute the attention weights for `x`.

        Args:
            x: The skip features, `[batch, height, width, channels]`.
            gate: The decoder features, `[batch, height / 2, width / 2, gate_channels]`.
            train: If true, batch norm uses batch statistics.

        Returns:
            Weights of shape `[batch, height, width, 1]`, and their logits at the gate's resolution.
        """
        check_feature_rank(x)
        if gate.ndim != 4 or x.shape[:3] != (gate.shape[0], 2 * gate.shape[1], 2 * gate.shape[2]):
            raise ValueError(
                f"`gate` has shape {gate.shape}, expected the batch size and exactly half the "
                f"height and width of `x`, which has shape {x.shape}"
            )
        hidden_channels = max(x.shape[-1] // 2, 1)
        projected_skip = Conv(hidden_channels, size=2, stride=2, use_bias=False, name="skip")(x)
        hidden = nn.relu(projected_skip + Conv(hidden_channels, size=1, name="gate")(gate))
        logits = Conv(1, size=1, use_bias=not self.batch_norm, name="psi")(hidden)
        if self.batch_norm:
            logits = BatchNorm(1, name="norm")(logits, train=train)
        return AttentionMaps(upsample_bilinear(nn.sigmoid(logits), 2), (logits[..., 0],))


class ChannelAttention(nn.Module):
    """CBAM's channel attention: Mc = σ(MLP(mean x) + MLP(max x)), pooled over pixels.

    Attributes:
        reduction: The MLP's hidden layer has `channels // reduction` units, and at least one.
    """

    reduction: int = 16

    @nn.compact
    def __call__(
        self, x: jax.Array, gate: jax.Array | None = None, *, train: bool = False
    ) -> AttentionMaps:
        """Compute the attention weights for `x`.

        Args:
            x: The features, `[batch, height, width, channels]`.
            gate: Unused.
            train: Unused.

        Returns:
            Weights of shape `[batch, 1, 1, channels]`, and their logits.
        """
        check_feature_rank(x)
        channels = x.shape[-1]
        pooled_features = jnp.stack([x.mean(axis=(1, 2)), x.max(axis=(1, 2))], axis=1)[:, :, None]
        squeeze = Conv(max(channels // self.reduction, 1), size=1, use_bias=False, name="squeeze")
        excite = Conv(channels, size=1, use_bias=False, name="excite")
        logits = excite(nn.relu(squeeze(pooled_features)).sum(axis=1, keepdims=True))
        return AttentionMaps(nn.sigmoid(logits), (logits,))


class SpatialAttention(nn.Module):
    """CBAM's spatial attention: Ms = σ(conv(concat(mean x, max x))), pooled over channels.

    Attributes:
        kernel_size: The height and width of the convolution kernel. It must be odd.
    """

    kernel_size: int = 7

    @nn.compact
    def __call__(
        self, x: jax.Array, gate: jax.Array | None = None, *, train: bool = False
    ) -> AttentionMaps:
        """Compute the attention weights for `x`.

        Args:
            x: The features, `[batch, height, width, channels]`.
            gate: Unused.
            train: Unused.

        Returns:
            Weights of shape `[batch, height, width, 1]`, and their logits.
        """
        check_feature_rank(x)
        if self.kernel_size % 2 == 0:
            raise ValueError(f"`kernel_size` must be odd, not {self.kernel_size}")
        pooled_features = jnp.stack([x.mean(axis=-1), x.max(axis=-1)], axis=-1)
        logits = Conv(1, size=self.kernel_size, use_bias=False, name="conv")(pooled_features)
        return AttentionMaps(nn.sigmoid(logits), (logits,))


class CBAM(nn.Module):
    """The convolutional block attention module. Woo et al. 2018, arXiv 1807.06521.

    Its weights are Mc(x) · Ms(Mc(x) · x), where Mc is `ChannelAttention` and Ms is
    `SpatialAttention`.

    Attributes:
        reduction: The reduction ratio of the channel attention's MLP.
        kernel_size: The odd kernel size of the spatial attention's convolution.

    Examples:
        >>> import daft_jax, jax, jax.numpy as jnp
        >>> x = jnp.ones((2, 8, 8, 4))
        >>> maps, _ = jax.jit(daft_jax.CBAM().init_with_output)(jax.random.key(0), x)
        >>> (x * maps.weights).shape, len(maps.logits)
        ((2, 8, 8, 4), 2)
    """

    reduction: int = 16
    kernel_size: int = 7

    @nn.compact
    def __call__(
        self, x: jax.Array, gate: jax.Array | None = None, *, train: bool = False
    ) -> AttentionMaps:
        """Compute the attention weights for `x`.

        Args:
            x: The features, `[batch, height, width, channels]`.
            gate: Unused.
            train: Unused.

        Returns:
            Weights with the shape of `x`, and the logits of the channel and spatial maps.
        """
        channel = ChannelAttention(self.reduction, name="channel")(x)
        spatial = SpatialAttention(self.kernel_size, name="spatial")(x * channel.weights)
        return AttentionMaps(channel.weights * spatial.weights, channel.logits + spatial.logits)


class IntegratedAttention(nn.Module):
    """DAFT-Net's skip attention: the sum of the weights of `AttentionGate` and `CBAM`.

    With both branches, the weights range from 0 to 2.

    Attributes:
        attention_gate: If true, include the attention gate.
        cbam: If true, include CBAM.
    """

    attention_gate: bool = True
    cbam: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, gate: jax.Array, *, train: bool = False) -> AttentionMaps:
        """Compute the attention weights for `x`.

        Args:
            x: The skip features, `[batch, height, width, channels]`.
            gate: The decoder features, `[batch, height / 2, width / 2, gate_channels]`.
            train: Passed to the attention gate.

        Returns:
            Weights that broadcast against `x`, and the logits of every branch's maps.

        Raises:
            ValueError: If both `attention_gate` and `cbam` are false.
        """
        maps = [AttentionGate(name="gate")(x, gate, train=train)] if self.attention_gate else []
        maps += [CBAM(name="cbam")(x)] if self.cbam else []
        if not maps:
            raise ValueError("IntegratedAttention needs `attention_gate`, `cbam` or both")
        weights, logits = zip(*maps, strict=True)
        return AttentionMaps(sum(weights[1:], weights[0]), sum(logits, ()))
