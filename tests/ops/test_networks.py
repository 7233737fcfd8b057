"""Compares fused networks of other libraries with XLA's, in values and gradients."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from daft_jax.ops.cpu.kernel import Kernel
from tests.helpers import assert_close, make_random_images
from tests.ops.cases import (
    force_fusion,
    list_primitive_names,
    make_random_variables,
    requires_kernels,
)
from tests.ops.guard_pages import call_with_guard_pages

pytestmark = [requires_kernels, pytest.mark.usefixtures("unoptimised")]

ACTIVATIONS = [
    *(nn.relu, nn.relu6, nn.leaky_relu, nn.elu, nn.silu, nn.hard_swish, nn.softplus, jnp.tanh),
    *(nn.gelu, functools.partial(nn.gelu, approximate=False), jax.nn.mish, nn.sigmoid),
]
UNFUSED_PRIMITIVES = {
    "conv_general_dilated",
    "reduce_window_max",
    "reduce_window_sum",
    "select_and_scatter_add",
}


class RandomNetwork(nn.Module):
    """Two blocks of convolution, norm, activation and pooling, each drawn from `seed`."""

    seed: int

    @nn.compact
    def __call__(self, x):
        rng = np.random.default_rng(self.seed)
        for block_index in range(2):
            index, features = 2 * self.seed + block_index, int(rng.choice([8, 12, 20]))
            size, stride = int(rng.choice([1, 3, 3, 4])), int(rng.choice([1, 1, 2]))
            layer = nn.ConvTranspose if index % 5 == 4 else nn.Conv
            x = layer(features, (size, size), (stride, stride), use_bias=False)(x)
            norms = [nn.BatchNorm(False), nn.GroupNorm(2), nn.InstanceNorm(), nn.LayerNorm()]
            x = ACTIVATIONS[index % len(ACTIVATIONS)](norms[rng.integers(len(norms))](x))
            if rng.random() < 0.5:
                x = jnp.concatenate(
                    [x, x * nn.Conv(features, (3, 3), feature_group_count=features)(x)], -1
                )
            window, strides = rng.integers(2, 4, 2).tolist(), rng.integers(1, 3, 2).tolist()
            pool_fn = [nn.max_pool, nn.avg_pool][rng.integers(2)]
            x = pool_fn(x, tuple(window), tuple(strides), ["SAME", "VALID"][rng.integers(2)])
        return x


def assert_fusion_matches_xla(function, *arguments):
    fused_fn = jax.jit(force_fusion(function, worker_count=1))
    names = list_primitive_names(fused_fn, *arguments)
    assert not UNFUSED_PRIMITIVES.intersection(names)
    assert_close(fused_fn(*arguments), jax.jit(function)(*arguments))


@pytest.fixture(autouse=True)
def guard_pages(monkeypatch):
    monkeypatch.setattr(Kernel, "__call__", call_with_guard_pages)


@pytest.mark.parametrize("seed", range(6))
def test_fused_random_linen_network_matches_xla_within_bounds(seed):
    model, images = RandomNetwork(seed), make_random_images(2, 29, 34, 3, seed=seed)
    variables = make_random_variables(model, images, seed)

    def loss_fn(variables, images):
        outputs, updates = model.apply(variables, images, mutable="batch_stats")
        return jnp.sin(outputs).sum(), (outputs, updates)

    assert_fusion_matches_xla(jax.grad(loss_fn, (0, 1), has_aux=True), variables, images)


@pytest.mark.parametrize("batch_shape", [(), (1,), (2,)])
def test_fused_equinox_network_matches_xla_without_transposing_feature_maps(batch_shape):
    keys = jax.random.split(jax.random.key(0), 3)
    layers = [
        eqx.nn.Conv2d(3, 8, 3, padding=1, key=keys[0]),
        eqx.nn.GroupNorm(2, 8),
        eqx.nn.Lambda(jax.nn.relu),
        eqx.nn.MaxPool2d(2, 2),
        eqx.nn.ConvTranspose2d(8, 8, 2, 2, key=keys[1]),
        eqx.nn.Lambda(lambda x: jnp.concatenate([x, jax.nn.silu(x)])),
        eqx.nn.Conv2d(16, 4, 3, key=keys[2]),
    ]
    params, static = eqx.partition(eqx.nn.Sequential(layers), eqx.is_array)

    def loss_fn(params, images):
        model = eqx.combine(params, static)
        return jnp.square((jax.vmap(model) if batch_shape else model)(images)).mean()

    images, gradient_fn = make_random_images(*batch_shape, 3, 10, 14), jax.value_and_grad(loss_fn)
    assert_fusion_matches_xla(gradient_fn, params, images)
    hlo = jax.jit(force_fusion(gradient_fn)).lower(params, images).as_text()
    assert not [line for line in hlo.splitlines() if ".transpose" in line and "8x10x14xf32" in line]


def test_fused_max_pool_gradient_with_ties_selects_first_maximum():
    def loss_fn(x):
        y = jax.lax.conv_general_dilated(
            x,
            np.eye(4, dtype=np.float32)[None, None],
            (1, 1),
            "VALID",
            None,
            None,
            ("NHWC", "HWIO", "NHWC"),
        )
        return jnp.sin(nn.max_pool(y, (3, 3), (2, 2), ((1, 1), (1, 1)))).sum()

    assert_fusion_matches_xla(jax.grad(loss_fn), make_random_images(2, 25, 24, 4).round())
