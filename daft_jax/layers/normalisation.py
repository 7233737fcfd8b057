"""Batch normalisation with PyTorch's running statistics, and per-image standardisation."""

import jax
import jax.numpy as jnp
from flax import linen as nn

EPSILON = 1e-5
MOMENTUM = 0.9
# In a smaller feature map, the variance can be so small relative to the mean that the single-pass
# formula E[x²] − E[x]² loses it to cancellation.
MIN_SINGLE_PASS_PIXELS = 32


def compute_channel_statistics(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the per-channel mean and variance of `x`, which has shape `[B, H, W, C]`."""
    axes = (0, 1, 2)
    mean, pixel_count = x.mean(axis=axes), x.shape[1] * x.shape[2]
    if not isinstance(pixel_count, int) or pixel_count < MIN_SINGLE_PASS_PIXELS:
        return mean, jnp.square(x - mean).mean(axis=axes)
    return mean, jnp.maximum(jnp.square(x).mean(axis=axes) - jnp.square(mean), 0)


def standardise_images(images: jax.Array) -> jax.Array:
    """Scale each image to zero mean and unit variance, in float32."""
    pixels = images.reshape(images.shape[0], -1).astype(jnp.float32)
    pixels -= pixels.mean(axis=1, keepdims=True)
    pixels *= jax.lax.rsqrt(jnp.square(pixels).mean(axis=1, keepdims=True) + 1e-4)
    return pixels.reshape(images.shape)


class BatchNorm(nn.Module):
    features: int

    def setup(self) -> None:
        self.scale = self.param("scale", nn.initializers.ones, (self.features,))
        self.bias = self.param("bias", nn.initializers.zeros, (self.features,))
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, self.features)
        self.var = self.variable("batch_stats", "var", jnp.ones, self.features)

    def __call__(self, x: jax.Array, train: bool = True) -> jax.Array:
        """Normalise `x`. In training, use the batch statistics and update the running averages."""
        if not train:
            gain, offset = self.compute_affine()
            return x * gain.astype(x.dtype) + offset.astype(x.dtype)
        x_float32 = x.astype(jnp.float32)
        mean, variance = compute_channel_statistics(x_float32)
        sample_count = x.size // self.features
        unbiased_variance = variance * (sample_count / jax.core.max_dim(sample_count - 1, 1))
        if not self.is_initializing():
            self.mean.value = MOMENTUM * self.mean.value + (1 - MOMENTUM) * mean
            self.var.value = MOMENTUM * self.var.value + (1 - MOMENTUM) * unbiased_variance
        gain = self.scale * jax.lax.rsqrt(variance + EPSILON)
        return (x_float32 * gain + (self.bias - mean * gain)).astype(x.dtype)

    def compute_affine(self) -> tuple[jax.Array, jax.Array]:
        """Return the per-channel `(gain, offset)` that this layer applies in evaluation."""
        gain = self.scale * jax.lax.rsqrt(self.var.value + EPSILON)
        return gain, self.bias - self.mean.value * gain
