"""The networks of `architectures.py` in Flax Linen, with no layer or primitive of daft-jax."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict

from tools.bench.architectures import ARCHITECTURES, NORM_EPSILON, NORM_GROUP_COUNT
from tools.bench.job import FLAX_LEARNING_RATE, FlaxCase, sample_weights


class ChannelsFirstConv(nn.Module):
    """A convolution of NCHW maps with an OIHW filter, which `nn.Conv` does not offer."""

    features: int
    size: int
    stride: int
    groups: int
    use_bias: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.features, x.shape[1] // self.groups, self.size, self.size)
        weight = self.param("weight", nn.initializers.lecun_normal(1, 0), shape)
        strides, padding = [self.stride] * 2, [(self.size // 2,) * 2] * 2
        x = jax.lax.conv_general_dilated(
            x, weight, strides, padding, feature_group_count=self.groups
        )
        if self.use_bias:
            x += self.param("bias", nn.initializers.zeros, shape[:1])[:, None, None]
        return x


class ChannelsFirstGroupNorm(nn.Module):
    """The group norm of NCHW maps."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[1:2])
        bias = self.param("bias", nn.initializers.zeros, x.shape[1:2])
        groups = x.reshape(len(x), NORM_GROUP_COUNT, -1)
        mean, variance = groups.mean(2, keepdims=True), groups.var(2, keepdims=True)
        x = ((groups - mean) * jax.lax.rsqrt(variance + NORM_EPSILON)).reshape(x.shape)
        return x * scale[:, None, None] + bias[:, None, None]


class FlaxNetwork(nn.Module):
    """An entry of `ARCHITECTURES`. The other methods implement its `Layers`."""

    architecture: str
    train: bool = False

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        return ARCHITECTURES[self.architecture].apply_fn(self, images)

    @property
    def channel_axis(self) -> int:
        return ARCHITECTURES[self.architecture].layout.index("C")

    def convolve(
        self,
        x: jax.Array,
        features: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        use_bias: bool = True,
    ) -> jax.Array:
        if self.channel_axis == 1:
            return ChannelsFirstConv(features, size, stride, groups, use_bias)(x)
        return nn.Conv(
            features, (size, size), stride, size // 2, feature_group_count=groups, use_bias=use_bias
        )(x)

    def convolve_transposed(self, x: jax.Array, features: int) -> jax.Array:
        return nn.ConvTranspose(features, (2, 2), (2, 2))(x)

    def apply_dense(self, x: jax.Array, features: int) -> jax.Array:
        return nn.Dense(features)(x.reshape(len(x), -1))

    def apply_batch_norm(self, x: jax.Array) -> jax.Array:
        return nn.BatchNorm(not self.train, self.channel_axis, epsilon=NORM_EPSILON)(x)

    def apply_group_norm(self, x: jax.Array) -> jax.Array:
        if self.channel_axis == 1:
            return ChannelsFirstGroupNorm()(x)
        return nn.GroupNorm(NORM_GROUP_COUNT, epsilon=NORM_EPSILON)(x)

    def apply_activation(self, x: jax.Array, name: str) -> jax.Array:
        return getattr(jax.nn, name)(x)

    def pool_max(self, x: jax.Array, size: int) -> jax.Array:
        return nn.max_pool(x, (size, size), (2, 2), [((size - 1) // 2,) * 2] * 2)

    def pool_globally(self, x: jax.Array) -> jax.Array:
        return x.mean((2, 3) if self.channel_axis == 1 else (1, 2), keepdims=True)

    def upsample_nearest(self, x: jax.Array) -> jax.Array:
        factors = (1, 1, 2, 2) if self.channel_axis == 1 else (1, 2, 2, 1)
        return jax.image.resize(x, np.multiply(x.shape, factors).tolist(), "nearest")

    def concatenate_channels(self, lhs: jax.Array, rhs: jax.Array) -> jax.Array:
        return jnp.concatenate([lhs, rhs], self.channel_axis)


def generate_images(case: FlaxCase) -> np.ndarray:
    """Return the case's batch in the axis order of its network."""
    channel_axis = ARCHITECTURES[case.architecture].layout.index("C")
    return np.ascontiguousarray(np.moveaxis(case.generate_images(), 1, channel_axis))


def generate_weights(case: FlaxCase) -> dict[str, np.ndarray]:
    """Return seeded random variables, with keys such as `params.Conv_0.kernel`."""
    network = FlaxNetwork(case.architecture)
    specs = jax.eval_shape(network.init, jax.random.key(0), generate_images(case))
    return sample_weights(flatten_dict(specs, sep="."))


def build_workload(case: FlaxCase) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Return the function that `case` times, which is neither fused nor jitted, and its arguments.

    Inference maps variables and images to logits. A train step maps the state (variables and
    Adam's moments), images and targets to the next state and the loss.
    """
    network: Any = FlaxNetwork(case.architecture, case.train)
    variables, images = unflatten_dict(generate_weights(case), sep="."), generate_images(case)
    if not case.train:
        return network.apply, (variables, images)
    optimizer = optax.adam(FLAX_LEARNING_RATE)

    def run_train_step(state: Any, images: jax.Array, targets: jax.Array) -> tuple[Any, jax.Array]:
        variables, optimizer_state = state

        def compute_loss(params: Any) -> tuple[jax.Array, Any]:
            logits, statistics = network.apply(
                variables | {"params": params}, images, mutable=["batch_stats"]
            )
            return optax.sigmoid_binary_cross_entropy(logits, targets).mean(), statistics

        params = variables["params"]
        (loss, statistics), gradients = jax.value_and_grad(compute_loss, has_aux=True)(params)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        params = optax.apply_updates(params, updates)
        return (statistics | {"params": params}, optimizer_state), loss

    logits = jax.eval_shape(FlaxNetwork(case.architecture).apply, variables, images)
    moments = jax.eval_shape(optimizer.init, variables["params"])
    state = variables, jax.tree.map(lambda spec: np.zeros(spec.shape, spec.dtype), moments)
    return run_train_step, (state, images, case.generate_targets(logits.shape))
