import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from daft_jax.layers.resampling import max_pool, upsample_nearest
from daft_jax.models.registry import build_network
from daft_jax.ops import convolve, convolve_transposed, device_options, fuse, plain_operations
from daft_jax.ops.cpu.backend import get_host_target
from daft_jax.ops.cpu.kernel import Kernel
from daft_jax.ops.fusion.graph import ProgramGraph
from daft_jax.ops.fusion.passes import build_fused_graph
from daft_jax.ops.fusion.transform import specialise_on_weights
from tests.helpers import SEGMENTERS, assert_close, load_tiny_config, make_random_images
from tests.ops.cases import force_fusion, requires_kernels
from tests.ops.guard_pages import call_with_guard_pages
from tools.bench.networks import generate_random_variables

pytestmark = requires_kernels

X = make_random_images(2, 10, 14, 20) - 0.5
KERNEL = (make_random_images(3, 3, 20, 20, seed=1) - 0.5) / 4
# Operations between two convolutions. `y` is the first one's output, and `x` is its input.
PATTERNS = {
    "residual": lambda y, x: jax.nn.leaky_relu(y + x[0, 0, 0]) + x,
    "batch norm": lambda y, x: (y - y.mean((0, 1, 2))) / jnp.sqrt(jnp.square(y).mean((0, 1, 2))),
    "attention": lambda y, x: y * y.max((1, 2), keepdims=True) * y.max(-1, keepdims=True),
    "pool and upsample": lambda y, x: upsample_nearest(max_pool(jax.nn.relu(y)), 2) * x,
    "concatenation": lambda y, x: jnp.concatenate([y[..., 3:10], x[..., :13]], -1),
    "strided slices": lambda y, x: y[:, ::3, ::2] - x[:, ::3, 1::2],
    "slices of size 1": lambda y, x: y[:, 4:5] * x + y[..., 2:3],
    "weighted sum": lambda y, x: convolve(y, KERNEL[:1, :1, :, :1]) * x,
    "transposed": lambda y, x: convolve_transposed(y, jnp.moveaxis(KERNEL[:2, :2], 2, 0)) + 1,
    "transposing broadcast": lambda y, x: (
        y + jax.lax.broadcast_in_dim(X[0, :, :, 0].T, y.shape, (2, 1))
    ),
    "boolean maximum": lambda y, x: y * (y > 0.4).max(-1, keepdims=True),
    "pool of a crop": lambda y, x: nn.max_pool(y[:, :7, :9], (3, 3), padding="SAME"),
    "empty segment": lambda y, x: jnp.concatenate([y, x[..., :0]], -1),
    "int8 sum": lambda y, x: y * (jax.lax.reduce_sum((y > 0).astype(np.int8), (0,)) + np.int8(1)),
    "boolean and": lambda y, x: jnp.where((y > 0) & (x > 0), y, -x),
}


def list_kernel_names(function, *arguments):
    equations = ProgramGraph(jax.make_jaxpr(function)(*arguments)).equations
    return [equation.params["target_name"] for equation in equations if equation.name == "ffi_call"]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_fusion_of_pattern_preserves_values_and_gradients_within_bounds(pattern, monkeypatch):
    def loss_fn(x, kernel):
        activations = PATTERNS[pattern](convolve(x, kernel), x)
        return jnp.sin(convolve(activations, kernel)).mean(), activations

    gradient_fn = jax.grad(loss_fn, (0, 1), has_aux=True)
    monkeypatch.setattr(Kernel, "__call__", call_with_guard_pages)
    actual = jax.jit(force_fusion(gradient_fn, worker_count=1))(X, KERNEL)
    with plain_operations():
        assert_close(actual, jax.jit(gradient_fn)(X, KERNEL))


def test_fusion_of_gradient_sum_with_broadcast_in_another_layout_matches_xla():
    def loss_fn(x):
        y = convolve(x, KERNEL).transpose(0, 3, 1, 2)
        return jnp.square(y).sum() + jnp.square(y.mean((1, 2, 3))).sum()

    assert_close(jax.jit(force_fusion(jax.grad(loss_fn)))(X), jax.jit(jax.grad(loss_fn))(X))


