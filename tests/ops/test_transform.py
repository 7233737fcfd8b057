"""Tests the interface of `fuse` and `explain`."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx

from daft_jax.ops import explain, fuse, plain_operations
from tests.helpers import assert_close, make_random_images
from tests.ops.cases import requires_kernels

pytestmark = [requires_kernels, pytest.mark.usefixtures("unoptimised")]

IMAGES = make_random_images(2, 32, 32, 32) - 0.5
KERNEL = (make_random_images(3, 3, 32, 32, seed=1) - 0.5) / 8


def convolve(x, kernel, **options):
    layouts = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=layouts, **options
    )


def assert_uses_only_kernels(jitted_fn, *args, **kwargs):
    hlo = jitted_fn.lower(*args, **kwargs).as_text()
    assert "custom_call @convolve" in hlo
    assert "stablehlo.convolution" not in hlo


@jax.custom_vjp
def convolve_with_custom_gradient(x, kernel):
    return convolve(x, kernel)


convolve_with_custom_gradient.defvjp(
    lambda x, kernel: (convolve(x, kernel), kernel),
    lambda kernel, cotangent: (cotangent, kernel * convolve(cotangent, kernel).mean()),
)
WRAPPERS = {
    "jit": jax.jit(convolve),
    "remat": jax.checkpoint(lambda x, kernel: jnp.tanh(convolve(x, kernel))),
    "scan": lambda x, kernel: jax.lax.scan(lambda y, _: (convolve(y, kernel), None), x, length=2)[
        0
    ],
    "cond": lambda x, kernel: jax.lax.cond(x.max() > 0, convolve, lambda y, _: -y, x, kernel),
    "custom_vjp": convolve_with_custom_gradient,
    "bfloat16": lambda *arrays: convolve(
        *(array.astype(jnp.bfloat16) for array in arrays), preferred_element_type=jnp.float32
    ),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_fuse_inside_wrapper_uses_kernels_and_matches_xla(wrapper):
    def loss_fn(kernel, x):
        return jnp.square(WRAPPERS[wrapper](x, kernel)).mean()

    function = loss_fn if wrapper == "bfloat16" else jax.value_and_grad(loss_fn)
    fused_fn = jax.jit(fuse(function))
    assert_uses_only_kernels(fused_fn, KERNEL, IMAGES)
    assert_close(fused_fn(KERNEL, IMAGES), jax.jit(function)(KERNEL, IMAGES))


def test_fuse_with_static_and_keyword_arguments_matches_xla():
    def apply_layer(x, mode, *, kernel, train):
        y = convolve(x, kernel)
        return {"relu": jax.nn.relu(y)}[mode] if train else y

    fused_fn = jax.jit(fuse(apply_layer), static_argnums=1, static_argnames="train")
    assert_uses_only_kernels(fused_fn, IMAGES, "relu", kernel=KERNEL, train=True)
    for train in (False, True):
        call_options = {"kernel": KERNEL, "train": train}
        assert_close(
            fused_fn(IMAGES, "relu", **call_options), apply_layer(IMAGES, "relu", **call_options)
        )


def test_fuse_with_concrete_arguments_preserves_their_values_and_order():
    def select_channels(x, masks):
        return [x[..., mask] for mask in masks.values()]

    masks = {"b": np.arange(32) < 2, "a": np.arange(32) > 8}
    actual = jax.jit(lambda x: fuse(select_channels)(x, masks))(IMAGES)
    chex.assert_trees_all_equal(actual, select_channels(IMAGES, masks))


def test_fuse_with_leak_checking_leaks_no_tracers():
    with jax.checking_leaks():
        assert jax.eval_shape(fuse(convolve), IMAGES, KERNEL).shape == IMAGES.shape


def test_fuse_under_vmap_with_traced_closure_uses_kernels():
    @jax.jit
    def apply_layer(batches, kernel):
        return jax.vmap(fuse(lambda x: convolve(x, kernel)))(batches)

    assert_uses_only_kernels(apply_layer, IMAGES[None], KERNEL)
    assert_close(apply_layer(IMAGES[None], KERNEL)[0], convolve(IMAGES, KERNEL))


def test_fuse_under_grad_raises_with_the_right_order():
    with pytest.raises(TypeError, match=r"fuse\(jax.grad"):
        jax.grad(fuse(lambda kernel: convolve(IMAGES, kernel).sum()))(KERNEL)


class NnxNetwork(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.conv = nnx.Conv(32, 32, (3, 3), use_bias=False, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(32, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(nnx.silu(self.norm(self.conv(x))))


def train_nnx_step(model, optimizer, images):
    loss, gradients = nnx.value_and_grad(lambda model: jnp.square(model(images) - 1).mean())(model)
    optimizer.update(model, gradients)
    return loss


def create_nnx_training_state():
    model = NnxNetwork()
    return model, nnx.Optimizer(model, optax.sgd(1.0, momentum=0.5), wrt=nnx.Param)


def get_nnx_arrays(objects):
    return jax.tree.leaves(nnx.state(objects, nnx.Not(nnx.RngKey)))


def test_fuse_of_nnx_step_updates_weights_statistics_and_rng_in_place():
    results = []
    for step_fn in (nnx.jit(fuse(train_nnx_step)), nnx.jit(train_nnx_step)):
        objects = create_nnx_training_state()
        losses = [step_fn(*objects, images=IMAGES) for _ in range(3)]
        assert losses[2] < losses[0]
        results.append((losses, get_nnx_arrays(objects)))
    assert_close(*results)


def test_fuse_of_nnx_module_inside_jit_mutates_its_state():
    actual, expected = NnxNetwork(), NnxNetwork()
    nnx.jit(lambda model, x: fuse(model)(x))(actual, IMAGES)
    nnx.jit(NnxNetwork.__call__)(expected, IMAGES)
    assert_close(get_nnx_arrays(actual), get_nnx_arrays(expected))


def test_fuse_with_nnx_module_of_outer_trace_reads_it():
    model = NnxNetwork()
    model.eval()
    assert_close(jax.jit(lambda x: fuse(NnxNetwork.__call__)(model, x))(IMAGES), model(IMAGES))


def test_fuse_returning_new_nnx_module_preserves_shared_variables():
    def create_model():
        model = NnxNetwork()
        model.norm.bias = model.norm.scale
        return model

    model = nnx.jit(fuse(create_model))()
    assert model.norm.bias is model.norm.scale


def test_fuse_of_equinox_step_returns_module_with_static_leaves():
    layers = [eqx.nn.Conv2d(32, 32, 3, padding=1, key=jax.random.key(0)), eqx.nn.Lambda(jnp.tanh)]

    def update_model(model, images):
        gradients = eqx.filter_grad(lambda model: jax.vmap(model)(images).mean())(model)
        return eqx.apply_updates(model, gradients)

    actual, expected = (
        eqx.filter_jit(function)(eqx.nn.Sequential(layers), IMAGES)
        for function in (fuse(update_model), update_model)
    )
    assert actual.layers[1].fn is jnp.tanh
    assert_close(
        *(jax.tree.leaves(eqx.filter(model, eqx.is_array)) for model in (actual, expected))
    )


class LinenNetwork(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(32, (3, 3), name="fast")(x))
        return jnp.sort(nn.Conv(32, (3, 3), kernel_dilation=(1, 2), name="slow")(x))


def test_explain_lists_algorithms_fused_operations_and_reasons():
    variables = jax.eval_shape(LinenNetwork().init, jax.random.key(0), IMAGES)
    report = explain(fuse(LinenNetwork().apply), variables, IMAGES)
    fast, slow = report.convolutions
    assert (fast.scope, fast.algorithm[:8]) == ("LinenNetwork/fast", "Winograd")
    assert fast.details.endswith("fused after: add, max")
    assert (slow.algorithm, slow.details) == ("XLA", "its dilation (1, 2) differs between the axes")
    assert "1 of 2 in kernels" in str(report)
    assert "no kernel fuses this operation in this form: 1 sort" in str(report)


def test_explain_without_kernels_gives_the_reason(monkeypatch):
    def get_reason(function, x=IMAGES):
        return explain(function, x, KERNEL).convolutions[0].details

    assert "multiplications" in get_reason(convolve, IMAGES[:, :4])
    assert "side effects" in get_reason(lambda *arrays: (jax.debug.print("x"), convolve(*arrays)))
    with plain_operations():
        assert "plain_operations" in get_reason(convolve)
    monkeypatch.setenv("DAFT_KERNELS", "0")
    assert "DAFT_KERNELS" in get_reason(convolve)


def test_explain_of_nnx_step_leaves_arguments_unchanged():
    objects = create_nnx_training_state()
    expected = get_nnx_arrays(objects)
    assert len(explain(train_nnx_step, *objects, IMAGES).convolutions) == 2
    chex.assert_trees_all_equal(get_nnx_arrays(objects), expected)