def test_fusion_of_repeatedly_reused_value_limits_expression_size():
    def square_repeatedly(x):
        return functools.reduce(lambda y, _: y * y, range(40), convolve(x, KERNEL))

    program = jax.make_jaxpr(square_repeatedly)(X)
    graph = build_fused_graph(program, get_host_target(), min_multiply_count=0)
    assert {equation.name for equation in graph.equations} == {"fusion_group"}


def test_fusion_of_relu_and_maximum_propagates_nan():
    def compute_maxima(x):
        return jax.nn.relu(convolve(x, KERNEL)).max((1, 2)), x.max(-1)

    x = X.copy()
    x[1, 3, 3, 19] = np.nan
    spatial_maxima, channel_maxima = jax.jit(force_fusion(compute_maxima))(x)
    assert np.isnan(spatial_maxima).all(axis=1).tolist() == [False, True]
    assert np.argwhere(np.isnan(channel_maxima)).tolist() == [[1, 3, 3]]


def test_fusion_of_block_with_skip_and_reductions_emits_one_kernel():
    def apply_block(kernel, x):
        inputs = jnp.concatenate([x * x[:, :1, :1], x], -1)
        y = jax.nn.relu(convolve(inputs, jnp.tile(kernel, (1, 1, 2, 1))) + 1)
        return y, y.mean((1, 2)), y.max((1, 2))

    predict_fn, constants = specialise_on_weights(force_fusion(apply_block), KERNEL, X)
    kernel_names = list_kernel_names(predict_fn, constants, X)
    assert [name.split("_")[0] for name in kernel_names] == ["convolve"]
    assert_close(jax.jit(predict_fn)(constants, X), jax.jit(apply_block)(KERNEL, X))


@pytest.mark.parametrize("config_name", ["daft-net", "daft-tracker", *SEGMENTERS, "dcae"])
def test_fusion_of_network_preserves_outputs(config_name):
    config = load_tiny_config(config_name)
    variables = generate_random_variables(config)
    images = make_random_images(2, *config.data.size, 1)

    def apply_network(variables, images):
        return build_network(config).apply(variables, images, train=False)

    assert list_kernel_names(force_fusion(apply_network), variables, images)
    actual = jax.jit(force_fusion(apply_network))(variables, images)
    with plain_operations():
        assert_close(actual, jax.jit(apply_network)(variables, images))


def test_fusion_of_train_step_preserves_gradients_and_batch_statistics():
    config = load_tiny_config("daft-net", "model.width=8", "model.multipliers=[1,2]")
    variables = generate_random_variables(config)
    images = make_random_images(2, *config.data.size, 1)

    def loss_fn(params):
        outputs, updates = build_network(config).apply(
            variables | {"params": params}, images, train=True, mutable="batch_stats"
        )
        return sum(jnp.sin(output).mean() for output in jax.tree.leaves(outputs)), updates

    gradient_fn = jax.grad(loss_fn, has_aux=True)
    actual = jax.jit(force_fusion(gradient_fn))(variables["params"])
    with plain_operations():
        assert_close(actual, jax.jit(gradient_fn)(variables["params"]))


def compute_concatenation_loss(x, kernel):
    return jnp.sin(convolve(jnp.concatenate([x, x * x], -1), jnp.tile(kernel, (1, 1, 2, 1)))).mean()


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_fuse_lowering_uses_kernels_only_on_cpu(platform):
    gradient_fn = jax.jit(fuse(jax.grad(compute_concatenation_loss)))
    traced_fn = gradient_fn.trace(np.tile(X, (1, 3, 3, 1)), KERNEL)
    hlo = traced_fn.lower(lowering_platforms=(platform,)).as_text()
    assert ("custom_call" in hlo) == (platform == "cpu")


def test_fuse_with_split_skips_removes_concatenation():
    gradient_fn = jax.value_and_grad(compute_concatenation_loss, (0, 1))
    with device_options(split_skips=True):
        exported = jax.export.export(jax.jit(fuse(gradient_fn)))(X, KERNEL)
    assert "2x10x14x40" not in exported.mlir_module()
    assert_close(exported.call(X, KERNEL), jax.jit(gradient_fn)(X, KERNEL))
